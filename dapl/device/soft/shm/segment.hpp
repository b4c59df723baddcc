// An adapter's own shared file.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "base/random.hpp"
#include "device/device.hpp"
#include "device/soft/shm/address.hpp"
#include "device/soft/shm/file_space.hpp"
#include "device/soft/shm/identity.hpp"
#include "device/soft/shm/segment_layout.hpp"
#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {

std::string segment_name(const cm::Gid& id);

// Hears, under the control lock, that a block which peers may have mapped has been freed.
class BlockFreeListener {
 public:
  virtual void on_block_freed() noexcept = 0;

 protected:
  ~BlockFreeListener() = default;
};

class ShmSegment {
 public:
  explicit ShmSegment(Random& random);

  [[nodiscard]] const cm::Gid& id() const { return id_; }
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] const ProcessIdentity& identity() const { return identity_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }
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
  void locate(MrEntry& entry);
  void set_listener(unsigned worker, BlockFreeListener* listener) { listeners_[worker] = listener; }
  // A peer may yet finish a store into any block that exists now, so their space is never reused.
  // Any thread may call it.
  void note_abandoned_store() noexcept { ++abandoned_stores_; }

 private:
  class Block;

  cm::Gid id_{};
  pid_t pid_;
  ProcessIdentity identity_ = ProcessIdentity::read();
  Descriptor file_;
  Mapping mapping_;
  std::uint32_t reserved_keys_ = 0;
  std::uint64_t file_size_ = kBlocksOffset;
  FileSpace space_{kBlocksOffset};
  std::atomic<std::uint32_t> abandoned_stores_{0};
  std::map<std::uint64_t, Block*> blocks_;  // by address
  std::array<BlockFreeListener*, kMaxWorkers> listeners_{};
};

}  // namespace dapple::device::soft
