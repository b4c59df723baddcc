#include "cm/rdma/open.hpp"
#include "device/verbs/ib/queue_pair.hpp"
#include "device/verbs/ib/rdma_cm_queue_pair.hpp"
#include "device/verbs/iwarp/plain_queue_pair.hpp"
#include "device/verbs/iwarp/queue_pair.hpp"
#include "device/verbs/open.hpp"
#include "device/verbs/rdma_core.hpp"
#include "device/verbs/ud/ib_queue_pair.hpp"
#include "device/verbs/ud/udp_queue_pair.hpp"
#include "device/verbs/xrc/queue_pair.hpp"

namespace dapple::device::verbs {
namespace {

class IwarpWorker final : public VerbsWorker {
 public:
  IwarpWorker(Port& port, WorkerLock& lock)
      : VerbsWorker(port, lock), connector_(port, reactor()) {}
  [[nodiscard]] IwarpConnector& connector() { return connector_; }
  // It is open for as long as there are UD queue pairs.
  [[nodiscard]] std::shared_ptr<UdpPort> udp_port(Port& port) {
    std::shared_ptr<UdpPort> open = udp_port_.lock();
    if (!open) udp_port_ = open = std::make_shared<UdpPort>(port, *this);
    return open;
  }

 private:
  IwarpConnector connector_;
  std::weak_ptr<UdpPort> udp_port_;
};

class AllocatedPages final : public Allocation {
 public:
  AllocatedPages(DeviceHost& host, std::size_t size) : host_(host), pages_(size) {}
  AllocatedPages(const AllocatedPages&) = delete;
  AllocatedPages& operator=(const AllocatedPages&) = delete;
  ~AllocatedPages() override {
    host_.unlocked([this] { pages_.reset(); });
  }
  [[nodiscard]] std::span<std::byte> bytes() const override { return pages_->bytes(); }

 private:
  DeviceHost& host_;
  std::optional<Pages> pages_;
};

class VerbsZone final : public ProtectionZone {
 public:
  explicit VerbsZone(Port& port) : pd_(port) {}

  std::unique_ptr<Region> register_memory(void* address, std::size_t length,
                                          Access access) override {
    return std::make_unique<MemoryRegion>(pd_, address, length, access);
  }

  std::unique_ptr<Window> create_window(WindowScope scope, DAT_HANDLE owner) override {
    return std::make_unique<MemoryWindow>(pd_, scope, owner);
  }

  std::unique_ptr<SharedQueue> create_shared_queue(Worker& worker, std::uint32_t depth,
                                                   std::uint32_t max_segments,
                                                   SharedQueueObserver& observer) override {
    if (attributes().max_shared_queues == 0) refuse("shared receive queues");
    auto& ours = static_cast<VerbsWorker&>(worker);
    if (pd_.port().header_size() != 0) {
      return std::make_unique<IwarpSharedQueue>(pd_, ours, depth, max_segments, observer);
    }
    return std::make_unique<SharedReceiveQueue>(pd_, ours, depth, max_segments, observer);
  }

  std::unique_ptr<XrcDomain> create_xrc_domain() override {
    return std::make_unique<VerbsXrcDomain>(pd_);
  }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairSpec& spec) override {
    if (spec.type == cm::QpType::xrc) return std::make_unique<XrcQueuePair>(pd_, spec);
    const bool datagram = spec.type == cm::QpType::ud;
    if (datagram && !attributes().datagrams) refuse("datagrams");
    if (attributes().plain_iwarp) return std::make_unique<PlainIwarpQueuePair>(pd_, spec);
    if (attributes().rdma_cm) return std::make_unique<RdmaCmQueuePair>(pd_, spec);
    if (!pd_.port().traits().runs_over_tcp) {
      if (datagram) return std::make_unique<IbUdQueuePair>(pd_, spec);
      if (pd_.port().quirks().misreads_empty_receives) {
        return std::make_unique<CheckedRcQueuePair>(pd_, spec);
      }
      return std::make_unique<IbRcQueuePair>(pd_, spec);
    }
    auto& worker = *static_cast<IwarpWorker*>(spec.worker);
    if (datagram) return std::make_unique<UdpQueuePair>(pd_, worker.udp_port(pd_.port()), spec);
    return std::make_unique<IwarpQueuePair>(pd_, worker.connector(), spec);
  }

 private:
  [[nodiscard]] const Attributes& attributes() const { return pd_.port().attributes(); }
  [[noreturn]] void refuse(const char* feature) const {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED), attributes().name + " has no " + feature);
  }

  ProtectionDomain pd_;
};

class VerbsDevice final : public Device {
 public:
  VerbsDevice(const Settings& settings, DeviceHost& host) : port_(settings, host) {}

  [[nodiscard]] const Attributes& attributes() const override { return port_.attributes(); }

  std::unique_ptr<cm::Manager> create_connection_manager(cm::Sink& sink) override {
    const Settings& settings = port_.settings();
    const cm::RdmaOptions rdma{.local_address = attributes().address,
                               .device = attributes().name,
                               .port = attributes().port,
                               .iwarp = port_.traits().runs_over_tcp,
                               .ack_retry = settings.ack_retry,
                               .rnr_retry = settings.rnr_retry,
                               .type_of_service = settings.type_of_service,
                               .load_librdmacm = rdma_core::load_librdmacm};
    if (settings.rdma_cm) return cm::make_rdma_manager(rdma, sink);
    cm::Options options;
    options.local_address = attributes().address;
    options.kind = cm::DeviceKind::verbs;
    options.peer_timeout = port_.settings().peer_timeout;
    options.listen_on_all = port_.settings().listen_on_all;
    options.job_key = port_.settings().job_key;
    return cm::make_socket_manager(options, rdma, sink);
  }

  std::unique_ptr<ProtectionZone> create_zone() override {
    return std::make_unique<VerbsZone>(port_);
  }

  std::unique_ptr<Allocation> allocate(std::size_t size) override {
    return std::make_unique<AllocatedPages>(port_.host(), size);
  }

  std::unique_ptr<Worker> create_worker(unsigned /*index*/, WorkerLock& lock) override {
    if (port_.header_size() != 0) return std::make_unique<IwarpWorker>(port_, lock);
    return std::make_unique<VerbsWorker>(port_, lock);
  }

  [[nodiscard]] int control_descriptor() const override { return port_.control_descriptor(); }
  void service_control() noexcept override { port_.service_control(); }

 private:
  Port port_;
};

}  // namespace

std::unique_ptr<Device> open(const Settings& settings, DeviceHost& host) {
  return std::make_unique<VerbsDevice>(settings, host);
}

}  // namespace dapple::device::verbs
