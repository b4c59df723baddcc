// An adapter's own shared file, and the pipes by which peers wake its workers.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "device/device.hpp"
#include "device/soft/random.hpp"
#include "device/soft/shm/address.hpp"
#include "device/soft/shm/segment_layout.hpp"
#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {

std::string segment_name(const cm::Gid& id);

class ShmSegment {
 public:
  explicit ShmSegment(Random& random);

  [[nodiscard]] const cm::Gid& id() const { return id_; }
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] ShmSegmentLayout& layout() const { return mapping_.as<ShmSegmentLayout>(); }
  [[nodiscard]] PublishedKey* keys() const {
    return reinterpret_cast<PublishedKey*>(mapping_.data() + kKeysOffset);
  }
  [[nodiscard]] ShmAddress shm_address() const;

  // Backs the worker's bell with memory.
  Bell& open_bell(unsigned worker);
  void reserve_keys(std::uint32_t count);
  void open_inbox(unsigned worker);

  std::unique_ptr<Allocation> allocate(std::size_t size, DeviceHost& host);
  // Tells peers where to map a region's memory, if it came from allocate().
  void locate(MrEntry& entry) const;

 private:
  class Block;

  cm::Gid id_{};
  pid_t pid_;
  Descriptor file_;
  Mapping mapping_;
  std::uint32_t reserved_keys_ = 0;
  // Offsets are never reused, so a peer's stale mapping cannot reach a newer block.
  std::uint64_t next_block_offset_ = kBlocksOffset;
  std::map<std::uint64_t, const Block*> blocks_;  // by address
};

// The pipe that wakes a sleeping worker. Peers open it through /proc, which an eventfd forbids.
class BellPipe {
 public:
  // Says in the bell where the pipe is.
  explicit BellPipe(Bell& bell);

  [[nodiscard]] int descriptor() const { return out_.get(); }
  void ring() const noexcept;
  void clear() const noexcept;

 private:
  Descriptor out_;
  Descriptor in_;
};

}  // namespace dapple::device::soft
