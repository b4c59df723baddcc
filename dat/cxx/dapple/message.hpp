// What a Connection reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace dapple {

// What a receive took: a send, or the notice of a write with immediate data.
struct Message {
  std::size_t size = 0;     // of the bytes that were stored; 0 for a write
  std::size_t written = 0;  // by the write, into the memory that it named
  std::optional<std::uint32_t> immediate;
};

// Operations of this side that have succeeded, and their bytes.
struct ConnectionCounters {
  std::uint64_t sends = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t receives = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t writes = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t reads = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t atomics = 0;
};

// What carries a connection, and why that was chosen.
struct LinkInfo {
  enum class Kind : std::uint8_t { none, shared_memory, tcp, verbs };

  Kind kind = Kind::none;
  std::string why;
};

}  // namespace dapple
