#include "model/plan.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

#include "support/node.hpp"

namespace dapple::test::model {
namespace {

constexpr unsigned kFence = DAT_COMPLETION_BARRIER_FENCE_FLAG;
constexpr std::size_t kWord = sizeof(std::uint64_t);

// Sizes at which a device changes its path. Picks fall around them, on both sides of any header.
constexpr std::size_t kThresholds[] = {
    0,         8,         16,        24,         40,         64,         128,        256,
    kKiB,      2 * kKiB,  3 * kKiB,  4 * kKiB,   8 * kKiB,   12 * kKiB,  16 * kKiB,  24 * kKiB,
    32 * kKiB, 64 * kKiB, 96 * kKiB, 128 * kKiB, 192 * kKiB, 256 * kKiB, 512 * kKiB, kMiB};

// Repeats give an operation its weight.
constexpr Op kMix[] = {Op::send,
                       Op::send,
                       Op::send,
                       Op::send,
                       Op::inject,
                       Op::write,
                       Op::write,
                       Op::write,
                       Op::write,
                       Op::write,
                       Op::write,
                       Op::read,
                       Op::read,
                       Op::read,
                       Op::read_to_rmr,
                       Op::fetch_add,
                       Op::compare_swap,
                       Op::bind,
                       Op::send_invalidate,
                       Op::send_datagram,
                       Op::inject_datagram};

bool overlap(const Range& one, const Range& other) {
  return one.area == other.area && one.offset < other.offset + other.size &&
         other.offset < one.offset + one.size;
}

// Without a fence, verbs lets a write or an atomic pass an earlier read or atomic.
void fence_if_needed(Step& step, const std::vector<Step>& earlier) {
  if (step.op != Op::write && step.op != Op::fetch_add && step.op != Op::compare_swap) return;
  for (auto other = earlier.rbegin(); other != earlier.rend(); ++other) {
    if (other->fetches() && overlap(other->remote, step.remote)) step.flags |= kFence;
    if ((other->flags & kFence) != 0) return;
  }
}

std::ostream& operator<<(std::ostream& out, const Range& range) {
  constexpr const char* kNames[] = {"heap-arena", "allocator-arena", "heap", "allocator"};
  return out << kNames[range.area] << '[' << range.offset << '+' << range.size << ']';
}

}  // namespace

bool Step::gives_event() const { return !is_injected() && (flags & kSuppress) == 0; }

std::string Step::describe() const {
  constexpr const char* kNames[] = {
      "send", "inject",        "send with invalidate", "write",
      "read", "read to RMR",   "fetch and add",        "compare and swap",
      "bind", "send datagram", "inject datagram"};
  std::ostringstream text;
  text << kNames[static_cast<int>(op)] << ", " << payload.size() << " B, flags 0x" << std::hex
       << flags << std::dec << (immediate ? ", immediate" : "") << (relays ? ", relayed" : "");
  for (const Range& range : local) text << ", local " << range;
  if (op == Op::write || fetches()) text << (through_window ? ", window " : ", remote ") << remote;
  for (const Range& range : receive) text << ", receive " << range;
  return text.str();
}

std::string Script::describe() const {
  constexpr const char* kManners[] = {"polls", "waits", "watches memory", "alternates"};
  std::string text = kManners[static_cast<int>(manner)];
  if (late_receives) text += ", posts receives late";
  if (posts_from_second_thread) text += ", posts from a second thread";
  if (registers_again) text += ", has registered again";
  for (std::size_t i = 0; i < steps.size(); ++i) {
    text += "\n    " + std::to_string(i) + ": " + steps[i].describe();
  }
  return text;
}

Planner::Planner(const Rules& rules, std::uint64_t seed) : rules_(rules), random_(seed) {
  for (End& end : ends_) {
    for (Payload& arena : end.arenas) arena = pattern(rules.max_transfer + 4 * kKiB);
  }
}

Round Planner::next_round() {
  for (End& end : ends_) {
    end.used = {};
    end.window = std::exchange(end.next_window, std::nullopt);
  }
  return {script(ends_[0], ends_[1]), script(ends_[1], ends_[0])};
}

Script Planner::script(End& from, End& to) {
  Script result;
  result.manner = static_cast<Manner>(below(4));
  result.late_receives = rules_.late_receives && !rules_.shared_queue && one_in(3);
  result.posts_from_second_thread = one_in(5);
  result.registers_again = one_in(8);
  result.timing_seed = random_();

  // Fast paths need a run of small operations, or an idle connection, so some scripts are only
  // that.
  const std::size_t limits[] = {64, 4 * kKiB + 64, 32 * kKiB + 64, rules_.max_transfer};
  size_limit_ = std::min(limits[below(std::size(limits))], rules_.max_transfer);
  const std::size_t tries = below(one_in(4) ? 4 : rules_.max_steps);
  for (std::size_t i = 0; i < tries && room(from) > 0 && room(to) > 0; ++i) {
    if (auto next = step(from, to, result.steps)) result.steps.push_back(std::move(*next));
  }
  result.steps.emplace_back();
  return result;
}

std::optional<Step> Planner::step(End& from, End& to, std::vector<Step>& earlier) {
  Step result;
  // Repeating the last operation makes the bursts that devices batch.
  result.op = !earlier.empty() && one_in(3) ? earlier.back().op : kMix[below(std::size(kMix))];
  if (one_in(2)) result.flags |= kSuppress;
  if (one_in(8)) result.flags |= kFence;
  if (one_in(8) && result.gives_event()) result.flags |= DAT_COMPLETION_UNSIGNALLED_FLAG;

  switch (result.op) {
    case Op::send_invalidate:
      if (!to.window) return std::nullopt;
      to.window.reset();
      result.flags |= kFence;  // reads may still be using the window
      [[fallthrough]];
    case Op::send:
    case Op::inject: plan_message(result, from, to, earlier); break;
    case Op::write: plan_write(result, from, to); break;
    case Op::read:
    case Op::read_to_rmr: plan_read(result, from, to); break;
    case Op::fetch_add:
    case Op::compare_swap:
      if (!rules_.atomics) return std::nullopt;
      plan_atomic(result, from, to);
      break;
    case Op::bind: {
      if (!rules_.windows || from.next_window) return std::nullopt;
      const std::size_t offset = below(2 * kKiB);
      const std::size_t size = kKiB + below(rules_.max_transfer);
      from.next_window = Range{static_cast<Area>(below(kArenas)), offset, size};
      result.local = {*from.next_window};
      break;
    }
    case Op::send_datagram:
    case Op::inject_datagram:
      if (!rules_.datagrams ||
          std::cmp_equal(std::ranges::count_if(earlier, &Step::is_datagram), kMaxDatagrams)) {
        return std::nullopt;
      }
      plan_datagram(result, from, to);
      break;
  }
  fence_if_needed(result, earlier);
  if (result.is_injected()) result.flags = 0;
  return result;
}

void Planner::plan_message(Step& step, End& from, End& to, std::vector<Step>& earlier) {
  const std::size_t limit = std::min({rules_.max_message, room(from), room(to)});
  if (step.op != Op::send_invalidate && one_in(3)) step.immediate = random_();
  if (one_in(8)) step.flags |= DAT_COMPLETION_SOLICITED_WAIT_FLAG;

  if (step.op == Op::inject) {
    step.payload = pattern(pick_size(std::min(rules_.max_inject, limit)));
  } else if (!earlier.empty() && earlier.back().op == Op::read &&
             earlier.back().payload.size() <= limit && one_in(2)) {
    Step& read = earlier.back();
    read.relayed = step.relays = true;
    step.flags |= kFence;
    step.payload = read.payload;
    step.local = read.local;
  } else {
    step.payload = pattern(pick_size(limit));
    step.local = take_segments(from, step.payload.size());
  }
  if (!rules_.shared_queue) {
    step.receive = take_segments(to, step.payload.size() + (one_in(2) ? 0 : below(200)));
  }
}

void Planner::plan_write(Step& step, End& from, End& to) {
  const std::size_t size = pick_size(std::min(room(from), room(to)));
  if (one_in(5)) step.immediate = random_();
  if (step.immediate && !rules_.shared_queue) step.receive = take_segments(to, below(2) * 16);
  if (one_in(2)) {
    step.remote = take_scratch(to, size);
    step.payload = pattern(size);
  } else {
    aim(step, to, size);
    step.payload = pattern(step.remote.size);
    std::ranges::copy(step.payload, to.arenas[step.remote.area].data() + step.remote.offset);
  }
  step.local = take_segments(from, step.payload.size());
}

void Planner::plan_read(Step& step, End& from, End& to) {
  aim(step, to, std::max(pick_size(room(from)), rules_.min_read));
  const std::uint8_t* source = to.arenas[step.remote.area].data() + step.remote.offset;
  step.payload.assign(source, source + step.remote.size);
  step.local = step.op == Op::read ? take_segments(from, step.remote.size)
                                   : Ranges{take_scratch(from, step.remote.size)};
}

void Planner::plan_atomic(Step& step, End& from, End& to) {
  step.remote = {static_cast<Area>(below(kArenas)), below(8) * kWord, kWord};
  step.local = {take_scratch(from, 2 * kWord)};
  step.local[0].offset += -step.local[0].offset % kWord;
  step.local[0].size = kWord;

  std::uint8_t* target = to.arenas[step.remote.area].data() + step.remote.offset;
  step.payload.assign(target, target + kWord);
  std::uint64_t value = 0;
  std::memcpy(&value, target, kWord);
  step.operand = step.op == Op::compare_swap && one_in(2) ? value : random_();
  step.swap = random_();
  if (step.op == Op::fetch_add) {
    value += step.operand;
  } else if (value == step.operand) {
    value = step.swap;
  }
  std::memcpy(target, &value, kWord);
}

void Planner::plan_datagram(Step& step, End& from, End& to) {
  step.flags = 0;
  if (one_in(2)) step.immediate = random_();
  step.payload = pattern(pick_size(step.is_injected() ? rules_.max_inject : rules_.mtu));
  if (!step.is_injected()) step.local = take_segments(from, step.payload.size());
  // Datagrams may pass each other, so every receive has room for any of them.
  step.receive = take_segments(to, DAPPLE_UD_HEADER_SIZE + rules_.mtu);
}

// Picks up to `size` bytes of an arena, mostly near its start, so that operations often collide.
void Planner::aim(Step& step, const End& to, std::size_t size) {
  step.through_window = to.window && one_in(3);
  const Range whole = step.through_window
                          ? *to.window
                          : Range{static_cast<Area>(below(kArenas)), 0, to.arenas[0].size()};
  size = std::min(size, whole.size);
  const std::size_t last = whole.size - size;
  const std::size_t offsets[] = {0, last, below(last + 1), below(std::min(last, 64UL) + 1),
                                 below(std::min(last, 64UL) + 1)};
  step.remote = {whole.area, whole.offset + offsets[below(std::size(offsets))], size};
}

// Leaves a gap of random length before the range. It shows overruns, and varies the alignment.
Range Planner::take_scratch(End& end, std::size_t size) {
  const auto area = static_cast<Area>(kHeapScratch + below(2));
  std::size_t offset = end.used[area] + 1 + below(64);
  if (one_in(2)) offset += -offset % 64;
  end.used[area] = offset + size;
  require(end.used[area] <= rules_.area_size(), "the plan outgrew its memory");
  return {area, offset, size};
}

Ranges Planner::take_segments(End& end, std::size_t size) {
  if (size == 0 && one_in(2)) return {};
  Ranges ranges;
  for (std::size_t more = one_in(2) ? 0 : below(kSegments); more > 0; --more) {
    const std::size_t part = below((one_in(2) ? size : std::min(size, 16UL)) + 1);
    ranges.push_back(take_scratch(end, part));
    size -= part;
  }
  ranges.push_back(take_scratch(end, size));
  return ranges;
}

// The largest operation that fits, with enough over for gaps and for a datagram's receive.
std::size_t Planner::room(const End& end) const {
  const std::size_t used = std::ranges::max(end.used) + 16 * kKiB;
  return used < rules_.area_size() ? rules_.area_size() - used : 0;
}

Payload Planner::pattern(std::size_t size) {
  Payload bytes(size);
  fill(Bytes(bytes), random_());
  return bytes;
}

std::size_t Planner::pick_size(std::size_t limit) {
  limit = std::min(limit, size_limit_);
  if (one_in(4)) return below((limit >> below(8)) + 1);
  const auto usable = std::ranges::upper_bound(kThresholds, limit) - std::begin(kThresholds);
  const std::size_t threshold = kThresholds[below(static_cast<std::size_t>(usable))];
  const std::size_t sizes[] = {threshold, threshold + 1, threshold - std::min(threshold, 1UL),
                               threshold - std::min(threshold, below(130))};
  return std::min(sizes[below(std::size(sizes))], limit);
}

}  // namespace dapple::test::model
