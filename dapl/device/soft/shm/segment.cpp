#include "device/soft/shm/segment.hpp"

#include <sys/sysinfo.h>

#include <cstddef>

#include "device/soft/cursor.hpp"

namespace dapple::device::soft {

class ShmSegment::Block final : public Allocation {
 public:
  Block(ShmSegment& segment, DeviceHost& host, std::size_t size)
      : segment_(segment),
        host_(host),
        extent_(round_up(size, kMappingUnit)),
        offset_(segment.space_.take(extent_)) {
    try {
      if (offset_ + extent_ > segment_.file_size_) {
        grow_shared_file(segment_.file_, offset_ + extent_);
        segment_.file_size_ = offset_ + extent_;
      }
      mapping_ = Mapping(segment_.file_, offset_, size);
      segment_.blocks_.emplace(address_of(mapping_.data()), this);
    } catch (const std::exception&) {
      segment_.space_.give_back(offset_, extent_);
      throw;
    }
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() override {
    segment_.blocks_.erase(address_of(mapping_.data()));
    bool zeroed = false;
    host_.unlocked([&] {
      mapping_ = {};
      zeroed = release_pages(segment_.file_, offset_, extent_);
    });
    if (zeroed && abandoned_before_ == segment_.abandoned_stores_) {
      segment_.space_.give_back(offset_, extent_);
    }
    if (!exposed_) return;
    ++segment_.layout().blocks_freed;
    for (BlockFreeListener* listener : segment_.listeners_) {
      if (listener != nullptr) listener->on_block_freed();
    }
  }

  [[nodiscard]] std::span<std::byte> bytes() const override {
    return {mapping_.data(), mapping_.size()};
  }
  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  void expose() { exposed_ = true; }

 private:
  ShmSegment& segment_;
  DeviceHost& host_;
  std::uint64_t extent_;
  std::uint64_t offset_;
  std::uint32_t abandoned_before_ = segment_.abandoned_stores_;
  bool exposed_ = false;
  Mapping mapping_;
};

std::string segment_name(const cm::Gid& id) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string name = "dapple-adapter-";
  for (const std::uint8_t byte : id) {
    name += kDigits[byte >> 4];
    name += kDigits[byte & 15];
  }
  return name;
}

ShmSegment::ShmSegment(Random& random) : pid_(::getpid()) {
  for (std::uint8_t& byte : id_) byte = static_cast<std::uint8_t>(random.next());
  file_ = create_shared_file(segment_name(id_), kBlocksOffset);
  reserve_pages(file_, 0, offsetof(ShmSegmentLayout, bells));
  reserve_pages(file_, offsetof(ShmSegmentLayout, inbox), offsetof(Inbox, slots));
  mapping_ = Mapping(file_, 0, kBlocksOffset);

  ShmSegmentLayout& shared = layout();
  shared.own_address = address_of(&shared);
  shared.id = id_;
  shared.privileges = identity_.privileges;
}

ShmAddress ShmSegment::shm_address() const {
  ShmAddress shm_address{};
  shm_address.layout_version = kLayoutVersion;
  shm_address.pid = static_cast<std::uint32_t>(pid_);
  shm_address.segment_number = static_cast<std::uint32_t>(file_.get());
  shm_address.pid_namespace = identity_.pid_namespace;
  shm_address.host = identity_.host;
  return shm_address;
}

Bell& ShmSegment::open_bell(unsigned worker) {
  reserve_pages(file_, offsetof(ShmSegmentLayout, bells) + worker * sizeof(Bell), sizeof(Bell));
  return layout().bells[worker];
}

void ShmSegment::reserve_keys(std::uint32_t count) {
  if (count <= reserved_keys_) return;
  constexpr std::uint32_t kBatch = 64;
  reserve_pages(file_, kKeysOffset + reserved_keys_ * sizeof(PublishedKey),
                kBatch * sizeof(PublishedKey));
  reserved_keys_ += kBatch;
  layout().key_count.store(reserved_keys_, std::memory_order_release);
}

void ShmSegment::open_inbox(unsigned worker) {
  reserve_pages(file_, offsetof(ShmSegmentLayout, inbox), sizeof(Inbox));
  layout().inbox.bell_address = Bell::address(worker, Inbox::kBellIndex);
  layout().inbox.open.store(1, std::memory_order_release);
}

std::unique_ptr<Allocation> ShmSegment::allocate(std::size_t size, DeviceHost& host) {
  // Reserving more than there is would bring the out-of-memory killer instead of an error.
  struct sysinfo system {};
  if (::sysinfo(&system) != 0 || size / system.mem_unit > system.totalram + system.totalswap) {
    throw system_failure("allocating " + std::to_string(size) + " bytes of shared memory", ENOMEM);
  }
  size = round_up(size, page_size());
  auto block = std::make_unique<Block>(*this, host, size);
  host.unlocked([&] { reserve_pages(file_, block->offset(), size); });
  return block;
}

void ShmSegment::locate(MrEntry& entry) {
  auto after = blocks_.upper_bound(entry.start);
  if (after == blocks_.begin()) return;
  const auto& [start, block] = *--after;
  const std::uint64_t size = block->bytes().size();
  if (entry.start - start + entry.length > size) return;
  if ((entry.rights & (MrEntry::kRemoteRead | MrEntry::kRemoteWrite)) != 0) block->expose();
  entry.block_offset = block->offset();
  entry.block_start = start;
  entry.block_size = size;
}

}  // namespace dapple::device::soft
