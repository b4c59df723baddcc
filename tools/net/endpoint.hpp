// How ping, perf and check meet their one peer. They post and poll through DAT itself, and not
// through Connection or DatagramSocket, because it is DAT that they test, on stock's provider too.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/adapter.hpp"
#include "cli/link.hpp"
#include "net/socket.hpp"

namespace dapple::tool {

// The next event, or nothing if the time runs out.
std::optional<DAT_EVENT> wait_for_event(DAT_EVD_HANDLE evd, Seconds timeout);

inline Address address_of(const Device& adapter) {
  return Address(adapter.limits().ia_address_ptr);
}

struct Request {
  DAT_CR_HANDLE handle;
  bool datagram;
  Address peer;
  std::string private_data;
};

class Listener {
 public:
  // With a qualifier of 0, the provider picks a free one.
  Listener(const Device& adapter, DAT_CONN_QUAL qualifier);

  [[nodiscard]] DAT_CONN_QUAL qualifier() const { return qualifier_; }
  [[nodiscard]] std::optional<Request> next(Seconds timeout) const;

 private:
  detail::Evd evd_;
  detail::Psp service_point_;
  DAT_CONN_QUAL qualifier_;
};

class Endpoint {
 public:
  struct Shape {
    bool datagram;
    std::uint32_t message_size;
    std::uint32_t requests;
    std::uint32_t receives;
    std::uint32_t segments = 1;
    DAT_SRQ_HANDLE shared_queue = nullptr;
    DAT_HANDLE xrc_domain = nullptr;
  };

  Endpoint(const Device& adapter, const Shape& shape);

  // Both throw, with the reason, unless the peer is ready within the time.
  void connect(Address host, DAT_CONN_QUAL qualifier, std::string private_data, Seconds timeout);
  void accept(const Request& request, Seconds timeout);

  [[nodiscard]] DAT_EP_HANDLE handle() const { return endpoint_.get(); }
  [[nodiscard]] LinkText link() const;
  // Takes the completions of both requests and receives.
  [[nodiscard]] DAT_EVD_HANDLE completions() const { return completions_.get(); }

  // UD only, once connected.
  [[nodiscard]] const DAT_IB_ADDR_HANDLE& peer() const { return peer_; }

  // A null segment sends an empty message.
  void send(DAT_LMR_TRIPLET* segment, DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
    const DAT_COUNT count = segment == nullptr ? 0 : 1;
    check(datagram_ ? dat_ib_post_send_ud(handle(), count, segment, &peer_, cookie, flags)
                    : dat_ep_post_send(handle(), count, segment, cookie, flags),
          "post a send");
  }

  void receive(DAT_LMR_TRIPLET* segment, DAT_DTO_COOKIE cookie) const {
    check(dat_ep_post_recv(handle(), 1, segment, cookie, DAT_COMPLETION_DEFAULT_FLAG),
          "post a receive");
  }

 private:
  void await_established(Seconds timeout);

  bool datagram_;
  bool names_link_;
  detail::Evd completions_;
  detail::Evd connection_events_;
  detail::Ep endpoint_;
  DAT_IB_ADDR_HANDLE peer_{};
};

// How far into its receive buffer a message starts.
constexpr std::uint32_t payload_offset(bool datagram) {
  return datagram ? DAPPLE_UD_HEADER_SIZE : 0;
}

// Why a posted operation failed, in words.
inline std::string completion_text(DAT_DTO_COMPLETION_STATUS status) {
  return status == DAT_DTO_ERR_FLUSHED ? "the connection ended"
                                       : transfer_category().message(status);
}

}  // namespace dapple::tool
