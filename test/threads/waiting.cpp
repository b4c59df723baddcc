// Waits that span domains, and how waits end.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "threads/lane.hpp"

namespace dapple::test {
namespace {

DAT_RETURN wait_on_evd(DAT_EVD_HANDLE evd, std::chrono::microseconds limit = kPatience) {
  Event event;
  DAT_COUNT more = 0;
  return dat_evd_wait(evd, timeout_of(limit), 1, &event, &more);
}

DAT_EVD_HANDLE next_triggered(DAT_CNO_HANDLE cno) {
  DAT_EVD_HANDLE evd = nullptr;
  return dat_cno_wait(cno, timeout_of(kPatience), &evd) == DAT_SUCCESS ? evd : nullptr;
}

// Makes a call on another thread, and signals that until the call returns or `enough` is true.
DAT_RETURN under_signals(
    const std::function<DAT_RETURN()>& call,
    const std::function<bool()>& enough = [] { return false; }) {
  struct sigaction handler {};
  struct sigaction previous {};
  handler.sa_handler = [](int /*signal*/) {};
  handler.sa_flags = SA_RESTART;
  ::sigaction(SIGUSR1, &handler, &previous);
  std::atomic<bool> returned{false};
  DAT_RETURN result = DAT_SUCCESS;
  std::thread caller([&] {
    result = call();
    returned = true;
  });
  while (!returned && !enough()) {
    ::pthread_kill(caller.native_handle(), SIGUSR1);
    std::this_thread::sleep_for(2ms);
  }
  caller.join();
  ::sigaction(SIGUSR1, &previous, nullptr);
  return result;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(waiting)

BOOST_AUTO_TEST_CASE(a_cno_hears_from_each_of_its_domains) {
  Site site;
  DAT_CNO_HANDLE cno = site.node.cno();
  const std::array<Lane, 3> lanes{Lane(site, cno), Lane(site, cno), Lane(site, cno)};
  for (const Lane& lane : lanes) {
    ok(lane.b.receive({}, 1));
    auto triggered = in_background([&] { return next_triggered(cno); });
    check(triggered.wait_for(20ms) == std::future_status::timeout);
    ok(lane.a.send({}, 2, kSuppress));
    equal(triggered.get(), lane.b.receives);
    expect_success(lane.b.receives, 1);
  }
}

BOOST_AUTO_TEST_CASE(a_wait_that_began_before_its_evd_had_a_domain_sees_completions) {
  Site site;
  DAT_CNO_HANDLE cno = site.node.cno();
  Endpoint near = site.node.dispatchers();
  Endpoint far = site.node.dispatchers();
  ok(dat_evd_modify_cno(near.requests, cno));
  auto triggered = in_background([&] { return next_triggered(cno); });
  auto received = in_background([&] { return wait_on_evd(far.receives); });
  await_waiter(far.receives);
  near = site.node.sibling(near);
  far = site.node.sibling(far);
  join(near, far, site.listener);
  ok(far.receive({}, 1));
  ok(near.send({}, 2));
  ok(received.get());
  equal(triggered.get(), near.requests);
}

BOOST_AUTO_TEST_CASE(a_follower_takes_over_when_its_leader_leaves) {
  Site site;
  const Endpoint receiver = site.node.endpoint();
  const Endpoint sender = site.node.endpoint();
  join(sender, receiver, site.listener);
  ok(receiver.receive({}, 1));
  auto leader = in_background([&] { return wait_on_evd(receiver.requests); });
  await_waiter(receiver.requests);
  auto follower = in_background([&] { return wait_on_evd(receiver.receives); });
  await_waiter(receiver.receives);
  check(follower.wait_for(20ms) == std::future_status::timeout);
  ok(dat_evd_set_unwaitable(receiver.requests));
  fails(leader.get(), DAT_INVALID_STATE);
  ok(sender.send({}, 2));
  ok(follower.get());
}

BOOST_AUTO_TEST_CASE(a_wait_for_a_connection_event_sees_a_failure_in_any_domain) {
  Site site;
  const std::array<Lane, 2> lanes{Lane(site), Lane(site)};
  const Buffer source = site.node.patterned(64, 1);
  const Buffer closed = site.node.buffer(64, kLocalRights);
  for (const Lane& lane : lanes) {
    require(lane.exchange(2));
    ok(lane.a.write(source.all(), closed.remote(), 1));
    equal(expect_ending(site.active_events).connection().ep_handle, lane.a.handle);
  }
}

BOOST_AUTO_TEST_CASE(closing_ends_the_waits_of_every_domain) {
  Site site;
  const std::array<Lane, 2> lanes{Lane(site), Lane(site)};
  std::vector<std::future<DAT_RETURN>> waits;
  for (DAT_EVD_HANDLE evd : {lanes[0].a.requests, lanes[1].b.receives, site.active_events}) {
    waits.push_back(in_background([evd] { return wait_on_evd(evd); }));
    await_waiter(evd);
  }
  ok(site.node.close());
  for (auto& wait : waits) fails(wait.get(), DAT_ABORT);
}

BOOST_AUTO_TEST_CASE(a_busy_agent_holds_up_neither_data_nor_connection_events) {
  Site site;
  const Lane lane(site);
  static std::atomic<int> stage;
  stage = 0;
  const DAT_OS_WAIT_PROXY_AGENT agent{nullptr, [](void* /*data*/, DAT_EVD_HANDLE /*evd*/) {
                                        stage = 1;
                                        const auto limit = Clock::now() + 2 * kPatience;
                                        while (stage == 1 && Clock::now() < limit) {
                                          std::this_thread::sleep_for(1ms);
                                        }
                                      }};
  DAT_CNO_HANDLE cno = nullptr;
  ok(dat_cno_create(site.node.ia, agent, &cno));
  post_software_event(site.node.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno));
  eventually([] { return stage == 1; });
  check(lane.exchange(2, Take::by_waiting));
  ok(lane.a.disconnect());
  expect_ending(site.passive_events);
  stage = 2;
}

BOOST_AUTO_TEST_CASE(timeouts_are_the_bare_types_that_stock_gives) {
  Site site;
  DAT_CNO_HANDLE cno = site.node.cno();
  const Lane lane(site, cno);
  for (const auto limit : {0us, 1000us}) {
    equal(wait_on_evd(lane.b.receives, limit), DAT_TIMEOUT_EXPIRED);
    equal(wait_on_evd(site.node.evd(DAT_EVD_DTO_FLAG), limit), DAT_TIMEOUT_EXPIRED);
    equal(wait_on_evd(site.active_events, limit),
          DAT_CLASS_ERROR | DAT_RETURN{DAT_TIMEOUT_EXPIRED});
    DAT_EVD_HANDLE evd = nullptr;
    equal(dat_cno_wait(cno, timeout_of(limit), &evd), DAT_QUEUE_EMPTY);
  }
}

BOOST_AUTO_TEST_CASE(a_handled_signal_ends_a_wait_for_completions_or_on_a_cno) {
  Site site;
  DAT_CNO_HANDLE cno = site.node.cno();
  const Lane lane(site, cno);
  equal(under_signals([&] { return wait_on_evd(lane.b.receives); }), DAT_INTERRUPTED_CALL);
  DAT_EVD_HANDLE evd = lane.b.receives;
  equal(under_signals([&] { return dat_cno_wait(cno, timeout_of(kPatience), &evd); }),
        DAT_INTERRUPTED_CALL);
  equal(evd, nullptr);
  // With no domain to lead, this one sleeps in another way.
  DAT_EVD_HANDLE unused = site.node.evd(DAT_EVD_DTO_FLAG);
  equal(under_signals([&] { return wait_on_evd(unused); }), DAT_INTERRUPTED_CALL);
  check(lane.exchange(2, Take::by_waiting));
}

BOOST_AUTO_TEST_CASE(a_signal_does_not_end_a_wait_for_other_events) {
  const Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CONNECTION_FLAG);
  int signals = 0;
  const auto enough = [&] {
    await_waiter(evd);
    if (++signals < 20) return false;
    post_software_event(evd);
    return true;
  };
  ok(under_signals([&] { return wait_on_evd(evd); }, enough));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
