#include "device/soft/ud/overflow.hpp"

#include <algorithm>

#include "device/soft/shm/inbox.hpp"
#include "device/soft/shm/thread_state.hpp"
#include "device/soft/wait_until.hpp"

namespace dapple::device::soft {

Sent Overflow::send(const std::shared_ptr<ShmPeer>& peer, const udp::DatagramHeader& header,
                    const Cursor& payload) noexcept {
  constexpr std::size_t kMostBytes = std::size_t{1024} * 1024;
  const auto fill = [&](udp::DatagramHeader& slot_header, std::byte* bytes) {
    slot_header = header;
    Cursor(payload).gather(bytes, payload.remaining());
  };
  const auto found = queues_.find(peer.get());
  if (found != queues_.end()) advance(found->second);
  if (found == queues_.end() || found->second.datagrams.empty()) {
    if (put_in_inbox(*peer, card_, header.length, fill)) return Sent::yes;
  } else if (found->second.bytes >= kMostBytes) {
    if (!found->second.is_stalled()) return Sent::not_now;
    peer->inbox().dropped.fetch_add(1, std::memory_order_relaxed);
    return Sent::dropped;
  }
  try {
    Datagram datagram{header, std::vector<std::byte>(payload.remaining())};
    Cursor(payload).gather(datagram.payload.data(), payload.remaining());
    Queue& queue = queues_[peer.get()];
    if (!queue.peer) queue.taken = peer->inbox().taken.load(std::memory_order_relaxed);
    queue.peer = peer;
    queue.datagrams.push_back(std::move(datagram));
    queue.bytes += sizeof(Datagram) + payload.remaining();
  } catch (const std::bad_alloc&) {
    return Sent::not_now;
  }
  return Sent::yes;
}

bool Overflow::advance(Queue& queue) const noexcept {
  // So that one poll stays short.
  constexpr unsigned kBatch = 64;
  unsigned moved = 0;
  for (; moved < kBatch && !queue.datagrams.empty(); ++moved) {
    const Datagram& first = queue.datagrams.front();
    const auto fill = [&](udp::DatagramHeader& header, std::byte* bytes) {
      header = first.header;
      std::ranges::copy(first.payload, bytes);
    };
    if (!put_in_inbox(*queue.peer, card_, first.header.length, fill)) break;
    queue.bytes -= sizeof(Datagram) + first.payload.size();
    queue.datagrams.pop_front();
  }
  return moved != 0;
}

bool Overflow::retry() noexcept {
  bool worked = false;
  for (auto next = queues_.begin(); next != queues_.end();) {
    Queue& queue = next->second;
    worked |= advance(queue);
    if (queue.peer->known_dead() || queue.peer->has_refused()) {
      for (const Datagram& lost : queue.datagrams) {
        DatagramUser* sender = directory_.find(lost.header.sender_qpn);
        if (sender != nullptr) ++sender->send_losses.unreachable;
      }
      queue.datagrams.clear();
    }
    next = queue.datagrams.empty() ? queues_.erase(next) : ++next;
  }
  return worked;
}

// An adapter's thread empties its inbox whatever the program does. So a peer that takes nothing is
// waiting for a processor, or is stopped, or is frozen, which /proc does not show. But if the
// inbox is unattended, the program may simply be busy for as long as it likes.
bool Overflow::Queue::is_stalled() noexcept {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  // What it takes may all be from other senders.
  const std::uint64_t taken_now = peer->inbox().taken.load(std::memory_order_relaxed);
  if (std::exchange(taken, taken_now) != taken_now) {
    moved_at = checked_at = now;
    stalled = false;
  }
  if (stalled || now - checked_at < 200us) return stalled;
  checked_at = now;
  const pid_t pid = peer->pid();
  // Of a peer in another PID namespace /proc shows nothing, so others wait less for it.
  const auto patience = peer->inbox_is_unattended() ? 10ms : pid != 0 ? 1000ms : 100ms;
  stalled = now - moved_at > patience || is_stopped_or_gone(pid, static_cast<std::uint32_t>(pid));
  return stalled;
}

void Overflow::linger() noexcept {
  using namespace std::chrono_literals;
  const Clock::time_point deadline = Clock::now() + 200ms;
  wait_until([&] {
    for (auto& entry : queues_) entry.second.peer->look_for_grant();
    retry();
    return Clock::now() > deadline ||
           std::ranges::all_of(queues_, [](auto& entry) { return entry.second.is_stalled(); });
  });
}

}  // namespace dapple::device::soft
