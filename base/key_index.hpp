// A hash table of objects by their key(), which many threads read without a lock or a write.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

namespace dapple {

// Open addressing with linear probing. There is one writer at a time. As in RCU, it must wait for
// the readers that are under way before it destroys an object that it has erased.
template <typename T>
class KeyIndex {
 public:
  [[nodiscard]] T* find(std::uint32_t key) const noexcept {
    const Table& table = *current_.load(std::memory_order_acquire);
    for (std::size_t i = first_place(table, key);; i = (i + 1) & (table.size() - 1)) {
      T* object = table[i].load(std::memory_order_acquire);
      if (object == nullptr || (object != erased() && object->key() == key)) return object;
    }
  }

  // Calls `wait_for_readers` if it has replaced the table.
  template <typename Wait>
  void insert(T& object, Wait wait_for_readers) {
    if (2 * (used_ + 1) > table_->size()) {
      auto fresh = std::make_unique<Table>(std::bit_ceil(4 * size_ + kSmallest));
      for_each([&](T& each) { free_place(*fresh, each.key()).store(&each); });
      used_ = size_;
      table_.swap(fresh);
      current_.store(table_.get(), std::memory_order_release);
      wait_for_readers();
    }
    std::atomic<T*>& place = free_place(*table_, object.key());
    if (place.exchange(&object) == nullptr) ++used_;
    ++size_;
  }

  // The object must be in the table.
  void erase(const T& object) noexcept {
    Table& table = *table_;
    std::size_t i = first_place(table, object.key());
    while (table[i].load() != &object) i = (i + 1) & (table.size() - 1);
    table[i].store(erased());
    --size_;
  }

  template <typename Action>
  void for_each(Action action) const {
    for (const std::atomic<T*>& place : *current_.load(std::memory_order_acquire)) {
      T* object = place.load(std::memory_order_acquire);
      if (object != nullptr && object != erased()) action(*object);
    }
  }

 private:
  using Table = std::vector<std::atomic<T*>>;
  static constexpr std::size_t kSmallest = 64;

  // Marks a place that a search must go past. It is never followed.
  [[nodiscard]] T* erased() const noexcept {
    return reinterpret_cast<T*>(const_cast<KeyIndex*>(this));
  }
  // Fibonacci hashing: adapters' keys differ in few bits.
  static std::size_t first_place(const Table& table, std::uint32_t key) noexcept {
    return (key * std::uint64_t{0x9E37'79B9'7F4A'7C15} >> 32) & (table.size() - 1);
  }
  std::atomic<T*>& free_place(Table& table, std::uint32_t key) const noexcept {
    std::size_t i = first_place(table, key);
    while (table[i].load() != nullptr && table[i].load() != erased()) {
      i = (i + 1) & (table.size() - 1);
    }
    return table[i];
  }

  std::unique_ptr<Table> table_ = std::make_unique<Table>(kSmallest);
  std::atomic<const Table*> current_{table_.get()};
  std::size_t size_ = 0;
  std::size_t used_ = 0;  // the objects, and the marks of erased ones
};

}  // namespace dapple
