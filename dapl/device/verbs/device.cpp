#include "device/verbs/ib/queue_pair.hpp"
#include "device/verbs/iwarp/queue_pair.hpp"
#include "device/verbs/open.hpp"

namespace dapple::device::verbs {
namespace {

class VerbsZone final : public ProtectionZone {
 public:
  VerbsZone(Port& port, IwarpConnector& connector) : domain_(port), connector_(connector) {}

  std::unique_ptr<Region> register_memory(void* address, std::size_t length,
                                          Access access) override {
    return std::make_unique<MemoryRegion>(domain_, address, length, access);
  }

  std::unique_ptr<Window> create_window(WindowScope scope, DAT_HANDLE owner) override {
    return std::make_unique<MemoryWindow>(domain_, scope, owner);
  }

  std::unique_ptr<SharedQueue> create_shared_queue(std::uint32_t depth, std::uint32_t max_segments,
                                                   SharedQueueObserver& observer) override {
    if (attributes().max_shared_queues == 0) refuse("shared receive queues");
    if (domain_.port().is_iwarp()) {
      return std::make_unique<IwarpSharedQueue>(domain_, depth, max_segments, observer);
    }
    return std::make_unique<SharedReceiveQueue>(domain_, depth, max_segments, observer);
  }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairSpec& spec) override {
    const bool datagram = spec.type == cm::QpType::ud;
    if (!domain_.port().is_iwarp()) {
      if (datagram) return std::make_unique<IbQueuePair>(domain_, spec);
      return std::make_unique<IbRcQueuePair>(domain_, spec);
    }
    if (datagram) refuse("datagrams, being iWARP");
    return std::make_unique<IwarpQueuePair>(domain_, connector_, spec);
  }

 private:
  [[nodiscard]] const Attributes& attributes() const { return domain_.port().attributes(); }
  [[noreturn]] void refuse(const char* feature) const {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED), attributes().name + " has no " + feature);
  }

  Domain domain_;
  IwarpConnector& connector_;
};

class VerbsDevice final : public Device {
 public:
  VerbsDevice(const Settings& settings, DeviceObserver& observer)
      : port_(settings, observer), connector_(port_) {}

  [[nodiscard]] const Attributes& attributes() const override { return port_.attributes(); }

  std::unique_ptr<cm::Manager> create_connection_manager(cm::Sink& sink) override {
    cm::Options options;
    options.local_address = attributes().address;
    options.kind = cm::DeviceKind::verbs;
    options.peer_timeout = port_.settings().peer_timeout;
    return cm::make_socket_manager(options, sink);
  }

  std::unique_ptr<ProtectionZone> create_zone() override {
    return std::make_unique<VerbsZone>(port_, connector_);
  }

  std::unique_ptr<CompletionQueue> create_completion_queue(CompletionSink& sink) override {
    return std::make_unique<CompletionGroup>(port_.channel(), port_.reactor(), sink);
  }

  std::unique_ptr<Allocation> allocate(std::size_t size) override {
    return std::make_unique<Pages>(size);
  }

  [[nodiscard]] int control_descriptor() const override { return port_.reactor().descriptor(); }
  void service_control() noexcept override { port_.reactor().service(); }

  // That of a removed device is ready for ever, and its waiters would spin. poll ignores -1.
  [[nodiscard]] int data_descriptor() const override {
    return port_.is_dead() ? -1 : port_.channel().descriptor();
  }

  bool arm() noexcept override {
    port_.channel().arm();
    port_.reactor().run_due();
    return true;
  }

  Served service() noexcept override {
    port_.channel().service();
    port_.reactor().run_due();
    return Served::ordinary;
  }

 private:
  Port port_;
  IwarpConnector connector_;
};

}  // namespace

std::unique_ptr<Device> open(const Settings& settings, DeviceObserver& observer) {
  return std::make_unique<VerbsDevice>(settings, observer);
}

}  // namespace dapple::device::verbs
