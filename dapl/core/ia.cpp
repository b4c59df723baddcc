#include "core/ia.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/unlocked.hpp"
#include "core/ep.hpp"

namespace dapple::core {

void check_limit(std::string_view name, DAT_COUNT value, DAT_COUNT limit, unsigned position) {
  require(value >= 0, bad_argument(position));
  if (value <= limit) return;
  throw Error(bad_argument(position), std::string(name) + " is " + std::to_string(value) +
                                          ", and the adapter allows " + std::to_string(limit));
}

DAT_IA_HANDLE Adapter::open(const Identity& identity, DAT_COUNT async_length,
                            DAT_EVD_HANDLE& async_handle) {
  PooledLock lock = acquire_lock(LockUse::control);
  const std::lock_guard guard(*lock);
  auto* adapter = new Adapter(identity, lock);
  try {
    adapter->start(async_length, async_handle);
  } catch (const std::exception&) {
    delete adapter;
    throw;
  }
  return adapter->handle();
}

Adapter::Adapter(const Identity& identity, PooledLock& lock)
    : Object(*this, *identity.provider, *lock, kKind),
      pooled_lock_(std::move(lock)),
      identity_(identity),
      cm_router_(*pooled_lock_) {}

void Adapter::start(DAT_COUNT async_length, DAT_EVD_HANDLE& async_handle) {
  const bool exists_elsewhere = async_handle == DAT_EVD_ASYNC_EXISTS;
  if (async_handle == nullptr) {
    require(async_length >= 0, bad_argument(2));
  } else if (!exists_elsewhere) {
    async_events_ =
        EventDestination(*this, async_handle, DAT_EVD_ASYNC_FLAG, DAT_INVALID_HANDLE_EVD_ASYNC);
  }
  device_ = device::open_device(device::read_settings(identity_.instance_data), *this);
  limits_ = &device_->attributes();
  address_ = limits_->address;
  name_attributes();
  cm_router_.start(device_->create_connection_manager(cm_router_));
  domains_.emplace(control_lock(), *device_);
  status_file_.open(identity_.info.ia_name);
  control_.emplace(control_lock(), *device_, &status_file_);

  if (async_handle == nullptr) {
    offer_async_evd(make<Evd>(*this, std::max(async_length, 1), DAT_EVD_ASYNC_FLAG));
    async_handle = async_events_.handle();
  } else if (exists_elsewhere) {
    async_handle = DAT_EVD_OUT_OF_SCOPE;
  }
}

Adapter::~Adapter() {
  retire();
  while (slow_calls_ != 0) {
    const Unlocked unlocked(*pooled_lock_);
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  closing_ = true;
  async_events_ = {};
  // Users go before what they use.
  for (const Kind kind : {Kind::cr, Kind::psp, Kind::rsp, Kind::csp, Kind::ep, Kind::rmr, Kind::srq,
                          Kind::xrcd, Kind::lmr, Kind::pz, Kind::evd, Kind::cno}) {
    objects(kind).clear();
  }
  memory_.free_all();
  if (agent_thread_) {
    const Unlocked unlocked(*pooled_lock_);
    agent_thread_.reset();
  }
  if (control_) control_->stop();
  cm_router_.stop();
}

// While the adapter closes, no other call may find it half destroyed.
void Adapter::drop_control_lock() noexcept {
  if (closing_) return;
  DAPPLE_ASSERT(!domains_ || !domains_->holds_any());
  ++slow_calls_;
  pooled_lock_->unlock();
}

void Adapter::retake_control_lock() noexcept {
  if (closing_) return;
  pooled_lock_->lock();
  --slow_calls_;
}

void Adapter::start_agent_thread() {
  if (!agent_thread_) agent_thread_.emplace();
}

bool Adapter::has_consumer_objects() noexcept {
  // Requests, and the endpoints made for them, are the provider's.
  for (const Kind kind :
       {Kind::psp, Kind::rsp, Kind::csp, Kind::rmr, Kind::srq, Kind::lmr, Kind::pz, Kind::cno}) {
    if (objects(kind).begin() != objects(kind).end()) return true;
  }
  const auto is_consumers_endpoint = [](const Object& object) {
    return static_cast<const Endpoint&>(object).claim() != Claim::provider;
  };
  const auto is_consumers_evd = [this](const Object& object) {
    return object.handle() != async_handle();
  };
  return std::any_of(objects(Kind::ep).begin(), objects(Kind::ep).end(), is_consumers_endpoint) ||
         std::any_of(objects(Kind::evd).begin(), objects(Kind::evd).end(), is_consumers_evd);
}

void Adapter::close(bool graceful) {
  if (agent_thread_ && agent_thread_->is_caller()) {
    throw Error(bad_state(DAT_INVALID_STATE_IA_IN_USE), "a CNO's agent cannot close its own IA");
  }
  require(!graceful || !has_consumer_objects(), bad_state(DAT_INVALID_STATE_IA_IN_USE));
  delete this;
}

DAT_IA_HANDLE Adapter::consumer_handle() noexcept {
  DAT_IA_HANDLE translated = nullptr;
  if (consumer_handle_ == nullptr && identity_.translate_handle != nullptr &&
      identity_.translate_handle(handle(), &translated) == kSuccess) {
    consumer_handle_ = translated;
  }
  return consumer_handle_ != nullptr ? consumer_handle_ : handle();
}

void Adapter::offer_async_evd(const Evd& evd) {
  if (async_handle() != nullptr || !evd.takes(DAT_EVD_ASYNC_FLAG)) return;
  async_events_ =
      EventDestination(*this, evd.handle(), DAT_EVD_ASYNC_FLAG, DAT_INVALID_HANDLE_EVD_ASYNC);
}

void Adapter::post_async(DAT_EVENT_NUMBER number, DAT_HANDLE subject, DAT_COUNT reason,
                         QueuedEvents* spare) noexcept {
  count(DCNT_IA_ASYNC_ERROR);
  if (number == DAT_ASYNC_ERROR_EP_BROKEN) count(DCNT_IA_ASYNC_QP_ERROR);
  if (number == DAT_ASYNC_ERROR_EVD_OVERFLOW) count(DCNT_IA_ASYNC_CQ_ERROR);
  QueuedEvent queued;
  queued.event.event_number = number;
  queued.event.event_data.asynch_error_event_data = {subject, reason};
  if (control_) async_events_.post(*this, queued, spare);
}

void Adapter::on_device_event(device::DeviceEvent event) noexcept {
  using device::DeviceEvent;
  const bool stops_traffic = event == DeviceEvent::fatal || event == DeviceEvent::port_down;
  post_async(
      stops_traffic ? DAT_ASYNC_ERROR_IA_CATASTROPHIC : DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
      consumer_handle(),
      event == DeviceEvent::fatal ? DAT_IA_CATASTROPHIC_ERROR : DAT_IA_OTHER_ERROR);
}

}  // namespace dapple::core
