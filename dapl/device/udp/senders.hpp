// How to answer those who have lately sent to an adapter, in a fixed amount of memory.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>
#include <vector>

#include "device/udp/socket.hpp"

namespace dapple::device::udp {

// The Error of QueuePair::address_of_sender.
[[noreturn]] void throw_unknown_sender();

// There are two generations. A sender that is heard from goes into the young one, and when that is
// full it replaces the old one. So the last kRememberedSenders are always there.
template <typename Value>
class RecentSenders {
 public:
  // `seed` is random, so that nobody can choose ids that collide.
  explicit RecentSenders(std::uint64_t seed) : hash_{seed} {
    // No page is touched until a sender needs it.
    for (Generation& generation : generations_) generation.entries.reserve(kRememberedSenders);
  }
  RecentSenders(const RecentSenders&) = delete;
  RecentSenders& operator=(const RecentSenders&) = delete;

  // The sender's value, new if need be, which lasts until the next call. It allocates nothing.
  Value& note(const SenderId& id) noexcept {
    if (!is_last(id)) last_ = &note_another(id);
    return last_->value;
  }

  [[nodiscard]] const Value* find(const SenderId& id) const noexcept {
    if (is_last(id)) return &last_->value;
    const std::size_t hash = hash_(id);
    for (const Generation* generation : {&generations_[young_], &generations_[1 - young_]}) {
      const std::uint16_t number = generation->numbers[generation->place_of(id, hash)];
      if (number != 0) return &generation->entries[number - 1U].value;
    }
    return nullptr;
  }
  [[nodiscard]] const Value& at(const SenderId& id) const {
    const Value* value = find(id);
    if (value == nullptr) throw_unknown_sender();
    return *value;
  }

 private:
  struct Entry {
    SenderId id;
    Value value;
  };

  struct Generation {
    static constexpr std::size_t kPlaces = 2 * kRememberedSenders;

    // Where the sender's number is, or would go.
    [[nodiscard]] std::size_t place_of(const SenderId& id, std::size_t hash) const noexcept {
      std::size_t place = hash % kPlaces;
      while (numbers[place] != 0 && entries[numbers[place] - 1U].id != id) {
        place = (place + 1) % kPlaces;
      }
      return place;
    }

    std::vector<Entry> entries;
    std::array<std::uint16_t, kPlaces> numbers{};  // of entries, from 1
  };

  [[nodiscard, gnu::always_inline]] bool is_last(const SenderId& id) const noexcept {
    // The compiler inlines this comparison, and not the operator's.
    static_assert(std::has_unique_object_representations_v<SenderId>);
    return last_ != nullptr && std::memcmp(&last_->id, &id, sizeof id) == 0;
  }

  [[gnu::noinline]] Entry& note_another(const SenderId& id) noexcept {
    const std::size_t hash = hash_(id);
    Generation* young = &generations_[young_];
    if (const std::uint16_t number = young->numbers[young->place_of(id, hash)]) {
      return young->entries[number - 1U];
    }
    const Value* known = find(id);
    const Entry entry{id, known != nullptr ? *known : Value{}};
    if (young->entries.size() == kRememberedSenders) {
      young_ = 1 - young_;
      young = &generations_[young_];
      young->entries.clear();
      young->numbers.fill(0);
    }
    const std::size_t place = young->place_of(id, hash);
    young->entries.push_back(entry);
    young->numbers[place] = static_cast<std::uint16_t>(young->entries.size());
    return young->entries.back();
  }

  SenderIdHash hash_;
  Entry* last_ = nullptr;
  std::size_t young_ = 0;
  std::array<Generation, 2> generations_;
};

// What a datagram over UDP tells of its sender.
struct ReturnAddress {
  void learn(const Datagram& datagram) noexcept {
    route = *datagram.route;
    qkey = datagram.header->sender_qkey;
  }
  // Throws the Error of QueuePair::address_of_sender if the sender has not given its key.
  void require_key() const;

  Route route;
  std::uint32_t qkey = 0;
};

}  // namespace dapple::device::udp
