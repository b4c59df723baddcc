#pragma once

#include <optional>
#include <vector>

#include "core/doorbell.hpp"
#include "core/evd.hpp"
#include "core/object.hpp"

namespace dapple::core {

// A CNO.
class Cno final : public Object {
 public:
  static constexpr Kind kKind = Kind::cno;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_CNO;

  struct WithDescriptor {};
  Cno(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent);
  Cno(Adapter& adapter, WithDescriptor tag);
  ~Cno() override;

  [[nodiscard]] bool has_evds() const noexcept { return !attached_.empty(); }
  // True if the consumer expects to hear of completions that none of its own calls looks for.
  [[nodiscard]] bool needs_prompting() const noexcept;
  void set_agent(DAT_OS_WAIT_PROXY_AGENT agent) noexcept;
  [[nodiscard]] DAT_CNO_PARAM query() const;

  // After DAT_ABORT this object may be gone.
  DAT_RETURN wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& evd);

  // For evds.
  void attach(Evd& evd) noexcept { attached_.push_back(evd); }
  void detach(Evd& evd) noexcept;
  void trigger(Evd& evd) noexcept;
  void withdraw(Evd& evd) noexcept;

 private:
  // Moves whenever an event is taken from any of the EVDs.
  [[nodiscard]] std::uint32_t activity() const noexcept;
  Evd* first_pending() noexcept;
  DAT_EVD_HANDLE take_pending() noexcept;
  void quieten() noexcept;
  void retune_evds() noexcept;
  void dismiss_waiters() noexcept;

  List<Evd, Attached> attached_;
  List<Evd, Triggered> triggered_;  // until they are seen to be empty
  std::vector<Waiter*> waiters_;
  DAT_OS_WAIT_PROXY_AGENT agent_{};
  std::optional<Doorbell> bell_;
  bool rung_ = false;
};

}  // namespace dapple::core
