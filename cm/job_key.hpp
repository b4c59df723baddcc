// The secret that the processes of one job share, and the tags that prove it. A tag is libsodium's
// HMAC-SHA-512-256. docs/wire-protocol.md says what each one covers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace dapple::cm {

inline constexpr std::size_t kTagSize = 32;
using Tag = std::array<std::byte, kTagSize>;

// The first byte under every tag, so that none made for one purpose can serve another.
enum class TagUse : std::uint8_t {
  requester = 1,  // a handshake message from that side
  acceptor = 2,
  datagram = 3,
  address = 4,   // a UD address of the soft device
  handover = 5,  // a message that passes shared memory
};

// A tag in the making. It allocates nothing and cannot fail.
class Mac {
 public:
  Mac& add(std::span<const std::byte> bytes) noexcept;
  template <typename Plain>
  Mac& add_bytes_of(const Plain& object) noexcept {
    return add(std::as_bytes(std::span(&object, 1)));
  }
  // Either of these is the last call. The comparison takes the same time wherever the tags differ.
  [[nodiscard]] Tag finish() noexcept;
  [[nodiscard]] bool matches(std::span<const std::byte, kTagSize> tag) noexcept;

 private:
  friend class JobKey;
  Mac() = default;

  std::array<std::uint64_t, 52> state_;  // libsodium's, whose header stays out of ours
};

class JobKey {
 public:
  static constexpr std::size_t kLeastSize = 16;
  static constexpr std::size_t kMostSize = 4096;

  explicit JobKey(std::span<const std::byte> secret) noexcept;
  JobKey(const JobKey&) = delete;
  JobKey& operator=(const JobKey&) = delete;
  ~JobKey();

  [[nodiscard]] Mac begin(TagUse use) const noexcept;

 private:
  Mac keyed_;
};

// The key in the file that DAPL_JOB_KEY_FILE names, or null if that is unset. Throws Error for a
// file that cannot be read, has the wrong size, or is open to other users.
std::shared_ptr<const JobKey> read_job_key();

}  // namespace dapple::cm
