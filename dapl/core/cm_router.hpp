// Routes what the connection manager reports to service points, requests and endpoints.
#pragma once

#include <memory>
#include <unordered_map>

#include "cm/manager.hpp"
#include "core/lock.hpp"

namespace dapple::core {

class Evd;
class ServicePoint;
class CmRouter;

// Our end of one of the manager's connections, which is closed when this is destroyed.
class CmId {
 public:
  CmId(const CmId&) = delete;
  CmId& operator=(const CmId&) = delete;

  [[nodiscard]] cm::ConnectionId id() const noexcept { return id_; }
  // If this throws, the connection has been closed.
  void attach(cm::ConnectionId id);
  // Takes the other's connection, and leaves it with none.
  void take_over(CmId& other) noexcept;
  // Forgets a connection that the manager has forgotten.
  void detach() noexcept;
  void hang_up() noexcept;

  virtual void on_established(cm::Established established) noexcept = 0;
  // Called once detached.
  virtual void on_ended(const cm::Ended& ended) noexcept = 0;

 protected:
  explicit CmId(CmRouter& cm_router) : cm_router_(cm_router) {}
  ~CmId() { hang_up(); }

 private:
  CmRouter& cm_router_;
  cm::ConnectionId id_ = cm::ConnectionId::none;
};

class CmRouter final : public cm::Sink {
 public:
  explicit CmRouter(Lock& lock) : lock_(lock) {}

  void start(std::unique_ptr<cm::Manager> manager) noexcept { manager_ = std::move(manager); }
  // Drops the lock until the manager's thread has ended.
  void stop() noexcept;
  [[nodiscard]] cm::Manager& manager() const noexcept { return *manager_; }

  cm::ListenerId listen(cm::Service service, ServicePoint& point);
  // Tries one qualifier or port after another, and leaves the one that it got in `service`.
  cm::ListenerId listen_anywhere(cm::Service& service, ServicePoint& point);
  void stop_listening(cm::ListenerId listener) noexcept;
  void resume_listeners(const Evd& evd) noexcept;
  [[nodiscard]] ServicePoint* find_service_point(cm::Qualifier qualifier) const noexcept;

 private:
  friend class CmId;

  void lock() noexcept override { lock_.lock(); }
  void unlock() noexcept override { lock_.unlock(); }
  cm::Admission on_request(const cm::Request& request) noexcept override;
  void on_established(cm::Established established) noexcept override;
  void on_ended(const cm::Ended& ended) noexcept override;

  Lock& lock_;
  std::unordered_map<cm::ListenerId, ServicePoint*> listeners_;
  std::unordered_map<cm::ConnectionId, CmId*> ids_;
  cm::Qualifier qualifiers_tried_ = 0;
  std::unique_ptr<cm::Manager> manager_;
};

}  // namespace dapple::core
