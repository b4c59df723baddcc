#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/agent_thread.hpp"
#include "core/cm_router.hpp"
#include "core/control.hpp"
#include "core/counters.hpp"
#include "core/domain.hpp"
#include "core/evd.hpp"
#include "core/memory_map.hpp"
#include "core/object.hpp"
#include "core/status_file.hpp"
#include "device/device.hpp"

namespace dapple::core {

inline constexpr int kMaxSegments = 64;

// Refuses a count that is negative or beyond what the adapter can do.
void check_limit(std::string_view name, DAT_COUNT value, DAT_COUNT limit, unsigned position);

// The name under which an adapter is opened, as the registry knows it.
struct Identity {
  const dat_provider* provider = nullptr;
  DAT_PROVIDER_INFO info{};
  std::string instance_data;
  // Gives the small number that the consumer knows an IA by.
  DAT_RETURN (*translate_handle)(DAT_IA_HANDLE, DAT_IA_HANDLE*) = nullptr;
};

// An IA. It owns the device, the domains and every object made from it.
class Adapter final : public Object, private device::DeviceHost {
 public:
  static constexpr Kind kKind = Kind::ia;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_IA;

  // Needs no lock, and leaves none held. `async_handle` is as in dat_ia_open.
  static DAT_IA_HANDLE open(const Identity& identity, DAT_COUNT async_length,
                            DAT_EVD_HANDLE& async_handle);
  // Destroys the adapter. The caller still holds the control lock afterwards.
  void close(bool graceful);

  [[nodiscard]] device::Device& device() const noexcept { return *device_; }
  [[nodiscard]] const device::Attributes& limits() const noexcept { return *limits_; }
  [[nodiscard]] int max_segments() const noexcept {
    return std::min(limits_->max_segments, kMaxSegments);
  }
  [[nodiscard]] Control& control() noexcept { return *control_; }
  [[nodiscard]] Domains& domains() noexcept { return *domains_; }
  void start_agent_thread();
  [[nodiscard]] AgentThread& agent_thread() noexcept { return *agent_thread_; }
  [[nodiscard]] CmRouter& cm_router() noexcept { return cm_router_; }
  [[nodiscard]] MemoryMap& memory() noexcept { return memory_; }
  [[nodiscard]] StatusFile& status_file() noexcept { return status_file_; }

  [[nodiscard]] DAT_IA_HANDLE consumer_handle() noexcept;
  // A copy, since programs write a port into it.
  [[nodiscard]] DAT_IA_ADDRESS_PTR address_for_consumer() noexcept { return &address_.any; }
  void describe(DAT_IA_ATTR& attributes);
  void describe(DAT_PROVIDER_ATTR& attributes);

  [[nodiscard]] Owner& objects(Kind kind) noexcept {
    return objects_[static_cast<std::size_t>(kind)];
  }
  template <typename T, typename... Arguments>
  T& make(Arguments&&... arguments) {
    return objects(T::kKind).template make<T>(std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] DAT_EVD_HANDLE async_handle() const noexcept { return async_events_.handle(); }
  // Makes this the asynchronous EVD, if it is fit and the adapter was opened without one.
  void offer_async_evd(const Evd& evd);
  void post_async(DAT_EVENT_NUMBER number, DAT_HANDLE subject, DAT_COUNT reason,
                  QueuedEvents* spare = nullptr) noexcept;

  [[nodiscard]] AdapterCounters& counters() noexcept { return counters_; }
  void count(DAT_IA_COUNTERS counter) noexcept {
    DAPPLE_ASSERT(control_lock().is_mine());
    ++counters_[counter];
  }

 private:
  Adapter(const Identity& identity, PooledLock& lock);
  ~Adapter() override;

  void start(DAT_COUNT async_length, DAT_EVD_HANDLE& async_handle);
  [[nodiscard]] bool has_consumer_objects() noexcept;
  void on_device_event(device::DeviceEvent event) noexcept override;
  void drop_control_lock() noexcept override;
  void retake_control_lock() noexcept override;
  void name_attributes();

  PooledLock pooled_lock_;
  const device::Attributes* limits_ = nullptr;
  MemoryMap memory_;
  Identity identity_;
  DAT_IA_HANDLE consumer_handle_ = nullptr;
  Address address_;
  AdapterCounters counters_{};
  StatusFile status_file_{*this};
  std::unique_ptr<device::Device> device_;
  CmRouter cm_router_;
  std::optional<Domains> domains_;
  std::optional<Control> control_;
  std::optional<AgentThread> agent_thread_;
  std::uint32_t slow_calls_ = 0;  // for which the device has dropped the control lock
  bool closing_ = false;
  std::array<Owner, static_cast<std::size_t>(Kind::ah)> objects_;
  EventDestination async_events_;

  // Consumers keep pointers into these.
  std::vector<std::string> attribute_values_;
  std::vector<DAT_NAMED_ATTR> named_attributes_;
};

}  // namespace dapple::core
