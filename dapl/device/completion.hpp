// How finished work gets from a device to an EVD.
#pragma once

#include <dat2/udat.h>

#include <cstdint>
#include <memory>

#include "cm/queue_pair.hpp"

namespace dapple::device {

enum class Opcode : std::uint8_t {
  send,
  send_immediate,
  send_invalidate,
  write,
  write_immediate,
  read,
  fetch_add,
  compare_swap,
  bind,
  // Only completions have the rest. A failed receive is always `receive`.
  receive,
  receive_immediate,
  receive_invalidate,
  receive_write_immediate,
};

struct Completion {
  static constexpr std::uint8_t kDatagram = 1;   // on a UD queue pair
  static constexpr std::uint8_t kShared = 2;     // a receive from a shared queue
  static constexpr std::uint8_t kSolicited = 4;  // the sender asked for it, or we cannot tell
  static constexpr std::uint8_t kQuiet = 8;      // posted with DAT_COMPLETION_UNSIGNALLED_FLAG
  static constexpr std::uint8_t kXrc = 0x80;     // comes with kShared, from an XRC domain's queue

  DAT_HANDLE owner;  // the queue pair's; for a bind, the window's
  std::uint64_t cookie;
  std::uint32_t length;  // of a UD receive: with the 40-byte header
  std::uint32_t value;   // immediate data, or the key that was invalidated
  Opcode opcode;
  std::uint8_t status;  // a DAT_DTO_COMPLETION_STATUS
  std::uint8_t flags;
  union {
    std::uint32_t sender_qpn;    // UD receives only
    std::uint32_t queue_number;  // with kXrc
  };
  cm::Gid sender_node;  // UD receives only
};

// The success of an RC send, write, read or receive with nothing else to tell.
struct PlainCompletion {
  DAT_HANDLE owner;
  std::uint64_t cookie;
  std::uint32_t length;
  Opcode opcode;
};

// A queue of completions. Its owner takes them; devices add them, under the worker's lock.
class CompletionSink {
 public:
  // Returns the entry to fill, which counts once commit() is called.
  Completion& next() noexcept {
    if (tail_ - head_ > mask_) [[unlikely]] {
      make_room();
    }
    return ring_[tail_ & mask_];
  }
  void commit() noexcept {
    if (++tail_ - head_ > notify_above_) [[unlikely]] {
      on_added();
    }
  }
  [[nodiscard]] bool empty() const noexcept { return head_ == tail_; }

 protected:
  ~CompletionSink() = default;

  // Grows the ring or, failing that, drops an entry and reports the overflow.
  virtual void make_room() noexcept = 0;
  // Called when more than notify_above_ entries are queued: to wake waiters, or report overflow.
  virtual void on_added() noexcept = 0;

  Completion* ring_ = nullptr;
  std::uint32_t mask_ = 0;  // the capacity, a power of two, less one
  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t notify_above_ = 0;
};

}  // namespace dapple::device
