// What an EP leaves to its service type, RC or UD.
#pragma once

#include <memory>

#include "core/cm_router.hpp"
#include "core/list.hpp"
#include "core/queued_event.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Adapter;
class Object;
class Service;

// One handshake of an endpoint and, on RC, the connection that follows. It allocates its events at
// the start, so that a lack of memory cannot lose one.
class Connection final : public CmId, public Link<Connection> {
 public:
  Connection(const Object& endpoint, Service& service, cm::Role role, std::size_t events);

  [[nodiscard]] bool is_requester() const noexcept { return role_ == cm::Role::requester; }
  // The peer's.
  [[nodiscard]] const std::shared_ptr<PrivateBuffer>& private_data() const { return private_data_; }
  [[nodiscard]] QueuedEvents& spare_events() noexcept { return spare_events_; }

  // The standard's event for a handshake that failed for this reason.
  [[nodiscard]] DAT_EVENT_NUMBER failure_event(cm::Ending reason) const noexcept;
  // Each counts the outcome of the handshake, and keeps the peer's private data.
  void note_success(Adapter& adapter, const cm::Established& established) noexcept;
  void note_failure(Adapter& adapter, const cm::Ended& ended) noexcept;

  void on_established(cm::Established established) noexcept override;
  void on_ended(const cm::Ended& ended) noexcept override;

 private:
  const Object& endpoint_;
  Service& service_;
  const cm::Role role_;
  std::shared_ptr<PrivateBuffer> private_data_ = std::make_shared<PrivateBuffer>();
  QueuedEvents spare_events_;
};

class alignas(kCacheLine) Service {
 public:
  Service() = default;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  virtual ~Service() = default;

  [[nodiscard]] virtual bool can_connect() const noexcept = 0;
  // A handshake is prepared, given to the manager, and then begun or, if that threw, abandoned.
  virtual std::unique_ptr<Connection> prepare(cm::Role role) = 0;
  virtual void abandon() noexcept {}
  virtual void begin(std::unique_ptr<Connection> connection) noexcept = 0;
  // These may destroy the connection.
  virtual void on_established(Connection& connection, cm::Established established) noexcept = 0;
  virtual void on_ended(Connection& connection, const cm::Ended& ended) noexcept = 0;

  // As in device::QueuePairObserver, but under the control lock, and outside the device's calls.
  virtual void on_down(bool orderly) noexcept = 0;
  virtual void on_drained() noexcept = 0;

  // Whether any handshake or connection is under way.
  [[nodiscard]] virtual bool is_busy() const noexcept = 0;
  [[nodiscard]] virtual std::uint32_t pending_receives() noexcept = 0;
  virtual void clear_caches() noexcept = 0;
  // The endpoint is being freed, and its state is still as it was.
  virtual void close() noexcept = 0;
};

}  // namespace dapple::core
