// A large RDMA write or read of ordinary memory, with a target that is polling doing half of it.
//
// The initiator describes the back half in a record, and copies the front. Whichever of the two
// then claims the back half first copies that. The initiator's `share` word says how it stands:
//
//            the target claims it             it has finished
//   offered ----------------------> claimed ------------------> done, or failed
//      |                               |
//      `-------------> none <----------'
//    the initiator claims it, or tires of waiting
//
// The target looks at that word again after it has announced its access, as it would at a key. So
// the initiator can take the work back even from a target that has stopped, and never needs it.
#include "base/relax.hpp"
#include "device/soft/shm/link.hpp"

namespace dapple::device::soft {
namespace {

enum class ShareState : std::uint32_t { none, offered, claimed, done, failed };

// The serial keeps a late target from mistaking the next offer for its own.
std::uint32_t share_word(std::uint32_t serial, ShareState state) {
  return serial << 3 | static_cast<std::uint32_t>(state);
}

bool advance_share(std::atomic<std::uint32_t>& word, std::uint32_t serial, ShareState from,
                   ShareState to) {
  std::uint32_t expected = share_word(serial, from);
  return word.compare_exchange_strong(expected, share_word(serial, to));
}

}  // namespace

bool ShmLink::suits_sharing(Direction direction, std::uint32_t segment_count, std::uint64_t address,
                            std::uint32_t length, std::uint32_t key) noexcept {
  if (length < kLeastShared || segment_count != 1 || !peer_->attachable() ||
      theirs_.can_attach.load(std::memory_order_relaxed) == 0 ||
      !memory_.is_permitted_heap(direction, address, length, key)) {
    return false;
  }
  if (theirs_.polling.load(std::memory_order_relaxed) != 0) return true;
  // Otherwise the target's link would never learn that it is being polled.
  peer_->mark(peer_bell_address_);
  return false;
}

// Returns where in the request our own part ends.
std::uint32_t ShmLink::offer_share(const Work& work, std::uint32_t offset,
                                   std::uint32_t end) noexcept {
  constexpr std::uint32_t kRecordSize = sizeof(EagerRecord) + sizeof(ShareRecord);
  constexpr std::uint32_t kPage = 4096;
  std::byte* record = reserve_record(kRecordSize);
  if (record == nullptr) {
    notify();
    return end;
  }
  // We start first, so we take a little over half.
  const std::uint32_t middle = offset + ((end - offset) / 2 / kPage + 1) * kPage;
  share_ = {++shares_, end, false, {}};
  ours_.share.store(share_word(share_->serial, ShareState::offered), std::memory_order_relaxed);
  const bool writing = work.ticket.opcode == Opcode::write;
  new (record) EagerRecord{writing ? EagerRecord::Type::share_write : EagerRecord::Type::share_read,
                           0,
                           sizeof(ShareRecord),
                           0,
                           work.remote_key,
                           EagerRecord::kNone,
                           work.remote_address + middle};
  new (record + sizeof(EagerRecord))
      ShareRecord{segments_after(work)->virtual_address + middle, end - middle, share_->serial};
  writer_.publish(kRecordSize);
  notify();
  return middle;
}

// Follows our own part. False while the target may still be copying. If it has done its part,
// direct_offset_ moves past that.
bool ShmLink::settle_share() noexcept {
  using namespace std::chrono_literals;
  // The two parts take about as long, so a short spin nearly always saves a second poll.
  constexpr auto kSpin = 40us;
  constexpr auto kPatience = 500us;
  const std::uint32_t serial = share_->serial;
  advance_share(ours_.share, serial, ShareState::offered, ShareState::none);
  const auto stands = [&](ShareState state) {
    return ours_.share.load() == share_word(serial, state);
  };
  if (stands(ShareState::claimed)) {
    if (!share_->awaited_since) share_->awaited_since = Clock::now();
    while (stands(ShareState::claimed) && Clock::now() - *share_->awaited_since < kSpin) relax();
    if (Clock::now() - *share_->awaited_since > kPatience) {
      advance_share(ours_.share, serial, ShareState::claimed, ShareState::none);
    }
  }
  if (stands(ShareState::done)) {
    direct_offset_ = share_->end;
  } else if (stands(ShareState::claimed) ||
             !memory_.has_released(share_word(serial, ShareState::claimed))) {
    context_.poller.poll_again_later(*this);
    context_.poller.set_alarm(*this);
    return false;
  }
  share_.reset();
  return true;
}

// Whatever is wrong with a request, its initiator finds out for itself.
void ShmLink::take_share(const EagerRecord& head, const std::byte* data) noexcept {
  ShareRecord part;
  std::memcpy(&part, data, sizeof part);
  const bool writing = head.type == EagerRecord::Type::share_write;
  const Segment ours{head.address, part.length, head.key};
  const Segment theirs{part.address, part.length, 0};
  if (!admission().open() || part.length == 0 || part.length > kPostBudget ||
      !responder_.permits(ours, writing ? MrEntry::kRemoteWrite : MrEntry::kRemoteRead) ||
      !advance_share(theirs_.share, part.serial, ShareState::offered, ShareState::claimed)) {
    return;
  }
  const AccessResult result =
      memory_.copy_while({&theirs_.share, share_word(part.serial, ShareState::claimed)},
                         writing ? Direction::read : Direction::write, Cursor(&ours, part.length),
                         Cursor(&theirs, part.length), part.length);
  advance_share(theirs_.share, part.serial, ShareState::claimed,
                result == AccessResult::done ? ShareState::done : ShareState::failed);
  notify();
}

}  // namespace dapple::device::soft
