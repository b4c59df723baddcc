// Where in a process's memory its figures are.
//
// The data path keeps its counters and queue indices anyway. A probe names one of those words, and
// whoever wants a figure has the kernel copy them, as a debugger would. So the data path does no
// work for `dapple status` and shares no lock with it, and a stopped process can be read too.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

namespace dapple::status {

enum class Figure : std::uint8_t {
  // An endpoint's totals.
  sends,
  sent_bytes,
  receives,
  received_bytes,
  writes,
  written_bytes,
  reads,
  read_bytes,
  atomics,
  // The datagrams that it has lost.
  no_receive,
  too_long,
  buffer_full,
  wrong_key,
  send_errors,
  // An adapter's totals.
  connections_made,
  connects_failed,
  connections_broken,
  evd_overflows,
  // Levels. They are differences of indices that wrap, so only their low 32 bits count.
  requests_queued,
  receives_posted,
  request_events,
  receive_events,
  awaits_receive,  // not zero while the oldest request waits for the peer to post a receive
  lacks_receive,   // the same, the other way round
  count,
};

inline constexpr Figure kFirstLevel = Figure::requests_queued;

// A figure that no probe names is unknown.
class Figures {
 public:
  std::optional<std::uint64_t>& operator[](Figure figure) {
    return values_[static_cast<std::size_t>(figure)];
  }
  std::optional<std::uint64_t> operator[](Figure figure) const {
    return values_[static_cast<std::size_t>(figure)];
  }

 private:
  std::array<std::optional<std::uint64_t>, static_cast<std::size_t>(Figure::count)> values_{};
};

// It has no padding or pointers, since it goes into a file as it is.
class Probes {
 public:
  static constexpr std::size_t kMost = 36;
  using Vectors = std::array<iovec, kMost>;
  // The words, in order and with no gaps.
  using Sample = std::array<std::byte, kMost * sizeof(std::uint64_t)>;

  // The word is an integer of 1, 4 or 8 bytes. All that are added for one figure are summed.
  template <typename Word>
  void add(Figure figure, const Word& word) noexcept {
    append(figure, word, false);
  }
  // The head is read first, so a queue that moves meanwhile never seems less than empty.
  template <typename Word>
  void add_queue(Figure figure, const Word& head, const Word& tail) noexcept {
    append(figure, head, true);
    append(figure, tail, false);
  }

  // The rest need this to hold. It may not, for probes that came from a file.
  [[nodiscard]] bool is_sound() const noexcept {
    if (count_ > kMost) return false;
    for (const Use& use : std::span(uses_).first(count_)) {
      if (use.figure >= Figure::count || !is_width(use.width)) return false;
    }
    return true;
  }
  // Fills the start of `vectors`, and returns that part.
  std::span<iovec> locate(std::span<iovec> vectors) const noexcept {
    for (std::size_t i = 0; i < count_; ++i) {
      vectors[i] = {reinterpret_cast<void*>(addresses_[i]), uses_[i].width};
    }
    return vectors.first(count_);
  }
  [[nodiscard]] std::size_t sample_size() const noexcept {
    std::size_t size = 0;
    for (const Use& use : std::span(uses_).first(count_)) size += use.width;
    return size;
  }
  [[nodiscard]] Figures evaluate(const Sample& sample) const noexcept {
    Figures figures;
    const std::byte* next = sample.data();
    for (const Use& use : std::span(uses_).first(count_)) {
      const std::uint64_t word = use.width == 8   ? load<std::uint64_t>(next)
                                 : use.width == 4 ? load<std::uint32_t>(next)
                                                  : load<std::uint8_t>(next);
      next += use.width;
      const std::uint64_t sum =
          figures[use.figure].value_or(0) + (use.subtract != 0 ? -word : word);
      figures[use.figure] = use.figure < kFirstLevel ? sum : static_cast<std::uint32_t>(sum);
    }
    return figures;
  }

 private:
  struct Use {
    Figure figure;
    std::uint8_t width;
    std::uint8_t subtract;
  };

  static constexpr bool is_width(std::size_t size) { return size == 1 || size == 4 || size == 8; }
  template <typename Word>
  static std::uint64_t load(const std::byte* from) noexcept {
    Word word;
    std::memcpy(&word, from, sizeof word);
    return word;
  }
  template <typename Word>
  void append(Figure figure, const Word& word, bool subtract) noexcept {
    static_assert(is_width(sizeof(Word)));
    addresses_.at(count_) = reinterpret_cast<std::uintptr_t>(&word);
    uses_[count_++] = {figure, sizeof(Word), subtract};
  }

  std::array<std::uint64_t, kMost> addresses_{};
  std::array<Use, kMost> uses_{};
  std::uint32_t count_ = 0;
};

}  // namespace dapple::status
