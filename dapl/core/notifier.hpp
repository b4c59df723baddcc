#pragma once

#include <optional>
#include <vector>

#include "core/dispatcher.hpp"
#include "core/doorbell.hpp"
#include "core/object.hpp"

namespace dapple::core {

// A CNO.
class Notifier final : public Object {
 public:
  static constexpr Kind kKind = Kind::cno;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_CNO;

  struct WithDescriptor {};
  Notifier(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent);
  Notifier(Adapter& adapter, WithDescriptor tag);
  ~Notifier() override;

  [[nodiscard]] bool has_dispatchers() const noexcept { return !attached_.empty(); }
  // True if the consumer expects to hear of completions that none of its own calls looks for.
  [[nodiscard]] bool needs_prompting() const noexcept;
  void set_agent(DAT_OS_WAIT_PROXY_AGENT agent) noexcept;
  [[nodiscard]] DAT_CNO_PARAM query() const;

  // After DAT_ABORT this object may be gone.
  DAT_RETURN wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& dispatcher);

  // For dispatchers.
  void attach(Dispatcher& dispatcher) noexcept { attached_.push_back(dispatcher); }
  void detach(Dispatcher& dispatcher) noexcept;
  void trigger(Dispatcher& dispatcher) noexcept;
  void withdraw(Dispatcher& dispatcher) noexcept;

 private:
  // Moves whenever an event is taken from any of the EVDs.
  [[nodiscard]] std::uint32_t activity() const noexcept;
  Dispatcher* first_pending() noexcept;
  DAT_EVD_HANDLE take_pending() noexcept;
  void quieten() noexcept;
  void retune_dispatchers() noexcept;
  void dismiss_waiters() noexcept;

  List<Dispatcher, Attached> attached_;
  List<Dispatcher, Triggered> triggered_;  // until they are seen to be empty
  std::vector<Waiter*> waiters_;
  DAT_OS_WAIT_PROXY_AGENT agent_{};
  std::optional<Doorbell> bell_;
  bool rung_ = false;
};

}  // namespace dapple::core
