// Peers that die, stop or stray at moments that only iWARP has. For siw0, in the guest.
#include <rdma/rdma_cma.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"
#include "verbs/driver.hpp"

namespace dapple::test {

struct OnGuestIwarp {
  OnGuestIwarp() {
    require(std::getenv("RDMA_VM_GUEST") != nullptr && traits().iwarp(),
            "run this on siw0, with test/vm/rdma-vm");
  }
};

BOOST_FIXTURE_TEST_SUITE(iwarp, OnGuestIwarp)

// Connects and sends one message. Then it posts as many sends as it is told, each time.
void play_sender(const Channel& test) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  ok(endpoint.send({}, 0));
  expect_success(endpoint.requests, 0);
  test.notify();
  while (const auto count = test.hear<unsigned>()) {
    for (unsigned i = 0; i < count; ++i) ok(endpoint.send({}, i));
    test.notify();
  }
  test.tell(expect_ending(endpoint.connection).number());
}
const Role kSender{"sender", play_sender};

void expect_greeting(const Endpoint& endpoint, const Peer& sender) {
  endpoint.expect_established();
  expect_success(endpoint.receives, 0);
  sender.await();
}

BOOST_AUTO_TEST_CASE(a_receive_posted_just_after_the_connection_drops_is_flushed_at_once) {
  const Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  ibv_qp& queue_pair = newest_queue_pair();
  Peer sender(kSender);
  sender.tell(listener.contact);
  ok(endpoint.receive({}, 0));
  ok(endpoint.accept(listener.next_request()));
  expect_greeting(endpoint, sender);
  ok(endpoint.receive({}, 1));

  Clock::time_point dropped;
  before_next_receive(*queue_pair.context, [&] {
    sender.kill();
    eventually([&] {
      ibv_qp_attr state{};
      ibv_qp_init_attr unused{};
      return ibv_query_qp(&queue_pair, &state, IBV_QP_STATE, &unused) == 0 &&
             state.qp_state == IBV_QPS_ERR;
    });
    dropped = Clock::now();
    return 0;
  });
  ok(endpoint.receive({}, 2));
  expect_ending(endpoint.connection);
  check(Clock::now() - dropped < 1s, "the survivor heard late");
  expect_status(endpoint.receives, 1, DAT_DTO_ERR_FLUSHED);
  expect_status(endpoint.receives, 2, DAT_DTO_ERR_FLUSHED);
  expect_quiet(endpoint.receives);
}

// A shared queue with two senders. One has asked for receives, and was then stopped.
struct Hoarded {
  static constexpr auto kPeerTimeout = 1000ms;

  explicit Hoarded(unsigned receives) {
    const Listener listener = node.listen();
    hoarder.tell(listener.contact);
    ok(post_shared(queue, {}, 0));
    ok(from_hoarder.accept(listener.next_request()));
    expect_greeting(from_hoarder, hoarder);
    join(other, from_other, listener);
    join(other_node.endpoint(), spare, listener);
    for (unsigned i = 0; i < receives; ++i) ok(post_shared(queue, {}, 1));

    // The lock keeps the adapter from answering until the hoarder can no longer hear it.
    under_the_lock([&] {
      hoarder.tell(receives);
      hoarder.await();
      hoarder.suspend();
    });
    expect_quiet(from_hoarder.receives);
  }

  void under_the_lock(const std::function<void()>& action) const {
    before_next_receive(device, [&] {
      action();
      return 0;
    });
    ok(spare.receive({}, 0));
  }

  Setting timeout{"DAPL_PEER_TIMEOUT_MS", std::to_string(kPeerTimeout.count())};
  Peer hoarder{kSender};
  Node node;
  Node other_node;
  DAT_SRQ_HANDLE queue = node.shared_queue();
  Endpoint from_hoarder = node.endpoint(rc_attributes(), queue);
  Endpoint from_other = node.endpoint(rc_attributes(), queue);
  Endpoint spare = node.sibling(from_hoarder);  // on its EVDs, so under the same lock
  ibv_context& device = *newest_queue_pair().context;
  Endpoint other = other_node.endpoint();
};

BOOST_AUTO_TEST_CASE(a_stopped_sender_leaves_shared_receives_for_others_and_loses_nothing) {
  constexpr unsigned kReceives = 8;
  Hoarded scene(kReceives);
  // More than there is room for, so that the hoarder's share is recalled, in vain.
  for (unsigned i = 0; i < kReceives; ++i) ok(scene.other.send({}, i));
  for (const auto end = Clock::now() + 3 * Hoarded::kPeerTimeout / 2; Clock::now() < end;) {
    expect_success(scene.from_other.receives, 1);
    ok(post_shared(scene.queue, {}, 1));
    expect_event(scene.other.requests, DAT_DTO_COMPLETION_EVENT);
    ok(scene.other.send({}, 0));
  }
  equal(scene.from_hoarder.state(), DAT_EP_STATE_CONNECTED);
  scene.hoarder.resume();
  for (unsigned i = 0; i < 2 * kReceives; ++i) ok(post_shared(scene.queue, {}, 1));
  for (unsigned i = 0; i < kReceives; ++i) expect_success(scene.from_hoarder.receives, 1);
}

BOOST_AUTO_TEST_CASE(a_stopped_sender_that_holds_the_last_receive_is_named_and_not_broken) {
  Hoarded scene(1);
  const std::string text = diagnostics_of([&] {
    ok(scene.other.send({}, 0));
    eventually([] { return lseek(STDERR_FILENO, 0, SEEK_CUR) > 0; });
  });
  expect_words(text, {"may be stopped", "shared receives"});
  ok(post_shared(scene.queue, {}, 1));
  expect_success(scene.from_other.receives, 1);
  expect_quiet(scene.from_hoarder.connection);
  scene.hoarder.resume();
  expect_success(scene.from_hoarder.receives, 1);
}

BOOST_AUTO_TEST_CASE(time_for_which_the_receiver_is_held_up_counts_against_no_sender) {
  const Hoarded scene(1);
  ok(scene.other.send({}, 0));
  expect_quiet(scene.from_other.receives);
  scene.under_the_lock([] { std::this_thread::sleep_for(3 * Hoarded::kPeerTimeout / 2); });
  expect_quiet(scene.from_hoarder.connection);
  scene.hoarder.resume();
  ok(post_shared(scene.queue, {}, 1));
  expect_success(scene.from_hoarder.receives, 1);
  expect_success(scene.from_other.receives, 1);
}

bool is_listening(const Address& address) {
  std::ostringstream wanted;
  wanted << std::hex << std::uppercase << address.port() << " 00000000:0000 0A";
  std::ifstream table("/proc/net/tcp");
  for (std::string line; std::getline(table, line);) {
    if (line.find(wanted.str()) != std::string::npos) return true;
  }
  return false;
}

// Accepts when told to, forks a child that outlives it, and waits to be killed.
void play_forking_acceptor(const Channel& test) {
  const Node node;
  const Listener listener = node.listen();
  test.tell(listener.contact);
  DAT_CR_HANDLE request = listener.next_request();
  test.notify();
  test.await();
  ok(node.endpoint().accept(request));
  const Address address = newest_listener();
  if (fork() == 0) {
    test.tell(address);
    while (!test.has_news()) std::this_thread::sleep_for(10ms);
    _exit(0);
  }
  std::this_thread::sleep_for(kPatience);
}
const Role kForkingAcceptor{"forking acceptor", play_forking_acceptor};

BOOST_AUTO_TEST_CASE(a_forked_child_does_not_keep_a_dead_acceptors_listener) {
  Peer acceptor(kForkingAcceptor);
  const Peer requester(kSender);
  requester.tell(acceptor.hear<Contact>());
  acceptor.await();
  requester.suspend();
  acceptor.notify();
  const auto address = acceptor.hear<Address>();
  require(is_listening(address), "the accept opened no listener");
  acceptor.kill();
  eventually([&] { return !is_listening(address); });
}

class SilentStray {
 public:
  explicit SilentStray(const Address& listener)
      : socket_(socket(listener.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    check(connect(socket_, &listener.any, listener.size()) == 0, "the stray could not connect");
  }
  SilentStray(const SilentStray&) = delete;
  ~SilentStray() { close(socket_); }

 private:
  int socket_;
};

// Gives the event that answers an rdma_cm connect.
rdma_cm_event_type connect_with_wrong_token(Address listener) {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0);
  const std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)> owner(id, rdma_destroy_ep);
  constexpr int kMilliseconds = 5000;
  require(rdma_resolve_addr(id, nullptr, &listener.any, kMilliseconds) == 0);
  require(rdma_resolve_route(id, kMilliseconds) == 0);
  ibv_qp_init_attr queues{};
  queues.qp_type = IBV_QPT_RC;
  queues.cap = {1, 1, 1, 1, 0};
  require(rdma_create_qp(id, nullptr, &queues) == 0);
  const std::uint64_t token = 1;
  rdma_conn_param request{};
  request.private_data = &token;
  request.private_data_len = sizeof token;
  rdma_connect(id, &request);
  require(id->event != nullptr, "the connect was never sent");
  return id->event->event;
}

BOOST_AUTO_TEST_CASE(strays_at_the_listener_of_an_accept_do_not_keep_the_requester_out) {
  const Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Peer requester(kSender);
  requester.tell(listener.contact);
  DAT_CR_HANDLE request = listener.next_request();
  requester.suspend();
  ok(endpoint.receive({}, 0));
  ok(endpoint.accept(request));

  const Address address = newest_listener();
  const SilentStray silent(address);
  equal(connect_with_wrong_token(address), RDMA_CM_EVENT_REJECTED);
  const auto start = Clock::now();
  requester.resume();
  expect_greeting(endpoint, requester);
  // The kernel drops a silent connection after ten seconds.
  check(Clock::now() - start < 5s, "the accept waited for the silent stray");
  check(!is_listening(address), "the listener outlived the accept");
}

// Steers this process's calls of rdma_connect while it lives.
struct ConnectHook {
  explicit ConnectHook(std::function<int()> action) { before_each_connect(std::move(action)); }
  ConnectHook(const ConnectHook&) = delete;
  ~ConnectHook() { before_each_connect(nullptr); }
};

BOOST_AUTO_TEST_CASE(a_requester_that_finds_the_listener_gone_is_given_another) {
  std::atomic<int> calls = 0;
  const ConnectHook hook([&] { return ++calls <= 2 ? ECONNREFUSED : 0; });
  Pair pair;
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  equal(calls.load(), 3);
}

BOOST_AUTO_TEST_CASE(a_port_that_always_refuses_breaks_the_connection_and_is_named) {
  const ConnectHook hook([] { return ECONNREFUSED; });
  const std::string text = diagnostics_of([] {
    const Pair pair;
    expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
    expect_event(pair.b.connection, DAT_CONNECTION_EVENT_BROKEN);
  });
  expect_words(text,
               {"connecting iWARP", std::to_string(newest_listener().port()).c_str(), "refused"});
}

// A second connection of a pair, whose rdma_connect is held up until `proceed` is set.
struct SlowConnect {
  SlowConnect() {
    expect_delivery(pair.left, pair.a, pair.right, pair.b);
    hook.emplace([this] {
      entered = true;
      for (const auto end = Clock::now() + 2 * kPatience; !proceed && Clock::now() < end;) {
        std::this_thread::sleep_for(1ms);
      }
      return 0;
    });
    join(requester, acceptor, pair.listener);
    eventually([this] { return entered.load(); });
  }
  SlowConnect(const SlowConnect&) = delete;
  ~SlowConnect() { proceed = true; }

  std::atomic<bool> entered = false;
  std::atomic<bool> proceed = false;
  Pair pair;
  Endpoint requester = pair.left.sibling(pair.a);
  Endpoint acceptor = pair.right.sibling(pair.b);
  std::optional<ConnectHook> hook;
};

BOOST_AUTO_TEST_CASE(a_connect_that_waits_in_the_driver_holds_up_no_other_connection) {
  SlowConnect scene;
  const auto start = Clock::now();
  expect_delivery(scene.pair.left, scene.pair.a, scene.pair.right, scene.pair.b);
  check(Clock::now() - start < kPatience, "the message waited for the connect");
  scene.proceed = true;
  expect_delivery(scene.pair.left, scene.requester, scene.pair.right, scene.acceptor);
}

BOOST_AUTO_TEST_CASE(the_listener_of_an_abandoned_accept_closes_by_itself) {
  const SlowConnect scene;
  const Address address = newest_listener();
  require(is_listening(address), "the accept opened no listener");
  ok(dat_ep_free(scene.acceptor.handle));
  eventually([&] { return !is_listening(address); });
}

BOOST_AUTO_TEST_CASE(a_free_that_waits_for_a_connect_holds_up_no_other_connection) {
  SlowConnect scene;
  std::jthread freeing([&] { dat_ep_free(scene.requester.handle); });
  // Nothing shows that the free has begun, so messages go for longer than it should take to.
  for (const auto end = Clock::now() + 300ms; Clock::now() < end;) {
    const auto start = Clock::now();
    ok(scene.pair.b.receive({}, 1));
    ok(scene.pair.a.send({}, 2));
    expect_success(scene.pair.a.requests, 2);
    expect_success(scene.pair.b.receives, 1);
    check(Clock::now() - start < 10s, "the message waited for the free");
  }
  scene.proceed = true;
}

// Is established, and is killed before iWARP has connected.
void play_doomed_requester(const Channel& test) {
  before_each_connect([] { return raise(SIGKILL); });
  const Node node;
  ok(node.endpoint().connect(test.hear<Contact>()));
  std::this_thread::sleep_for(kPatience);
}
const Role kDoomedRequester{"doomed requester", play_doomed_requester};

BOOST_AUTO_TEST_CASE(a_requester_that_dies_before_iwarp_connects_leaves_no_listener) {
  const Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Peer requester(kDoomedRequester);
  requester.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  ok(endpoint.send({}, 1));
  endpoint.expect_established();
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  expect_status(endpoint.requests, 1, DAT_DTO_ERR_FLUSHED);
  // It is kept for a moment, to refuse a request that is already on its way.
  eventually([] { return !is_listening(newest_listener()); });
}

BOOST_AUTO_TEST_CASE(no_reset_waits_for_an_acceptor_that_has_left) {
  const Pair pair;
  for (int round = 0; round < 40; ++round) {
    std::this_thread::sleep_for(round * 100us);
    const auto start = Clock::now();
    ok(pair.b.disconnect());
    for (const Endpoint& endpoint : {pair.b, pair.a}) {
      expect_event(endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      ok(dat_ep_reset(endpoint.handle));
    }
    // A request that is left unanswered takes ten seconds to fail.
    require(Clock::now() - start < 9s, "the requester waited for iWARP's timeout");
    join(pair.a, pair.b, pair.listener);
  }
}

BOOST_AUTO_TEST_CASE(a_refused_write_gets_its_error_although_a_read_response_failed_too) {
  Node left;
  Node right;
  const Endpoint target = right.endpoint();
  const Endpoint writer = left.endpoint();
  ibv_qp& queue_pair = newest_queue_pair();
  join(writer, target, right.listen());
  expect_delivery(left, writer, right, target);
  const Buffer source = left.buffer(64);
  const Buffer closed = right.buffer(64, kLocalRights);
  add_async_event(queue_pair, IBV_EVENT_QP_REQ_ERR);
  ok(writer.write(source.all(), closed.remote(), 1));
  expect_status(writer.requests, 1, DAT_DTO_ERR_REMOTE_ACCESS);
  expect_event(writer.connection, DAT_CONNECTION_EVENT_BROKEN);
}

BOOST_AUTO_TEST_CASE(the_drivers_sigpipe_never_reaches_the_program) {
  static std::atomic<int> delivered = 0;
  Pair pair;
  static_cast<void>(pair.left.endpoint());
  const auto previous = std::signal(SIGPIPE, [](int /*number*/) { ++delivered; });
  {
    const BrokenPipes broken;
    expect_delivery(pair.left, pair.a, pair.right, pair.b);
    const int by_posts = BrokenPipes::raised();
    ok(pair.a.disconnect());
    expect_ending(pair.a.connection);
    ok(dat_ep_free(pair.a.handle));
    check(by_posts > 0 && BrokenPipes::raised() > by_posts, "the driver was not called");
  }
  std::signal(SIGPIPE, previous);
  equal(delivered.load(), 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
