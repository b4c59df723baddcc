#include "device/soft/ud/port.hpp"

#include <sys/socket.h>

#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {
namespace {

constexpr unsigned kDatagramsPerBatch = 32;

Descriptor open_udp_socket(const Address& address) {
  Descriptor socket =
      Descriptor::checked(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                          "creating the adapter's UDP socket");
  // What does not fit is dropped. Without privilege the kernel caps this at net.core.rmem_max.
  const int size = 8 * 1024 * 1024;
  if (::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size) != 0) {
    ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
  }
  if (::bind(socket.get(), &address.any, address.size()) != 0) {
    throw system_failure("binding a UDP socket to " + dapple::to_string(address), errno);
  }
  return socket;
}

}  // namespace

DatagramPort::DatagramPort(Context& context)
    : context_(context),
      inbox_(context.segment.layout().inbox),
      socket_(open_udp_socket(context.address)) {
  Address bound;
  socklen_t size = sizeof bound;
  if (::getsockname(socket_.get(), &bound.any, &size) != 0) {
    throw system_failure("finding the adapter's UDP port", errno);
  }
  udp_port_ = bound.port();
  if (!context.tcp_only) context.segment.open_inbox(context.worker);
  rest();
  context.poller.watch_socket(socket_.get(), *this, false);
  try {
    context.poller.enrol(Inbox::kBellIndex, *this);
  } catch (const std::bad_alloc&) {
    context.poller.unwatch_socket(socket_.get(), false);
    throw;
  }
}

DatagramPort::~DatagramPort() {
  overflow_.linger();
  context_.poller.withdraw(Inbox::kBellIndex);
  context_.poller.forget(*this);
  context_.poller.unwatch_socket(socket_.get(), udp_expected_);
}

void DatagramPort::add(std::uint32_t qpn, DatagramUser& user) {
  const std::uint32_t index = QueuePairNumber::index_of(qpn);
  if (index >= users_.size()) users_.resize(index + 1);
  users_[index] = &user;
}

void DatagramPort::retry_later(DatagramUser& user) noexcept {
  if (!user.is_linked()) blocked_.push_back(user);
  listening_ = false;
  context_.poller.poll_again_later(*this);
}

void DatagramPort::expect_udp() noexcept {
  if (!std::exchange(udp_expected_, true)) context_.poller.expect_traffic();
}

bool DatagramPort::send(const Destination& to, const DatagramHeader& header,
                        const Cursor& payload) noexcept {
  if (!to.peer) return send_udp(to.udp_address, header, payload);
  if (to.peer->known_dead()) return true;
  const bool overflowed = overflows();
  const bool sent = overflow_.send(to.peer, header, payload);
  if (overflows() && !overflowed) {
    listening_ = false;
    context_.poller.rouse(*this);
  }
  return sent;
}

bool DatagramPort::send_udp(const Address& to, const DatagramHeader& header,
                            const Cursor& payload) noexcept {
  std::array<iovec, kMaxSegments + 1> vectors;
  vectors[0] = {const_cast<DatagramHeader*>(&header), sizeof header};
  msghdr message{};
  message.msg_name = const_cast<Address*>(&to);
  message.msg_namelen = to.size();
  message.msg_iov = vectors.data();
  message.msg_iovlen = 1 + payload.describe(&vectors[1], payload.remaining());
  return raw::send(socket_.get(), message) >= 0 ||
         (errno != EAGAIN && errno != ENOBUFS && errno != EINTR);
}

void DatagramPort::on_descriptor_ready() noexcept {
  expect_udp();
  readable_ = udp_busy_ = true;
  listening_ = false;
  context_.poller.wake(*this);
  context_.poller.set_reads_socket(*this, true);
}

bool DatagramPort::progress() noexcept {
  if (!listening_) return progress_fully();
  if (next_slot_->tag.load(std::memory_order_acquire) == taken_ + 1) return take_lone_datagram();
  listening_ = --polls_until_gap_check_ != 0;
  return false;
}

// A look past a lone datagram would cost it a cache miss, so batches start only in a stream.
bool DatagramPort::take_lone_datagram() noexcept {
  listening_ = false;
  streaming_ = true;
  take(*next_slot_);
  inbox_.taken.store(taken_, std::memory_order_release);
  return true;
}

// Returns whether to go on: the consumer gets a chance to post more before anything is dropped.
inline bool DatagramPort::take(const Inbox::Slot& slot) noexcept {
  ++taken_;
  polls_until_gap_check_ = kPollsPerGapCheck;
  return deliver(slot);
}

inline bool DatagramPort::deliver(const Inbox::Slot& slot) const noexcept {
  const DatagramHeader header = slot.header;
  DatagramUser* user = addressee(header);
  return user == nullptr || user->deliver(header, slot.payload.data());
}

bool DatagramPort::progress_fully() noexcept {
  bool worked = !context_.tcp_only && read_inbox();
  if (readable_ || (udp_busy_ && context_.poller.tries_sockets())) worked |= read_socket();
  streaming_ = worked;
  if (overflows() || !blocked_.empty()) [[unlikely]] {
    worked |= overflow_.retry();
    for (auto next = blocked_.begin(); next != blocked_.end();) worked |= (next++)->retry();
    if (overflows() || !blocked_.empty()) context_.poller.poll_again_later(*this);
  }
  listening_ = !worked && !context_.tcp_only && !readable_ && !udp_busy_ && blocked_.empty() &&
               !overflows() && held_.empty() && polls_until_gap_check_ != 0;
  next_slot_ = &inbox_.slots[taken_ % Inbox::kSlots];
  return worked;
}

void DatagramPort::rest() noexcept {
  udp_busy_ = listening_ = false;
  polls_until_gap_check_ = 0;
  context_.poller.set_reads_socket(*this, false);
  raise_flag(inbox_.resting, rests_);
}

inline DatagramUser* DatagramPort::addressee(const DatagramHeader& header) const noexcept {
  const std::uint32_t index = QueuePairNumber::index_of(header.qpn);
  return header.valid() && index < users_.size() ? users_[index] : nullptr;
}

bool DatagramPort::read_inbox() noexcept {
  if (polls_until_gap_check_ == 0 || !held_.empty()) [[unlikely]] {
    return read_past_gaps();
  }
  --polls_until_gap_check_;
  const std::uint64_t before = taken_;
  const std::uint64_t end = before + (streaming_ ? kDatagramsPerBatch : 1);
  while (taken_ != end) {
    const Inbox::Slot& slot = inbox_.slots[taken_ % Inbox::kSlots];
    if (slot.tag.load(std::memory_order_acquire) != taken_ + 1 || !take(slot)) break;
  }
  if (taken_ == before) return false;
  inbox_.taken.store(taken_, std::memory_order_release);
  return true;
}

bool DatagramPort::read_past_gaps() noexcept {
  polls_until_gap_check_ = kPollsPerGapCheck;
  unsigned steps = 0;
  for (bool more = true; more && steps < kDatagramsPerBatch; ++steps) {
    const Inbox::Slot& slot = inbox_.slots[taken_ % Inbox::kSlots];
    const bool published = slot.tag.load(std::memory_order_acquire) == taken_ + 1;
    if (const Inbox::Slot* late = held_.published()) {
      more = deliver(*late);
      held_.release(*late);
    } else if (published) {
      more = take(slot);
    } else if (held_.pass(taken_)) {
      ++taken_;
    } else {
      break;
    }
  }
  if (steps == 0) return false;
  inbox_.taken.store(taken_, std::memory_order_release);
  return true;
}

bool DatagramPort::read_socket() noexcept {
  struct {
    DatagramHeader header;
    std::array<std::byte, kMaxDatagram> payload;
  } datagram;
  const unsigned batch = streaming_ ? kDatagramsPerBatch : 1;
  for (unsigned count = 0; count < batch; ++count) {
    const ssize_t size = raw::receive(socket_.get(), &datagram, sizeof datagram, MSG_TRUNC);
    if (size < 0) {
      readable_ = false;
      return count != 0;
    }
    constexpr auto kHeaderSize = static_cast<ssize_t>(sizeof datagram.header);
    if (size < kHeaderSize || size != kHeaderSize + datagram.header.length) continue;
    DatagramUser* user = addressee(datagram.header);
    if (user != nullptr && !user->deliver(datagram.header, datagram.payload.data())) break;
  }
  return true;
}

}  // namespace dapple::device::soft
