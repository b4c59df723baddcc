#include "device/soft/open.hpp"

#include <limits>

#include "device/soft/memory.hpp"
#include "device/soft/rc/queue_pair.hpp"
#include "device/soft/tuning.hpp"
#include "device/soft/ud/queue_pair.hpp"
#include "device/soft/xrc.hpp"

namespace dapple::device::soft {
namespace {

Attributes describe(const Settings& settings, const DeviceState& state) {
  constexpr int kPlenty = 1 << 20;
  Attributes attributes;
  attributes.transport = Transport::soft;
  attributes.name = "soft";
  attributes.vendor = "Dapple";
  attributes.address = state.address;
  attributes.gid = state.segment.id();
  std::memcpy(&attributes.node_guid, &attributes.gid[8], sizeof attributes.node_guid);
  attributes.mtu = state.mtu;
  attributes.max_message_size = kMaxMessage;
  attributes.max_region_size = std::numeric_limits<std::uint64_t>::max();
  attributes.max_inject = kMaxInject;
  attributes.max_queue_pairs = kMaxQueuePairs - 1;
  attributes.max_queue_depth =
      static_cast<int>(std::min(settings.max_queue_depth.value_or(kMaxQueueDepth), kMaxQueueDepth));
  attributes.max_segments = kMaxSegments;
  attributes.max_read_depth_in = attributes.max_read_depth_out = kMaxReads;
  attributes.max_completion_queues = attributes.max_zones = attributes.max_shared_queues = kPlenty;
  attributes.max_completions = 4 * kPlenty;
  attributes.max_regions = attributes.max_windows = kMaxKeys;
  attributes.max_shared_depth = kMaxQueueDepth;
  attributes.xrc = true;
  attributes.atomics = attributes.datagrams = attributes.needs_progress = true;
  attributes.replies = attributes.multicast = true;
  attributes.datagrams_share_worker = true;  // there is one inbox, and one UDP port
  return attributes;
}

class SoftWorker final : public Worker {
 public:
  SoftWorker(DeviceState& state, unsigned index, WorkerLock& lock) : context_(state, index, lock) {}

  std::unique_ptr<CompletionQueue> create_completion_queue(CompletionSink& sink) override {
    return std::make_unique<SoftCompletionQueue>(context_.poller, sink);
  }
  void poll() noexcept override { context_.poller.poll(); }

  [[nodiscard]] int control_descriptor() const override {
    return context_.poller.control_descriptor();
  }
  void service_control() noexcept override { context_.poller.service_control(); }
  [[nodiscard]] int data_descriptor() const override { return context_.poller.data_descriptor(); }
  bool arm() noexcept override { return context_.poller.arm(); }
  Served service() noexcept override { return context_.poller.service(); }
  // How many a UDP socket keeps depends on their sizes, and on the host's limits.
  [[nodiscard]] bool keeps_datagrams(std::uint64_t count) const noexcept override {
    return count <= Inbox::kSlots && !context_.poller.expects_socket_traffic();
  }
  void set_unattended(bool unattended) noexcept override {
    context_.poller.set_unattended(unattended);
  }
  void stand_in(bool standing_in) noexcept override { context_.poller.stand_in(standing_in); }
  void note_starved() noexcept override { context_.poller.note_starved(); }

  Context& context() { return context_; }
  // Opened on first use: an adapter with connections alone needs no UDP port and no inbox.
  DatagramPort& datagram_port() {
    if (!port_) port_ = std::make_unique<DatagramPort>(context_);
    return *port_;
  }

 private:
  Context context_;
  std::unique_ptr<DatagramPort> port_;
};

class SoftZone final : public ProtectionZone {
 public:
  SoftZone(DeviceState& state, std::uint32_t id) : state_(state), id_(id) {}

  std::unique_ptr<Region> register_memory(void* address, std::size_t length,
                                          Access access) override {
    return std::make_unique<SoftRegion>(state_, id_, address, length, access);
  }
  std::unique_ptr<Window> create_window(WindowScope scope, DAT_HANDLE owner) override {
    return std::make_unique<SoftWindow>(state_.keys, id_, scope, owner);
  }
  std::unique_ptr<SharedQueue> create_shared_queue(Worker& worker, std::uint32_t depth,
                                                   std::uint32_t max_segments,
                                                   SharedQueueObserver& observer) override {
    const KeyTable& keys = static_cast<SoftWorker&>(worker).context().keys;
    return std::make_unique<ReceiveQueue>(keys, depth, max_segments, &observer);
  }
  std::unique_ptr<XrcDomain> create_xrc_domain() override {
    return std::make_unique<SoftXrcDomain>(state_, [](Worker& worker) -> Context& {
      return static_cast<SoftWorker&>(worker).context();
    });
  }
  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairSpec& spec) override {
    auto& worker = static_cast<SoftWorker&>(*spec.worker);
    DAPPLE_ASSERT(worker.context().lock.is_held());
    if (spec.type == cm::QpType::ud) {
      return std::make_unique<UdQueuePair>(worker.context(), worker.datagram_port(), spec);
    }
    return std::make_unique<RcQueuePair>(worker.context(), spec, id_);
  }

 private:
  DeviceState& state_;
  std::uint32_t id_;
};

class SoftDevice final : public Device {
 public:
  SoftDevice(const Settings& settings, const Address& address, DeviceHost& host)
      : state_(settings, address, host), attributes_(describe(settings, state_)) {}

  [[nodiscard]] const Attributes& attributes() const override { return attributes_; }

  std::unique_ptr<cm::Manager> create_connection_manager(cm::Sink& sink) override {
    return cm::make_socket_manager({state_.address, cm::DeviceKind::soft, state_.peer_timeout,
                                    state_.job_key, state_.settings.listen_on_all},
                                   sink);
  }
  std::unique_ptr<ProtectionZone> create_zone() override {
    if (++last_zone_ == 0) ++last_zone_;
    return std::make_unique<SoftZone>(state_, last_zone_);
  }
  std::unique_ptr<Allocation> allocate(std::size_t size) override {
    return state_.segment.allocate(size, state_.host);
  }
  std::unique_ptr<Worker> create_worker(unsigned index, WorkerLock& lock) override {
    return std::make_unique<SoftWorker>(state_, index, lock);
  }

  [[nodiscard]] int control_descriptor() const override { return state_.exchange.descriptor(); }
  void service_control() noexcept override { state_.exchange.serve(); }

  void on_thread_started() noexcept override { state_.segment.layout().liveness.begin(); }
  void on_thread_ending() noexcept override { state_.segment.layout().liveness.end(); }

 private:
  DeviceState state_;
  Attributes attributes_;
  std::uint32_t last_zone_ = 0;
};

}  // namespace

std::unique_ptr<Device> open(const Settings& settings, const Address& address, DeviceHost& host) {
  if (settings.port > 1) {
    throw Error(failure(DAT_INVALID_PARAMETER),
                "the soft device has one port, number 1, not " + std::to_string(settings.port));
  }
  load_tuning();
  return std::make_unique<SoftDevice>(settings, address, host);
}

}  // namespace dapple::device::soft
