#include "check/sweep.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "cli/text.hpp"
#include "net/pattern.hpp"

namespace dapple::tool::selftest {

struct Piece {
  std::uint32_t offset;
  std::uint32_t length;
};

namespace {

// Two of these fit under the usual limit on locked memory, 8 MiB.
constexpr std::uint32_t kArenaSize = 1088 * 1024;
// Between segments, so that one that is overrun shows. It is odd, to vary their alignment.
constexpr std::uint32_t kGap = 13;
constexpr unsigned kRemoteRights = DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;

const std::vector<std::byte>& arena_pattern() {
  static const std::vector<std::byte> pattern = [] {
    std::vector<std::byte> bytes(kArenaSize);
    fill_pattern(bytes, 0);
    return bytes;
  }();
  return pattern;
}

std::set<std::uint32_t> sizes_up_to(std::uint32_t largest) {
  std::set<std::uint32_t> sizes;
  const auto around = [&](std::uint32_t size) { sizes.insert({size - 1, size, size + 1}); };
  // Drivers build short requests word by word, and their inline limits are multiples of 16 or near.
  for (std::uint32_t size = 0; size <= 64; ++size) sizes.insert(size);
  for (std::uint32_t size = 64; size <= 256; size += 16) around(size);
  // Packets, and the soft device's records and frames.
  for (const std::uint32_t size : {512U, 1024U, 2048U, 3072U, 4096U, 8192U}) around(size);
  for (const std::uint32_t kib : {12U, 16U, 24U, 32U, 64U, 96U, 128U, 192U, 256U, 512U}) {
    sizes.insert({kib * 1024, kib * 1024 + 1});
  }
  constexpr std::uint32_t kLargest = 1024 * 1024 + 1;
  largest = std::min(largest, kLargest);
  sizes.erase(sizes.upper_bound(largest), sizes.end());
  sizes.insert(largest);
  return sizes;
}

// Cuts `size` bytes into `count` pieces, from `next` on. The first or the last is the longest.
std::vector<Piece> cut(std::uint32_t size, std::uint32_t count, bool long_first,
                       std::uint32_t& next) {
  count = std::min(count, size);
  std::vector<Piece> pieces;
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint32_t usual = std::max(size / (count + 1), 1U);
    const bool longest = index == (long_first ? 0 : count - 1);
    pieces.push_back({next, longest ? size - usual * (count - 1) : usual});
    next += pieces.back().length + kGap;
  }
  return pieces;
}

std::vector<DAT_LMR_TRIPLET> segments_of(const Region& region, const std::vector<Piece>& pieces) {
  std::vector<DAT_LMR_TRIPLET> segments;
  segments.reserve(pieces.size());
  for (const Piece& piece : pieces) segments.push_back(region.segment(piece.offset, piece.length));
  return segments;
}

Srq create_srq(const Session& session) {
  DAT_SRQ_ATTR attributes{kBatchSize, static_cast<DAT_COUNT>(session.terms().segments), 0};
  DAT_SRQ_HANDLE queue = nullptr;
  check(dat_srq_create(session.adapter().ia(), session.adapter().pz(), &attributes, &queue),
        "create a shared receive queue");
  return Srq(queue);
}

}  // namespace

struct Rig::Transfer {
  std::uint32_t number;
  std::uint32_t size;
  std::vector<Piece> from;
  std::vector<Piece> to;
  Piece area;  // of the sink: `to`, and the gaps around its pieces

  [[nodiscard]] DAT_UINT32 immediate() const { return (number + 1) * 0x9e3779b9; }
  [[nodiscard]] std::string name() const {
    const std::size_t count = std::max(from.size(), to.size());
    return concat(size, " B in ", count, count == 1 ? " segment" : " segments");
  }
};

Rig::Rig(Session& session, const RigOptions& options)
    : session_(session),
      header_(payload_offset(options.datagram)),
      source_(session.adapter(), kArenaSize, kRemoteRights, options.memory),
      sink_(session.adapter(), kArenaSize, kRemoteRights, options.memory),
      shared_queue_(options.shared ? create_srq(session) : nullptr),
      // Requests that give no event may keep their places for a while.
      endpoint_(session.adapter(),
                {options.datagram,
                 options.datagram ? session.terms().datagram_size : session.terms().message_size,
                 4 * kBatchSize, kBatchSize, session.terms().segments, shared_queue_.get(),
                 options.xrc_domain}) {
  std::memcpy(source_.bytes().data(), arena_pattern().data(), kArenaSize);
  session.connect(endpoint_);
}

std::vector<Rig::Batch> Rig::plan(const Sweep& sweep) const {
  constexpr std::uint32_t kLargestTriedEveryWay = 4097;
  const Terms& terms = session_.terms();
  const std::uint32_t most = sweep.one_segment ? 1 : terms.segments;
  const std::uint32_t largest = header_ != 0 ? terms.datagram_size : terms.message_size;
  std::vector<Batch> batches;
  std::uint32_t number = 0;
  std::uint32_t from = 0;
  std::uint32_t to = 0;
  const auto add = [&](std::uint32_t size, std::uint32_t count) {
    const std::uint32_t room = header_ + size + (count + 2) * kGap;
    if (batches.empty() || batches.back().size() == kBatchSize ||
        std::max(from, to) + room > kArenaSize) {
      batches.emplace_back();
      from = number % 251;  // so that no two batches send the same bytes
      to = 0;
    }
    const std::uint32_t start = std::exchange(to, to + kGap);
    Transfer& transfer = batches.back().emplace_back();
    transfer.number = number++;
    transfer.size = size;
    transfer.from = cut(size, sweep.flow == Flow::read ? 1 : count, false, from);
    transfer.to = cut(header_ + size, sweep.flow == Flow::write ? 1 : count, true, to);
    transfer.area = {start, to - start};
  };
  for (const std::uint32_t size : sizes_up_to(std::min(sweep.largest, largest))) {
    const std::uint32_t cap = std::clamp(size, 1U, most);
    const std::set<std::uint32_t> counts{1, std::min(2U, cap), cap};
    if (size > kLargestTriedEveryWay) {
      add(size, size % 2 == 0 ? cap : 1);
    } else {
      for (const std::uint32_t count : counts) add(size, count);
    }
  }
  return batches;
}

DAT_RMR_TRIPLET share(Session& session, const Region& region, DAT_RMR_CONTEXT key) {
  const json::object theirs = session.meet({{"address", region.address()}, {"key", key}});
  return {number_field(theirs, "address", 0, std::numeric_limits<std::uint64_t>::max()),
          static_cast<DAT_SEG_LENGTH>(region.bytes().size()),
          static_cast<DAT_RMR_CONTEXT>(
              number_field(theirs, "key", 0, std::numeric_limits<DAT_RMR_CONTEXT>::max()))};
}

void Rig::run(const Sweep& sweep) {
  const Region& exposed = sweep.flow == Flow::read ? source_ : sink_;
  const DAT_RMR_TRIPLET target = share(session_, exposed, sweep.key.value_or(exposed.remote_key()));
  const bool lands_here = session_.initiates() == (sweep.flow == Flow::read);
  const bool receives = !session_.initiates() && (sweep.flow == Flow::send || sweep.immediate);
  for (const Batch& batch : plan(sweep)) {
    const Piece& last = batch.back().area;
    if (lands_here) std::memset(sink_.bytes().data(), 0, last.offset + last.length);
    if (receives) post_receives(sweep, batch);
    session_.meet();
    if (session_.initiates()) initiate(sweep, batch, target);
    if (receives) take_receives(sweep, batch);
    // Nothing else tells the target of a plain write that it has finished.
    if (sweep.flow == Flow::write && !sweep.immediate) session_.meet();
    for (const Transfer& transfer : batch) {
      if (lands_here) compare(transfer);
      ++session_.tally.transfers;
      session_.tally.bytes += transfer.size;
    }
  }
  if (std::memcmp(source_.bytes().data(), arena_pattern().data(), kArenaSize) != 0) {
    throw std::runtime_error("the memory that was only to be read has changed");
  }
  session_.meet();
}

void Rig::run_injects(const DAT_IB_ADDR_HANDLE* peer) {
  for (const bool immediate : {false, true}) {
    const auto inject = [&](const Post& post) {
      const auto* start = reinterpret_cast<const std::byte*>(
          post.count == 0 ? source_.address() : post.segments->virtual_address);
      std::vector<std::byte> copy(start, start + post.size + 1);  // never empty, so never null
      const DAT_RETURN status =
          dapple_inject(ep(), copy.data(), post.size, peer, immediate ? &post.immediate : nullptr);
      explicit_bzero(copy.data(), copy.size());
      return status;
    };
    run({.post = inject,
         .largest = session_.terms().inject_size,
         .one_segment = true,
         .immediate = immediate,
         .events = Events::none});
  }
}

void Rig::initiate(const Sweep& sweep, const Batch& batch, DAT_RMR_TRIPLET target) {
  const bool reads = sweep.flow == Flow::read;
  for (const Transfer& transfer : batch) {
    auto local = reads ? segments_of(sink_, transfer.to) : segments_of(source_, transfer.from);
    const std::vector<Piece>& remote = reads ? transfer.from : transfer.to;
    const Post post{static_cast<DAT_COUNT>(local.size()),
                    local.data(),
                    transfer.size,
                    {target.virtual_address + (remote.empty() ? 0 : remote.front().offset),
                     transfer.size, target.rmr_context},
                    transfer.immediate(),
                    cookie(transfer.number),
                    &transfer == &batch.back()};
    if (const DAT_RETURN status = sweep.post(post); status != DAT_SUCCESS) {
      check(status, ("post " + transfer.name()).c_str());
    }
  }
  for (const Transfer& transfer : batch) {
    if (sweep.events == Events::all ||
        (sweep.events == Events::last && &transfer == &batch.back())) {
      expect_success(transfer.number, transfer.name());
    }
  }
}

void Rig::post_receives(const Sweep& sweep, const Batch& batch) {
  DAT_SRQ_HANDLE queue = sweep.shared_queue != nullptr ? sweep.shared_queue : shared_queue();
  for (const Transfer& transfer : batch) {
    auto segments = segments_of(sink_, transfer.to);
    const auto count = static_cast<DAT_COUNT>(sweep.flow == Flow::send ? segments.size() : 0);
    const DAT_DTO_COOKIE number = cookie(transfer.number);
    check(queue != nullptr
              ? dat_srq_post_recv(queue, count, segments.data(), number)
              : dat_ep_post_recv(ep(), count, segments.data(), number, DAT_COMPLETION_DEFAULT_FLAG),
          "post a receive");
  }
}

void Rig::take_receives(const Sweep& sweep, const Batch& batch) {
  for (const Transfer& transfer : batch) {
    const std::string name = transfer.name();
    const DAT_EVENT event = expect_success(transfer.number, name, sweep.receive_evd);
    const std::uint32_t length = event.event_data.dto_completion_event_data.transfered_length;
    if (length != header_ + transfer.size) {
      throw std::runtime_error(concat(name, ": ", std::int64_t{length} - header_, " B arrived"));
    }
    if (sweep.immediate && immediate_of(event) != transfer.immediate()) {
      throw std::runtime_error(concat(name, ": the immediate data is 0x", std::hex,
                                      immediate_of(event), ", not 0x", transfer.immediate()));
    }
    if (sweep.on_receive) sweep.on_receive(event);
  }
}

DAT_EVENT Rig::expect_success(std::uint64_t number, const std::string& subject,
                              DAT_EVD_HANDLE evd) {
  const DAT_EVENT event =
      session_.next_event(evd != nullptr ? evd : endpoint_.completions(), subject);
  const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
  if (completion.status != DAT_DTO_SUCCESS) {
    throw std::runtime_error(concat(subject, ": ", completion_text(completion.status)));
  }
  if (completion.user_cookie.as_64 != number) {
    throw std::runtime_error(concat(subject, ": another transfer completed in its place"));
  }
  return event;
}

void Rig::compare(const Transfer& transfer) const {
  const std::byte* actual = sink_.bytes().data() + transfer.area.offset;
  // The header of a datagram is not ours to judge, so it is expected to be what it is.
  std::vector<std::byte> message(header_);
  for (const Piece& piece : transfer.from) {
    const std::byte* start = arena_pattern().data() + piece.offset;
    message.insert(message.end(), start, start + piece.length);
  }
  std::vector<std::byte> expected(transfer.area.length);
  std::uint32_t placed = 0;
  for (const Piece& piece : transfer.to) {
    const std::uint32_t at = piece.offset - transfer.area.offset;
    std::memcpy(&expected[at], &message[placed], piece.length);
    if (placed < header_) {
      std::memcpy(&expected[at], actual + at, std::min(piece.length, header_ - placed));
    }
    placed += piece.length;
  }
  if (std::memcmp(expected.data(), actual, expected.size()) == 0) return;

  const auto wrong = static_cast<std::uint32_t>(
      std::mismatch(expected.begin(), expected.end(), actual).first - expected.begin());
  placed = 0;
  for (const Piece& piece : transfer.to) {
    const std::uint32_t within = wrong + transfer.area.offset - piece.offset;
    if (within < piece.length) {
      throw std::runtime_error(concat(transfer.name(), ": byte ", placed + within - header_,
                                      " is 0x", std::hex, std::to_integer<int>(actual[wrong]),
                                      ", not 0x", std::to_integer<int>(expected[wrong])));
    }
    placed += piece.length;
  }
  throw std::runtime_error(concat(transfer.name(), ": a byte outside its segments changed"));
}

}  // namespace dapple::tool::selftest
