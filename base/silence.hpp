// Telling a TCP peer whose host is silent from one that is only stopped, or briefly cut off.
//
// Keepalive watches a socket that has nothing to send. For one that has, TCP_USER_TIMEOUT will not
// do: it also ends a connection whose window stays shut though every probe is answered, and it
// gives up without a last try, when the outage may be long over. SilenceCheck takes its place.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace dapple {

// Keepalive that outlasts any outage shorter than the timeout. That may begin just before the first
// probe, so the last probe goes a whole timeout after the first.
struct Keepalive {
  explicit Keepalive(std::chrono::milliseconds timeout);
  // From the last thing heard until the socket fails.
  [[nodiscard]] std::chrono::seconds limit() const { return idle + probes * interval; }

  std::chrono::seconds idle;
  std::chrono::seconds interval;
  int probes;
};

// Lifts the handshake's TCP_USER_TIMEOUT.
void clear_user_timeout(int socket) noexcept;

class SilenceCheck {
 public:
  enum class Verdict : std::uint8_t {
    idle,     // all is acknowledged: no need to look until more is sent
    waiting,  // look again after period()
    silent,   // a packet that was sent a whole timeout into the silence got no answer
  };

  explicit SilenceCheck(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  [[nodiscard]] std::chrono::milliseconds period() const;
  Verdict look(int socket) noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  struct Silence {
    Clock::time_point since;                      // it began no later
    std::optional<std::uint32_t> tries{};         // TCP's count, once the timeout had passed
    std::optional<Clock::time_point> last_try{};  // when that was seen to change
  };

  void limit_backoff(int socket, bool limited) noexcept;

  std::chrono::milliseconds timeout_;
  std::optional<Silence> silence_;
  bool backoff_limited_ = false;
};

}  // namespace dapple
