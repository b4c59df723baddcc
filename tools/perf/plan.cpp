#include "perf/plan.hpp"

#include <sched.h>

#include <algorithm>
#include <span>

#include "cli/text.hpp"

namespace dapple::tool {
namespace {

constexpr std::array<std::string_view, 3> kMeasureNames{"latency", "rate", "bandwidth"};
constexpr std::array<std::string_view, 2> kMemoryNames{"malloc", "dapple"};

constexpr std::uint32_t kSmallMessage = 8;
constexpr std::uint32_t kBulkMessage = 1U << 20;
constexpr std::uint32_t kStreamWindow = 256;
constexpr std::uint32_t kLatencyWindow = 64;
// A default UDP socket buffer holds a stream's window of small datagrams, and this many of any.
constexpr std::uint32_t kLargeDatagramWindow = 32;
constexpr std::uint32_t kSmallDatagram = 64;
constexpr std::uint32_t kMostThreads = 256;
constexpr Seconds kDefaultTrialTime{0.25};

template <typename Choice>
Choice parse_choice(const std::string& option, const std::string& word,
                    std::span<const std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), word);
  if (found != names.end()) return static_cast<Choice>(found - names.begin());
  throw UsageError(concat("--", option, " takes ", join({names.begin(), names.end()}, ", "),
                          "; not '", word, "'"));
}

// With the option absent, every choice.
template <typename Choice>
std::vector<Choice> parse_choices(const Arguments& arguments, const std::string& option,
                                  std::span<const std::string_view> names) {
  std::vector<std::string> words = arguments.list(option);
  if (words.empty()) words.assign(names.begin(), names.end());
  std::vector<Choice> choices;
  choices.reserve(words.size());
  for (const std::string& word : words) {
    choices.push_back(parse_choice<Choice>(option, word, names));
  }
  return choices;
}

// Each part is a size, or FIRST:LAST for a sweep that doubles.
std::vector<std::uint32_t> parse_sizes(const std::vector<std::string>& parts) {
  std::vector<std::uint32_t> sizes;
  for (const std::string& part : parts) {
    const std::size_t colon = part.find(':');
    const std::uint64_t first = parse_number("size", part.substr(0, colon), 1, kLargestMessage);
    const std::uint64_t last =
        colon == std::string::npos
            ? first
            : parse_number("size", part.substr(colon + 1), first, kLargestMessage);
    for (std::uint64_t size = first; size < last; size *= 2) {
      sizes.push_back(static_cast<std::uint32_t>(size));
    }
    sizes.push_back(static_cast<std::uint32_t>(last));
  }
  return sizes;
}

}  // namespace

Plan::Plan(const Arguments& arguments)
    : operations_(parse_choices<Operation>(arguments, "operation", kOperationNames)),
      measures_(parse_choices<Measure>(arguments, "measure", kMeasureNames)),
      sizes_(parse_sizes(arguments.list("size"))),
      window_(arguments.number("window", 1, kLargestWindow)),
      amount_{arguments.number("iterations", 1, 1ULL << 40),
              arguments.seconds("time").value_or(kDefaultTrialTime)} {
  arguments.forbid_together("iterations", "time");
  for (const std::string& cpu : arguments.list("cpus")) {
    cpus_.push_back(static_cast<unsigned>(parse_number("cpus", cpu, 0, CPU_SETSIZE - 1)));
  }
  if (arguments.has("target")) read_target_modes(arguments);
  if (arguments.has("threads")) read_threads(arguments);
  if (!threaded() && cpus_.size() > 2) {
    throw UsageError("--cpus takes one CPU for each side, two at most");
  }
  common_.signal_all = arguments.has("signal-all");
  common_.wait = arguments.has("wait");
  common_.memory =
      parse_choice<Memory>("memory", arguments.text("memory").value_or("malloc"), kMemoryNames);
}

void Plan::read_target_modes(const Arguments& arguments) {
  arguments.forbid_together("target", "wait");
  target_modes_ = parse_choices<TargetMode>(arguments, "target", kTargetModeNames);
  const std::vector one_sided{Operation::kWrite, Operation::kRead};
  if (!arguments.has("operation")) operations_ = one_sided;
  if (std::ranges::find_first_of(operations_, one_sided) == operations_.end()) {
    throw UsageError("--target needs --operation write or read");
  }
}

void Plan::read_threads(const Arguments& arguments) {
  for (const char* option : {"target", "wait", "listen"}) {
    arguments.forbid_together("threads", option);
  }
  if (!arguments.operands.empty()) throw UsageError("--threads takes no host");
  for (const std::string& count : arguments.list("threads")) {
    threads_.push_back(static_cast<std::uint32_t>(parse_number("threads", count, 1, kMostThreads)));
  }
  if (!arguments.has("operation")) operations_ = {Operation::kSend};
  if (!arguments.has("measure")) measures_ = {Measure::kRate};
  if (operations_ != std::vector{Operation::kSend} ||
      std::ranges::count(measures_, Measure::kLatency) != 0) {
    throw UsageError("--threads measures only the rate and bandwidth of sends");
  }
}

std::optional<unsigned> Plan::cpu(std::size_t index) const {
  return index < cpus_.size() ? std::optional(cpus_[index]) : std::nullopt;
}

std::vector<std::uint32_t> Plan::sizes_for(Measure measure, std::uint32_t largest) const {
  if (!sizes_.empty()) return sizes_;
  if (measure != Measure::kBandwidth || largest == 0) return {kSmallMessage};
  return {std::min(kBulkMessage, largest)};
}

Trial Plan::trial_for(Operation operation, Measure measure, std::uint32_t size) const {
  Trial trial = common_;
  trial.operation = operation;
  trial.stream = measure != Measure::kLatency;
  trial.size = size;
  const std::uint32_t usual =
      trial.datagram() && size > kSmallDatagram ? kLargeDatagramWindow : kStreamWindow;
  trial.window =
      trial.stream ? static_cast<std::uint32_t>(window_.value_or(usual)) : kLatencyWindow;
  return trial;
}

std::vector<Trial> Plan::variants(Trial trial) const {
  std::vector<Trial> trials;
  if (trial.one_sided()) {
    for (const TargetMode mode : target_modes_) trials.emplace_back(trial).target_mode = mode;
  }
  for (const std::uint32_t count : threads_) trials.emplace_back(trial).threads = count;
  if (trials.empty()) trials.push_back(trial);
  return trials;
}

std::vector<Trial> Plan::trials(std::uint32_t max_datagram) const {
  std::vector<Trial> trials;
  bool left_out = false;
  for (const Operation operation : operations_) {
    const std::uint32_t largest =
        operation == Operation::kDatagram ? max_datagram : kLargestMessage;
    for (const Measure measure : measures_) {
      for (const std::uint32_t size : sizes_for(measure, largest)) {
        left_out = left_out || size > largest;
        if (size > largest) continue;
        for (const Trial& trial : variants(trial_for(operation, measure, size))) {
          // At one size, rate and bandwidth are the same trial.
          if (std::ranges::find(trials, trial) == trials.end()) trials.push_back(trial);
        }
      }
    }
  }
  if (left_out) {
    const std::string reason = max_datagram == 0
                                   ? "the adapter has no UD"
                                   : "a datagram holds at most " + size_text(max_datagram);
    if (trials.empty()) throw std::runtime_error(reason);
    complain("leaving out some ud rows: " + reason);
  }
  return trials;
}

}  // namespace dapple::tool
