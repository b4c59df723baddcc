#include "device/soft/shm/wakeup.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <limits>

#include "base/cancel_state.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "device/soft/raw_calls.hpp"
#include "device/soft/shm/abstract_name.hpp"
#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {
namespace {

// Returns whether it was sent, or else the worker is gone.
bool send_ring(int socket, const WakeupAddress& to) {
  AbstractName name(AbstractName::Kind::bell, to.socket_name);
  iovec nothing{};
  msghdr message{};
  message.msg_name = name.get();
  message.msg_namelen = sizeof name;
  message.msg_iov = &nothing;
  message.msg_iovlen = 1;
  return raw::send(socket, message) == 0 || errno == ECONNREFUSED;
}

}  // namespace

Wakeup::Wakeup(WakeupAddress& address)
    : socket_(Descriptor::checked(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                  "creating the adapter's doorbell")) {
  address.socket_name = Random().next64() | 1;
  std::array<int, 2> ends{};
  if (AbstractName(AbstractName::Kind::bell, address.socket_name).bind(socket_.get()) != 0 ||
      ::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throw system_failure("creating the adapter's doorbell", errno);
  }
  pipe_out_ = Descriptor(ends[0]);
  pipe_in_ = Descriptor(ends[1]);
  partner_pipe_ = Descriptor::checked(::fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
                                      "creating the adapter's doorbell");
  // Unread datagrams count against their sender. The kernel grants what it may.
  const int most = std::numeric_limits<int>::max();
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &most, sizeof most);

  struct stat status {};
  if (::fstat(ends[0], &status) != 0) throw system_failure("examining the doorbell", errno);
  address.pipe_inode = status.st_ino;
  address.pipe_number = ends[0];
  if (::stat("/proc/thread-self/ns/net", &status) == 0) network_ = status.st_ino;
  address.network = network_;
}

void Wakeup::ring() const noexcept {
  // A full pipe is already ringing.
  raw::ring(pipe_in_.get());
}

void Wakeup::clear() noexcept {
  if (!clear(pipe_rang_last_) && clear(!pipe_rang_last_)) pipe_rang_last_ = !pipe_rang_last_;
}

// Returns whether it had been rung.
bool Wakeup::clear(bool pipe) const noexcept {
  if (pipe) {
    std::array<char, 256> rings;
    return raw::read(pipe_out_.get(), rings.data(), rings.size()) > 0;
  }
  std::array<mmsghdr, 8> datagrams{};
  return raw::receive_many(socket_.get(), datagrams.data(), datagrams.size()) > 0;
}

void Wakeup::ring(pid_t pid, const WakeupAddress& other) noexcept {
  // Enough to pay for opening a pipe.
  constexpr std::uint32_t kLongStreak = 32;
  streak_ = std::exchange(last_woken_, other.socket_name) == other.socket_name ? streak_ + 1 : 0;
  if (other.socket_name == partner_) return raw::ring(partner_pipe_.get());

  if (!send_ring(socket_.get(), other)) ring_another_way(pid, other);
  if (streak_ == kLongStreak && pid != 0) adopt_pipe(pid, other);
}

void Wakeup::adopt_pipe(pid_t pid, const WakeupAddress& other) noexcept {
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  try {
    partner_pipe_ = unless_scarce(open_pipe(pid, other.pipe_number, other.pipe_inode));
    partner_ = other.socket_name;
  } catch (const std::exception& error) {
    log(Topic::device, "process ", pid, " will still be woken by datagrams: ", error.what());
  }
}

void Wakeup::ring_another_way(pid_t pid, const WakeupAddress& other) noexcept {
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  try {
    if (pid != 0) return raw::ring(open_pipe(pid, other.pipe_number, other.pipe_inode).get());
    // A new socket has nothing unread. So if it finds no room, the worker's is ringing already.
    const Descriptor socket =
        Descriptor::checked(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "creating a socket");
    if (!send_ring(socket.get(), other) && errno != EAGAIN) throw system_failure("sending", errno);
  } catch (const std::exception& error) {
    log(Topic::warning, "a peer on this host could not be woken: ", error.what());
  }
}

}  // namespace dapple::device::soft
