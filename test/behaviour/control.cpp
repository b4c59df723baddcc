// The calls of dapple/control.h.
#include <dapple/control.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(control)

DAT_UINT64 last_handshake(const Endpoint& endpoint) {
  DAT_UINT64 handshake = 0;
  ok(dapple_ud_last_handshake(endpoint.handle, &handshake));
  return handshake;
}

// An event loop on a direct CNO, and a UD endpoint elsewhere that sends to it.
struct Loop {
  explicit Loop(DAT_COUNT depth = kDepth) {
    DAT_CNO_HANDLE cno = nullptr;
    ok(dapple_cno_direct_create(node.ia, &descriptor, &cno));
    evd = node.evd(DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG, 2 * depth, cno);
    ok(dat_evd_disable(evd));
    receiver = node.sibling({nullptr, evd, evd, nullptr}, ud_attributes(depth));
    to_receiver = sender.import_address(receiver.export_address());
    source.data[0] = 1;
  }

  bool readable(std::chrono::milliseconds limit) const {
    pollfd watched{descriptor, POLLIN, 0};
    return ::poll(&watched, 1, static_cast<int>(limit.count())) == 1;
  }

  // The EVD is enabled before, and disabled after.
  Event sleep_until_event() const {
    for (const auto deadline = Clock::now() + kPatience; Clock::now() < deadline;) {
      require(readable(kPatience), "the descriptor did not become readable");
      ok(dat_evd_disable(evd));
      if (const std::optional<Event> event = dequeue(evd)) return *event;
      ok(dat_evd_enable(evd));
    }
    throw Failure("no event came", {});
  }

  void send() const { ok(sender.send_to(to_receiver, source.all(), 0, kSuppress)); }

  Node node;
  Node other;
  DAT_FD descriptor = -1;
  DAT_EVD_HANDLE evd = nullptr;
  Endpoint receiver;
  Endpoint sender = other.endpoint(ud_attributes());
  DAT_IB_ADDR_HANDLE to_receiver{};
  Buffer source = other.buffer(1);
  Buffer inbox = node.buffer(DAPPLE_UD_HEADER_SIZE + 1);
};

BOOST_AUTO_TEST_CASE(an_error_buffer_gets_the_cause_of_its_threads_failures) {
  const Node node;
  check(traits().has(DAPPLE_ATTR_CONTROL));
  const auto fail = [&] {
    DAT_EVD_HANDLE evd = nullptr;
    fails(dat_evd_create(node.ia, 1 << 30, nullptr, DAT_EVD_DTO_FLAG, &evd), DAT_INVALID_PARAMETER);
  };
  std::array<char, 16> text{};
  ok(dapple_set_error_buffer(node.ia, text.data(), 13));
  std::thread(fail).join();
  require(text[0] == '\0');
  fail();
  check(std::string_view(text.data()) == "an EVD holds", text.data());
  text = {};
  ok(dapple_set_error_buffer(node.ia, nullptr, 0));
  fail();
  require(text[0] == '\0');
  fails(dapple_set_error_buffer(node.pz, text.data(), text.size()), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(a_service_point_names_its_tcp_port) {
  const Node node;
  const Listener listener = node.listen();
  in_port_t port = 0;
  ok(dapple_sp_tcp_port(listener.psp, &port));
  equal(port, listener.contact.qualifier + 1000);
  fails(dapple_sp_tcp_port(listener.psp, nullptr), DAT_INVALID_PARAMETER);
  fails(dapple_sp_tcp_port(node.pz, &port), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(handshakes_are_told_apart_and_cancelled, *needs(Need::datagrams)) {
  const Node left;
  const Node right;
  const Endpoint a = left.endpoint(ud_attributes());
  const Endpoint b = right.endpoint(ud_attributes());
  const Listener listener = right.listen();
  const auto next_request = [&] {
    return expect_event(listener.requests, DAT_IB_UD_CONNECTION_REQUEST_EVENT).request().cr_handle;
  };
  std::array<DAT_UINT64, 3> numbers{};
  std::array<DAT_CR_HANDLE, 3> requests{};
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    ok(a.connect(listener.contact));
    numbers[i] = last_handshake(a);
    requests[i] = next_request();
  }
  ok(dapple_ud_cancel_handshake(a.handle, numbers[0]));
  ok(b.accept(requests[0]));
  expect_event(b.connection, DAT_IB_UD_CONNECTION_ERROR_EVENT);

  ok(dat_cr_reject(requests[2], 0, nullptr));
  equal(expect_event(a.connection, DAT_IB_UD_CONNECTION_REJECT_EVENT).extension().context.as_64,
        numbers[2]);
  ok(b.accept(requests[1]));
  constexpr auto kEstablished = DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
  equal(expect_event(a.connection, kEstablished).extension().context.as_64, numbers[1]);
  equal(expect_event(b.connection, kEstablished).extension().context.as_64, last_handshake(b));
  ok(dapple_ud_cancel_handshake(a.handle, numbers[1]));
  expect_quiet(a.connection);
  fails(dapple_ud_cancel_handshake(left.endpoint().handle, 1), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(a_direct_cno_wakes_for_every_event, *needs(Need::datagrams)) {
  const Loop loop;
  const Endpoint bystander = loop.node.endpoint(ud_attributes());
  for (std::uint64_t i = 0; i < 200; ++i) {
    ok(loop.receiver.receive(loop.inbox.all(), i));
    ok(dat_evd_enable(loop.evd));
    // A waiter takes the worker away from under the sleeper.
    if (i % 10 == 3) check(!wait_for(bystander.receives, 200us));
    if (i % 10 == 6) std::this_thread::sleep_for(4ms);
    loop.send();
    equal(loop.sleep_until_event().cookie(), i);
  }
  ok(dat_evd_enable(loop.evd));
  Event event;
  event.event_number = DAT_SOFTWARE_EVENT;
  ok(dat_evd_post_se(loop.evd, &event));
  check(loop.sleep_until_event().is(DAT_SOFTWARE_EVENT));

  eventually([&] {
    ok(dat_evd_disable(loop.evd));
    ok(dat_evd_enable(loop.evd));
    return !loop.readable(20ms);
  });
}

BOOST_AUTO_TEST_CASE(a_flood_ends_though_the_loop_is_busy_elsewhere, *needs(Need::shared_memory)) {
  Loop loop;
  const Buffer large = loop.other.buffer(traits().mtu());
  ok(loop.receiver.receive(loop.inbox.all(), 1));
  ok(dat_evd_enable(loop.evd));
  loop.send();
  for (std::uint64_t i = 0; i < 1000; ++i) {
    ok(loop.sender.send_to(loop.to_receiver, large.all(), i));
    expect_success(loop.sender.requests, i);
  }
  equal(loop.sleep_until_event().cookie(), 1);
  eventually([&] {
    check(!dequeue(loop.evd));
    DAPPLE_UD_DROPS drops{};
    ok(dapple_ud_query_drops(loop.receiver.handle, &drops));
    return drops.no_receive + drops.inbox_full == 1000;
  });
}

BOOST_AUTO_TEST_CASE(more_receives_than_an_inbox_holds_are_filled_with_no_call,
                     *needs(Need::datagrams)) {
  const Loop loop(600);
  ok(loop.receiver.receive(loop.inbox.all(), 1));
  ok(dat_evd_enable(loop.evd));
  loop.send();
  eventually([&] { return peek(loop.inbox.data[DAPPLE_UD_HEADER_SIZE]) == 1; });
}

BOOST_AUTO_TEST_CASE(a_connection_beside_a_direct_cno_moves_with_no_call, *needs(Need::datagrams)) {
  Loop loop;
  ok(dat_evd_enable(loop.evd));
  const Endpoint near =
      loop.node.sibling({nullptr, loop.evd, loop.evd, loop.node.evd(DAT_EVD_CONNECTION_FLAG)});
  const Endpoint far = loop.other.endpoint();
  join(far, near, loop.node.listen());
  ok(dat_evd_disable(loop.evd));
  ok(dat_evd_enable(loop.evd));
  ok(near.receive(loop.inbox.all(), 1));
  ok(far.send(loop.source.all(), 2));
  expect_success(far.requests, 2);
  equal(loop.sleep_until_event().cookie(), 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
