// Registered memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <dapple/detail/device.hpp>
#include <limits>
#include <memory>
#include <span>

namespace dapple::detail {

// Peers on this host reach the provider's memory with plain loads and stores.
enum class Memory : std::uint8_t { heap, provider };

// It must not outlive its Device.
class Region {
 public:
  // Allocates zeroed, page-aligned memory.
  Region(const Device& device, std::size_t size, unsigned remote_rights, Memory memory) {
    memory == Memory::heap ? allocate_on_heap(size) : allocate_from(device, size);
    register_with(device, remote_rights);
  }

  // The same, from the provider if peers may reach it.
  Region(const Device& device, std::size_t size, unsigned remote_rights)
      : Region(device, size, remote_rights, remote_rights == 0 ? Memory::heap : Memory::provider) {}

  Region(const Device& device, std::span<std::byte> memory, unsigned remote_rights)
      : bytes_(memory) {
    register_with(device, remote_rights);
  }

  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() = default;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::uint64_t address() const noexcept {
    return reinterpret_cast<std::uintptr_t>(bytes_.data());
  }
  [[nodiscard]] DAT_LMR_HANDLE lmr() const noexcept { return lmr_.get(); }
  [[nodiscard]] std::uint32_t remote_key() const noexcept { return remote_key_; }
  [[nodiscard]] DAT_LMR_TRIPLET segment(std::size_t offset, std::size_t size) const noexcept {
    return {address() + offset, static_cast<DAT_SEG_LENGTH>(size), local_key_};
  }
  [[nodiscard]] DAT_LMR_TRIPLET whole() const noexcept { return segment(0, bytes_.size()); }

 private:
  struct Free {
    DAT_IA_HANDLE ia;  // null for the heap
    void operator()(void* memory) const noexcept {
      if (ia != nullptr) {
        dapple_mem_free(ia, memory);
      } else {
        std::free(memory);
      }
    }
  };

  // calloc leaves large blocks untouched, so only what is used becomes resident. The slack also
  // keeps other allocations out of the last cache line.
  void allocate_on_heap(std::size_t size) {
    constexpr std::size_t kPage = 4096;
    constexpr std::size_t kSlack = kPage + 128;
    std::size_t room = size + kSlack;
    if (size <= std::numeric_limits<std::size_t>::max() - kSlack) {
      owned_.reset(std::calloc(room, 1));
    }
    if (!owned_) fail(asio::error::no_memory, "allocate memory");
    void* start = owned_.get();
    bytes_ = {static_cast<std::byte*>(std::align(kPage, size, start, room)), size};
  }

  void allocate_from(const Device& device, std::size_t size) {
    if (!device.announces(DAPPLE_ATTR_ALLOCATOR)) {
      fail(not_supported(), "allocate on an adapter that has no dapple_mem_alloc");
    }
    void* start = nullptr;
    check(dapple_mem_alloc(device.ia(), size, &start), "allocate with dapple_mem_alloc");
    owned_ = {start, Free{device.ia()}};
    bytes_ = {static_cast<std::byte*>(start), size};
  }

  void register_with(const Device& device, unsigned remote_rights) {
    DAT_REGION_DESCRIPTION description{};
    description.for_va = bytes_.data();
    const auto rights = static_cast<DAT_MEM_PRIV_FLAGS>(
        remote_rights | DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    DAT_LMR_HANDLE lmr = nullptr;
    DAT_VLEN size = 0;
    DAT_VADDR start = 0;
    check(dat_lmr_create(device.ia(), DAT_MEM_TYPE_VIRTUAL, description, bytes_.size(), device.pz(),
                         rights, DAT_VA_TYPE_VA, &lmr, &local_key_, &remote_key_, &size, &start),
          "register memory");
    lmr_.reset(lmr);
  }

  std::unique_ptr<void, Free> owned_{nullptr, Free{nullptr}};
  std::span<std::byte> bytes_;
  Lmr lmr_;
  DAT_LMR_CONTEXT local_key_ = 0;
  DAT_RMR_CONTEXT remote_key_ = 0;
};

}  // namespace dapple::detail
