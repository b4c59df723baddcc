// Owners for DAT's objects. The C++ API and the dapple command are both built on them, and they
// work on any provider.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dapple/detail/status.hpp>
#include <dapple/endpoint.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace dapple::detail {

inline DAT_DTO_COOKIE cookie(std::uint64_t value) noexcept {
  DAT_DTO_COOKIE result;
  result.as_64 = value;
  return result;
}

inline bool is_full(DAT_RETURN status) noexcept {
  return DAT_GET_TYPE(status) == DAT_INSUFFICIENT_RESOURCES;
}

// The time ran out, or a signal was handled. Providers give these with or without the error class.
inline bool may_wait_again(DAT_RETURN status) noexcept {
  return DAT_GET_TYPE(status) == DAT_TIMEOUT_EXPIRED ||
         DAT_GET_TYPE(status) == DAT_INTERRUPTED_CALL;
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

template <DAT_RETURN (*kFree)(DAT_HANDLE)>
struct FreeWith {
  void operator()(DAT_HANDLE handle) const noexcept { kFree(handle); }
};

using Cno = std::unique_ptr<void, FreeWith<dat_cno_free>>;
using Evd = std::unique_ptr<void, FreeWith<dat_evd_free>>;
using Ep = std::unique_ptr<void, FreeWith<dat_ep_free>>;
using Lmr = std::unique_ptr<void, FreeWith<dat_lmr_free>>;
using Psp = std::unique_ptr<void, FreeWith<dat_psp_free>>;

// The rest of the key under which the registry finds an adapter.
struct Interface {
  std::uint32_t major = DAT_VERSION_MAJOR;
  std::uint32_t minor = DAT_VERSION_MINOR;
  bool thread_safe = false;
};

// One IA with one protection zone. It must outlive what is made from it.
class Device {
 public:
  explicit Device(std::string name, const Interface& wanted = {}) : name_(std::move(name)) {
    DAT_EVD_HANDLE async = nullptr;
    DAT_IA_HANDLE ia = nullptr;
    check(dat_ia_openv(name_.data(), 16, &async, &ia, wanted.major, wanted.minor,
                       wanted.thread_safe ? DAT_TRUE : DAT_FALSE),
          open_action().c_str());
    ia_.reset(ia);
    query();
    check(dat_pz_create(ia, &pz_), "create a protection zone");
  }

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] DAT_IA_HANDLE ia() const noexcept { return ia_.get(); }
  [[nodiscard]] DAT_PZ_HANDLE pz() const noexcept { return pz_; }
  [[nodiscard]] const DAT_IA_ATTR& limits() const noexcept { return limits_; }
  [[nodiscard]] std::size_t max_private_data() const noexcept { return max_private_data_; }
  [[nodiscard]] bool has_srq() const noexcept { return has_srq_; }
  [[nodiscard]] const asio::ip::address& address() const noexcept { return address_; }

  // A named provider attribute; empty if there is none.
  [[nodiscard]] std::string attribute(std::string_view name) const {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? std::string() : found->second;
  }
  [[nodiscard]] bool announces(std::string_view name) const { return attribute(name) == "TRUE"; }
  [[nodiscard]] std::uint32_t number(std::string_view name) const {
    return static_cast<std::uint32_t>(std::strtoul(attribute(name).c_str(), nullptr, 10));
  }

  // 0 if the provider does not say.
  [[nodiscard]] std::uint32_t mtu() const { return number("DAT_IB_TRANSPORT_MTU"); }
  // The largest UD payload, or 0 if there is no UD.
  [[nodiscard]] std::uint32_t max_datagram() const { return announces(DAT_IB_ATTR_UD) ? mtu() : 0; }

  // RC, with one segment a transfer, and `depth` transfers each way.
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

  // Only on Dapple's provider.
  [[nodiscard]] Cno create_cno(DAT_FD& descriptor) const {
    DAT_CNO_HANDLE cno = nullptr;
    check(dapple_cno_direct_create(ia(), &descriptor, &cno), "create a CNO");
    return Cno(cno);
  }

  [[nodiscard]] Evd create_evd(DAT_COUNT length, unsigned flags,
                               DAT_CNO_HANDLE cno = nullptr) const {
    DAT_EVD_HANDLE evd = nullptr;
    check(dat_evd_create(ia(), length, cno, static_cast<DAT_EVD_FLAGS>(flags), &evd),
          "create an event dispatcher");
    return Evd(evd);
  }

  [[nodiscard]] Ep create_endpoint(const DAT_EP_ATTR& attributes, DAT_EVD_HANDLE transfers,
                                   DAT_EVD_HANDLE connection) const {
    DAT_EP_HANDLE ep = nullptr;
    check(dat_ep_create(ia(), pz_, transfers, transfers, connection, &attributes, &ep),
          "create an endpoint");
    return Ep(ep);
  }

  // A qualifier of 0 is replaced by a free one.
  [[nodiscard]] Psp listen(DAT_CONN_QUAL& qualifier, DAT_EVD_HANDLE requests) const {
    DAT_PSP_HANDLE psp = nullptr;
    const std::string action =
        qualifier == 0 ? "listen" : "listen on qualifier " + std::to_string(qualifier);
    check(qualifier == 0
              ? dat_psp_create_any(ia(), &qualifier, requests, DAT_PSP_CONSUMER_FLAG, &psp)
              : dat_psp_create(ia(), qualifier, requests, DAT_PSP_CONSUMER_FLAG, &psp),
          action.c_str());
    return Psp(psp);
  }

 private:
  struct Close {
    void operator()(DAT_IA_HANDLE ia) const noexcept { dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG); }
  };

  // DAPL_DEVICE takes the place of any name, so then it is the device that fails to open.
  [[nodiscard]] std::string open_action() const {
    const char* device = std::getenv("DAPL_DEVICE");
    if (device == nullptr || *device == '\0') return "open adapter '" + name_ + "'";
    return "open device '" + std::string(device) + "'";
  }

  void query() {
    DAT_EVD_HANDLE async = nullptr;
    DAT_PROVIDER_ATTR provider{};
    check(dat_ia_query(ia(), &async, DAT_IA_FIELD_ALL, &limits_, DAT_PROVIDER_FIELD_ALL, &provider),
          "query the adapter");
    max_private_data_ = static_cast<std::size_t>(provider.max_private_data_size);
    // Stock fills in one of these at most.
    has_srq_ = provider.srq_supported == DAT_TRUE || limits_.max_srqs > 0;
    address_ = to_address(limits_.ia_address_ptr);
    for (DAT_COUNT i = 0; i < provider.num_provider_specific_attr; ++i) {
      const DAT_NAMED_ATTR& named = provider.provider_specific_attr[i];
      if (named.name != nullptr && named.value != nullptr) attributes_[named.name] = named.value;
    }
  }

  std::string name_;
  std::unique_ptr<void, Close> ia_;  // closing it frees the zone
  DAT_PZ_HANDLE pz_ = nullptr;
  DAT_IA_ATTR limits_{};
  std::size_t max_private_data_ = 0;
  bool has_srq_ = false;
  asio::ip::address address_;
  std::map<std::string, std::string, std::less<>> attributes_;
};

}  // namespace dapple::detail
