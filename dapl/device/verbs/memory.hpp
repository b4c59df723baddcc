// Registered memory: the consumer's regions and windows, and buffers of our own.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>

#include "base/key_index.hpp"
#include "device/device.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

unsigned to_remote_access(Access access);

// Zeroed anonymous pages.
class Pages {
 public:
  explicit Pages(std::size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

class MemoryRegion;
class MemoryWindow;

// One hardware window, and what it holds on to. Regions and queue pairs cannot be destroyed while a
// window is bound to them, so they revoke it.
struct Binding
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  void revoke() noexcept {
    window.reset();
    exact_region.reset();
  }

  // A region of the window's own size, where the driver ignores the window's bounds.
  Owned<ibv_mr> exact_region;
  Owned<ibv_mw> window;  // null once revoked
  const MemoryRegion* region = nullptr;
  const ibv_qp* queue_pair = nullptr;          // type 2 only
  const MemoryWindow* former_owner = nullptr;  // set if its bind was still queued at the time
  unsigned pending = 0;                        // binds that have not completed
};

class ProtectionDomain {
 public:
  explicit ProtectionDomain(Port& port);

  [[nodiscard]] Port& port() const { return port_; }
  [[nodiscard]] ibv_pd& get() const { return *pd_; }

  // The error for a failure names the size and, if it may be the cause, the locked-memory limit.
  Owned<ibv_mr> register_memory(void* address, std::size_t length, unsigned access) const;
  // The key under which the adapter may store a read's answer in the region with this local key.
  std::uint32_t read_sink_key(std::uint32_t local_key);
  // On iWARP, for a copy that the adapter does not make: whether a region still allows it.
  [[nodiscard]] bool may_write(const Segment& segment) const noexcept;

  // A bind completes under a worker's lock alone, so this guards every Binding. No other lock is
  // taken under it.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock_bindings() {
    return std::unique_lock(bindings_mutex_);
  }
  std::shared_ptr<Binding> create_binding(ibv_mw_type type);
  void revoke_windows_of(const ibv_qp* queue_pair) noexcept;

  // From now on, completions read the headers of datagrams from the consumer's memory.
  void note_datagrams() { has_datagrams_ = true; }

 private:
  friend class MemoryRegion;
  friend class MemoryWindow;

  Port& port_;
  Owned<ibv_pd> pd_;
  std::recursive_mutex bindings_mutex_;
  boost::intrusive::list<Binding, boost::intrusive::constant_time_size<false>> bindings_;
  KeyIndex<MemoryRegion> regions_;  // where reads land as writes
  bool has_datagrams_ = false;
};

class MemoryRegion final : public Region {
 public:
  MemoryRegion(ProtectionDomain& pd, void* address, std::size_t length, Access access);
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion() override;

  [[nodiscard]] std::uint32_t local_key() const override { return region_->lkey; }
  [[nodiscard]] std::uint32_t remote_key() const override { return region_->rkey; }

  [[nodiscard]] std::uint32_t key() const { return region_->lkey; }
  [[nodiscard]] ibv_mr* get() const { return region_.get(); }
  [[nodiscard]] bool is_writable() const { return (access_ & IBV_ACCESS_LOCAL_WRITE) != 0; }
  [[nodiscard]] bool takes_windows() const { return (access_ & IBV_ACCESS_MW_BIND) != 0; }
  // For windows alone: it gives peers nothing.
  [[nodiscard]] Owned<ibv_mr> register_part(std::uint64_t address, std::size_t length) const;
  std::uint32_t read_sink_key();

 private:
  bool try_to_register(void* address, std::size_t length) noexcept;

  ProtectionDomain& pd_;
  unsigned access_;
  Owned<ibv_mr> cover_;  // of huge pages, where fork protection needs one
  Owned<ibv_mr> region_;
  std::mutex read_sink_mutex_;  // workers make it when they first need it
  Owned<ibv_mr> read_sink_;
  std::atomic<const ibv_mr*> ready_read_sink_{nullptr};
};

class MemoryWindow final : public Window {
 public:
  MemoryWindow(ProtectionDomain& pd, WindowScope scope, DAT_HANDLE owner);
  MemoryWindow(const MemoryWindow&) = delete;
  MemoryWindow& operator=(const MemoryWindow&) = delete;
  ~MemoryWindow() override;

  [[nodiscard]] DAT_HANDLE owner() const { return owner_; }
  void on_invalidated() noexcept override;

  // Gives a hardware window that may be bound to the region. That is the present one if it is free,
  // or is of type 1 and stays in its region; otherwise it is replaced. A local invalidate would be
  // cheaper, but it races with the peer's, and Soft-RoCE crashes the kernel on the second of two.
  std::shared_ptr<Binding> prepare(const MemoryRegion& region);
  // Follows a bind that was posted; null follows an unbind. The old key dies now or, if its own
  // bind is still queued, when that completes.
  void commit(std::shared_ptr<Binding> binding) noexcept;

 private:
  template <typename Action>
  void for_each_binding(Action action);

  ProtectionDomain& pd_;
  ibv_mw_type type_;
  DAT_HANDLE owner_;
  std::shared_ptr<Binding> binding_;
  bool has_replaced_bindings_ = false;  // bindings that were replaced while they were still queued
};

// Equal slots of registered memory. It has pages to itself, as registration may hide them from
// fork.
class SlotBuffer {
 public:
  SlotBuffer(const ProtectionDomain& pd, std::uint32_t count, std::uint32_t slot_size,
             unsigned access);

  [[nodiscard]] std::byte* slot(std::uint32_t index) const {
    return pages_.bytes().data() + std::size_t{index} * slot_size_;
  }
  [[nodiscard]] Segment segment(std::uint32_t index, std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(slot(index)), length, region_->lkey};
  }
  // Copies unregistered bytes into a slot.
  [[nodiscard]] Segment fill(std::uint32_t index, const Segment& source) const;
  [[nodiscard]] std::uint32_t remote_key() const { return region_->rkey; }

 private:
  Pages pages_;
  Owned<ibv_mr> region_;
  std::uint32_t slot_size_;
};

inline const std::byte* bytes_of(const Segment& segment) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DAT carries addresses as integers
  return reinterpret_cast<const std::byte*>(segment.virtual_address);
}

// Verbs only reads the list, although its type does not say so.
inline ibv_sge* to_sge_list(const Segment* segments) {
  static_assert(sizeof(Segment) == sizeof(ibv_sge) &&
                offsetof(Segment, segment_length) == offsetof(ibv_sge, length) &&
                offsetof(Segment, lmr_context) == offsetof(ibv_sge, lkey));
  return reinterpret_cast<ibv_sge*>(const_cast<Segment*>(segments));
}

// For a list that may be empty: irdma posts the first segment whatever the count.
template <typename WorkRequest>
void set_segments(WorkRequest& request, const Segment* segments, std::size_t count) {
  static constexpr Segment kNothing{};
  request.sg_list = to_sge_list(count != 0 ? segments : &kNothing);
  request.num_sge = static_cast<int>(count);
}

}  // namespace dapple::device::verbs
