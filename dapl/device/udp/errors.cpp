// Sends that failed, at once or by ICMP's later word.
#include <sys/syscall.h>

#include <algorithm>
#include <ctime>
#include <system_error>

// It needs timespec first.
#include <linux/errqueue.h>

#include "base/log.hpp"
#include "device/udp/batch.hpp"

namespace dapple::device::udp {
namespace {

bool means_unreachable(int error) {
  switch (error) {
    case ENETUNREACH:
    case EHOSTUNREACH:
    case ENETDOWN:
    case EHOSTDOWN:
    case ENODEV:
    case EADDRNOTAVAIL:
    case ECONNREFUSED:
    case EACCES:  // a route of type prohibit
    case EINVAL:  // one of type blackhole, or a loopback address as the source of one that is not
      return true;
    default: return false;
  }
}

// Prints an error's text, which allocates, only inside log().
struct ErrorText {
  int number;
};
std::ostream& operator<<(std::ostream& out, ErrorText error) {
  return out << std::generic_category().message(error.number);
}

}  // namespace

bool Socket::read_errors() noexcept {
  // More can wait: the kernel goes on reporting an error while any is queued.
  constexpr int kMost = 64;
  bool found = false;
  for (int count = 0; count < kMost; ++count) {
    DatagramHeader quoted;
    Address peer;
    alignas(cmsghdr) std::array<std::byte, 256> controls;
    iovec vector{&quoted, sizeof quoted};
    msghdr message{&peer, sizeof peer, &vector, 1, controls.data(), controls.size(), 0};
    const long size = ::syscall(SYS_recvmsg, socket_.get(), &message, MSG_ERRQUEUE | MSG_DONTWAIT);
    if (size < 0) break;
    for (cmsghdr* control = CMSG_FIRSTHDR(&message); control != nullptr;
         control = CMSG_NXTHDR(&message, control)) {
      if (control->cmsg_type !=
          (control->cmsg_level == IPPROTO_IP ? int{IP_RECVERR} : int{IPV6_RECVERR})) {
        continue;
      }
      const auto report = control_value<sock_extended_err>(control);
      // The send itself has returned a local one.
      if (report.ee_origin == SO_EE_ORIGIN_LOCAL) continue;
      found = true;
      // A router need not quote more than the UDP header.
      const auto sender = size == sizeof quoted  ? senders_.find(quoted.sender_qpn)
                          : senders_.size() == 1 ? senders_.begin()
                                                 : senders_.end();
      if (sender != senders_.end()) {
        count_failure(*sender->second, peer, static_cast<int>(report.ee_errno), 1);
      }
    }
  }
  return found;
}

void Socket::count_failure(SendLosses& losses, const Address& peer, int error,
                           std::size_t datagrams) noexcept {
  (means_unreachable(error) ? losses.unreachable : losses.send_error) += datagrams;
  // Peers leave and queues fill all the time, and the kernel adapts to a narrow link by itself.
  if (error == ECONNREFUSED || error == EMSGSIZE || error == ENOBUFS) return;
  const auto is_peer = [&](const Address& host) { return same_host(host, peer); };
  if (logged_.size() == logged_.capacity() || std::ranges::any_of(logged_, is_peer)) return;
  logged_.push_back(peer);
  log(Topic::warning, "datagrams from ", to_text(own_).data(), " to ", to_text(peer).data(),
      " are being lost: ", ErrorText{error},
      logged_.size() == logged_.capacity() ? "; from now on losses are only counted"
                                           : "; further losses to it are only counted");
}

}  // namespace dapple::device::udp
