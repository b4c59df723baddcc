#include "perf/threads.hpp"

#include <algorithm>
#include <future>
#include <latch>
#include <limits>
#include <list>
#include <stdexcept>
#include <vector>

#include "cli/text.hpp"
#include "net/pattern.hpp"
#include "perf/pinning.hpp"

namespace dapple::tool {
namespace {

using Instant = std::chrono::steady_clock::time_point;

// Both ends of one connection, each with its own EVDs. Threads share no cache line of it.
class alignas(128) LoopbackStream {
 public:
  LoopbackStream(const Device& adapter, const Listener& listener, const Trial& trial)
      : window_(trial.window),
        signal_interval_(trial.signal_interval()),
        outbox_(adapter, trial.size, DAT_MEM_PRIV_ALL_FLAG, trial.memory),
        inbox_(adapter, trial.size, DAT_MEM_PRIV_ALL_FLAG, trial.memory),
        sender_(adapter, {false, trial.size, window_, 1}),
        receiver_(adapter, {false, trial.size, 1, window_}),
        source_(outbox_.whole()),
        sink_(inbox_.whole()) {
    fill_pattern(outbox_.bytes(), trial.size);
    for (std::uint32_t i = 0; i < window_; ++i) receiver_.receive(&sink_, cookie(0));
    auto accepted = std::async(std::launch::async, [&] {
      if (const auto request = listener.next(kPeerPatience)) {
        receiver_.accept(*request, kPeerPatience);
      }
    });
    sender_.connect(address_of(adapter), listener.qualifier(), "", kPeerPatience);
    accepted.get();
  }

  [[nodiscard]] LinkText link() const { return sender_.link(); }

  // Sends until the amount is reached, and gives the number of messages once all have arrived.
  std::uint64_t run(const Amount& amount) {
    const std::uint64_t first = posted_;
    std::uint64_t last =
        amount.iterations ? first + *amount.iterations : std::numeric_limits<std::uint64_t>::max();
    const Instant start = std::chrono::steady_clock::now();
    Instant progressed = start;
    for (std::uint64_t seen = received_; received_ < last;) {
      turn(last);
      if (++turns_ % kTurnsPerClockRead != 0 && received_ - seen < kTurnsPerClockRead) continue;
      const Instant now = std::chrono::steady_clock::now();
      if (std::exchange(seen, received_) != received_) progressed = now;
      if (now - progressed > kPeerPatience) {
        throw std::runtime_error(concat("nothing arrived for ", kPeerPatience.count(), " s"));
      }
      if (!amount.iterations && now - start >= amount.time) last = posted_;
    }
    return last - first;
  }

  void verify() const {
    if (received_bytes_ != received_ * source_.segment_length) {
      throw std::runtime_error("a message arrived with the wrong length");
    }
    if (!holds_pattern(inbox_.bytes(), source_.segment_length)) {
      throw std::runtime_error("the data arrived corrupted");
    }
  }

 private:
  static constexpr std::uint64_t kTurnsPerClockRead = 64;

  // Fills the window, so that every send finds a receive, and takes what both ends have completed.
  void turn(std::uint64_t last) {
    const std::uint64_t allowed = std::min(last, std::min(finished_, received_) + window_);
    while (posted_ < allowed) {
      const bool signalled = ++unsignalled_ == signal_interval_;
      if (signalled) unsignalled_ = 0;
      sender_.send(&source_, cookie(++posted_),
                   signalled ? DAT_COMPLETION_DEFAULT_FLAG : DAT_COMPLETION_SUPPRESS_FLAG);
    }
    DAT_EVENT event;
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    while (take(receiver_, event)) {
      ++received_;
      received_bytes_ += completion.transfered_length;
      receiver_.receive(&sink_, cookie(0));
    }
    while (take(sender_, event)) finished_ = completion.user_cookie.as_64;
  }

  static bool take(const Endpoint& endpoint, DAT_EVENT& event) {
    const DAT_RETURN status = dat_evd_dequeue(endpoint.completions(), &event);
    if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) return false;
    check(status, "take a completion");
    const DAT_DTO_COMPLETION_STATUS outcome = event.event_data.dto_completion_event_data.status;
    if (outcome != DAT_DTO_SUCCESS) throw std::runtime_error(completion_text(outcome));
    return true;
  }

  std::uint32_t window_;
  std::uint32_t signal_interval_;
  Region outbox_;
  Region inbox_;
  Endpoint sender_;
  Endpoint receiver_;
  DAT_LMR_TRIPLET source_;
  DAT_LMR_TRIPLET sink_;

  std::uint64_t posted_ = 0;    // the cookie of the latest send
  std::uint64_t finished_ = 0;  // sends up to this cookie are complete
  std::uint32_t unsignalled_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::uint64_t turns_ = 0;
};

struct ThreadRun {
  std::uint64_t messages;
  Instant start;
  Instant end;
};

ThreadRun run_thread(LoopbackStream& stream, const Amount& amount, std::optional<unsigned> cpu,
                     std::latch& warm) {
  try {
    if (cpu) pin_thread_to_cpu(*cpu);
    stream.run(amount.warm_up());
  } catch (...) {
    warm.count_down();
    throw;
  }
  warm.arrive_and_wait();
  const Instant start = std::chrono::steady_clock::now();
  const std::uint64_t messages = stream.run(amount);
  const Instant end = std::chrono::steady_clock::now();
  stream.verify();
  return {messages, start, end};
}

}  // namespace

Measurement measure_threads(const Device& adapter, const Trial& trial, const Amount& amount,
                            std::span<const unsigned> cpus) {
  const Listener listener(adapter, 0);
  std::list<LoopbackStream> streams;
  while (streams.size() < trial.threads) streams.emplace_back(adapter, listener, trial);

  std::latch warm(trial.threads);
  std::vector<std::future<ThreadRun>> threads;
  threads.reserve(trial.threads);
  try {
    for (LoopbackStream& stream : streams) {
      const auto cpu =
          cpus.empty() ? std::nullopt : std::optional(cpus[threads.size() % cpus.size()]);
      threads.push_back(std::async(std::launch::async, run_thread, std::ref(stream), amount, cpu,
                                   std::ref(warm)));
    }
  } catch (...) {
    // Those that did start must not wait for the rest.
    warm.count_down(static_cast<std::ptrdiff_t>(trial.threads - threads.size()));
    throw;
  }

  Measurement total;
  Instant start = Instant::max();
  Instant end = Instant::min();
  for (std::future<ThreadRun>& thread : threads) {
    const ThreadRun run = thread.get();
    total.iterations += run.messages;
    start = std::min(start, run.start);
    end = std::max(end, run.end);
  }
  total.elapsed = end - start;
  total.link = streams.front().link();
  return total;
}

}  // namespace dapple::tool
