#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "cm/manager.hpp"

namespace dapple::cm {

// The bounds on handshakes that docs/wire-protocol.md lists.
struct Limits {
  std::chrono::milliseconds connect_time{60'000};  // for one TCP connect
  std::chrono::milliseconds retry_time{2'000};     // for attempts while nobody listens
  std::chrono::milliseconds message_time{10'000};  // for a request, or the rest of a reply
  std::chrono::milliseconds queue_time{60'000};    // for room in the sink
  std::chrono::milliseconds ready_time{30'000};    // from the accept to the ready message
  std::size_t max_unread = 256;                    // sockets with no whole request yet
  std::size_t max_queued = 256;  // requests waiting for room, per port; more wait in the kernel
  // Sockets that owe a proof of the job key. More wait in the kernel, until the oldest has had its
  // grace: a hello can be replayed, so any of them may be a stranger's.
  std::size_t max_challenged = 256;
  std::chrono::milliseconds proof_grace{2'000};
};

std::unique_ptr<Manager> make_socket_manager(const Options& options, Sink& sink,
                                             const Limits& limits);

}  // namespace dapple::cm
