#include "core/cm_router.hpp"

#include <system_error>

#include "base/unlocked.hpp"
#include "core/sp.hpp"

namespace dapple::core {
namespace {

// Each of these is an unprivileged port, both as it stands and as a qualifier.
constexpr cm::Qualifier kFirstFreeQualifier = 1024;
constexpr cm::Qualifier kFreeQualifiers = 63'000;

}  // namespace

void CmId::attach(cm::ConnectionId id) {
  id_ = id;
  try {
    cm_router_.ids_.emplace(id, this);
  } catch (const std::bad_alloc&) {
    hang_up();
    throw;
  }
}

void CmId::take_over(CmId& other) noexcept {
  id_ = std::exchange(other.id_, cm::ConnectionId::none);
  const auto found = cm_router_.ids_.find(id_);
  if (found != cm_router_.ids_.end()) found->second = this;
}

void CmId::detach() noexcept { cm_router_.ids_.erase(std::exchange(id_, cm::ConnectionId::none)); }

void CmId::hang_up() noexcept {
  if (id_ == cm::ConnectionId::none) return;
  cm_router_.manager().close(id_);
  detach();
}

void CmRouter::stop() noexcept {
  auto manager = std::move(manager_);
  const Unlocked unlocked(lock_);
  manager.reset();
}

cm::ListenerId CmRouter::listen(cm::Service service, ServicePoint& point) {
  cm::ListenerId listener = cm::ListenerId::none;
  try {
    listener = manager_->listen(service);
    listeners_.emplace(listener, &point);
  } catch (const std::bad_alloc&) {
    manager_->stop_listening(listener);
    throw;
  } catch (const std::system_error& error) {
    // Stock gives the second without the error class, and programs compare it with ==.
    require(error.code() != std::errc::address_in_use,
            service.is_port ? failure(DAT_PORT_IN_USE) : DAT_RETURN{DAT_CONN_QUAL_IN_USE});
    if (error.code() != std::errc::permission_denied) throw;
    throw Error(failure(DAT_CONN_QUAL_UNAVAILABLE), error.what());
  }
  return listener;
}

cm::ListenerId CmRouter::listen_anywhere(cm::Service& service, ServicePoint& point) {
  for (cm::Qualifier tries = 0; tries < kFreeQualifiers; ++tries) {
    service.qualifier = kFirstFreeQualifier + qualifiers_tried_++ % kFreeQualifiers;
    try {
      return listen(service, point);
    } catch (const StatusError&) {
      continue;  // it is taken
    }
  }
  throw Error(failure(DAT_CONN_QUAL_UNAVAILABLE), "every TCP port of this address is taken");
}

void CmRouter::stop_listening(cm::ListenerId listener) noexcept {
  manager_->stop_listening(listener);
  listeners_.erase(listener);
}

void CmRouter::resume_listeners(const Evd& evd) noexcept {
  for (const auto& [listener, point] : listeners_) {
    if (&point->evd() == &evd) manager_->resume(listener);
  }
}

ServicePoint* CmRouter::find_service_point(cm::Qualifier qualifier) const noexcept {
  for (const auto& entry : listeners_) {
    const cm::Service service = entry.second->service();
    if (!service.is_port && service.qualifier == qualifier) return entry.second;
  }
  return nullptr;
}

cm::Admission CmRouter::on_request(const cm::Request& request) noexcept {
  const auto found = listeners_.find(request.listener);
  return found == listeners_.end() ? cm::Admission::refused : found->second->admit(request);
}

void CmRouter::on_established(cm::Established established) noexcept {
  const auto found = ids_.find(established.connection);
  if (found != ids_.end()) found->second->on_established(std::move(established));
}

void CmRouter::on_ended(const cm::Ended& ended) noexcept {
  const auto found = ids_.find(ended.connection);
  if (found == ids_.end()) return;
  CmId& cm_id = *found->second;
  cm_id.detach();
  cm_id.on_ended(ended);
}

}  // namespace dapple::core
