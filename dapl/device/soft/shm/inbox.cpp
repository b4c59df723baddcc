#include "device/soft/shm/inbox.hpp"

#include <csignal>

namespace dapple::device::soft {

bool contend_for_inbox(Inbox& inbox, pid_t self) noexcept {
  constexpr int kAttempts = 2000;
  std::int32_t holder = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    holder = inbox.writer.load(std::memory_order_relaxed);
    if (holder == 0 && inbox.writer.compare_exchange_strong(holder, self)) return true;
  }
  const bool dead = holder <= 0 || (::kill(holder, 0) != 0 && errno == ESRCH);
  if (!dead || !inbox.writer.compare_exchange_strong(holder, self)) return false;
  // It may have published a datagram without counting it.
  const std::uint64_t written = inbox.written.load();
  if (inbox.slots[written % Inbox::kSlots].tag.load() == written + 1) inbox.written = written + 1;
  return true;
}

}  // namespace dapple::device::soft
