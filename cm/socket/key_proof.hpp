// One side's proof that it holds the job key, and its check of the peer's.
//
// Every message is followed by a tag over itself and the tag before it. The first two messages
// bring a random challenge from each side, so no later tag is good in any other handshake.
#pragma once

#include "cm/job_key.hpp"
#include "cm/socket/wire.hpp"

namespace dapple::cm {

class KeyProof {
 public:
  KeyProof(const JobKey& key, Role role) : key_(&key), role_(role) {}

  // Writes a hello or a challenge, without its tag. Throws std::system_error.
  wire::Bytes greet(wire::Buffer& out) const;
  // Appends the tag to the first `size` bytes, and gives the new size.
  std::size_t seal(wire::Buffer& out, std::size_t size) noexcept;
  // Whether the first `size` bytes are followed by their tag, for which the input must have room.
  [[nodiscard]] bool verify(wire::Bytes input, std::size_t size) noexcept;
  void restart() noexcept { last_ = {}; }

 private:
  [[nodiscard]] Mac begin(bool from_requester, wire::Bytes message) const noexcept;

  const JobKey* key_;
  Role role_;
  Tag last_{};
};

}  // namespace dapple::cm
