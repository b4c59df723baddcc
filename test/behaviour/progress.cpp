// Threads that wait and poll on one adapter, and the short cuts of the data path.
#include <pthread.h>

#include <atomic>
#include <future>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(progress)

void await_waiter(DAT_EVD_HANDLE evd) {
  eventually([&] {
    Event event;
    return is(dat_evd_dequeue(evd, &event), DAT_INVALID_STATE);
  });
}

DAT_UINT64 counter_of(DAT_HANDLE handle, int which) {
  DAT_UINT64 value = 0;
  ok(dat_extension_op(handle, DAT_IB_QUERY_COUNTERS_OP, which, &value, 0));
  return value;
}

BOOST_AUTO_TEST_CASE(sleepers_on_one_adapter_all_wake_whichever_leaves_first) {
  constexpr std::size_t kSleepers = 3;
  Node left;
  Node right;
  const Listener listener = right.listen();
  std::vector<Endpoint> senders;
  std::vector<Endpoint> receivers;
  for (std::size_t i = 0; i < kSleepers; ++i) {
    join(senders.emplace_back(left.endpoint()), receivers.emplace_back(right.endpoint()), listener);
  }
  for (std::size_t first = 0; first < kSleepers; ++first) {
    std::vector<std::future<Event>> sleepers;
    for (const Endpoint& receiver : receivers) {
      ok(receiver.receive({}, first));
      sleepers.push_back(
          std::async(std::launch::async, [&receiver] { return next_event(receiver.receives); }));
      await_waiter(receiver.receives);
    }
    for (std::size_t i = 0; i < kSleepers; ++i) {
      const std::size_t turn = (first + i) % kSleepers;
      std::this_thread::sleep_for(20ms);
      ok(senders[turn].send({}, 0, kSuppress));
      require(sleepers[turn].wait_for(kPatience / 2) == std::future_status::ready);
      equal(sleepers[turn].get().cookie(), first);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_write_lands_after_the_last_waiter_has_left) {
  Pair pair;
  const Buffer source = pair.left.patterned(64, 1);
  const Buffer target = pair.right.buffer(64);
  check(!wait_for(pair.b.receives, 50ms));
  ok(pair.a.write(source.all(), target.remote(), 1, kSuppress));
  eventually([&] { return peek(target.data[63]) != 0; });
}

// The sanitizers lose track of a thread that is unwound out of one of their interceptors.
BOOST_AUTO_TEST_CASE(a_cancelled_waiter_leaves_its_dispatcher_usable, *needs(Need::plain_build)) {
  Pair pair;
  const auto wait_for_ever = [](void* evd) -> void* {
    Event event;
    dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, nullptr);
    return nullptr;
  };
  for (DAT_EVD_HANDLE evd : {pair.b.receives, pair.b.connection}) {
    pthread_t thread{};
    require(pthread_create(&thread, nullptr, wait_for_ever, evd) == 0);
    await_waiter(evd);
    void* result = nullptr;
    require(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    check(result == PTHREAD_CANCELED);
    check(!dequeue(evd));
  }
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
}

BOOST_AUTO_TEST_CASE(connections_are_made_while_threads_poll_flat_out) {
  Node left;
  Node right;
  const Listener listener = right.listen();
  std::vector<std::jthread> pollers;
  for (int i = 0; i < 2; ++i) {
    pollers.emplace_back([evd = right.evd(kTransferEvents)](const std::stop_token& stop) {
      Event event;
      while (!stop.stop_requested()) dat_evd_dequeue(evd, &event);
    });
  }
  for (int i = 0; i < 10; ++i) {
    const Endpoint passive = right.endpoint();
    join(left.endpoint(), passive, listener);
    equal(passive.state(), DAT_EP_STATE_CONNECTED);
  }
}

BOOST_AUTO_TEST_CASE(a_cno_reports_again_a_dispatcher_that_was_passed_over) {
  Node node;
  DAT_CNO_HANDLE cno = node.cno();
  DAT_EVD_HANDLE passed_over = node.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno);
  DAT_EVD_HANDLE preferred = node.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno);
  Event event;
  event.event_number = DAT_SOFTWARE_EVENT;
  ok(dat_evd_post_se(passed_over, &event));
  DAT_EVD_HANDLE reported = nullptr;
  ok(dat_cno_wait(cno, 0, &reported));
  equal(reported, passed_over);
  fails(dat_cno_wait(cno, 1000, &reported), DAT_QUEUE_EMPTY);

  ok(dat_evd_post_se(preferred, &event));
  check(dequeue(preferred).has_value());
  ok(dat_cno_wait(cno, 0, &reported));
  equal(reported, passed_over);
}

// An endpoint of `owner` whose connection EVD belongs to `other`.
Endpoint endpoint_reporting_to(const Node& other, const Node& owner) {
  Endpoint borrowed = owner.dispatchers();
  borrowed.connection = other.evd(DAT_EVD_CONNECTION_FLAG);
  return owner.sibling(borrowed);
}

BOOST_AUTO_TEST_CASE(connection_events_reach_a_dispatcher_of_another_adapter) {
  Node left;
  Node right;
  const Endpoint passive = endpoint_reporting_to(left, right);
  const Endpoint active = left.endpoint();
  join(active, passive, right.listen());
  ok(active.disconnect());
  equal(expect_ending(passive.connection).connection().ep_handle, passive.handle);
}

BOOST_AUTO_TEST_CASE(an_event_for_another_adapter_outlives_the_close_of_its_own) {
  Node left;
  Node right;
  const Endpoint passive = endpoint_reporting_to(left, right);
  join(left.endpoint(), passive, right.listen());

  // An agent keeps the thread that forwards events busy until the close has begun.
  std::atomic<bool> busy = false;
  const auto dawdle = [](void* flag, DAT_EVD_HANDLE /*evd*/) {
    *static_cast<std::atomic<bool>*>(flag) = true;
    std::this_thread::sleep_for(300ms);
  };
  DAT_CNO_HANDLE cno = right.cno();
  ok(dat_cno_modify_agent(cno, {&busy, dawdle}));
  Event event;
  event.event_number = DAT_SOFTWARE_EVENT;
  ok(dat_evd_post_se(right.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno), &event));
  eventually([&] { return busy.load(); });
  ok(passive.disconnect(DAT_CLOSE_ABRUPT_FLAG));
  ok(right.close());
  equal(expect_ending(passive.connection).connection().ep_handle, passive.handle);
}

BOOST_AUTO_TEST_CASE(a_cno_waiter_hears_of_a_dispatcher_attached_while_another_is_polled) {
  Pair pair;
  DAT_CNO_HANDLE cno = pair.right.cno();
  pair.right.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno);
  const std::jthread poller([evd = pair.b.requests](const std::stop_token& stop) {
    Event event;
    while (!stop.stop_requested()) dat_evd_dequeue(evd, &event);
  });
  auto reported = std::async(std::launch::async, [cno] {
    DAT_EVD_HANDLE evd = nullptr;
    dat_cno_wait(cno, 5'000'000, &evd);
    return evd;
  });
  std::this_thread::sleep_for(100ms);
  ok(dat_evd_modify_cno(pair.b.receives, cno));
  ok(pair.b.receive({}, 1));
  ok(pair.a.send({}, 2));
  equal(reported.get(), pair.b.receives);
}

BOOST_AUTO_TEST_CASE(a_region_that_was_just_used_is_checked_as_strictly_as_any) {
  Pair pair;
  const Buffer buffer = pair.left.buffer(4096);
  const DAT_LMR_TRIPLET whole = buffer.segment(0, 4096);
  const DAT_VADDR base = whole.virtual_address;
  const DAT_LMR_CONTEXT key = whole.lmr_context;
  ok(pair.b.receive(pair.right.buffer(4096).all(), 1));
  ok(pair.a.send({whole}, 2));
  expect_success(pair.a.requests, 2);
  ok(pair.a.receive({whole}, 3));

  const auto refuses = [&](DAT_LMR_TRIPLET segment, DAT_RETURN_TYPE expected, Where where = {}) {
    fails(pair.a.send({segment}, 4), expected, where);
    fails(pair.a.receive({segment}, 4), expected, where);
  };
  refuses({base, 4097, key}, DAT_INVALID_PARAMETER);
  // These sends are too long to go without a key.
  refuses({base - 1, 512, key}, DAT_INVALID_PARAMETER);
  refuses({base + 3585, 512, key}, DAT_INVALID_PARAMETER);
  fails(pair.a.receive({{base + 4096, 1, key}}, 4), DAT_INVALID_PARAMETER);
  fails(pair.a.receive({{base + 4097, 1, key}}, 4), DAT_INVALID_PARAMETER);
  refuses({base + 1, 0xFFFF'FFFF, key}, DAT_INVALID_PARAMETER);
  refuses({~DAT_VADDR{0}, 2, key}, DAT_INVALID_PARAMETER);
  refuses({base, 512, key + 1}, DAT_PRIVILEGES_VIOLATION);
  refuses({base, 0xFFFF'FFFF, key - 1}, DAT_PRIVILEGES_VIOLATION);
  ok(dat_lmr_free(buffer.lmr));
  refuses(whole, DAT_PRIVILEGES_VIOLATION);
}

BOOST_AUTO_TEST_CASE(a_post_to_a_full_queue_is_not_counted) {
  Pair pair(rc_attributes(4));
  const Buffer buffer = pair.right.buffer(100);
  for (unsigned i = 0; i < 4; ++i) ok(pair.b.receive(buffer.all(), i));
  fails(pair.b.receive(buffer.part(0, 7), 4), DAT_INSUFFICIENT_RESOURCES);
  equal(counter_of(pair.b.handle, DCNT_EP_POST_RECV), 4);
  equal(counter_of(pair.b.handle, DCNT_EP_POST_RECV_DATA), 400);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
