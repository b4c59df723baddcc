// Reading and checking datagrams. The system calls are raw here and in the rest of the data path:
// the C library's are cancellation points, which must not fire under a lock.
#include <linux/sock_diag.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/log.hpp"
#include "device/udp/batch.hpp"

namespace dapple::device::udp {

bool Socket::read() noexcept {
  if (has_unread()) return true;
  constexpr std::uint32_t kMostBetweenUpdates = 4096;
  if (since_update_ >= kMostBetweenUpdates) update_losses();
  for (std::size_t i = 0; i < received_; ++i) {
    batch_->messages[i].msg_hdr.msg_namelen = sizeof(Address);
    batch_->messages[i].msg_hdr.msg_controllen = sizeof(Control);
  }
  const long count = ::syscall(SYS_recvmmsg, socket_.get(), batch_->messages.data(),
                               Batch::kMessages, MSG_DONTWAIT, nullptr);
  current_ = 0;
  received_ = static_cast<std::size_t>(std::max(count, 0L));
  drained_ = count < 0 ? errno == EAGAIN : received_ < Batch::kMessages;
  if (count > 0) {
    begin_message();
  } else if (!drained_) {
    read_errors();
  }
  return count > 0;
}

void Socket::begin_message() noexcept {
  mmsghdr& message = batch_->messages[current_];
  offset_ = 0;
  stride_ = message.msg_len;
  route_ = {batch_->sources[current_], {}};
  for (cmsghdr* control = CMSG_FIRSTHDR(&message.msg_hdr); control != nullptr;
       control = CMSG_NXTHDR(&message.msg_hdr, control)) {
    const int level = control->cmsg_level;
    if (level == IPPROTO_UDP && control->cmsg_type == kUdpGro) {
      stride_ = static_cast<std::size_t>(std::max(control_value<int>(control), 1));
    } else if (level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
      route_.local.v4 = {AF_INET, 0, control_value<in_pktinfo>(control).ipi_spec_dst, {}};
    } else if (level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
      route_.local.v6 = {AF_INET6, 0, 0, control_value<in6_pktinfo>(control).ipi6_addr,
                         route_.peer.v6.sin6_scope_id};
    }
  }
}

std::optional<Datagram> Socket::next() noexcept {
  while (has_unread()) {
    // The last datagram's route had to stay until now.
    if (offset_ == SIZE_MAX) begin_message();
    const std::size_t length = batch_->messages[current_].msg_len;
    const std::span<const std::byte> bytes(&batch_->buffers[current_][offset_],
                                           std::min(stride_, length - offset_));
    offset_ += bytes.size();
    if (offset_ == length) {
      ++current_;
      offset_ = SIZE_MAX;
    }
    // After an overflow, a read finds several packets.
    if (received_ > 1) ++since_update_;
    if (accepts(bytes)) {
      return Datagram{reinterpret_cast<const DatagramHeader*>(bytes.data()),
                      bytes.data() + sizeof(DatagramHeader), &route_};
    }
  }
  return std::nullopt;
}

// Every datagram that arrives is checked here. Outbox::add makes them.
bool Socket::accepts(std::span<const std::byte> bytes) noexcept {
  if (key_ && !proves_key(bytes)) return false;
  const auto* header = reinterpret_cast<const DatagramHeader*>(bytes.data());
  if (bytes.size() < sizeof *header || !header->valid() ||
      bytes.size() != sizeof *header + header->length + trailer_size() ||
      (is_multicast(bound_) && (header->qpn != kGroupQpn || header->qkey != kGroupQkey))) {
    ++losses_.stray;
    return false;
  }
  return true;
}

bool Socket::proves_key(std::span<const std::byte> bytes) noexcept {
  // The upper bound spares us hashing what a stranger has made long.
  if (bytes.size() >= sizeof(DatagramHeader) + cm::kTagSize &&
      bytes.size() <= sizeof(DatagramHeader) + kMaxPayload + cm::kTagSize &&
      key_->begin(cm::TagUse::datagram)
          .add(bytes.first(bytes.size() - cm::kTagSize))
          .matches(bytes.last<cm::kTagSize>())) {
    return true;
  }
  ++losses_.unauthenticated;
  if (log_enabled(Topic::warning) && strangers_.admit()) {
    log(Topic::warning, "dropped a datagram from ", to_text(route_.peer).data(),
        " that did not prove the job key (DAPL_JOB_KEY_FILE); ", losses_.unauthenticated,
        " so far");
  }
  return false;
}

void Socket::update_losses() noexcept {
  since_update_ = 0;
  std::array<std::uint32_t, SK_MEMINFO_DROPS + 1> memory{};
  socklen_t size = sizeof memory;
  if (::getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size) == 0) {
    const std::uint32_t drops = memory[SK_MEMINFO_DROPS];
    losses_.socket_full += drops - std::exchange(kernel_drops_, drops);
  }
  if (!senders_.empty()) read_errors();
}

}  // namespace dapple::device::udp
