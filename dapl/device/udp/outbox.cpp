#include "device/udp/outbox.hpp"

#include <sys/syscall.h>

#include "base/assert.hpp"
#include "device/udp/batch.hpp"

namespace dapple::device::udp {
namespace {

template <typename Value>
void append_control(msghdr& message, int level, int type, const Value& value) {
  auto* control = reinterpret_cast<cmsghdr*>(static_cast<std::byte*>(message.msg_control) +
                                             message.msg_controllen);
  std::memset(control, 0, CMSG_SPACE(sizeof value));
  control->cmsg_len = CMSG_LEN(sizeof value);
  control->cmsg_level = level;
  control->cmsg_type = type;
  std::memcpy(CMSG_DATA(control), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

// A firewall or NAT expects a reply from the address that the request went to.
void choose_source(msghdr& message, const Address& local) {
  if (local.family() == AF_INET) {
    append_control(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, local.v4.sin_addr, {}});
  } else if (local.family() == AF_INET6) {
    append_control(message, IPPROTO_IPV6, IPV6_PKTINFO,
                   in6_pktinfo{local.v6.sin6_addr, local.v6.sin6_scope_id});
  }
}

// Whether a send that fails so may have been stopped, before it began, by ICMP's word on an earlier
// one.
bool may_be_from_icmp(int error) {
  switch (error) {
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case EHOSTDOWN:
    case ENONET:
    case EACCES:
    case EMSGSIZE:
    case EPROTO:
    case ENOPROTOOPT:
    case EOPNOTSUPP: return true;
    default: return false;
  }
}

}  // namespace

Outbox::Outbox(Socket& socket, std::uint32_t qpn, SendLosses& losses)
    : socket_(socket), qpn_(qpn), losses_(losses) {
  socket_.senders_[qpn_] = &losses_;
}

Outbox::~Outbox() { socket_.senders_.erase(qpn_); }

// Every datagram that leaves is made here. Socket::accepts checks them.
void Outbox::add(const Route& route, const DatagramHeader& header,
                 std::span<const Segment> segments) noexcept {
  DAPPLE_ASSERT(has_room(header.length));
  std::byte* next = &bytes_[used_];
  std::memcpy(next, &header, sizeof header);
  next += sizeof header;
  for (const Segment& segment : segments) {
    if (segment.segment_length == 0) continue;
    std::memcpy(next, reinterpret_cast<const void*>(segment.virtual_address),
                segment.segment_length);
    next += segment.segment_length;
  }
  if (socket_.key_) {
    const cm::Tag tag =
        socket_.key_->begin(cm::TagUse::datagram).add({&bytes_[used_], next}).finish();
    std::memcpy(next, tag.data(), tag.size());
  }

  const auto size = static_cast<std::uint32_t>(size_with(header.length));
  const bool continues = socket_.segments_ && count_ != 0 && entries_[count_ - 1].size == size &&
                         entries_[count_ - 1].route == route;
  entries_[count_++] = {route, static_cast<std::uint32_t>(used_), size, continues};
  used_ += size;
}

std::size_t Outbox::run_length(std::size_t first) const noexcept {
  std::size_t end = first + 1;
  while (end < count_ && entries_[end].continues) ++end;
  return end - first;
}

std::size_t Outbox::send() noexcept {
  constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
  if (const Entry& lone = entries_[first_];
      first_ + 1 == count_ && lone.route.local.family() == AF_UNSPEC) {
    const long sent =
        ::syscall(SYS_sendto, socket_.descriptor(), &bytes_[lone.offset], std::size_t{lone.size},
                  kFlags, &lone.route.peer, lone.route.peer.size());
    return sent < 0 ? 0 : 1;
  }

  std::array<mmsghdr, kCapacity> messages;
  std::array<iovec, kCapacity> vectors;
  std::array<Control, kCapacity> controls;
  std::array<std::size_t, kCapacity> ends;
  std::size_t count = 0;
  for (std::size_t next = first_; next < count_; ++count) {
    Entry& entry = entries_[next];
    // Members on this host have their copy even if the interface then refuses the packet. So it can
    // be sent again only if its error is known, and the kernel reports only the first message's.
    if (count != 0 && is_multicast(entry.route.peer)) break;
    const std::size_t length = run_length(next);
    vectors[count] = {&bytes_[entry.offset], length * entry.size};
    msghdr& message = messages[count].msg_hdr;
    message = {
        &entry.route.peer, entry.route.peer.size(), &vectors[count], 1, &controls[count], 0, 0};
    if (length > 1) {
      append_control(message, IPPROTO_UDP, kUdpSegment, static_cast<std::uint16_t>(entry.size));
    }
    choose_source(message, entry.route.local);
    ends[count] = next += length;
  }
  const long sent = ::syscall(SYS_sendmmsg, socket_.descriptor(), messages.data(), count, kFlags);
  if (sent <= 0) return 0;
  // The kernel has swallowed the error that stopped it, which may have been ICMP's.
  if (static_cast<std::size_t>(sent) < count) socket_.read_errors();
  return ends[static_cast<std::size_t>(sent) - 1] - first_;
}

std::size_t Outbox::flush() noexcept {
  constexpr int kMostTries = 8;
  const std::size_t start = first_;
  for (int tries = 1; first_ < count_; ++tries) {
    if (const std::size_t sent = send()) {
      first_ += sent;
      tries = 0;
      continue;
    }
    const int error = errno;
    if (error == EAGAIN || error == EINTR) return first_ - start;
    // ICMP's word on an earlier datagram fails the next send, whoever that is for.
    if (may_be_from_icmp(error)) {
      if (socket_.read_errors()) {
        if (tries == kMostTries) return first_ - start;
        continue;
      }
      // It does so even if there was no room to queue the report.
      if (tries == 1) continue;
    }
    tries = 0;
    const std::size_t length = run_length(first_);
    if (length > 1 && (error == EINVAL || error == EMSGSIZE || error == EIO)) {
      // Each needs fragments, or the interface cannot take a run.
      for (std::size_t i = first_; i < first_ + length; ++i) entries_[i].continues = false;
    } else {
      socket_.count_failure(losses_, entries_[first_].route.peer, error, length);
      first_ += length;
    }
  }
  first_ = used_ = 0;
  return std::exchange(count_, 0) - start;
}

}  // namespace dapple::device::udp
