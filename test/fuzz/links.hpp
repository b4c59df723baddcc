// What the two link fuzzers share: a victim with work of every kind outstanding.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>

#include "device/soft/receive_queue.hpp"
#include "soft/rig.hpp"

namespace fuzz {

inline constexpr std::uint32_t kRegionSize = 4096;
inline constexpr std::size_t kPosted = 7;

inline void post_work(rig::Pair& pair) {
  using rig::Opcode;
  const rig::Host& host = pair.host;
  pair.receive(0, 16);
  pair.receive(kRegionSize - 600, 600);
  pair.post(Opcode::send, host.segment(0, 8));
  pair.post(Opcode::fetch_add, host.segment(kRegionSize - 8, 8), host.segment(0, 8));
  pair.post(Opcode::write_immediate, host.segment(0, 100), host.segment(0, 100));
  pair.post(Opcode::send, host.segment(0, 0));
  pair.post(Opcode::read, host.segment(kRegionSize - 20, 20), host.segment(0, 20));
}

// The same for XRC. Its receives are in two queues, and outlive the connection.
class XrcVictim {
 public:
  explicit XrcVictim(rig::Host& host)
      : xrc_(host), pair(host, dapple::cm::QpType::xrc, nullptr, xrc_.domain.get()) {}

  void post_work() {
    using rig::Opcode;
    const rig::Host& host = pair.host;
    for (std::size_t queue = 0; queue < xrc_.queues.size(); ++queue) refill(queue);
    pair.post(Opcode::send_immediate, host.segment(0, 8));
    pair.post(Opcode::send_immediate, host.segment(0, 0));
    pair.post(Opcode::read, host.segment(kRegionSize - 20, 20), host.segment(0, 20));
    owed_ += 3;
  }
  void refill(std::size_t queue) {
    const rig::Segment segment = pair.host.segment(kRegionSize - 600, queue == 0 ? 600 : 16);
    if (!xrc_.queues[queue]) return;
    owed_ += xrc_.queues[queue]->post_receive(&segment, 1, queue) == DAT_SUCCESS ? 1 : 0;
  }
  // Receives that no send has taken go with it.
  void free_queue(std::size_t queue) {
    if (!xrc_.queues[queue]) return;
    const std::size_t before = receives_completed(queue);
    const std::size_t posted = xrc_.queues[queue]->posted();
    xrc_.queues[queue].reset();
    owed_ -= posted - (receives_completed(queue) - before);
  }
  // "SRQ0" and "SRQ1" stand for the numbers of the queues.
  [[nodiscard]] std::string with_real_numbers(std::string input) const {
    for (std::size_t queue = 0; queue < xrc_.numbers.size(); ++queue) {
      const std::string name = "SRQ" + std::to_string(queue);
      const rig::soft::Little32 number = xrc_.numbers[queue];
      for (std::size_t at = 0; (at = input.find(name, at)) != std::string::npos; at += 4) {
        std::memcpy(&input[at], &number, sizeof number);
      }
    }
    return input;
  }
  // As below, and no receive is left reserved.
  void check_and_close() {
    pair->shut_down();
    std::size_t accounted = pair.host.completions.all.size();
    for (const auto& queue : xrc_.queues) {
      if (queue) accounted += static_cast<rig::soft::ReceiveQueue&>(*queue).available();
    }
    if (!pair.host.guards_intact() || accounted != owed_) std::abort();
    pair.host.completions.all.clear();
  }

 private:
  [[nodiscard]] std::size_t receives_completed(std::size_t queue) const {
    return static_cast<std::size_t>(std::count_if(
        pair.host.completions.all.begin(), pair.host.completions.all.end(),
        [&](const rig::Completion& completion) {
          return (completion.flags & rig::Completion::kXrc) != 0 && completion.cookie == queue;
        }));
  }

  rig::XrcQueues xrc_;
  std::size_t owed_ = 0;

 public:
  rig::Pair pair;
};

// No fuzzer guesses a key or an address. So "KEY!" stands for the key, and a two-byte offset
// followed by "REGION" for an address.
inline std::string with_real_targets(std::string input, const rig::Host& host) {
  for (std::size_t at = 0; (at = input.find("KEY!", at)) != std::string::npos; at += 4) {
    std::memcpy(&input[at], &host.key, sizeof host.key);
  }
  for (std::size_t at = 2; (at = input.find("REGION", at)) != std::string::npos; at += 6) {
    std::int16_t offset = 0;
    std::memcpy(&offset, &input[at - 2], sizeof offset);
    const std::uint64_t address =
        host.segment(0, 0).virtual_address + static_cast<std::uint64_t>(offset);
    std::memcpy(&input[at - 2], &address, sizeof address);
  }
  return input;
}

// Nothing outside the region has changed, and everything posted completes exactly once.
inline void check_and_close(rig::Pair& pair) {
  pair->shut_down();
  if (!pair.host.guards_intact() || pair.host.completions.all.size() != kPosted) std::abort();
  pair.host.completions.all.clear();
}

}  // namespace fuzz
