// What the patterns need of a messaging library. Each pattern_* program links one, so that every
// library is driven by the very same loops.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace dapple::tool {

using Buffer = std::span<std::byte>;

struct Transfer {
  bool done = true;
};

struct Rank {
  unsigned number;
  bool tcp;               // or else shared memory
  std::string interface;  // "lo", or this rank's end of a veth pair
  std::string variant;    // libfabric's provider
  Buffer memory;          // from the heap; every buffer is part of it
};

class Library {
 public:
  // The most sends, and the most receives, that a pattern has under way with one peer.
  static constexpr unsigned kDepth = 64;

  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  // What the peers need to connect to this rank.
  virtual std::string address() = 0;
  // Takes their addresses, by rank. They call it at the same time.
  virtual void connect(const std::map<unsigned, std::string>& peers) = 0;

  // `transfer` is null where the peer's answer will show that the send is done.
  virtual void send(unsigned peer, Buffer data, Transfer* transfer) = 0;
  virtual void receive(unsigned peer, Buffer space, Transfer& transfer) = 0;
  // Adds 1 to the first word of the peer's memory.
  virtual void fetch_add(unsigned /*peer*/, Buffer /*result*/, Transfer& /*transfer*/) {
    throw std::runtime_error("this driver has no atomics");
  }
  // Marks transfers as done. False if there was nothing to do.
  virtual bool progress() = 0;
};

std::unique_ptr<Library> open_library(const Rank& rank);

}  // namespace dapple::tool
