// Memory shared through anonymous files, which peers open through /proc or are handed. They vanish
// with their last user, and no other user's process can reach them.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "base/descriptor.hpp"

namespace dapple::device::soft {

std::size_t page_size();

inline std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable = true);
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  template <typename Layout>
  [[nodiscard]] Layout& as() const {
    return *reinterpret_cast<Layout*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// A sparse file that nobody can shrink, since touching a mapping past its end raises SIGBUS.
Descriptor create_shared_file(const std::string& name, std::uint64_t size);
void grow_shared_file(const Descriptor& file, std::uint64_t size);
std::uint64_t file_size(const Descriptor& file);

// Backs a range with memory now, so that running out is an error and not a signal on first touch.
void reserve_pages(const Descriptor& file, std::uint64_t offset, std::uint64_t size);
// The same for a mapped range.
bool populate_pages(std::byte* start, std::size_t size) noexcept;
// Frees the memory behind the whole pages of a mapped range, which then read as zeros.
void release_pages(std::byte* start, std::size_t size) noexcept;
// The same for a range of the file. False if it failed.
bool release_pages(const Descriptor& file, std::uint64_t offset, std::uint64_t size) noexcept;

// For a descriptor that we would keep for a peer. Throws if it is in the last quarter of the limit,
// which is left to the program and its connections.
Descriptor unless_scarce(Descriptor descriptor);
void check_not_scarce(int descriptor);

// Throws unless the file is shared memory that has at least this size, and always will.
void check_shared_file(const Descriptor& file, std::uint64_t size);

// These throw unless descriptor `number` of process `pid` is the named object, and is our user's.
Descriptor open_shared_file(pid_t pid, int number, const std::string& name, std::uint64_t size);
Descriptor open_pipe(pid_t pid, int number, std::uint64_t inode);

}  // namespace dapple::device::soft
