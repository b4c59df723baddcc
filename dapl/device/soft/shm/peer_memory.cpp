#include "device/soft/shm/peer_memory.hpp"

#include <cstdio>

#include "base/log.hpp"
#include "device/soft/shm/thread_state.hpp"
#include "device/soft/wait_until.hpp"

namespace dapple::device::soft {
namespace {

// The kernel copies one local vector at a time, and x86 keeps their stores in order.
#if defined(__x86_64__) || defined(__i386__)
constexpr bool kVectorsLandInOrder = true;
#else
constexpr bool kVectorsLandInOrder = false;
#endif

// The kernel copies with `rep movsb`, and some Intel processors then store the last byte of an even
// length twice. A program that resets its flag as soon as it sees it would find it set again. So
// that byte needs a vector of its own. Only a zero is no such flag: it is the top of a counter or a
// pointer, which must land in one piece.
bool may_end_in_flag(Cursor source, std::uint32_t size) {
  // Only a source that the ring might have carried is looked at: another must not raise SIGSEGV.
  constexpr std::uint32_t kLongestLookedAt = 4096;
  if (size > kLongestLookedAt) return true;
  std::byte last{};
  source.skip(size - 1);
  source.gather(&last, 1);
  return last != std::byte{0};
}

}  // namespace

AccessResult PeerMemory::access(Direction direction, Cursor local, std::uint32_t size,
                                std::uint64_t address, std::uint32_t key, std::uint32_t offset,
                                std::uint32_t length) noexcept {
  const PublishedKey* slot = find_key(key);
  if (slot == nullptr) return denial();
  // If this copy is torn, the key has changed too, which enter() will see.
  const MrEntry entry = slot->entry;
  if (!permits(entry, direction, address, length)) return denial();
  address += offset;

  if (std::byte* there =
          entry.block_size != 0 ? peer_.map(*slot, key, entry, address, size) : nullptr) {
    if (!enter(AccessHazard::kMapped | key, slot)) {
      leave();
      return denial();
    }
    if (direction == Direction::write) {
      if (std::byte* whole = peer_.map(*slot, key, entry, entry.start, entry.length)) {
        recent_ = {key,   slot->serial, peer_.mappings_dropped(), entry.start, entry.length,
                   whole, slot};
      }
      const std::uint32_t last = last_word_size(address, size);
      std::array<std::byte, kMaxLastWord> word;
      local.gather(there, size - last);
      local.gather(word.data(), last);
      place_last_word(there + size - last, word.data(), last);
    } else {
      local.scatter(there, size);
    }
    leave();
    return AccessResult::done;
  }

  const bool flag =
      direction == Direction::write && offset + size == length && may_end_in_flag(local, size);
  return cross_in_order(direction, local, {address, size, key}, slot, flag);
}

// Never by plain stores, which could not be taken back from a stopped peer before a flush.
AccessResult PeerMemory::fill_receive(const Cursor& local, const Segment& receive) noexcept {
  const Segment target{receive.virtual_address, local.remaining(), receive.lmr_context};
  const PublishedKey* slot = find_key(target.lmr_context);
  if (slot == nullptr || !slot->entry.covers(target.virtual_address, target.segment_length)) {
    return denial();
  }
  return cross_in_order(Direction::write, local, target, slot, true);
}

// With the last word last, and if asked the last byte after the rest of that.
AccessResult PeerMemory::cross_in_order(Direction direction, Cursor local, const Segment& target,
                                        const PublishedKey* slot, bool byte_alone) noexcept {
  const std::uint32_t size = target.segment_length;
  const std::uint32_t key = target.lmr_context;
  const std::uint32_t last = last_word_size(target.virtual_address, size);
  Cursor remote(&target, size);
  if (kVectorsLandInOrder) {
    const Tail tail = byte_alone ? Tail{last - 1, 1} : Tail{0, last};
    return cross(direction, local, remote, size, tail, slot, key);
  }
  const std::uint32_t body = size - last;
  const AccessResult result = cross(direction, local, remote, body, {}, slot, key);
  if (result != AccessResult::done) return result;
  local.skip(body);
  remote.skip(body);
  return cross(direction, local, remote, last, {}, slot, key);
}

AccessResult PeerMemory::copy(Direction direction, const Cursor& local, const Cursor& remote,
                              std::uint32_t size) noexcept {
  return cross(direction, local, remote, size, {}, nullptr, 0);
}

// One system call, with each piece of the tail in vectors of its own.
AccessResult PeerMemory::cross(Direction direction, const Cursor& local, const Cursor& remote,
                               std::uint32_t size, Tail tail, const PublishedKey* slot,
                               std::uint32_t key, const Permit* permit) noexcept {
  if (!peer_.attachable())
    return peer_.known_dead() ? AccessResult::ended : AccessResult::forbidden;
  std::array<iovec, kMaxSegments + kMaxLastWord> here;
  std::size_t here_count = 0;
  Cursor rest = local;
  for (const std::uint32_t piece : {size - tail[0] - tail[1], tail[0], tail[1]}) {
    here_count += rest.describe(&here[here_count], piece);
    rest.skip(piece);
  }
  const std::uint64_t state =
      std::uint64_t{current_thread_id(context_.segment.pid())} << AccessHazard::kThreadShift | key;

  // The peer may take back the addresses of an access that has just ended, and so spoil this one.
  constexpr int kAttempts = 4;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (peer_.vanished()) return AccessResult::ended;
    iovec* there = hazard_.vectors.data();
    const std::size_t there_count = remote.describe(there, size);
    if (!enter(state, slot) || (permit != nullptr && permit->word->load() != permit->value)) {
      leave();
      return denial();
    }
    const auto call = direction == Direction::write ? ::process_vm_writev : ::process_vm_readv;
    const ssize_t copied = call(peer_.pid(), here.data(), here_count, there, there_count, 0);
    leave();
    if (copied == static_cast<ssize_t>(size)) return AccessResult::done;
    if (copied >= 0 || errno == EFAULT) continue;
    if (errno == ESRCH && peer_.check_dead()) return AccessResult::ended;
    if (errno != ENOMEM) peer_.forbid_attach();
    return AccessResult::forbidden;
  }
  return peer_.vanished() || peer_.check_dead() ? AccessResult::ended : AccessResult::unmapped;
}

void PeerMemory::ask_to_be_watched() noexcept {
  // In the other order, the owner could answer the bell and stop watching before this store.
  theirs_.watched.store(1);
  peer_.announce_access(peer_qpn_);
}

void PeerMemory::await_departure(bool patient) noexcept {
  const std::atomic<std::uint64_t>& hazard = theirs_.hazard.state;
  const std::uint64_t state = hazard.load(std::memory_order_seq_cst);
  if (state == 0 || (!patient && (state & AccessHazard::kMapped) != 0)) return;
  wait_until([&] { return hazard.load(std::memory_order_acquire) != state || is_harmless(state); });
}

bool PeerMemory::is_harmless(std::uint64_t state) noexcept {
  using namespace std::chrono_literals;
  const bool mapped = (state & AccessHazard::kMapped) != 0;
  const Clock::time_point now = Clock::now();
  if (std::exchange(awaited_, state) != state) awaited_since_ = now;
  if (!mapped) {
    // A peer that was stopped before its system call will then copy nothing.
    for (iovec& vector : theirs_.hazard.vectors) std::atomic_ref(vector.iov_len).store(0);
  }
  // Most accesses are over sooner than /proc could answer.
  if (now - awaited_since_ < 100us) return false;
  const auto thread = static_cast<std::uint32_t>(state >> AccessHazard::kThreadShift);
  if (peer_.check_dead() || (!mapped && is_stopped_or_gone(peer_.pid(), thread))) return true;
  if (now - awaited_since_ <= context_.peer_timeout) return false;
  if (mapped) context_.segment.note_abandoned_store();
  std::array<char, 32> who{"a peer in another container"};
  if (peer_.pid() != 0) std::snprintf(who.data(), who.size(), "process %d", peer_.pid());
  log(Topic::error, who.data(), " has been in the middle of one access ",
      "to our memory for longer than DAPL_PEER_TIMEOUT_MS; no longer waiting for it");
  return true;
}

}  // namespace dapple::device::soft
