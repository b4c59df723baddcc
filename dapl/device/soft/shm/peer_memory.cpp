#include "device/soft/shm/peer_memory.hpp"

#include <fcntl.h>

#include <cstdio>
#include <thread>

#include "base/cancel_state.hpp"
#include "base/log.hpp"

namespace dapple::device::soft {
namespace {

// gettid is a system call. The cache notes the process too, since a fork copies it.
std::uint64_t thread_id(pid_t process) {
  struct Known {
    pid_t process;
    pid_t thread;
  };
  [[gnu::tls_model("initial-exec")]] thread_local Known known{};
  if (known.process != process) known = {process, ::gettid()};
  return static_cast<std::uint32_t>(known.thread);
}

// Whether the thread is stopped or gone, and so certainly not in the middle of a copy.
bool outside_system_call(pid_t process, std::uint64_t thread) {
  std::array<char, 512> text{};
  if (std::snprintf(text.data(), text.size(), "/proc/%d/task/%u/stat", process,
                    static_cast<unsigned>(thread)) < 0) {
    return false;
  }
  const Descriptor file(::open(text.data(), O_RDONLY | O_CLOEXEC));
  if (!file) return errno == ENOENT || errno == ESRCH;
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  if (size <= 0) return errno == ESRCH;
  // The state follows the name, which is in brackets and may hold anything.
  const std::string_view line(text.data(), static_cast<std::size_t>(size));
  const std::size_t name_end = line.rfind(") ");
  return name_end != std::string_view::npos &&
         line.substr(name_end + 2, 1).find_first_of("TtZX") == 0;
}

// The kernel copies one local vector at a time, and x86 keeps their stores in order.
#if defined(__x86_64__) || defined(__i386__)
constexpr bool kVectorsLandInOrder = true;
#else
constexpr bool kVectorsLandInOrder = false;
#endif

}  // namespace

AccessResult PeerMemory::access(Direction direction, Cursor local, std::uint32_t size,
                                std::uint64_t address, std::uint32_t key, std::uint32_t offset,
                                std::uint32_t length) noexcept {
  const PublishedKey* slot = neighbour_.slot_of(key);
  if (slot == nullptr || key == 0 || slot->key.load(std::memory_order_acquire) != key) {
    return refusal();
  }
  // If this copy is torn, the key has changed too, which enter() will see.
  const MrEntry grant = slot->grant;
  const bool writing = direction == Direction::write;
  if (!grant.allows(writing ? MrEntry::kRemoteWrite : MrEntry::kRemoteRead, peer_zone_,
                    peer_qpn_) ||
      !grant.covers(address, length)) {
    return refusal();
  }
  address += offset;
  const std::uint32_t last = last_word_size(address, size);

  if (std::byte* there = grant.block_size != 0 ? neighbour_.map(grant, address, size) : nullptr) {
    if (!enter(AccessHazard::kMapped | key, slot)) {
      leave();
      return refusal();
    }
    if (writing) {
      if (std::byte* whole = neighbour_.map(grant, grant.start, grant.length)) {
        recent_ = {key,   slot->serial, neighbour_.mappings_dropped(), grant.start, grant.length,
                   whole, slot};
      }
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

  const Segment target{address, size, key};
  Cursor remote(&target, size);
  if (kVectorsLandInOrder) return cross(direction, local, remote, size, last, slot, key);
  const std::uint32_t body = size - last;
  const AccessResult reach = cross(direction, local, remote, body, 0, slot, key);
  if (reach != AccessResult::done) return reach;
  local.skip(body);
  remote.skip(body);
  return cross(direction, local, remote, last, 0, slot, key);
}

AccessResult PeerMemory::copy(Direction direction, const Cursor& local, const Cursor& remote,
                              std::uint32_t size) noexcept {
  return cross(direction, local, remote, size, 0, nullptr, 0);
}

// One system call, with the `last` bytes in a vector of their own.
AccessResult PeerMemory::cross(Direction direction, const Cursor& local, const Cursor& remote,
                               std::uint32_t size, std::uint32_t last, const PublishedKey* slot,
                               std::uint32_t key) noexcept {
  if (!neighbour_.attachable())
    return neighbour_.known_dead() ? AccessResult::ended : AccessResult::forbidden;
  std::array<iovec, kMaxSegments + kMaxLastWord> here;
  std::size_t here_count = local.describe(here.data(), size - last);
  Cursor end = local;
  end.skip(size - last);
  here_count += end.describe(&here[here_count], last);
  const std::uint64_t state = thread_id(context_.home.pid()) << AccessHazard::kThreadShift | key;

  // The peer may take back the addresses of a visit that has just ended, and so spoil this one.
  constexpr int kAttempts = 4;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (neighbour_.vanished()) return AccessResult::ended;
    iovec* there = hazard_.vectors.data();
    const std::size_t there_count = remote.describe(there, size);
    if (!enter(state, slot)) {
      leave();
      return refusal();
    }
    const auto call = direction == Direction::write ? ::process_vm_writev : ::process_vm_readv;
    const ssize_t copied = call(neighbour_.pid(), here.data(), here_count, there, there_count, 0);
    leave();
    if (copied == static_cast<ssize_t>(size)) return AccessResult::done;
    if (copied >= 0 || errno == EFAULT) continue;
    if (errno == ESRCH && neighbour_.check_dead()) return AccessResult::ended;
    if (errno != ENOMEM) neighbour_.forbid_attach();
    return AccessResult::forbidden;
  }
  return neighbour_.vanished() || neighbour_.check_dead() ? AccessResult::ended
                                                          : AccessResult::unmapped;
}

void PeerMemory::await_departure(bool patient) const noexcept {
  const std::uint64_t state = theirs_.visit.state.load(std::memory_order_seq_cst);
  if (state != 0 && (patient || (state & AccessHazard::kMapped) == 0)) await_end_of(state);
}

void PeerMemory::await_end_of(std::uint64_t state) const noexcept {
  using namespace std::chrono_literals;
  // A poll gets here when a peer takes a window away.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const bool mapped = (state & AccessHazard::kMapped) != 0;
  if (!mapped) {
    // A visitor that was stopped before its system call will then copy nothing.
    for (iovec& vector : theirs_.visit.vectors) std::atomic_ref(vector.iov_len).store(0);
  }
  const Clock::time_point start = Clock::now();
  while (theirs_.visit.state.load(std::memory_order_acquire) == state) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < 100us) continue;
    if (neighbour_.check_dead()) return;
    if (!mapped && outside_system_call(neighbour_.pid(), state >> AccessHazard::kThreadShift))
      return;
    if (waited > context_.peer_timeout) {
      return log(Topic::error, "process ", neighbour_.pid(),
                 " has been in the middle of one access ",
                 "to our memory for longer than DAPL_PEER_TIMEOUT_MS; no longer waiting for it");
    }
    std::this_thread::sleep_for(waited < 10ms ? 50us : 1000us);
  }
}

}  // namespace dapple::device::soft
