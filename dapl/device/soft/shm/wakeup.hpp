// Waking a sleeping worker, from its own process or a peer's.
//
// A peer sends an empty datagram from its own worker's socket to this one's, so it needs no
// descriptor for each worker that it wakes. Abstract names end with the network namespace, and a
// socket can have only some hundreds of datagrams unread. So there is also a pipe, which peers open
// through /proc, as they could not an eventfd. A pipe is a third quicker too, so each worker has
// one descriptor set aside for the pipe of whichever peer it keeps waking.
#pragma once

#include "base/descriptor.hpp"
#include "device/soft/shm/segment_layout.hpp"

namespace dapple::device::soft {

class Wakeup {
 public:
  // Fills in the address.
  explicit Wakeup(WakeupAddress& address);

  // Either becomes readable.
  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] int pipe() const { return pipe_out_.get(); }
  void ring() const noexcept;
  // If both were rung, it takes a second call.
  void clear() noexcept;

  // Whether our socket is in the same namespace as that one.
  [[nodiscard]] bool reaches(const WakeupAddress& other) const {
    return network_ != 0 && network_ == other.network;
  }
  // Whether it is known not to be.
  [[nodiscard]] bool is_apart_from(const WakeupAddress& other) const {
    return network_ != 0 && other.network != 0 && network_ != other.network;
  }
  // Wakes a worker in our namespace. `pid` is its process, or 0 if /proc cannot open its pipe.
  void ring(pid_t pid, const WakeupAddress& other) noexcept;

 private:
  bool clear(bool pipe) const noexcept;
  static void ring_another_way(pid_t pid, const WakeupAddress& other) noexcept;
  void adopt_pipe(pid_t pid, const WakeupAddress& other) noexcept;

  Descriptor socket_;
  Descriptor pipe_out_;
  Descriptor pipe_in_;
  std::uint64_t network_ = 0;
  bool pipe_rang_last_ = true;

  // Workers are known by their sockets' names.
  Descriptor partner_pipe_;
  std::uint64_t partner_ = 0;
  std::uint64_t last_woken_ = 0;
  std::uint32_t streak_ = 0;
};

}  // namespace dapple::device::soft
