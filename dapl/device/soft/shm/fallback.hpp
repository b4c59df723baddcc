// Why a peer is reached through TCP or UDP, and not through shared memory.
#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"

namespace dapple::device::soft {

// The side that finds the cause sends its number in the handshake, so that both can give it.
enum class Fallback : std::uint8_t {
  peer_failed = 0,  // also any number that is unknown here
  peer_ran_out = 1,
  own_link_tcp = 2,
  peer_link_tcp = 3,
  other_layout = 4,
  other_host = 5,
  other_namespaces = 6,
  out_of_sight = 7,
  other_user = 8,
  unmapped_user = 9,
  other_key = 10,
  backlog_full = 11,
  gone = 12,
};

const char* fallback_text(Fallback cause) noexcept;

class NoSharedMemory : public Error {
 public:
  explicit NoSharedMemory(Fallback cause, const std::string& more = {})
      : Error(failure(DAT_INVALID_ADDRESS), fallback_text(cause) + more), cause_(cause) {}
  [[nodiscard]] Fallback cause() const { return cause_; }

 private:
  Fallback cause_;
};

inline bool ran_out(const Error& error) {
  return DAT_GET_TYPE(error.code()) == DAT_INSUFFICIENT_RESOURCES;
}

// What to tell the peer of an error here.
Fallback fallback_for_peer(const Error& error) noexcept;

// Says why a peer is reached through sockets: loudly only if something ran out.
void log_no_shared_memory(const Error& error);

// What link=shm makes of a fallback.
Error shared_memory_required(const std::string& cause);

}  // namespace dapple::device::soft
