// Sends, writes and reads: sizes, scatter and gather, flags, and full queues.
#include <algorithm>
#include <future>
#include <random>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(transfers)

// Each power of two and its neighbours, since protocols change at such sizes.
std::vector<std::size_t> boundary_sizes() {
  std::vector<std::size_t> sizes{0, 3, 24, 40, 48, 56, 200, 201, 3 * kMiB + 5};
  const std::size_t largest = traits().soft() ? 4 * kMiB : 64 * kKiB;
  for (std::size_t size = 1; size <= largest; size *= 2) {
    sizes.insert(sizes.end(), {size, size + 1, size - 1, size - std::min(size, std::size_t{24})});
  }
  return sizes;
}

// Random pieces of a buffer, out of address order, with a gap round each.
class Scattering {
 public:
  Scattering(const Buffer& buffer, std::size_t size, std::mt19937& random) {
    std::vector<std::size_t> cuts{0, size};
    for (std::size_t i = random() % kSegments; i > 0; --i) cuts.push_back(random() % (size + 1));
    std::sort(cuts.begin(), cuts.end());
    std::size_t offset = 0;
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      gaps_.push_back(buffer.bytes(offset, 1 + random() % 64));
      offset += gaps_.back().size();
      if (i + 1 == cuts.size()) break;
      segments.push_back(buffer.segment(offset, cuts[i + 1] - cuts[i]));
      offset += segments.back().segment_length;
    }
    clear(buffer.bytes(0, offset));
    std::shuffle(segments.begin(), segments.end(), random);
  }
  [[nodiscard]] bool gaps_intact() const {
    return std::all_of(gaps_.begin(), gaps_.end(), untouched);
  }

  Segments segments;

 private:
  std::vector<Bytes> gaps_;
};

struct Sweep : Pair {
  void expect_done(std::size_t size, DAT_DTOS operation, Where where = {}) const {
    const Event event = expect_success(a.requests, size, where);
    equal(event.number(), DAT_DTO_COMPLETION_EVENT, where);
    equal(event.dto().ep_handle, a.handle, where);
    equal(event.operation(), operation, where);
    equal(event.length(), size, where);
  }

  Buffer near = left.buffer(4 * kMiB + 4096);
  Buffer far = right.buffer(4 * kMiB + 4096);
  std::mt19937 random{20'240};
};

BOOST_AUTO_TEST_CASE(sends_of_every_size_gather_and_scatter) {
  Sweep sweep;
  for (const std::size_t size : boundary_sizes()) {
    const Scattering from(sweep.near, size, sweep.random);
    const Scattering to(sweep.far, size, sweep.random);
    fill(from.segments, size);
    ok(sweep.b.receive(to.segments, ~size));
    ok(sweep.a.send(from.segments, size));
    const Event event = expect_success(sweep.b.receives, ~size);
    equal(event.number(), DAT_DTO_COMPLETION_EVENT);
    equal(event.dto().ep_handle, sweep.b.handle);
    equal(event.operation(), DAT_DTO_RECEIVE);
    equal(event.length(), size);
    check(holds(to.segments, size) && to.gaps_intact(), std::to_string(size) + " bytes");
    sweep.expect_done(size, DAT_DTO_SEND);
  }
}

BOOST_AUTO_TEST_CASE(writes_of_every_size_gather) {
  Sweep sweep;
  for (const std::size_t size : boundary_sizes()) {
    const Scattering from(sweep.near, size, sweep.random);
    const std::size_t at = 1 + sweep.random() % 64;
    clear(sweep.far.bytes(0, at + size + 64));
    fill(from.segments, size);
    ok(sweep.a.write(from.segments, sweep.far.remote(at, size), size));
    sweep.expect_done(size, DAT_DTO_RDMA_WRITE);
    await_placement(sweep.left, sweep.a, sweep.far);
    check(holds(sweep.far.bytes(at, size), size), std::to_string(size) + " bytes");
    check(untouched(sweep.far.bytes(0, at)) && untouched(sweep.far.bytes(at + size, 64)));
  }
  expect_quiet(sweep.b.receives);
}

BOOST_AUTO_TEST_CASE(reads_of_every_size_scatter_into_memory_with_only_local_rights) {
  Sweep sweep;
  const Buffer sink = sweep.left.register_memory(sweep.near.bytes(), DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
  for (const std::size_t size : boundary_sizes()) {
    const Scattering to(sink, size, sweep.random);
    const std::size_t at = sweep.random() % 64;
    fill(sweep.far.bytes(at, size), size);
    ok(sweep.a.read(to.segments, sweep.far.remote(at, size), size));
    sweep.expect_done(size, DAT_DTO_RDMA_READ);
    check(holds(to.segments, size) && to.gaps_intact(), std::to_string(size) + " bytes");
  }
  expect_quiet(sweep.a.requests);
}

BOOST_AUTO_TEST_CASE(a_short_message_leaves_the_rest_of_its_receive_alone) {
  Pair pair;
  for (const std::size_t size : {std::size_t{1}, std::size_t{5000}, std::size_t{200'000}}) {
    const Buffer target = pair.right.buffer(kMiB);
    ok(pair.b.receive(target.all(), 1));
    ok(pair.a.send(pair.left.patterned(size, size).all(), 2, kSuppress));
    equal(expect_success(pair.b.receives, 1).length(), size);
    check(holds(target.bytes(0, size), size) && untouched(target.bytes(size, kMiB - size)));
  }
}

BOOST_AUTO_TEST_CASE(a_message_longer_than_its_receive_breaks_the_connection) {
  for (const std::size_t size : {std::size_t{16}, 256 * kKiB}) {
    Pair pair;
    const Buffer target = pair.right.buffer(size);
    ok(pair.b.receive(target.part(0, size - 1), 1));
    ok(pair.b.receive(target.all(), 2));
    ok(pair.a.send(pair.left.patterned(size, 1).all(), 3));
    const Event received = next_event(pair.b.receives);
    equal(received.cookie(), 1);
    check(received.dto().status != DAT_DTO_SUCCESS);
    if (traits().soft()) equal(received.dto().status, DAT_DTO_ERR_LOCAL_LENGTH);
    expect_status(pair.b.receives, 2, DAT_DTO_ERR_FLUSHED);
    check(next_event(pair.a.requests).dto().status != DAT_DTO_SUCCESS ||
          !traits().remote_completion());
    expect_event(pair.b.connection, DAT_CONNECTION_EVENT_BROKEN);
    expect_ending(pair.a.connection);
    equal(target.data[size - 1], 0);
  }
}

BOOST_AUTO_TEST_CASE(posts_check_their_arguments) {
  Pair pair;
  const Buffer local = pair.left.buffer(64);
  const Buffer remote = pair.right.buffer(64);
  DAT_LMR_TRIPLET segment = local.segment(0, 64);
  DAT_EP_HANDLE ep = pair.a.handle;
  fails(dat_ep_post_send(ep, -1, &segment, {}, {}), DAT_INVALID_PARAMETER);
  fails(dat_ep_post_send(ep, 1, nullptr, {}, {}), DAT_INVALID_PARAMETER);
  fails(dat_ep_post_recv(ep, -1, &segment, {}, {}), DAT_INVALID_PARAMETER);
  fails(dat_ep_post_recv(ep, 1, nullptr, {}, {}), DAT_INVALID_PARAMETER);
  fails(dat_ep_post_rdma_write(ep, 1, &segment, {}, nullptr, {}), DAT_INVALID_PARAMETER);
  fails(dat_ep_post_rdma_read(ep, 1, &segment, {}, nullptr, {}), DAT_INVALID_PARAMETER);
  fails(pair.a.write(local.all(), remote.remote(0, 63), 1), DAT_LENGTH_ERROR);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
}

BOOST_AUTO_TEST_CASE(suppressed_requests_give_no_event_and_never_run_out_of_slots) {
  Pair pair(rc_attributes(8));
  const Buffer source = pair.left.patterned(8, 1);
  const Buffer target = pair.right.buffer(8);
  for (unsigned i = 0; i < 100; ++i) {
    ok(pair.b.receive(target.all(), i));
    // Only the completion of a later request promises that a slot is free.
    eventually([&] { return pair.a.send(source.all(), i, kSuppress) == DAT_SUCCESS; });
    expect_success(pair.b.receives, i);
  }
  eventually([&] { return pair.a.write(source.all(), target.remote(), 0) == DAT_SUCCESS; });
  expect_success(pair.a.requests, 0);
  for (unsigned round = 1; round < 20; ++round) {
    for (int i = 0; i < 7; ++i) ok(pair.a.write(source.all(), target.remote(), 99, kSuppress));
    ok(pair.a.write(source.all(), target.remote(), round));
    expect_success(pair.a.requests, round);
  }
  expect_quiet(pair.a.requests);
}

BOOST_AUTO_TEST_CASE(full_queues_refuse_posts_until_work_completes, *needs(Need::waiting_sends)) {
  const Pair pair(rc_attributes(4));
  const DAT_EP_ATTR granted = pair.a.query().ep_attr;
  const auto requests = static_cast<unsigned>(granted.max_request_dtos);
  const auto receives = static_cast<unsigned>(granted.max_recv_dtos);
  const auto expect_idle = [&](DAT_BOOLEAN expected, Where where = {}) {
    DAT_BOOLEAN receives_idle{};
    DAT_BOOLEAN requests_idle{};
    ok(dat_ep_get_status(pair.a.handle, nullptr, &receives_idle, &requests_idle), where);
    equal(receives_idle, expected, where);
    equal(requests_idle, expected, where);
  };
  expect_idle(DAT_TRUE);
  for (unsigned i = 0; i < requests; ++i) ok(pair.a.send({}, i));
  for (unsigned i = 0; i < receives; ++i) ok(pair.a.receive({}, i));
  fails(pair.a.send({}, 99), DAT_INSUFFICIENT_RESOURCES);
  fails(pair.a.receive({}, 99), DAT_INSUFFICIENT_RESOURCES);
  expect_idle(DAT_FALSE);
  DAT_COUNT allocated = 0;
  DAT_COUNT span = 0;
  ok(dat_ep_recv_query(pair.a.handle, &allocated, &span));
  equal(allocated, receives);
  equal(span, receives);

  for (unsigned i = 0; i < requests; ++i) {
    ok(pair.b.receive({}, i));
    expect_success(pair.b.receives, i);
    expect_success(pair.a.requests, i);
  }
  for (unsigned i = 0; i < receives; ++i) {
    ok(pair.b.send({}, i));
    expect_success(pair.b.requests, i);
    expect_success(pair.a.receives, i);
  }
  expect_idle(DAT_TRUE);
  ok(pair.a.send({}, 99));
}

BOOST_AUTO_TEST_CASE(reads_beyond_the_read_depth_wait_their_turn) {
  DAT_EP_ATTR attributes = rc_attributes();
  attributes.max_rdma_read_in = attributes.max_rdma_read_out = 1;
  Pair pair(attributes);
  constexpr std::size_t kSize = 3000;
  const Buffer source = pair.right.patterned(kDepth * kSize, 1);
  const Buffer sink = pair.left.buffer(source.size);
  for (unsigned i = 0; i < kDepth; ++i) {
    ok(pair.a.read(sink.part(i * kSize, kSize), source.remote(i * kSize, kSize), i));
  }
  for (unsigned i = 0; i < kDepth; ++i) expect_success(pair.a.requests, i);
  check(holds(sink.bytes(), 1));
}

BOOST_AUTO_TEST_CASE(threads_share_an_endpoint_and_its_dispatcher) {
  constexpr unsigned kThreads = 4;
  constexpr unsigned kEach = 50;
  constexpr unsigned kTotal = kThreads * kEach;
  Pair pair(rc_attributes(kTotal));
  const Buffer source = pair.left.buffer(kTotal * 8);
  const Buffer target = pair.right.buffer(kTotal * 8);
  for (unsigned i = 0; i < kTotal; ++i) ok(pair.b.receive(target.part(i * 8, 8), i));
  std::vector<std::future<std::uint64_t>> threads;
  for (unsigned thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      std::uint64_t cookies = 0;
      for (unsigned i = thread * kEach; i < (thread + 1) * kEach; ++i) {
        source.word(i) = i;
        ok(pair.a.send(source.part(i * 8, 8), i));
        cookies += poll_event(pair.a.requests).cookie();
      }
      return cookies;
    }));
  }
  std::vector<unsigned> arrived(kThreads);
  for (unsigned i = 0; i < kTotal; ++i) {
    expect_success(pair.b.receives, i);
    equal(target.word(i) % kEach, arrived.at(target.word(i) / kEach)++);
  }
  std::uint64_t cookies = 0;
  for (auto& thread : threads) cookies += thread.get();
  equal(cookies, kTotal * (kTotal - 1) / 2);
}

BOOST_AUTO_TEST_CASE(empty_segments_may_lie_among_long_ones) {
  constexpr std::size_t kHalf = 4 * kKiB;
  Pair pair;
  const Buffer source = pair.left.patterned(2 * kHalf, 1);
  Segments pieces{source.segment(0, 0), source.segment(0, kHalf), source.segment(kHalf, 0),
                  source.segment(kHalf, kHalf)};
  if (kSegments < 4) pieces.erase(pieces.begin());
  const Buffer written = pair.right.buffer(2 * kHalf);
  const Buffer received = pair.right.buffer(2 * kHalf);
  ok(pair.b.receive(received.all(), 1));
  ok(pair.a.write(pieces, written.remote(), 1, kSuppress));
  ok(pair.a.send(pieces, 2));
  equal(expect_success(pair.b.receives, 1).length(), 2 * kHalf);
  expect_success(pair.a.requests, 2);
  check(holds(written.bytes(), 1) && holds(received.bytes(), 1));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
