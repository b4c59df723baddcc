// Soft devices driven by hand, with no core and no connection manager, so that a test decides when
// each side runs and can stand in for a peer that misbehaves.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "device/device.hpp"
#include "device/soft/rc/frame.hpp"
#include "device/soft/shm/channel.hpp"

namespace rig {

using namespace dapple::device;
using dapple::Descriptor;

inline constexpr std::byte kUntouched{0xee};
// While it is set, this is the thread's time.
inline thread_local std::optional<std::chrono::steady_clock::time_point> stopped_clock;

class Completions final : public CompletionSink {
 public:
  Completions() { ring_ = &entry_; }
  std::vector<Completion> all;
  std::function<void()> on_each;

 private:
  void make_room() noexcept override {}
  void on_added() noexcept override {
    all.push_back(entry_);
    ++head_;
    if (on_each) on_each();
  }

  Completion entry_{};
};

// Replaces the process's tuning for a scope.
class Tuned {
 public:
  explicit Tuned(const soft::Tuning& tuning) {
    soft::load_tuning();
    previous_ = std::exchange(soft::tuning, tuning);
  }
  Tuned(const Tuned&) = delete;
  Tuned& operator=(const Tuned&) = delete;
  ~Tuned() { soft::tuning = previous_; }

 private:
  soft::Tuning previous_;
};

// Stands in for core's locks, since one thread drives everything.
class NoLocks final : public DeviceHost, public WorkerLock {
  void on_device_event(DeviceEvent /*event*/) noexcept override {}
  void drop_control_lock() noexcept override {}
  void retake_control_lock() noexcept override {}
  void lock() noexcept override {}
  void unlock() noexcept override {}
  [[nodiscard]] int drop() noexcept override { return 0; }
  void restore(int /*nesting*/) noexcept override {}
  [[nodiscard]] bool is_held() const noexcept override { return true; }
};

// One adapter, with a buffer whose middle third is registered with every right.
class Host {
  NoLocks no_locks_;

 public:
  explicit Host(bool tcp_only = false, std::uint32_t size = 4096, bool from_allocator = false);

  [[nodiscard]] std::byte* data() const { return memory_.data() + size_; }
  [[nodiscard]] Segment segment(std::uint32_t offset, std::uint32_t length) const {
    return {soft::address_of(data() + offset), length, key};
  }
  [[nodiscard]] bool guards_intact() const;
  [[nodiscard]] bool untouched() const;
  void poll() const { queue->poll(); }

  std::unique_ptr<Device> device;
  std::unique_ptr<Worker> worker;
  std::unique_ptr<ProtectionZone> zone;
  Completions completions;
  std::unique_ptr<CompletionQueue> queue;

 private:
  std::uint32_t size_;
  std::vector<std::byte> heap_;
  std::unique_ptr<Allocation> allocation_;
  std::span<std::byte> memory_;

 public:
  std::unique_ptr<Region> region;
  std::uint32_t key = 0;
};

class Pair final : QueuePairObserver {
 public:
  explicit Pair(Host& on, dapple::cm::QpType type = dapple::cm::QpType::rc,
                SharedQueue* shared = nullptr, XrcDomain* xrc = nullptr);

  QueuePair* operator->() const { return queue_pair_.get(); }
  void receive(std::uint32_t offset, std::uint32_t length) const;
  DAT_RETURN post(Opcode opcode, const Segment& local, const Segment& remote = {},
                  AddressHandle* destination = nullptr) const;

  Host& host;
  std::optional<bool> down_orderly;
  bool drained = false;

 private:
  void on_down(bool orderly) noexcept override { down_orderly = orderly; }
  void on_drained() noexcept override { drained = true; }

  std::unique_ptr<QueuePair> queue_pair_;
};

// An XRC domain with two queues, which complete on the host's sink.
class XrcQueues final : SharedQueueObserver {
 public:
  explicit XrcQueues(Host& host) : domain(host.zone->create_xrc_domain()) {
    for (std::size_t i = 0; i < queues.size(); ++i) {
      queues[i] = domain->create_queue(*host.worker, *host.queue, 256, 1, *this);
      numbers[i] = queues[i]->number();
    }
  }

  std::unique_ptr<XrcDomain> domain;
  std::array<std::unique_ptr<SharedQueue>, 2> queues;
  std::array<std::uint32_t, 2> numbers{};

 private:
  void on_low_watermark() noexcept override {}
};

// Goes through the handshake. On shared memory it returns a mapping of the channel, as the
// requester sees it.
std::optional<soft::Channel> connect(Pair& acceptor, Pair& requester);
// Gives the pair a socket link, and returns the other end, which claims ShmAddress's `features`.
Descriptor connect_to_socket(Pair& pair, std::uint8_t features = 0);

// Polls until the condition holds. False if it has not after many seconds.
bool poll_until(const std::vector<Host*>& hosts, const std::function<bool()>& condition);

}  // namespace rig
