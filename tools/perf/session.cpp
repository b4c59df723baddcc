#include "perf/session.hpp"

#include <sched.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "cli/text.hpp"
#include "perf/pinning.hpp"
#include "perf/traffic.hpp"

namespace dapple::tool {
namespace {

constexpr std::uint64_t kAny64 = std::numeric_limits<std::uint64_t>::max();
constexpr std::uint32_t kAny32 = std::numeric_limits<std::uint32_t>::max();

// Rounds are long enough to hide their start and end, and short enough to show progress.
constexpr Seconds kRoundTime{0.25};
constexpr std::uint64_t kRoundGrowth = 8;
constexpr int kMostEmptyRounds = 20;

json::object encode_trial(const Trial& trial) {
  json::object message{{"operation", static_cast<int>(trial.operation)},
                       {"stream", trial.stream},
                       {"size", trial.size},
                       {"window", trial.window},
                       {"signal_all", trial.signal_all},
                       {"wait", trial.wait},
                       {"allocator", trial.memory == Memory::provider}};
  if (trial.target_mode) message["target_mode"] = static_cast<int>(*trial.target_mode);
  return message;
}

std::optional<TargetMode> decode_target_mode(const json::object& message) {
  if (!message.contains("target_mode")) return std::nullopt;
  return static_cast<TargetMode>(
      number_field(message, "target_mode", 0, kTargetModeNames.size() - 1));
}

Trial decode_trial(const json::object& message) {
  return {static_cast<Operation>(number_field(message, "operation", 0, kOperationNames.size() - 1)),
          flag_field(message, "stream"),
          static_cast<std::uint32_t>(number_field(message, "size", 1, kLargestMessage)),
          static_cast<std::uint32_t>(number_field(message, "window", 1, kLargestWindow)),
          flag_field(message, "signal_all"),
          flag_field(message, "wait"),
          flag_field(message, "allocator") ? Memory::provider : Memory::heap,
          decode_target_mode(message)};
}

json::object with_target(json::object message, const DAT_RMR_TRIPLET& target) {
  message["target"] = target.virtual_address;
  message["key"] = target.rmr_context;
  return message;
}

DAT_RMR_TRIPLET decode_target(const json::object& message, const Trial& trial) {
  return {number_field(message, "target", 0, kAny64), trial.size,
          static_cast<DAT_RMR_CONTEXT>(number_field(message, "key", 0, kAny32))};
}

// Runs the client's rounds of one trial, sizing each from the speed of the one before.
class Pacer {
 public:
  Pacer(Traffic& traffic, Control& control, bool stream)
      : traffic_(traffic), control_(control), stream_(stream) {}

  Measurement run(const Amount& amount, const std::function<void(double)>& report) {
    samples_.clear();
    Measurement total;
    std::uint64_t sent = 0;
    Seconds spent{0};
    for (double done = 0; done < 1 || total.iterations == 0;) {
      std::uint64_t count =
          count_for(amount.iterations ? kRoundTime : std::min(kRoundTime, amount.time - spent));
      if (amount.iterations && sent < *amount.iterations) {
        count = std::min(count, *amount.iterations - sent);
      }
      const auto start = std::chrono::steady_clock::now();
      const Round round = run_round(count, total);
      sent += round.sent;
      // The wait for a lost datagram is in no round's time, but must count towards the bound.
      spent += round.completed == count ? round.elapsed : std::chrono::steady_clock::now() - start;
      done = amount.iterations ? static_cast<double>(sent) / static_cast<double>(*amount.iterations)
                               : spent / amount.time / kNearlyAll;
      report(std::min(done, 1.0));
    }
    return total;
  }

  [[nodiscard]] Samples& samples() { return samples_; }

 private:
  // A round that falls just short of its time is not worth another.
  static constexpr double kNearlyAll = 0.85;

  [[nodiscard]] std::uint64_t count_for(Seconds time) const {
    if (last_.completed == 0) return std::max<std::uint64_t>(1, last_.sent);
    const double fitting = time / last_.elapsed * static_cast<double>(last_.completed);
    const auto most = static_cast<double>(last_.completed * kRoundGrowth);
    return static_cast<std::uint64_t>(std::max(1.0, std::min(fitting, most)));
  }

  Round run_round(std::uint64_t count, Measurement& total) {
    traffic_.prepare();
    control_.ask({{"round", count}});
    last_ = traffic_.lead(count, samples_);
    const json::object reply = control_.ask({{"round_over", true}});
    traffic_.verify();

    total.iterations += last_.completed;
    total.elapsed += last_.elapsed;
    if (last_.completed < last_.sent) {
      const std::uint64_t arrived =
          stream_ ? number_field(reply, "received", 0, kAny64) : last_.completed;
      total.lost += last_.sent - std::min(arrived, last_.sent);
    }
    empty_rounds_ = last_.completed == 0 ? empty_rounds_ + 1 : 0;
    if (empty_rounds_ == kMostEmptyRounds) throw std::runtime_error("no datagram gets through");
    return last_;
  }

  Traffic& traffic_;
  Control& control_;
  bool stream_;
  Samples samples_;
  Round last_;
  int empty_rounds_ = 0;
};

// Waits for the client's request, or for word that it will not come.
Request await_request(const Listener& listener, Control& control) {
  const Seconds step{0.1};
  for (Seconds waited{0}; waited < kPeerPatience; waited += step) {
    if (auto request = listener.next(step)) return *request;
    if (control.readable()) control.receive();
  }
  throw std::runtime_error("the client did not connect");
}

void serve_trial(const Device& adapter, const Listener& listener, Control& control,
                 const json::object& order) {
  const Trial trial = decode_trial(order);
  bool round_over = false;
  Traffic traffic(adapter, trial, Traffic::Side::kServer, [&] {
    if (control.readable()) round_over = flag_field(control.receive(), "round_over");
    return round_over;
  });
  traffic.aim_at(decode_target(order, trial));
  control.send(with_target({}, traffic.exposed()));
  traffic.endpoint().accept(await_request(listener, control), kPeerPatience);

  for (auto message = control.receive(); message.contains("round"); message = control.receive()) {
    const std::uint64_t count = number_field(message, "round", 1, kAny32);
    round_over = false;
    traffic.prepare();
    control.send({});
    traffic.follow(count);
    if (!round_over) control.receive();
    traffic.verify();
    control.send({{"received", traffic.received()}});
  }
}

}  // namespace

PerfClient::PerfClient(const Device& adapter, Control& control, std::optional<unsigned> server_cpu)
    : adapter_(adapter), control_(control) {
  json::object hello{{"dapple_perf", kPerfProtocol}};
  if (server_cpu) hello["cpu"] = *server_cpu;
  const json::object reply = control_.ask(hello);
  server_ = Address::resolve(text_field(reply, "address"), address_of(adapter).family());
  qualifier_ = number_field(reply, "qualifier", 0, kAny64);
  const auto theirs = static_cast<std::uint32_t>(number_field(reply, "max_datagram", 0, kAny32));
  max_datagram_ = std::min(adapter.max_datagram(), theirs);
  server_has_target_modes_ = reply.contains("target_modes");
}

Measurement PerfClient::measure(const Trial& trial, const Amount& amount,
                                const std::function<void(double)>& report) {
  if (trial.target_mode && !server_has_target_modes_) {
    throw std::runtime_error("the server's dapple perf is too old for --target");
  }
  Traffic traffic(adapter_, trial, Traffic::Side::kClient, [this] {
    if (control_.readable()) control_.receive();
    return false;
  });
  const json::object reply = control_.ask(with_target(encode_trial(trial), traffic.exposed()));
  traffic.aim_at(decode_target(reply, trial));
  try {
    traffic.endpoint().connect(server_, qualifier_, "", kPeerPatience);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(concat("cannot connect to ", server_.text(), ": ", error.what()));
  }

  const LinkText link = traffic.endpoint().link();
  Pacer pacer(traffic, control_, trial.stream);
  pacer.run(amount.warm_up(), [](double) {});
  Measurement result = pacer.run(amount, report);
  control_.ask({{"trial_over", true}});
  result.link = link;

  if (!trial.stream) {
    const double legs = trial.operation == Operation::kRead ? 1 : 2;
    const Seconds tick(pacer.samples().seconds_per_tick() / legs);
    result.median = static_cast<double>(pacer.samples().percentile(0.5)) * tick;
    result.p99 = static_cast<double>(pacer.samples().percentile(0.99)) * tick;
    result.mean = result.elapsed / static_cast<double>(result.iterations) / legs;
  }
  return result;
}

void PerfClient::finish() { control_.ask({{"finished", true}}); }

void serve_perf(const Device& adapter, Control& control) {
  const json::object hello = control.receive();
  if (number_field(hello, "dapple_perf", 0, kAny64) != kPerfProtocol) {
    throw std::runtime_error("the two sides are different versions of dapple perf");
  }
  if (hello.contains("cpu")) {
    pin_to_cpu(static_cast<unsigned>(number_field(hello, "cpu", 0, CPU_SETSIZE - 1)));
  }
  const Listener listener(adapter, 0);
  json::object order = control.ask({{"address", address_of(adapter).text()},
                                    {"qualifier", listener.qualifier()},
                                    {"max_datagram", adapter.max_datagram()},
                                    {"target_modes", true}});
  while (!order.contains("finished")) {
    serve_trial(adapter, listener, control, order);
    order = control.ask({});
  }
  control.send({});
}

}  // namespace dapple::tool
