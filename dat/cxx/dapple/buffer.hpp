// Registered memory, and a peer's view of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dapple/adapter.hpp>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>

namespace dapple {

// What peers may do to a Buffer. Combine the values with |.
enum class Access : unsigned {
  local = 0,
  remote_read = DAT_MEM_PRIV_REMOTE_READ_FLAG,
  remote_write = DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
  remote_atomic = DAT_IB_MEM_PRIV_REMOTE_ATOMIC,
};

constexpr Access operator|(Access left, Access right) noexcept {
  return static_cast<Access>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

// A span of a peer's memory. It has no padding, so it can be sent as bytes.
struct RemoteSpan {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t key = 0;

  // Throws std::out_of_range unless the part lies inside this span.
  [[nodiscard]] constexpr RemoteSpan subspan(std::uint64_t offset,
                                             std::uint64_t count = std::dynamic_extent) const {
    if (offset <= size && count == std::dynamic_extent) count = size - offset;
    if (offset > size || count > size - offset) throw std::out_of_range("RemoteSpan::subspan");
    return {address + offset, count, key};
  }
};

// Once it is destroyed, neither the adapter nor any peer touches the memory.
class Buffer {
 public:
  Buffer() = default;

  // Allocates zeroed memory.
  Buffer(const AdapterRef& adapter, std::size_t size, Access access = Access::local)
      : group_(adapter.group_) {
    open(size, access);
  }

  // Registers the caller's memory, which must outlive the Buffer.
  Buffer(const AdapterRef& adapter, std::span<std::byte> memory, Access access = Access::local)
      : group_(adapter.group_) {
    open(memory, access);
  }

  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer old(std::move(other));
    group_.swap(old.group_);
    region_.swap(old.region_);
    return *this;
  }

  ~Buffer() {
    if (region_) group_->buffers().erase(*region_);
  }

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return region_ ? region_->bytes() : std::span<std::byte>();
  }
  [[nodiscard]] std::byte* data() const noexcept { return bytes().data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }
  [[nodiscard]] std::byte* begin() const noexcept { return data(); }
  [[nodiscard]] std::byte* end() const noexcept { return data() + size(); }

  // What a peer needs to reach the memory.
  [[nodiscard]] RemoteSpan remote() const noexcept {
    return region_ ? RemoteSpan{region_->address(), size(), region_->remote_key()} : RemoteSpan();
  }

 private:
  template <class Memory>
  void open(Memory memory, Access access) {
    const detail::CauseTrap trap(group_->device().ia());
    region_ =
        std::make_unique<detail::Region>(group_->device(), memory, static_cast<unsigned>(access));
    group_->buffers().insert(*region_);
  }

  std::shared_ptr<detail::EngineGroup> group_;
  std::unique_ptr<detail::Region> region_;
};

}  // namespace dapple
