// One open port of an RDMA device: its limits, its addresses and its asynchronous events.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "device/device.hpp"
#include "device/verbs/discovery.hpp"
#include "device/verbs/features.hpp"
#include "device/verbs/gid_table.hpp"
#include "device/verbs/quirks.hpp"
#include "device/verbs/worker.hpp"

namespace dapple::device::verbs {

// It is under the control lock. Workers may read what never changes, the attributes, and what
// follows from the device's death, and may call read_events.
class Port final : private Readable, private Task {
 public:
  Port(const Settings& settings, DeviceHost& host);

  [[nodiscard]] ibv_context& context() const { return *location_.context; }
  [[nodiscard]] const Location& location() const { return location_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Attributes& attributes() const { return attributes_; }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  [[nodiscard]] const GidTable& gids() const { return gids_; }
  [[nodiscard]] DeviceHost& host() const { return host_; }
  [[nodiscard]] int control_descriptor() const { return reactor_.descriptor(); }
  [[nodiscard]] Reactor& reactor() { return reactor_; }
  void service_control() noexcept { reactor_.service(); }

  void add_worker(VerbsWorker& worker) noexcept { workers_.push_back(worker); }
  // Holds each worker's lock in turn.
  template <typename Action>
  void visit_workers(Action action) {
    for (VerbsWorker& worker : workers_) {
      const std::lock_guard guard(worker.lock());
      action(worker);
    }
  }

  [[nodiscard]] const Traits& traits() const { return *location_.traits; }
  [[nodiscard]] std::uint32_t header_size() const {
    return settings_.rdma_cm ? 0 : traits().header_size;
  }
  [[nodiscard]] std::uint32_t header_segments() const { return header_size() != 0 ? 1 : 0; }
  [[nodiscard]] const Quirks& quirks() const { return quirks_; }
  // Whether a request with so many segments may be inline.
  [[nodiscard]] bool inlines(int segments) const {
    return segments <= 1 || !quirks_.inlines_one_segment;
  }
  [[nodiscard]] bool has(unsigned capability) const {
    return (limits_.device_cap_flags & capability) != 0;
  }
  [[nodiscard]] std::uint16_t lid() const { return state_.lid; }
  [[nodiscard]] std::uint8_t mtu_code() const;
  // Throws Error if the partition has been taken from the port.
  [[nodiscard]] std::uint16_t pkey_index() const;
  // The most requests that one hardware work queue, and one completion queue, can both hold.
  [[nodiscard]] std::uint32_t largest_work_queue() const;

  // Throws Error, with advice, if the peer is on another kind of network.
  void require_same_fabric(const cm::QpInfo& remote) const;
  [[nodiscard]] ibv_ah_attr path_for(const Route& route, std::uint16_t lid) const;

  // No attribute gives the largest inline size, so this steps down from DAPL_MAX_INLINE until the
  // device agrees, and leaves what it granted in `request`.
  Owned<ibv_qp> create_queue_pair(ibv_pd& pd, ibv_qp_init_attr& request);

  // A device that has failed or been removed stays dead until the adapter is opened again.
  [[nodiscard]] bool is_dead() const { return dead_.load(); }
  // Once it is dead, all its queue pairs share one short wait.
  [[nodiscard]] std::chrono::milliseconds time_left_to_flush() const;
  // Throws Error if it is dead.
  void require_alive() const;
  // The queue pair gets the event that kills the device, unless it has been destroyed by then.
  void tell_of_death(EventTarget& queue_pair) noexcept { queue_pairs_.push_back(queue_pair); }

  // Posts the waiting events to their targets.
  void read_events() noexcept;

 private:
  // Takes the events of the whole port or device.
  struct OwnEvents final : EventTarget {
    explicit OwnEvents(Port& owner) : EventTarget(owner.mailbox_), port(owner) {}
    void on_async_event(ibv_event_type event) noexcept override { port.on_own_event(event); }
    Port& port;
  };

  void on_readable() noexcept override;
  void on_own_event(ibv_event_type event) noexcept;
  void attend() noexcept override;
  void dispatch(const ibv_async_event& event) noexcept;
  void die(ibv_event_type cause) noexcept;
  void read_state();
  void describe_device(const Features& features);
  [[nodiscard]] std::uint16_t wanted_pkey() const;
  [[nodiscard]] std::uint16_t next_hop(const Route& route, std::uint16_t lid) const;
  [[nodiscard]] std::optional<std::uint16_t> find_pkey() const;

  Settings settings_;
  DeviceHost& host_;
  Location location_;
  ibv_device_attr limits_;
  Quirks quirks_;
  Owned<ibv_cq> placeholder_;
  Reactor reactor_;
  Mailbox mailbox_{reactor_};
  OwnEvents own_events_{*this};
  std::mutex reading_events_;  // so that an event that has left the queue is in a mailbox
  std::atomic<bool> removed_{false};
  boost::intrusive::list<VerbsWorker, boost::intrusive::constant_time_size<false>> workers_;
  ibv_port_attr state_{};
  GidTable gids_;
  std::optional<std::uint16_t> pkey_index_;
  Attributes attributes_;
  std::map<std::uint32_t, std::uint32_t> inline_by_segments_;
  boost::intrusive::list<EventTarget, boost::intrusive::constant_time_size<false>> queue_pairs_;
  std::chrono::steady_clock::time_point flush_by_;
  bool went_down_ = false;
  std::atomic<bool> dead_{false};
  bool reported_dead_ = false;
};

}  // namespace dapple::device::verbs
