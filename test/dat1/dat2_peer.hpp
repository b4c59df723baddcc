// A DAT 2.0 program for a DAT 1.2 one to talk to. This header needs neither version.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dapple::test {

inline constexpr std::size_t kPeerMessageSize = 3000;

// The private data of the peer's request.
struct PeerOffer {
  std::uint64_t qualifier;  // where it listens
  std::uint64_t address;    // of kPeerMessageSize bytes that may be written and read
  std::uint32_t key;
};

// Connects to `qualifier` on the adapter under test, and accepts a second connection. It sends what
// comes on the second back on the first, with immediate data, and waits for a disconnect. Gives an
// exit status.
int run_dat2_peer(std::uint64_t qualifier);

}  // namespace dapple::test
