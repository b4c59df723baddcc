// Our mapping of the segment of a peer adapter: one of the same user, on the same host. All our
// workers share it, and only the holder of the control lock changes it.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

class PeerSegment {
 public:
  PeerSegment(const cm::Gid& id, const ShmAddress& address);

  [[nodiscard]] pid_t pid() const { return pid_; }
  // A pidfd, or none before Linux 5.3.
  [[nodiscard]] const Descriptor& process() const { return process_; }
  [[nodiscard]] const Descriptor& file() const { return file_; }
  [[nodiscard]] ShmSegmentLayout& layout() const { return layout_.as<ShmSegmentLayout>(); }
  [[nodiscard]] const PublishedKey* keys() const { return &keys_.as<const PublishedKey>(); }
  // Whether cross-memory attach worked from here to there.
  [[nodiscard]] bool attachable() const { return attachable_; }

  // Opens the pipe of one of the peer's workers, unless it is open.
  void open_pipe_of(unsigned worker);
  [[nodiscard]] int pipe_of(unsigned worker) const { return pipes_[worker].get(); }

 private:
  [[nodiscard]] bool probe_attach(const cm::Gid& id) const;

  pid_t pid_;
  Descriptor process_;
  Descriptor file_;
  Mapping layout_;
  Mapping keys_;
  bool attachable_ = false;
  std::array<Descriptor, kMaxWorkers> pipes_;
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

using PeerSegmentTable = PeerDirectory<PeerSegment>;

}  // namespace dapple::device::soft
