#include "perf/traffic.hpp"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "cli/text.hpp"
#include "net/pattern.hpp"

namespace dapple::tool {
namespace {

constexpr std::uint32_t kPollsPerClockRead = 1024;
constexpr std::uint32_t kLoadsPerClockRead = 1U << 16;
constexpr std::chrono::microseconds kPeerCheckInterval{50'000};
constexpr Seconds kDatagramLostAfter{0.25};
constexpr std::uint32_t kFewestReceives = 64;
// An alternating target changes often enough for the change to show at the 99th percentile.
constexpr std::uint64_t kWritesPerPhase = 16;
constexpr std::chrono::microseconds kPhaseTime{250};  // where it cannot count the operations
// The pattern has only odd bytes.
constexpr std::byte kEndMarker{2};

std::uint32_t receive_depth(const Trial& trial) {
  return trial.stream ? std::max(kFewestReceives, 2 * trial.window) : kFewestReceives;
}

// The last byte of each write in a ping-pong: never 0, and never the same twice running.
std::byte next_marker(std::byte marker) {
  return marker == std::byte{1} ? std::byte{2} : std::byte{1};
}

}  // namespace

Traffic::Traffic(const Device& adapter, const Trial& trial, Side side,
                 std::function<bool()> interrupted)
    : trial_(trial),
      side_(side),
      // A datagram that finds no receive is dropped. On iWARP such a message waits or, with stock's
      // provider, ends the connection. Stock names no transport, but has no UD there.
      credited_(trial.datagram() || (trial.operation == Operation::kSend &&
                                     (adapter.attribute(DAPPLE_ATTR_TRANSPORT) == "iwarp" ||
                                      !adapter.announces(DAT_IB_ATTR_UD)))),
      signal_interval_(trial.signal_interval()),
      credit_batch_(std::max(1U, trial.window / 4)),
      interrupted_(std::move(interrupted)),
      outbox_(adapter, trial.size, DAT_MEM_PRIV_ALL_FLAG, trial.memory),
      inbox_(adapter, trial.size + payload_offset(trial.datagram()), DAT_MEM_PRIV_ALL_FLAG,
             trial.memory),
      endpoint_(adapter, {trial.datagram(), trial.size, trial.window, receive_depth(trial)}),
      source_(outbox_.whole()),
      sink_(inbox_.whole()),
      until_signal_(signal_interval_) {
  fill_pattern(outbox_.bytes(), trial.size);
  last_pattern_byte_ = outbox_.bytes().back();
  for (std::uint32_t i = 0; i < receive_depth(trial); ++i) endpoint_.receive(&sink_, cookie(0));
}

const Region& Traffic::exposed_buffer() const {
  return trial_.operation == Operation::kRead ? outbox_ : inbox_;
}

DAT_RMR_TRIPLET Traffic::exposed() const {
  return {exposed_buffer().address(), trial_.size, exposed_buffer().remote_key()};
}

// Posting and waiting. These are inlined into the loops, so that a loop calls nothing but DAT.

[[gnu::always_inline]] inline DAT_COMPLETION_FLAGS Traffic::number_request() {
  ++posted_;
  if (--until_signal_ != 0) return DAT_COMPLETION_SUPPRESS_FLAG;
  until_signal_ = signal_interval_;
  return DAT_COMPLETION_DEFAULT_FLAG;
}

[[gnu::always_inline]] inline void Traffic::post_payload() {
  const DAT_COMPLETION_FLAGS flags = number_request();
  const DAT_DTO_COOKIE request = cookie(posted_);
  if (trial_.operation == Operation::kWrite) {
    check(dat_ep_post_rdma_write(endpoint_.handle(), 1, &source_, request, &target_, flags),
          "post an RDMA write");
  } else if (trial_.operation == Operation::kRead) {
    check(dat_ep_post_rdma_read(endpoint_.handle(), 1, &sink_, request, &target_, flags),
          "post an RDMA read");
  } else {
    endpoint_.send(&source_, request, flags);
  }
}

[[gnu::always_inline]] inline void Traffic::record(const DAT_EVENT& event) {
  const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
  if (completion.status != DAT_DTO_SUCCESS) [[unlikely]] {
    interrupted_();  // the peer may have given a better reason
    throw std::runtime_error(completion_text(completion.status));
  }
  if (completion.user_cookie.as_64 == 0) {
    ++received_;
    received_bytes_ += completion.transfered_length;
  } else {
    finished_ = completion.user_cookie.as_64;
  }
}

// Gives false if the round is over, or if what we wait for may be lost and seems to be.
[[gnu::always_inline]] inline bool Traffic::take_event(bool may_be_lost) {
  DAT_EVENT event;
  Stall stall;
  for (std::uint32_t polls = 1;; ++polls) {
    DAT_COUNT more = 0;
    const DAT_RETURN status =
        trial_.wait
            ? dat_evd_wait(endpoint_.completions(), kPeerCheckInterval.count(), 1, &event, &more)
            : dat_evd_dequeue(endpoint_.completions(), &event);
    if (status == DAT_SUCCESS) break;
    if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) {
      if (polls % kPollsPerClockRead != 0) continue;
    } else if (!detail::may_wait_again(status)) {
      check(status, "take a completion");
    }
    if (!keep_waiting(stall, may_be_lost)) return false;
  }
  record(event);
  return true;
}

// Called after each post, where it overlaps the message's flight, so that the next need not wait.
[[gnu::always_inline]] inline void Traffic::make_room() {
  while (posted_ - finished_ >= trial_.window) take_event(false);
}

[[gnu::always_inline]] inline bool Traffic::await_receives(std::uint64_t count) {
  while (received_ < count) {
    if (!take_event(trial_.datagram())) return false;
  }
  return true;
}

[[gnu::always_inline]] inline void Traffic::repost_receive() {
  for (; reposted_ < received_; ++reposted_) endpoint_.receive(&sink_, cookie(0));
}

[[gnu::always_inline]] inline void Traffic::poll_event() {
  DAT_EVENT event;
  const DAT_RETURN status = dat_evd_dequeue(endpoint_.completions(), &event);
  if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) return;
  check(status, "take a completion");
  record(event);
}

[[gnu::always_inline]] inline void Traffic::await_marker(std::byte marker, bool polling) {
  const volatile std::byte* flag = &exposed_buffer().bytes().back();
  const std::uint32_t looks_per_clock_read = polling ? kPollsPerClockRead : kLoadsPerClockRead;
  Stall stall;
  for (std::uint32_t looks = 1; *flag != marker; ++looks) {
    if (polling) poll_event();
    if (looks == looks_per_clock_read) {
      looks = 0;
      keep_waiting(stall, false);
    }
  }
  std::atomic_thread_fence(std::memory_order_acquire);
}

[[gnu::always_inline]] inline void Traffic::await_write(std::uint64_t number, std::byte marker) {
  const bool polling = trial_.target_mode == TargetMode::kAlternate
                           ? number / kWritesPerPhase % 2 == 0
                           : trial_.target_mode == TargetMode::kPoll;
  await_marker(marker, polling);
}

void Traffic::post_empty() {
  const DAT_COMPLETION_FLAGS flags = number_request();
  endpoint_.send(nullptr, cookie(posted_), flags);
  make_room();
}

// Returns once everything has completed. Nobody makes a DAT call between rounds, so the rest of a
// long message would otherwise wait for a thread.
void Traffic::post_last_payload() {
  until_signal_ = 1;
  post_payload();
  while (finished_ != posted_) take_event(false);
}

// Tells the target, which sees no completion of a write or a read, that the round is over.
void Traffic::announce_end() {
  if (!trial_.target_mode) return post_empty();
  outbox_.bytes().back() = kEndMarker;
  const std::uint32_t last = trial_.size - 1;
  DAT_LMR_TRIPLET marker{source_.virtual_address + last, 1, source_.lmr_context};
  const DAT_RMR_TRIPLET flag{target_.virtual_address + last, 1, target_.rmr_context};
  const DAT_COMPLETION_FLAGS flags = number_request();
  check(dat_ep_post_rdma_write(endpoint_.handle(), 1, &marker, cookie(posted_), &flag, flags),
        "post an RDMA write");
  make_room();
}

void Traffic::await_end() {
  if (!trial_.target_mode) {
    await_receives(1);
  } else if (trial_.target_mode != TargetMode::kAlternate) {
    await_marker(kEndMarker, trial_.target_mode == TargetMode::kPoll);
  } else {
    const volatile std::byte* flag = &exposed_buffer().bytes().back();
    Stall stall;
    for (bool polling = true; *flag != kEndMarker; polling = !polling) {
      const Clock::time_point change = Clock::now() + kPhaseTime;
      while (*flag != kEndMarker && Clock::now() < change) {
        if (polling) poll_event();
      }
      keep_waiting(stall, false);
    }
    std::atomic_thread_fence(std::memory_order_acquire);
  }
}

bool Traffic::keep_waiting(Stall& stall, bool may_be_lost) {
  const Clock::time_point now = Clock::now();
  if (stall.began == Clock::time_point()) stall = {now, now};
  if (now - stall.checked < kPeerCheckInterval) return true;
  stall.checked = now;
  if (now - stall.began > kPeerPatience) {
    throw std::runtime_error(concat("nothing arrived for ", kPeerPatience.count(), " s"));
  }
  const bool over = interrupted_();
  const bool overdue = side_ == Side::kClient && now - stall.began > kDatagramLostAfter;
  return !(may_be_lost && (over || overdue));
}

// The client's loops. Those for latency read the clock once a round trip, between a reply and the
// next message, so that the samples add up to the whole time.

Round Traffic::lead(std::uint64_t count, Samples& samples) {
  if (trial_.stream) return credited_ ? lead_credited_stream(count) : lead_stream(count);
  if (trial_.operation == Operation::kWrite) return lead_writes(count, samples);
  if (trial_.operation == Operation::kRead) return lead_reads(count, samples);
  return lead_messages(count, samples);
}

Round Traffic::lead_messages(std::uint64_t count, Samples& samples) {
  const Clock::time_point start = Clock::now();
  const std::uint64_t first = ticks();
  std::uint64_t before = first;
  for (std::uint64_t sent = 1; sent <= count; ++sent) {
    post_payload();
    repost_receive();
    make_room();
    if (!await_receives(sent)) [[unlikely]] {
      return {sent, sent - 1,
              Seconds(static_cast<double>(before - first) * samples.seconds_per_tick())};
    }
    const std::uint64_t after = ticks();
    samples.add(after - before);
    before = after;
  }
  return {count, count, Clock::now() - start};
}

Round Traffic::lead_writes(std::uint64_t count, Samples& samples) {
  const Clock::time_point start = Clock::now();
  std::uint64_t before = ticks();
  std::byte marker{};
  for (std::uint64_t i = 0; i < count; ++i) {
    outbox_.bytes().back() = marker = next_marker(marker);
    post_payload();
    make_room();
    await_write(i, marker);
    const std::uint64_t after = ticks();
    samples.add(after - before);
    before = after;
  }
  return {count, count, Clock::now() - start};
}

Round Traffic::lead_reads(std::uint64_t count, Samples& samples) {
  const Clock::time_point start = Clock::now();
  std::uint64_t before = ticks();
  for (std::uint64_t i = 0; i < count; ++i) {
    post_payload();
    while (finished_ != posted_) take_event(false);
    const std::uint64_t after = ticks();
    samples.add(after - before);
    before = after;
  }
  const Round round{count, count, Clock::now() - start};
  announce_end();
  await_receives(1);
  return round;
}

// The clock stops when the server says that it has everything, not when the last post returns.
Round Traffic::lead_stream(std::uint64_t count) {
  const Clock::time_point start = Clock::now();
  for (std::uint64_t i = 1; i < count; ++i) {
    post_payload();
    make_room();
  }
  post_last_payload();
  // A read is whole once it completes. What is posted after writes arrives after them.
  const Clock::time_point completed = Clock::now();
  if (trial_.one_sided()) announce_end();
  await_receives(1);
  return {count, count, (trial_.operation == Operation::kRead ? completed : Clock::now()) - start};
}

// The server sends one empty message for each batch that it has taken, and one for the remainder.
Round Traffic::lead_credited_stream(std::uint64_t count) {
  const Clock::time_point start = Clock::now();
  Round round;
  for (std::uint64_t credits = 1; round.completed < count; ++credits) {
    const std::uint64_t allowed = std::min(count, round.completed + trial_.window);
    for (; round.sent < allowed; ++round.sent) {
      post_payload();
      make_room();
    }
    repost_receive();
    if (!await_receives(credits)) break;
    round.completed = std::min(count, credits * credit_batch_);
    round.elapsed = Clock::now() - start;
  }
  return round;
}

// The server's loops.

void Traffic::follow(std::uint64_t count) {
  if (trial_.operation == Operation::kSend || trial_.datagram()) {
    trial_.stream ? follow_stream(count) : follow_messages(count);
  } else if (trial_.operation == Operation::kWrite && !trial_.stream) {
    follow_writes(count);
  } else {
    await_end();
    post_empty();
  }
}

void Traffic::follow_messages(std::uint64_t count) {
  for (std::uint64_t next = 1; next <= count && await_receives(next); ++next) {
    if (next == count) return post_last_payload();
    post_payload();
    repost_receive();
    make_room();
  }
}

void Traffic::follow_writes(std::uint64_t count) {
  std::byte marker{};
  for (std::uint64_t i = 0; i < count; ++i) {
    marker = next_marker(marker);
    await_write(i, marker);
    outbox_.bytes().back() = marker;
    if (i + 1 == count) return post_last_payload();
    post_payload();
    make_room();
  }
}

void Traffic::follow_stream(std::uint64_t count) {
  const std::uint64_t batch = credited_ ? credit_batch_ : count;
  for (std::uint64_t next = 1; next <= count;) {
    for (const std::uint64_t last = std::min(count, next - 1 + batch); next <= last; ++next) {
      if (!await_receives(next)) return;
      repost_receive();
    }
    post_empty();
  }
}

// Between rounds.

void Traffic::prepare() {
  // A datagram that was given up for lost may have come since.
  DAT_EVENT event;
  while (dat_evd_dequeue(endpoint_.completions(), &event) == DAT_SUCCESS) record(event);
  repost_receive();
  received_ = received_bytes_ = reposted_ = 0;
  std::fill(inbox_.bytes().begin(), inbox_.bytes().end(), std::byte{0});
  if (trial_.stream || trial_.operation == Operation::kRead) {
    outbox_.bytes().back() = last_pattern_byte_;  // in place of the end marker
  }
}

void Traffic::verify() const {
  const Side destination = trial_.operation == Operation::kRead ? Side::kClient : Side::kServer;
  const bool both_ways = !trial_.stream && trial_.operation != Operation::kRead;
  if (side_ != destination && !both_ways) return;

  std::span<const std::byte> payload = inbox_.bytes().last(trial_.size);
  if (trial_.operation == Operation::kSend || trial_.datagram()) {
    if (received_bytes_ != received_ * inbox_.bytes().size()) {
      throw std::runtime_error("a message arrived with the wrong length");
    }
    if (received_ == 0) return;
  } else if (both_ways || (trial_.target_mode && side_ == Side::kServer)) {
    payload = payload.first(payload.size() - 1);  // the marker was checked as it came
  }
  if (!holds_pattern(payload, trial_.size)) throw std::runtime_error("the data arrived corrupted");
}

}  // namespace dapple::tool
