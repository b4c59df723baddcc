// The base of everything that has a handle.
//
// Set-up calls hold the adapter's control lock, and that of the object's domain if it has one. The
// data path holds only lock(), which for an object with no domain is the control lock.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "core/handle.hpp"
#include "core/list.hpp"
#include "core/status_error.hpp"

namespace dapple::core {

class Adapter;
class Domain;
struct InDomain;
struct Deferred;

class Object : public Link<Object>, public Link<InDomain>, public Link<Deferred> {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() { retire(); }

  [[nodiscard]] DAT_HANDLE handle() const noexcept { return slot_; }
  [[nodiscard]] Adapter& adapter() const noexcept { return adapter_; }
  [[nodiscard]] Lock& lock() const noexcept { return slot_->lock.get(); }
  [[nodiscard]] Lock& control_lock() const noexcept { return *slot_->control; }
  [[nodiscard]] Domain* domain() const noexcept { return domain_; }
  [[nodiscard]] bool in_use() const noexcept { return users_ != 0; }

  [[nodiscard]] DAT_CONTEXT context() const noexcept { return context_; }
  void set_context(DAT_CONTEXT context) noexcept { context_ = context; }

  // The object of this adapter behind a handle that we once gave out, or null.
  template <typename T>
  [[nodiscard]] T* live(DAT_HANDLE handle) const noexcept {
    const auto* slot = static_cast<const Slot*>(handle);
    if (slot->kind.load(std::memory_order_acquire) != T::kKind || slot->control != slot_->control) {
      return nullptr;
    }
    return static_cast<T*>(slot->object);
  }
  // The same for the data path, which may touch only what its own lock guards.
  template <typename T>
  [[nodiscard]] T* live_in_domain(DAT_HANDLE handle) const noexcept {
    return shares_lock_with(*static_cast<const Slot*>(handle)) ? live<T>(handle) : nullptr;
  }
  [[nodiscard]] bool shares_lock_with(const Slot& other) const noexcept {
    return &other.lock.get() == &lock();
  }
  // The same for a value from the consumer, which may be anything.
  template <typename T>
  [[nodiscard]] T* find(DAT_HANDLE handle) const noexcept {
    return find_slot(handle) == nullptr ? nullptr : live<T>(handle);
  }
  template <typename T>
  [[nodiscard]] T& get(DAT_HANDLE handle, DAT_RETURN_SUBTYPE which = T::kBadHandle) const {
    T* object = find<T>(handle);
    if (object == nullptr) throw StatusError(bad_handle(which));
    return *object;
  }
  template <typename T>
  [[nodiscard]] T* get_unless_null(DAT_HANDLE handle,
                                   DAT_RETURN_SUBTYPE which = T::kBadHandle) const {
    return handle == nullptr ? nullptr : &get<T>(handle, which);
  }

 protected:
  // An object of the same adapter as `relative`.
  Object(const Object& relative, Kind kind)
      : Object(relative.adapter_, *relative.slot_->provider, relative.control_lock(), kind) {}
  Object(Adapter& adapter, const dat_provider& provider, Lock& control, Kind kind)
      : adapter_(adapter), slot_(&acquire_slot(provider, control, kind, *this)) {}

  [[nodiscard]] Slot& slot() const noexcept { return *slot_; }
  // Makes the handle invalid ahead of the destructor.
  void retire() noexcept;

  // Leaves any other domain. The caller holds the control lock, and those of both domains.
  void join(Domain& domain) noexcept;
  // Follows a change of the object's domain, or of those that are tied to it.
  virtual void on_domain_changed() noexcept {}

  // The data path may not take the control lock, so it leaves work that needs it to run_deferred.
  // That runs soon on the adapter's thread, and in any case before the next set-up call.
  void defer() noexcept;
  virtual void run_deferred() noexcept {}

 private:
  friend class Control;
  friend class Domains;
  template <typename T>
  friend class Use;

  Adapter& adapter_;
  Slot* slot_;
  Domain* domain_ = nullptr;
  DAT_CONTEXT context_{};
  std::uint32_t users_ = 0;
  bool retired_ = false;
  std::atomic<bool> has_deferred_{false};  // at any time
};

// A reference, perhaps null, that keeps the consumer from freeing the object.
template <typename T>
class Use {
 public:
  Use() = default;
  explicit Use(T* object) noexcept : object_(object) {
    if (object_ != nullptr) ++object_->users_;
  }
  Use(const Use& other) noexcept : Use(other.object_) {}
  Use& operator=(Use other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Use() {
    if (object_ != nullptr) --object_->users_;
  }

  [[nodiscard]] T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  [[nodiscard]] DAT_HANDLE handle() const noexcept {
    return object_ == nullptr ? nullptr : object_->handle();
  }

 private:
  T* object_ = nullptr;
};

// Ends the life of an object that an Owner made.
void destroy(Object& object) noexcept;

// Owns objects until they are destroyed one by one, or it is cleared.
class Owner {
 public:
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() { clear(); }

  template <typename T, typename... Arguments>
  T& make(Arguments&&... arguments) {
    T* object = new T(std::forward<Arguments>(arguments)...);
    objects_.push_back(*object);
    return *object;
  }
  void clear() noexcept {
    while (!objects_.empty()) destroy(objects_.back());
  }
  [[nodiscard]] auto begin() { return objects_.begin(); }
  [[nodiscard]] auto end() { return objects_.end(); }

 private:
  List<Object> objects_;
};

}  // namespace dapple::core
