// Our mapping of the segment of a peer adapter: one of the same user, on the same host. All our
// workers share it, and it never changes. It keeps one descriptor to learn of the peer's end, and
// the file too if that cannot be opened again through /proc.
#pragma once

#include <map>
#include <memory>

#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

class PeerSegment {
 public:
  // Through /proc, and from a handover. `pid` is ProcessIdentity::pid_of the peer.
  PeerSegment(const cm::Gid& id, pid_t pid, int file_number);
  PeerSegment(const cm::Gid& id, pid_t pid, Descriptor file, Descriptor lifeline);

  // 0 if the peer has no id that means the same to it, to us and to our /proc.
  [[nodiscard]] pid_t pid() const { return pid_; }
  // The same, but also 0 if its descriptors cannot be opened there.
  [[nodiscard]] pid_t proc_pid() const { return file_ ? 0 : pid_; }
  // Ready once the peer has ended: a lifeline, a pidfd, or none before Linux 5.3.
  [[nodiscard]] const Descriptor& process() const { return process_; }
  [[nodiscard]] ShmSegmentLayout& layout() const { return layout_.as<ShmSegmentLayout>(); }
  [[nodiscard]] const PublishedKey* keys() const { return &keys_.as<const PublishedKey>(); }
  // Whether cross-memory attach worked from here to there.
  [[nodiscard]] bool attachable() const { return attachable_; }

  // Maps a block from the peer's allocator, or throws.
  [[nodiscard]] Mapping map_block(std::uint64_t offset, std::uint64_t size) const;

 private:
  void map(const cm::Gid& id, const Descriptor& file);
  [[nodiscard]] bool probe_attach(const cm::Gid& id) const;

  pid_t pid_;
  Descriptor process_;
  Descriptor file_;
  int file_number_ = -1;  // in the peer
  std::string name_;
  Mapping layout_;
  Mapping keys_;
  bool attachable_ = false;
};

// Finds the one T of a peer adapter, for as long as somebody holds it.
template <typename T>
class PeerDirectory {
 public:
  template <typename Make>
  std::shared_ptr<T> find(const cm::Gid& id, Make make) {
    if (known_.size() >= purge_at_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
      purge_at_ = 2 * known_.size() + 16;
    }
    std::weak_ptr<T>& known = known_[id];
    std::shared_ptr<T> found = known.lock();
    if (!found) known = found = make();
    return found;
  }

 private:
  std::map<cm::Gid, std::weak_ptr<T>> known_;
  std::size_t purge_at_ = 16;
};

}  // namespace dapple::device::soft
