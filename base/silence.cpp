#include "base/silence.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

namespace dapple {

using std::chrono::milliseconds;
using std::chrono::seconds;

Keepalive::Keepalive(milliseconds timeout)
    : idle(std::max(std::chrono::floor<seconds>(timeout / 6), seconds(1))),
      interval(std::max(std::chrono::floor<seconds>(timeout / 30), seconds(1))),
      probes(static_cast<int>((timeout + interval - milliseconds(1)) / interval) + 1) {}

void clear_user_timeout(int socket) noexcept {
  const int none = 0;
  ::setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &none, sizeof none);
}

milliseconds SilenceCheck::period() const {
  return std::clamp(timeout_ / 32, milliseconds(50), milliseconds(1000));
}

SilenceCheck::Verdict SilenceCheck::look(int socket) noexcept {
  tcp_info info{};
  socklen_t size = sizeof info;
  int unacknowledged = 0;
  if (::ioctl(socket, SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0 ||
      ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      info.tcpi_state == TCP_CLOSE) {
    silence_.reset();
    limit_backoff(socket, false);
    return Verdict::idle;
  }
  const Clock::time_point now = Clock::now();
  const milliseconds quiet(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  const bool in_flight = info.tcpi_unacked != 0;
  const bool resending = info.tcpi_retransmits != 0;
  // Not while TCP probes a window that shrank, which it gives up after two of the longest pauses.
  limit_backoff(socket, resending || !in_flight);

  const bool unanswered =
      info.tcpi_probes != 0 || (in_flight && milliseconds(info.tcpi_last_data_sent) < quiet);
  if (!unanswered || (silence_ && now - quiet > silence_->since)) silence_.reset();
  if (!unanswered) return Verdict::waiting;
  if (!silence_) {
    // With an open window, keepalive has tried if nothing else has. Its timer may be an eighth
    // late.
    const milliseconds first_try = milliseconds(Keepalive(timeout_).idle) * 9 / 8;
    silence_ = Silence{in_flight && info.tcpi_backoff <= info.tcpi_retransmits
                           ? std::min(now, now - quiet + first_try)
                           : now};
  }
  if (now - silence_->since < timeout_) return Verdict::waiting;

  const std::uint32_t tries = info.tcpi_total_retrans + info.tcpi_retransmits + info.tcpi_probes;
  if (!silence_->tries) silence_->tries = tries;
  if (!silence_->last_try && tries != *silence_->tries) silence_->last_try = now;
  const auto answer_time = milliseconds(500) + 2 * std::chrono::microseconds(info.tcpi_rtt);
  const bool silent = silence_->last_try && now - *silence_->last_try >= answer_time;
  return silent ? Verdict::silent : Verdict::waiting;
}

// TCP doubles its pauses up to two minutes, and the verdict waits for its next try. Linux before
// 6.15 refuses the option, which costs only that wait.
void SilenceCheck::limit_backoff(int socket, bool limited) noexcept {
  constexpr int kRtoMaxOption = 44;  // TCP_RTO_MAX_MS
  constexpr milliseconds kUsual = seconds(120);
  // TCP gives up after tcp_retries2 tries, which must outlast the timeout.
  constexpr milliseconds kLongestTimeout = seconds(240);
  if (timeout_ > kLongestTimeout || std::exchange(backoff_limited_, limited) == limited) return;
  const milliseconds longest = limited ? std::max(timeout_ / 8, milliseconds(1000)) : kUsual;
  const auto value = static_cast<int>(longest.count());
  ::setsockopt(socket, IPPROTO_TCP, kRtoMaxOption, &value, sizeof value);
}

}  // namespace dapple
