// Order, progress with no DAT call, and flushing.
#include <deque>
#include <random>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(ordering)

// The target of one-sided operations: once connected it makes no DAT call.
const Role kPassiveTarget{
    "passive target", [](const Channel& test) {
      Node node;
      const Buffer memory = node.buffer(kMiB);
      const Buffer inbox = node.buffer(kMiB);
      const Endpoint endpoint = node.endpoint();
      ok(endpoint.receive(inbox.all(), 1));
      ok(endpoint.connect(test.hear<Contact>()));
      endpoint.expect_established();
      test.tell(memory.remote());
      for (auto size = test.hear<std::size_t>(); size != 0; size = test.hear<std::size_t>()) {
        clear(memory.bytes(0, size));
        test.notify();
        const auto deadline = Clock::now() + kPatience;
        for (unsigned spins = 1; peek(memory.data[size - 1]) == 0; ++spins) {
          if (spins % 100'000 != 0) continue;
          require(Clock::now() < deadline, "the write never landed");
          std::this_thread::yield();
        }
        // The end first: it is what a copy that ran out of order would leave for last.
        check(size < 2 || peek(memory.data[size - 2]) != 0, "the last byte was not last");
        check(holds(memory.bytes(0, size), size), "the last byte was not last");
      }
      eventually([&] { return peek(inbox.data[kMiB - 1]) != 0; });
      eventually([&] { return holds(inbox.bytes(), 9); });
      test.notify();
      test.await();
    }};

BOOST_AUTO_TEST_CASE(another_process_is_written_read_and_sent_to_with_no_dat_call) {
  Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Buffer source = node.buffer(kMiB);
  const Buffer copy = node.buffer(kMiB);
  Peer peer(kPassiveTarget);
  peer.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  DAT_RMR_TRIPLET target = peer.hear<DAT_RMR_TRIPLET>();

  for (std::size_t size = 1; size <= kMiB; size += 1 + size / (traits().soft() ? 4 : 1)) {
    target.segment_length = static_cast<DAT_SEG_LENGTH>(size);
    fill(source.bytes(0, size), size);
    peer.tell(size);
    peer.await();
    ok(endpoint.write(source.part(0, size), target, 1, kSuppress));
    ok(endpoint.read(copy.part(0, size), target, 2));
    eventually([&] { return holds(copy.bytes(0, size), size); });
    expect_success(endpoint.requests, 2);
  }
  peer.tell(std::size_t{0});
  fill(source.bytes(), 9);
  ok(endpoint.send(source.all(), 3));
  peer.await();
  expect_success(endpoint.requests, 3);
  peer.notify();
  peer.finish();
}

BOOST_AUTO_TEST_CASE(a_long_queue_drains_while_neither_side_calls) {
  Pair pair;
  const std::size_t size = traits().soft() ? 256 * kKiB : 16 * kKiB;
  const Buffer source = pair.left.patterned(kDepth * size, 1);
  const Buffer target = pair.right.buffer(source.size);
  // A poll just before must not leave the adapter counting on another.
  check(!dequeue(pair.a.requests) && !dequeue(pair.b.receives));
  for (std::size_t at = 0; at < source.size; at += 2 * size) {
    ok(pair.b.receive(target.part(at, size), at));
    ok(pair.a.send(source.part(at, size), at));
    ok(pair.a.write(source.part(at + size, size), target.remote(at + size, size), at));
  }
  eventually([&] { return peek(target.data[target.size - 1]) != 0; });
  eventually([&] { return holds(target.bytes(), 1); });
}

BOOST_AUTO_TEST_CASE(a_send_waits_for_a_receive_and_blocks_only_its_own_direction,
                     *needs(Need::waiting_sends)) {
  for (const std::size_t size : {std::size_t{8}, traits().soft() ? 8 * kMiB : 64 * kKiB}) {
    Pair pair;
    const Buffer message = pair.left.patterned(size, 1);
    const Buffer behind = pair.right.buffer(size);
    ok(pair.a.send(message.all(), 1));
    ok(pair.a.write(message.all(), behind.remote(), 2));
    expect_quiet(pair.a.requests);

    expect_delivery(pair.right, pair.b, pair.left, pair.a);
    const Buffer copy = pair.right.buffer(size);
    const Buffer echo = pair.left.buffer(size);
    ok(pair.b.read(copy.all(), message.remote(), 3));
    expect_success(pair.b.requests, 3);
    ok(pair.b.write(copy.all(), echo.remote(), 4));
    expect_success(pair.b.requests, 4);
    check(holds(echo.bytes(), 1));
    check(untouched(behind.bytes()), "a write overtook the send");

    const Buffer inbox = pair.right.buffer(size);
    ok(pair.b.receive(inbox.all(), 5));
    eventually([&] { return holds(behind.bytes(), 1); });
    expect_success(pair.b.receives, 5);
    expect_success(pair.a.requests, 1);
    expect_success(pair.a.requests, 2);
    check(holds(inbox.bytes(), 1));
  }
}

BOOST_AUTO_TEST_CASE(waiting_sends_take_bounded_memory,
                     *needs(Need::soft_device) * needs(Need::plain_build)) {
  Pair pair;
  const Buffer message = pair.left.patterned(4 * kMiB, 1);
  const Buffer inbox = pair.right.patterned(message.size, 2);
  const std::size_t before = status_bytes("VmRSS");
  for (unsigned i = 0; i < kDepth; ++i) ok(pair.a.send(message.all(), i));
  for (int i = 0; i < 5; ++i) expect_quiet(pair.b.receives);
  check(status_bytes("VmRSS") < before + 16 * kMiB, "256 MiB of sends were buffered");
  for (unsigned i = 0; i < kDepth; ++i) {
    ok(pair.b.receive(inbox.all(), i));
    expect_success(pair.b.receives, i);
    expect_success(pair.a.requests, i);
  }
  check(holds(inbox.bytes(), 1));
}

// One direction of a seeded mix. Each step writes a shared area, reads it back and sends a
// message, all without waiting, so any reordering shows as the wrong pattern.
class Mix {
 public:
  static constexpr std::size_t kSteps = 16;

  Mix(Node& here, const Endpoint& from, Node& there, const Endpoint& to, unsigned seed)
      : from_(from),
        to_(to),
        random_(seed),
        sources_(here.buffer(kSteps * slot_)),
        copies_(here.buffer(kSteps * slot_)),
        shared_(there.buffer(slot_)),
        inbox_(there.buffer(kSteps * slot_)) {}

  void post() {
    for (std::size_t step = 0; step < kSteps; ++step) {
      const std::size_t size = 1 + random_() % (slot_ >> random_() % 14);
      const Segments source = sources_.part(step * slot_, size);
      const DAT_RMR_TRIPLET shared = shared_.remote(0, size);
      steps_.push_back({size, random_()});
      fill(source, steps_.back().seed);
      ok(to_.receive(inbox_.part(step * slot_, slot_), step));
      // Without the fence a write may overtake the read before it.
      ok(from_.write(source, shared, 3 * step, DAT_COMPLETION_BARRIER_FENCE_FLAG));
      ok(from_.read(copies_.part(step * slot_, size), shared, 3 * step + 1));
      ok(step % 2 == 0 || !traits().immediate_data()
             ? from_.send(source, 3 * step + 2)
             : from_.send_immediate(source, 7, 3 * step + 2));
    }
  }

  void verify() {
    for (std::size_t step = 0; step < kSteps; ++step) {
      const Step& expected = steps_[step];
      for (std::size_t i = 0; i < 3; ++i) expect_success(from_.requests, 3 * step + i);
      equal(expect_success(to_.receives, step).length(), expected.size);
      check(holds(copies_.bytes(step * slot_, expected.size), expected.seed), "stale read");
      check(holds(inbox_.bytes(step * slot_, expected.size), expected.seed), "damaged message");
    }
    steps_.clear();
  }

 private:
  struct Step {
    std::size_t size;
    std::uint64_t seed;
  };

  std::size_t slot_ = traits().soft() ? 512 * kKiB : 32 * kKiB;
  Endpoint from_;
  Endpoint to_;
  std::mt19937 random_;
  Buffer sources_;
  Buffer copies_;
  Buffer shared_;
  Buffer inbox_;
  std::vector<Step> steps_;
};

BOOST_AUTO_TEST_CASE(mixed_operations_keep_their_order_in_both_directions) {
  Pair pair;
  Mix forth(pair.left, pair.a, pair.right, pair.b, 1);
  Mix back(pair.right, pair.b, pair.left, pair.a, 2);
  for (int round = 0; round < (traits().soft() ? 30 : 4); ++round) {
    forth.post();
    back.post();
    forth.verify();
    back.verify();
  }
}

BOOST_AUTO_TEST_CASE(a_small_write_never_overtakes_a_large_one) {
  Pair pair;
  const Buffer large = pair.left.patterned(kMiB, 1);
  const Buffer small = pair.left.patterned(8, 2);
  void* allocated = nullptr;
  ok(dapple_mem_alloc(pair.right.ia, 8, &allocated));
  for (const Bytes memory :
       {pair.right.memory(8), Bytes(static_cast<std::uint8_t*>(allocated), 8)}) {
    const Buffer flag = pair.right.register_memory(memory);
    for (int round = 0; round < 3; ++round) {
      const Buffer target = pair.right.buffer(kMiB);
      clear(flag.bytes());
      ok(pair.a.write(large.all(), target.remote(), 1, kSuppress));
      ok(pair.a.write(small.all(), flag.remote(), 2));
      eventually([&] { return peek(flag.data[7]) != 0; });
      check(holds(target.bytes(), 1));
      expect_success(pair.a.requests, 2);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_fenced_send_carries_what_the_read_before_it_fetched) {
  Pair pair;
  for (const std::size_t size : {std::size_t{8}, 256 * kKiB}) {
    const Buffer relay = pair.left.buffer(size);
    const Buffer inbox = pair.right.buffer(size);
    ok(pair.b.receive(inbox.all(), 1));
    ok(pair.a.read(relay.all(), pair.right.patterned(size, size).remote(), 2, kSuppress));
    ok(pair.a.send(relay.all(), 3, kSuppress | DAT_COMPLETION_BARRIER_FENCE_FLAG));
    expect_success(pair.b.receives, 1);
    check(holds(inbox.bytes(), size), std::to_string(size) + " bytes");
  }
}

BOOST_AUTO_TEST_CASE(a_completed_send_is_delivered_despite_an_abrupt_disconnect) {
  for (const std::size_t size : {std::size_t{8}, 256 * kKiB}) {
    Pair pair;
    const Buffer inbox = pair.right.buffer(size);
    ok(pair.b.receive(inbox.all(), 1));
    ok(pair.a.send(pair.left.patterned(size, 1).all(), 2));
    expect_success(pair.a.requests, 2);
    ok(pair.a.disconnect());
    expect_event(pair.b.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_success(pair.b.receives, 1);
    check(holds(inbox.bytes(), 1));
  }
}

BOOST_AUTO_TEST_CASE(a_disconnect_flushes_in_order_before_its_event, *needs(Need::waiting_sends)) {
  for (const bool by_peer : {false, true}) {
    Pair pair;
    const Buffer local = pair.left.patterned(64, 1);
    const Buffer remote = pair.right.buffer(64);
    for (unsigned i = 0; i < 12; i += 3) {
      ok(pair.a.receive({}, i));
      ok(pair.a.send(local.all(), i, i % 2 == 0 ? kSuppress : 0));
      ok(pair.a.write(local.all(), remote.remote(), i + 1));
      ok(pair.a.read(local.all(), remote.remote(), i + 2));
    }
    ok((by_peer ? pair.b : pair.a).disconnect());
    expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    const auto expect_flushed = [](DAT_EVD_HANDLE evd, unsigned cookie) {
      const Event event = dequeue(evd).value();
      equal(event.cookie(), cookie);
      equal(event.dto().status, DAT_DTO_ERR_FLUSHED);
    };
    for (unsigned i = 0; i < 12; ++i) expect_flushed(pair.a.requests, i);
    for (unsigned i = 0; i < 12; i += 3) expect_flushed(pair.a.receives, i);
    check(untouched(remote.bytes()));
    expect_quiet(pair.a.requests);
  }
}

BOOST_AUTO_TEST_CASE(posts_after_a_disconnect_are_flushed) {
  const Pair pair;
  ok(pair.a.disconnect());
  for (const Endpoint& side : {pair.a, pair.b}) {
    expect_event(side.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    ok(side.receive({}, 1));
    ok(side.send({}, 2, kSuppress));
    ok(side.write({}, {}, 3));
    expect_status(side.receives, 1, DAT_DTO_ERR_FLUSHED);
    expect_status(side.requests, 2, DAT_DTO_ERR_FLUSHED);
    expect_status(side.requests, 3, DAT_DTO_ERR_FLUSHED);
  }
}

BOOST_AUTO_TEST_CASE(a_failed_request_flushes_those_behind_it, *needs(Need::remote_completion)) {
  Pair pair;
  const Buffer local = pair.left.patterned(64, 1);
  const Buffer before = pair.right.buffer(64);
  const Buffer after = pair.right.buffer(64);
  const Buffer closed = pair.right.buffer(64, kLocalRights);
  ok(pair.a.receive({}, 9));
  ok(pair.a.write(local.all(), before.remote(), 1));
  // iWARP does not say which request was refused, so the oldest that is unfinished gets the blame.
  if (traits().iwarp()) expect_success(pair.a.requests, 1);
  ok(pair.a.write(local.all(), closed.remote(), 2, kSuppress));
  ok(pair.a.write(local.all(), after.remote(), 3));
  if (!traits().iwarp()) expect_success(pair.a.requests, 1);
  expect_status(pair.a.requests, 2, DAT_DTO_ERR_REMOTE_ACCESS);
  expect_status(pair.a.requests, 3, DAT_DTO_ERR_FLUSHED);
  expect_status(pair.a.receives, 9, DAT_DTO_ERR_FLUSHED);
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
  expect_ending(pair.b.connection);
  equal(pair.a.state(), DAT_EP_STATE_DISCONNECTED);
  check(holds(before.bytes(), 1) && untouched(closed.bytes()) && untouched(after.bytes()));
  expect_quiet(pair.a.connection);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
