#pragma once

#include <array>
#include <boost/endian/conversion.hpp>

#include "device/soft/cursor.hpp"

namespace dapple::device::soft {

// Puts a payload that arrives in pieces into memory. The last bytes are gathered apart, so that the
// last word lands last and whole however the pieces fall.
class RecvScatter {
 public:
  void start(const Segment* segments, std::uint32_t size) {
    cursor_ = {segments, size};
    remaining_ = size;
    last_size_ = std::min(size, kMaxLastWord);
    mode_ = Mode::store;
  }
  // For an atomic's result, which travels in little-endian order.
  void start_number(const Segment* segments) {
    start(segments, sizeof(std::uint64_t));
    mode_ = Mode::number;
  }
  void start_discarding(std::uint32_t size) {
    remaining_ = size;
    mode_ = Mode::discard;
  }

  [[nodiscard]] std::uint32_t remaining() const { return remaining_; }
  [[nodiscard]] bool done() const { return remaining_ == 0; }

  // How much may be written straight to body(), and the news that some was.
  [[nodiscard]] std::uint32_t body_size() const {
    return mode_ == Mode::discard || remaining_ < last_size_ ? 0 : remaining_ - last_size_;
  }
  [[nodiscard]] const Cursor& body() const { return cursor_; }
  void body_filled(std::uint32_t size) {
    cursor_.skip(size);
    remaining_ -= size;
  }

  // Returns how many of the bytes were this payload's.
  std::uint32_t feed(Bytes bytes) {
    const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(bytes.size(), remaining_));
    if (mode_ == Mode::discard) {
      remaining_ -= size;
      return size;
    }
    const std::uint32_t body = std::min(size, body_size());
    cursor_.scatter(bytes.data(), body);
    remaining_ -= body;
    if (body == size) return size;
    std::memcpy(last_.data() + last_size_ - remaining_, bytes.data() + body, size - body);
    remaining_ -= size - body;
    if (remaining_ != 0) return size;
    if (mode_ == Mode::number && boost::endian::order::native != boost::endian::order::little) {
      std::reverse(last_.begin(), last_.end());
    }
    cursor_.scatter(last_.data(), last_size_);
    return size;
  }

 private:
  enum class Mode : std::uint8_t { store, number, discard };

  Cursor cursor_;
  std::uint32_t remaining_ = 0;
  std::uint32_t last_size_ = 0;
  Mode mode_ = Mode::store;
  std::array<std::byte, kMaxLastWord> last_{};
};

}  // namespace dapple::device::soft
