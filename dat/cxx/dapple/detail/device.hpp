// The DAT objects behind one Adapter, and registered memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <dapple/detail/endpoint.hpp>
#include <dapple/detail/error.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace dapple::detail {

inline DAT_DTO_COOKIE cookie(std::uint64_t value) noexcept {
  DAT_DTO_COOKIE result;
  result.as_64 = value;
  return result;
}

inline bool is_full(DAT_RETURN status) noexcept {
  return DAT_GET_TYPE(status) == DAT_INSUFFICIENT_RESOURCES;
}

inline DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT& event) noexcept {
  DAT_IB_EXTENSION_EVENT_DATA data;
  std::memcpy(&data, event.event_extension_data, sizeof data);
  return data;
}

inline std::span<const std::byte> private_data(const void* data, DAT_COUNT size) noexcept {
  return {static_cast<const std::byte*>(data), static_cast<std::size_t>(size)};
}

inline std::span<const std::byte> private_data(const DAT_EVENT& event) noexcept {
  const DAT_CONNECTION_EVENT_DATA& data = event.event_data.connect_event_data;
  return private_data(data.private_data, data.private_data_size);
}

// One IA with one zone, and one EVD that takes every event.
class Device {
 public:
  explicit Device(std::string name) {
    DAT_EVD_HANDLE async = nullptr;
    DAT_IA_HANDLE ia = nullptr;
    check(dat_ia_open(name.data(), 16, &async, &ia), ("open adapter " + name).c_str());
    ia_.reset(ia);
    query();
    check(dat_pz_create(ia, &pz_), "dat_pz_create");
    check(dat_cno_fd_create(ia, &descriptor_, &cno_), "dat_cno_fd_create");
    constexpr auto kEvents = static_cast<DAT_EVD_FLAGS>(DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CR_FLAG |
                                                        DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
    check(dat_evd_create(ia, std::min(4096, limits_.max_evd_qlen), cno_, kEvents, &evd_),
          "dat_evd_create");
    check(dat_evd_disable(evd_), "dat_evd_disable");
  }

  [[nodiscard]] DAT_IA_HANDLE ia() const noexcept { return ia_.get(); }
  [[nodiscard]] DAT_PZ_HANDLE pz() const noexcept { return pz_; }
  [[nodiscard]] DAT_EVD_HANDLE evd() const noexcept { return evd_; }
  [[nodiscard]] DAT_CNO_HANDLE cno() const noexcept { return cno_; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
  [[nodiscard]] const DAT_IA_ATTR& limits() const noexcept { return limits_; }
  [[nodiscard]] std::size_t max_private_data() const noexcept { return max_private_data_; }
  [[nodiscard]] const asio::ip::address& address() const noexcept { return address_; }

  [[nodiscard]] std::string_view attribute(std::string_view name) const {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? std::string_view() : found->second;
  }

  [[nodiscard]] std::size_t number(std::string_view name) const {
    return std::strtoul(std::string(attribute(name)).c_str(), nullptr, 10);
  }

  // One segment a transfer, and `depth` transfers each way.
  [[nodiscard]] DAT_EP_ATTR endpoint_attributes(DAT_COUNT depth) const noexcept {
    DAT_EP_ATTR attributes{};
    attributes.service_type = DAT_SERVICE_TYPE_RC;
    attributes.max_message_size = limits_.max_message_size;
    attributes.max_rdma_size = limits_.max_rdma_size;
    attributes.max_recv_dtos = attributes.max_request_dtos = depth;
    attributes.max_recv_iov = attributes.max_request_iov = 1;
    attributes.max_rdma_read_iov = attributes.max_rdma_write_iov = 1;
    attributes.max_rdma_read_in = std::min(16, limits_.max_rdma_read_per_ep_in);
    attributes.max_rdma_read_out = std::min(16, limits_.max_rdma_read_per_ep_out);
    return attributes;
  }

 private:
  struct Close {
    void operator()(DAT_IA_HANDLE ia) const noexcept { dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG); }
  };

  void query() {
    DAT_EVD_HANDLE async = nullptr;
    DAT_PROVIDER_ATTR provider{};
    check(dat_ia_query(ia(), &async, DAT_IA_FIELD_ALL, &limits_, DAT_PROVIDER_FIELD_ALL, &provider),
          "dat_ia_query");
    max_private_data_ = static_cast<std::size_t>(provider.max_private_data_size);
    address_ = to_address(limits_.ia_address_ptr);
    for (DAT_COUNT i = 0; i < provider.num_provider_specific_attr; ++i) {
      attributes_.emplace(provider.provider_specific_attr[i].name,
                          provider.provider_specific_attr[i].value);
    }
  }

  std::unique_ptr<void, Close> ia_;  // closing it frees the rest
  DAT_PZ_HANDLE pz_ = nullptr;
  DAT_CNO_HANDLE cno_ = nullptr;
  DAT_EVD_HANDLE evd_ = nullptr;
  DAT_FD descriptor_ = -1;
  DAT_IA_ATTR limits_{};
  std::size_t max_private_data_ = 0;
  asio::ip::address address_;
  std::map<std::string, std::string, std::less<>> attributes_;
};

// Registered memory. It must not outlive its Device.
class Region {
 public:
  // Allocates the memory. What peers may reach comes from the provider, which lets those on this
  // host use plain loads and stores.
  Region(const Device& device, std::size_t size, unsigned remote_rights)
      : owned_(allocate(device, size, remote_rights != 0)),
        bytes_(static_cast<std::byte*>(owned_.get()), size) {
    register_with(device, remote_rights);
  }

  Region(const Device& device, std::span<std::byte> memory, unsigned remote_rights)
      : owned_(nullptr, Free{nullptr}), bytes_(memory) {
    register_with(device, remote_rights);
  }

  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { dat_lmr_free(lmr_); }

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::uint64_t address() const noexcept {
    return reinterpret_cast<std::uintptr_t>(bytes_.data());
  }
  [[nodiscard]] std::uint32_t remote_key() const noexcept { return remote_key_; }
  [[nodiscard]] DAT_LMR_TRIPLET segment(std::size_t offset, std::size_t size) const noexcept {
    return {address() + offset, static_cast<DAT_SEG_LENGTH>(size), local_key_};
  }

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
  using Memory = std::unique_ptr<void, Free>;

  static Memory allocate(const Device& device, std::size_t size, bool shared) {
    if (shared) {
      void* memory = nullptr;
      check(dapple_mem_alloc(device.ia(), size, &memory), "allocate memory");
      return {memory, Free{device.ia()}};
    }
    // calloc leaves large blocks untouched, so only what is used becomes resident.
    Memory memory(std::calloc(size, 1), Free{nullptr});
    if (!memory) OnError().report(asio::error::no_memory, "allocate memory");
    return memory;
  }

  void register_with(const Device& device, unsigned remote_rights) {
    DAT_REGION_DESCRIPTION description{};
    description.for_va = bytes_.data();
    const auto rights = static_cast<DAT_MEM_PRIV_FLAGS>(
        remote_rights | DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    DAT_VLEN size = 0;
    DAT_VADDR start = 0;
    check(dat_lmr_create(device.ia(), DAT_MEM_TYPE_VIRTUAL, description, bytes_.size(), device.pz(),
                         rights, DAT_VA_TYPE_VA, &lmr_, &local_key_, &remote_key_, &size, &start),
          "register memory");
  }

  Memory owned_;
  std::span<std::byte> bytes_;
  DAT_LMR_HANDLE lmr_ = nullptr;
  DAT_LMR_CONTEXT local_key_ = 0;
  DAT_RMR_CONTEXT remote_key_ = 0;
};

// Finds the Region behind a span. Regions may overlap.
class RegionIndex {
 public:
  void insert(const Region& region) { regions_.emplace(region.address(), &region); }

  void erase(const Region& region) noexcept {
    auto entry = regions_.lower_bound(region.address());
    while (entry->second != &region) ++entry;
    regions_.erase(entry);
  }

  error_code find(std::span<const std::byte> bytes, DAT_LMR_TRIPLET& segment) const {
    const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
    for (auto entry = regions_.upper_bound(start); entry != regions_.begin();) {
      const Region& region = *(--entry)->second;
      const std::size_t offset = start - region.address();
      if (offset + bytes.size() <= region.bytes().size()) {
        segment = region.segment(offset, bytes.size());
        return {};
      }
    }
    return Errc::not_registered;
  }

 private:
  std::multimap<std::uint64_t, const Region*> regions_;
};

}  // namespace dapple::detail
