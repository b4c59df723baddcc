#include "device/soft/ud/port.hpp"

#include <cstddef>
#include <cstring>

namespace dapple::device::soft {

DatagramPort::DatagramPort(Context& context)
    : context_(context), inbox_(context.segment.layout().inbox) {
  card_ = {context.segment.id(), context.datagram_address(), udp::to_gid(context.address)};
  card_.shm.udp_port = udp_.socket().port();
  if (!context.tcp_only) context.segment.open_inbox(context.worker);
  rest();
  context.poller.enrol(Inbox::kBellIndex, *this);
}

DatagramPort::~DatagramPort() {
  overflow_.linger();
  context_.poller.withdraw(Inbox::kBellIndex);
  context_.poller.forget(*this);
}

const std::atomic<std::uint64_t>& DatagramPort::inbox_drops() const {
  static constinit const std::atomic<std::uint64_t> kNone{0};
  return context_.tcp_only ? kNone : inbox_.dropped;
}

void DatagramPort::retry_later(DatagramUser& user) noexcept {
  if (!user.is_linked()) blocked_.push_back(user);
  listening_ = false;
  context_.poller.poll_again_later(*this);
}

bool DatagramPort::send(DatagramUser& from, const std::shared_ptr<ShmPeer>& to,
                        const udp::DatagramHeader& header, const Cursor& payload) noexcept {
  if (to->known_dead() || to->has_refused()) {
    ++from.send_losses.unreachable;
    return true;
  }
  const bool overflowed = overflows();
  const Sent sent = overflow_.send(to, header, payload);
  if (overflows() && !overflowed) {
    listening_ = false;
    context_.poller.rouse(*this);
  }
  if (sent == Sent::dropped) ++from.peer_full;
  return sent != Sent::not_now;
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
inline bool DatagramPort::take(Inbox::Slot& slot) noexcept {
  ++taken_;
  polls_until_gap_check_ = kPollsPerGapCheck;
  return deliver(slot);
}

inline bool DatagramPort::deliver(Inbox::Slot& slot) noexcept {
  // In the pieces that are read later: a load that spans two recent stores has to wait for both.
  udp::DatagramHeader header;
  std::memcpy(&header, &slot.header, offsetof(udp::DatagramHeader, sender_node));
  header.sender_node = slot.header.sender_node;
  DatagramUser* user = directory_.addressee(header);
  if (user == nullptr) return true;
  Sender& sender = directory_.senders.note(header.sender());
  if (sender.shm.layout_version == 0) [[unlikely]] {
    read_card(slot, sender);
  }
  sender.qkey = header.sender_qkey;
  return user->deliver(header, inbox_.payload_of(slot, header.length), card_.node) ==
         Delivery::done;
}

void DatagramPort::read_card(const Inbox::Slot& slot, Sender& sender) const noexcept {
  const Inbox::Card card = inbox_.cards[inbox_.index_of(slot)];
  sender.shm = card.shm;
  if (sender.route.peer.family() != AF_UNSPEC) return;
  sender.route.peer = udp::from_gid(card.ip, context_.address).with_port(card.shm.udp_port);
}

bool DatagramPort::progress_fully() noexcept {
  bool worked = !context_.tcp_only && read_inbox();
  streaming_ = worked;
  if (overflows() || !blocked_.empty()) [[unlikely]] {
    worked |= overflow_.retry();
    for (auto next = blocked_.begin(); next != blocked_.end();) worked |= (next++)->retry();
    if (overflows() || !blocked_.empty()) context_.poller.poll_again_later(*this);
  }
  listening_ = !worked && !context_.tcp_only && blocked_.empty() && !overflows() && held_.empty() &&
               polls_until_gap_check_ != 0;
  next_slot_ = &inbox_.slots[taken_ % Inbox::kSlots];
  return worked;
}

void DatagramPort::rest() noexcept {
  listening_ = false;
  polls_until_gap_check_ = 0;
  raise_flag(inbox_.resting, rests_);
}

// A writer claims its position and then reads our flag, and we do the reverse. So if the next
// position is unclaimed, whoever claims it will see the flag.
bool DatagramPort::rest_fully() noexcept {
  if (overflows() || !blocked_.empty() || !held_.empty()) return false;
  if (context_.tcp_only) return true;
  rest();
  return inbox_.claims[taken_ % Inbox::kSlots].load().laps == Inbox::lap_of(taken_);
}

bool DatagramPort::read_inbox() noexcept {
  if (polls_until_gap_check_ == 0 || !held_.empty()) [[unlikely]] {
    return read_past_gaps();
  }
  --polls_until_gap_check_;
  const std::uint64_t before = taken_;
  const std::uint64_t end = before + (streaming_ ? kDatagramsPerPoll : 1);
  while (taken_ != end) {
    Inbox::Slot& slot = inbox_.slots[taken_ % Inbox::kSlots];
    if (slot.tag.load(std::memory_order_acquire) != taken_ + 1) break;
    // With several waiting, the writer is likely to be further ahead still.
    if (taken_ - before >= 2) prefetch_for_read(&inbox_.slots[(taken_ + 10) % Inbox::kSlots]);
    if (!take(slot)) break;
  }
  if (taken_ == before) return false;
  inbox_.taken.store(taken_, std::memory_order_release);
  return true;
}

bool DatagramPort::read_past_gaps() noexcept {
  polls_until_gap_check_ = kPollsPerGapCheck;
  unsigned steps = 0;
  for (bool more = true; more && steps < kDatagramsPerPoll; ++steps) {
    Inbox::Slot& slot = inbox_.slots[taken_ % Inbox::kSlots];
    const bool published = slot.tag.load(std::memory_order_acquire) == taken_ + 1;
    if (Inbox::Slot* late = held_.published()) {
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

}  // namespace dapple::device::soft
