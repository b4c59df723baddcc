// What one row of `dapple perf` measures. The client decides, and tells the server.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "cli/adapter.hpp"
#include "cli/command.hpp"

namespace dapple::tool {

inline constexpr std::uint64_t kPerfProtocol = 1;
inline constexpr std::uint32_t kLargestMessage = 1U << 30;
inline constexpr std::uint32_t kLargestWindow = 4096;

enum class Operation { kSend, kWrite, kRead, kDatagram };
inline constexpr std::array<std::string_view, 4> kOperationNames{"send", "write", "read", "ud"};

inline std::string_view name_of(Operation operation) {
  return kOperationNames.at(static_cast<std::size_t>(operation));
}

// What the target of RDMA writes or reads does while it watches a flag in its memory.
enum class TargetMode {
  kPoll,      // calls dat_evd_dequeue between looks, as an MPI library's progress loop does
  kWatch,     // makes no DAT call
  kAlternate  // does each in turn, as a program that computes between MPI calls does
};
inline constexpr std::array<std::string_view, 3> kTargetModeNames{"poll", "watch", "alternate"};

inline std::string_view name_of(TargetMode mode) {
  return kTargetModeNames.at(static_cast<std::size_t>(mode));
}

struct Trial {
  Operation operation = Operation::kSend;
  bool stream = false;  // one way as fast as possible, rather than one message at a time
  std::uint32_t size = 0;
  std::uint32_t window = 0;  // requests in flight
  bool signal_all = false;
  bool wait = false;  // dat_evd_wait rather than dat_evd_dequeue
  Memory memory = Memory::heap;
  // With none, the targets of a ping-pong only watch, and any other only dequeues.
  std::optional<TargetMode> target_mode;
  std::uint32_t threads = 0;  // in one process, in place of a client and a server

  [[nodiscard]] bool one_sided() const {
    return operation == Operation::kWrite || operation == Operation::kRead;
  }
  // One request in this many asks for a completion.
  [[nodiscard]] std::uint32_t signal_interval() const {
    constexpr std::uint32_t kBytesPerSignal = 16U << 20;
    const bool awaits_each = operation == Operation::kRead && !stream;
    if (signal_all || awaits_each) return 1;
    return std::max(1U, std::min(window / 4, kBytesPerSignal / size));
  }
  [[nodiscard]] bool datagram() const { return operation == Operation::kDatagram; }
  bool operator==(const Trial&) const = default;
};

}  // namespace dapple::tool
