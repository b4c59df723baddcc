#pragma once

namespace dapple {

// Drops a held lock for a scope.
template <typename Lockable>
class Unlocked {
 public:
  explicit Unlocked(Lockable& lock) noexcept : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lockable& lock_;
};

}  // namespace dapple
