// How EVDs come into domains, and what may happen to an adapter while its threads are busy.
#include <sys/resource.h>

#include <atomic>
#include <deque>
#include <thread>

#include "threads/lane.hpp"

namespace dapple::test {
namespace {

// Keeps a lane busy on another thread, for a scope.
class BusyLane {
 public:
  BusyLane(const Lane& lane, Take take)
      : result_(in_background([this, &lane, take] {
          for (; !stopping_; ++rounds_) {
            if (!lane.exchange(4, take)) return false;
          }
          return true;
        })) {
    await_round();
  }
  BusyLane(const BusyLane&) = delete;
  BusyLane& operator=(const BusyLane&) = delete;
  ~BusyLane() {
    stopping_ = true;
    check(result_.get(), "a lane lost a message");
  }

  void await_round() const {
    eventually([this, before = rounds_.load()] { return rounds_ > before + 1; });
  }

 private:
  std::atomic<bool> stopping_{false};
  std::atomic<unsigned> rounds_{0};
  std::future<bool> result_;
};

long context_switches(int who) {
  rusage usage{};
  ::getrusage(who, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(domains)

BOOST_AUTO_TEST_CASE(many_groups_cost_a_bounded_number_of_threads_and_descriptors) {
  Site site;
  std::deque<Lane> lanes;
  for (int i = 0; i < kMaxDomains; ++i) lanes.emplace_back(site);
  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  for (int i = 0; i < (traits().soft() ? 2000 : 20); ++i) site.node.endpoint();
  check(running_threads() <= threads);
  check(open_descriptors() <= descriptors);
  for (const Lane& lane : lanes) check(lane.exchange(2, Take::by_waiting));
}

BOOST_AUTO_TEST_CASE(idle_domains_wake_no_thread, *needs(Need::plain_build)) {
  Site site;
  std::deque<Lane> lanes;
  for (int i = 0; i < kMaxDomains / 2; ++i) require(lanes.emplace_back(site).exchange(10));
  const auto of_others = [] {
    return context_switches(RUSAGE_SELF) - context_switches(RUSAGE_THREAD);
  };
  eventually([&] {
    const long before = of_others();
    std::this_thread::sleep_for(300ms);
    return of_others() == before;
  });
}

BOOST_AUTO_TEST_CASE(domains_merge_under_traffic_and_under_a_sleeper) {
  Site site;
  const Lane polled(site);
  const Lane awaited(site);
  const Lane idle(site);
  ok(idle.b.receive({}, 7));
  auto sleeper = in_background([&] { return next_event(idle.b.receives); });
  await_waiter(idle.b.receives);

  const BusyLane one(polled, Take::by_polling);
  const BusyLane other(awaited, Take::by_waiting);
  DAT_EVD_HANDLE previous = polled.a.requests;
  for (const Endpoint& end : {awaited.a, idle.b, polled.b, awaited.b, idle.a}) {
    site.node.sibling({nullptr, end.receives, previous, site.active_events});
    previous = end.receives;
    one.await_round();
    other.await_round();
  }
  ok(idle.a.send({}, 8));
  equal(sleeper.get().cookie(), 7);
}

BOOST_AUTO_TEST_CASE(an_endpoint_feeds_evds_that_began_in_two_domains) {
  Site site;
  const Endpoint first = site.node.endpoint();
  const Endpoint second = site.node.endpoint();
  const Endpoint across =
      site.node.sibling({nullptr, first.receives, second.requests, first.connection});
  const Endpoint peer = site.node.endpoint();
  join(across, peer, site.listener);
  expect_delivery(site.node, across, site.node, peer);
  expect_delivery(site.node, peer, site.node, across);
}

BOOST_AUTO_TEST_CASE(an_endpoint_moves_to_the_domain_of_its_new_evds) {
  Site site;
  const Lane lane(site);
  Endpoint mover = site.node.endpoint();
  const Buffer inbox = site.node.buffer(8);
  ok(mover.receive(inbox.all(), 3));
  DAT_EP_PARAM change{};
  change.recv_evd_handle = mover.receives = lane.b.receives;
  change.request_evd_handle = mover.requests = lane.b.requests;
  ok(dat_ep_modify(mover.handle, DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE,
                   &change));
  const Endpoint peer = site.node.endpoint();
  join(peer, mover, site.listener);
  ok(peer.send(site.node.patterned(8, 5).all(), 4));
  expect_success(lane.b.receives, 3);
  check(holds(inbox.bytes(), 5));
  check(lane.exchange(2));
}

BOOST_AUTO_TEST_CASE(an_srq_serves_evds_that_began_in_two_domains) {
  Site site;
  DAT_SRQ_HANDLE srq = site.node.shared_queue();
  for (std::uint64_t i = 0; i < 2; ++i) {
    const Endpoint receiver = site.node.sibling(site.node.endpoint(), rc_attributes(), srq);
    const Endpoint sender = site.node.endpoint();
    join(sender, receiver, site.listener);
    const Buffer inbox = site.node.buffer(8);
    ok(post_shared(srq, inbox.all(), i));
    ok(sender.send(site.node.patterned(8, i).all(), 0));
    expect_success(receiver.receives, i);
    check(holds(inbox.bytes(), i));
  }
}

BOOST_AUTO_TEST_CASE(a_freed_lmr_is_refused_in_every_domain) {
  Site site;
  const std::array<Lane, 2> lanes{Lane(site), Lane(site)};
  const Buffer buffer = site.node.buffer(8);
  for (const Lane& lane : lanes) {
    ok(lane.b.receive(buffer.all(), 1));
    ok(lane.a.send({}, 2));
    expect_success(lane.b.receives, 1);
  }
  ok(dat_lmr_free(buffer.lmr));
  for (const Lane& lane : lanes) fails(lane.b.receive(buffer.all(), 3), DAT_PRIVILEGES_VIOLATION);
}

BOOST_AUTO_TEST_CASE(posts_find_their_lmrs_while_the_table_grows_and_shrinks) {
  Site site;
  const Lane polled(site);
  const Lane awaited(site);
  const Bytes memory = site.node.memory(4 * kKiB);
  const BusyLane one(polled, Take::by_polling);
  const BusyLane other(awaited, Take::by_waiting);
  for (int round = 0; round < 2; ++round) {
    std::vector<DAT_LMR_HANDLE> lmrs(traits().soft() ? 600 : 40);
    for (DAT_LMR_HANDLE& lmr : lmrs) {
      ok(create_lmr(site.node.ia, site.node.pz, memory.data(), memory.size(), &lmr));
    }
    one.await_round();
    for (DAT_LMR_HANDLE lmr : lmrs) ok(dat_lmr_free(lmr));
  }
}

BOOST_AUTO_TEST_CASE(a_handle_is_safe_to_use_while_it_changes_domain_and_is_freed) {
  Site site;
  const Endpoint anchor = site.node.endpoint();
  for (int round = 0; round < 20; ++round) {
    const Endpoint fresh = site.node.dispatchers();
    std::atomic<bool> has_begun{false};
    auto poller = in_background([&] {
      Event event;
      DAT_RETURN result = DAT_QUEUE_EMPTY;
      for (const auto limit = Clock::now() + kPatience;
           result == DAT_QUEUE_EMPTY && Clock::now() < limit; has_begun = true) {
        result = dat_evd_dequeue(fresh.receives, &event);
      }
      return result;
    });
    eventually([&] { return has_begun.load(); });
    ok(dat_ep_free(site.node.sibling(fresh).handle));
    const Endpoint tie{nullptr, anchor.receives, fresh.receives, anchor.connection};
    ok(dat_ep_free(site.node.sibling(tie).handle));
    ok(dat_evd_free(fresh.receives));
    fails(poller.get(), DAT_INVALID_HANDLE);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
