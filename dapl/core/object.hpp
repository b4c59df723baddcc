// The base of everything that has a handle. All of it is guarded by the adapter's lock.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "core/handle.hpp"
#include "core/list.hpp"
#include "core/status_error.hpp"

namespace dapple::core {

class Adapter;

class Object : public Link<Object> {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() { retire(); }

  [[nodiscard]] DAT_HANDLE handle() const noexcept { return slot_; }
  [[nodiscard]] Adapter& adapter() const noexcept { return adapter_; }
  [[nodiscard]] Lock& lock() const noexcept { return lock_; }
  [[nodiscard]] bool in_use() const noexcept { return users_ != 0; }

  [[nodiscard]] DAT_CONTEXT context() const noexcept { return context_; }
  void set_context(DAT_CONTEXT context) noexcept { context_ = context; }

  // The object of this adapter behind a handle that we once gave out, or null.
  template <typename T>
  [[nodiscard]] T* live(DAT_HANDLE handle) const noexcept {
    const auto* slot = static_cast<const Slot*>(handle);
    if (slot->kind.load(std::memory_order_acquire) != T::kKind || slot->lock != &lock_) {
      return nullptr;
    }
    return static_cast<T*>(slot->object);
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
      : Object(relative.adapter_, *relative.slot_->provider, relative.lock_, kind) {}
  Object(Adapter& adapter, const dat_provider& provider, Lock& lock, Kind kind)
      : adapter_(adapter), lock_(lock), slot_(&acquire_slot(provider, lock, kind, *this)) {}

  [[nodiscard]] Slot& slot() const noexcept { return *slot_; }
  // Makes the handle invalid ahead of the destructor.
  void retire() noexcept {
    if (!std::exchange(retired_, true)) release_slot(*slot_);
  }

 private:
  template <typename T>
  friend class Use;

  Adapter& adapter_;
  Lock& lock_;
  Slot* slot_;
  DAT_CONTEXT context_{};
  std::uint32_t users_ = 0;
  bool retired_ = false;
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
inline void destroy(Object& object) noexcept { delete &object; }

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
    while (!objects_.empty()) objects_.pop_back_and_dispose(std::default_delete<Object>());
  }
  [[nodiscard]] auto begin() { return objects_.begin(); }
  [[nodiscard]] auto end() { return objects_.end(); }

 private:
  List<Object> objects_;
};

}  // namespace dapple::core
