// The file through which an open adapter shows itself to `dapple status`.
//
// It is a memfd, which only a process that may look into ours can find, under /proc/PID/fd. It is
// made of slots: the adapter's, and then one for each endpoint.
//
//   | version | serial | record | probes | serial again | the probes' words at the time |
//
// The adapter rewrites a slot with one system call when the record changes. So a stopped process
// has no slot half written. Of a running one, a reader wants two equal readings with equal serials.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "status/probes.hpp"

namespace dapple::status {

inline constexpr const char* kFileName = "dapple-status";
// Any change to this folder's layouts or enums needs a new one.
inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::size_t kSlotSize = 1280;

// Text that is cut short to fit, and ends at a zero if there is room for one.
template <std::size_t kSize>
class Text {
 public:
  void append(std::string_view text) noexcept {
    const std::size_t used = view().size();
    text.copy(characters_.data() + used, kSize - used);
  }
  [[nodiscard]] std::string_view view() const noexcept {
    return {characters_.data(), ::strnlen(characters_.data(), kSize)};
  }

 private:
  std::array<char, kSize> characters_{};
};

struct AdapterRecord {
  // A byte in this pipe makes the adapter rewrite every slot, and then this one with a higher
  // `refreshes`. It is for a reader that the kernel does not let copy the words itself.
  std::uint64_t pipe_inode = 0;
  std::int32_t pipe_number = -1;
  std::uint32_t refreshes = 0;
  Text<96> name;
  Text<64> device;
  Text<16> transport;
  Text<48> address;
  Text<256> last_error;
};

struct EndpointRecord {
  std::uint64_t id = 0;  // differs for each connection of an adapter; zero in a free slot
  std::uint64_t local_qualifier = 0;
  std::uint64_t remote_qualifier = 0;
  std::uint32_t state = 0;  // a DAT_EP_STATE
  std::uint16_t link = 0;   // a DAPPLE_LINK_KIND
  std::uint16_t flags = 0;
  Text<48> peer;
  Text<256> why;
  Text<160> error;

  static constexpr std::uint16_t kDatagram = 1;
  static constexpr std::uint16_t kSharedQueue = 2;
};

template <typename Record>
struct SlotHead {
  std::uint32_t version = kVersion;
  std::uint32_t serial = 0;
  Record record;
  Probes probes;
  std::uint64_t serial_again = 0;
};

template <typename Record>
struct Slot {
  SlotHead<Record> head;
  Probes::Sample sample;
};

static_assert(sizeof(Slot<AdapterRecord>) <= kSlotSize &&
              sizeof(Slot<EndpointRecord>) <= kSlotSize);
static_assert(std::has_unique_object_representations_v<Slot<AdapterRecord>> &&
              std::has_unique_object_representations_v<Slot<EndpointRecord>>);

}  // namespace dapple::status
