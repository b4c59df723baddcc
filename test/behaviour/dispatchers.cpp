// Event dispatchers and notification objects.
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <atomic>
#include <future>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(dispatchers)

DAT_RETURN post_software(DAT_EVD_HANDLE evd, std::uintptr_t tag) {
  DAT_EVENT event{};
  event.event_number = DAT_SOFTWARE_EVENT;
  event.event_data.software_event_data.pointer = reinterpret_cast<void*>(tag);
  return dat_evd_post_se(evd, &event);
}

void expect_software(DAT_EVD_HANDLE evd, std::uintptr_t tag, Where where = {}) {
  const Event event = expect_event(evd, DAT_SOFTWARE_EVENT, where);
  equal(event.event_data.software_event_data.pointer, tag, where);
}

DAT_EVD_PARAM parameters_of(DAT_EVD_HANDLE evd) {
  DAT_EVD_PARAM parameters{};
  ok(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
  return parameters;
}

DAT_EVD_HANDLE notified_by(DAT_CNO_HANDLE cno, Where where = {}) {
  DAT_EVD_HANDLE evd = nullptr;
  const auto start = Clock::now();
  ok(dat_cno_wait(cno, timeout_of(kPatience), &evd), where);
  require(Clock::now() - start < kPatience, "the event did not wake the CNO", where);
  return evd;
}

void expect_no_notice(DAT_CNO_HANDLE cno, Where where = {}) {
  DAT_EVD_HANDLE evd = nullptr;
  fails(dat_cno_wait(cno, timeout_of(20ms), &evd), DAT_QUEUE_EMPTY, where);
  equal(evd, nullptr, where);
}

BOOST_AUTO_TEST_CASE(creation_checks_its_arguments) {
  const Node node;
  DAT_CNO_HANDLE cno = node.cno();
  const DAT_EVD_PARAM parameters = parameters_of(node.evd(kTransferEvents, 10, cno));
  equal(parameters.ia_handle, node.ia);
  equal(parameters.cno_handle, cno);
  equal(parameters.evd_flags, kTransferEvents);
  check(parameters.evd_qlen >= 10);
  equal(parameters.evd_state & 0xf, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);

  DAT_EVD_HANDLE evd = nullptr;
  fails(dat_evd_create(node.ia, 0, nullptr, DAT_EVD_DTO_FLAG, &evd), DAT_INVALID_PARAMETER);
  fails(dat_evd_create(node.ia, -1, nullptr, DAT_EVD_DTO_FLAG, &evd), DAT_INVALID_PARAMETER);
  fails(dat_evd_create(node.ia, 8, nullptr, DAT_EVD_DTO_FLAG, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_evd_create(node.ia, 8, node.pz, DAT_EVD_DTO_FLAG, &evd), DAT_INVALID_HANDLE);
  fails(dat_evd_query(node.async, DAT_EVD_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(an_empty_dispatcher_says_so) {
  const Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_DTO_FLAG, 8);
  Event event;
  DAT_COUNT more = -1;
  // Stock's dtest compares the whole value, so it must lack the error class.
  equal(dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY);
  fails(dat_evd_dequeue(node.async, &event), DAT_QUEUE_EMPTY);
  fails(dat_evd_wait(evd, 0, 1, &event, &more), DAT_TIMEOUT_EXPIRED);
  equal(more, 0);
  const auto start = Clock::now();
  fails(dat_evd_wait(evd, timeout_of(30ms), 1, &event, &more), DAT_TIMEOUT_EXPIRED);
  check(Clock::now() - start >= 30ms, "the wait ended early");

  fails(dat_evd_dequeue(evd, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_evd_wait(evd, 0, 1, nullptr, &more), DAT_INVALID_PARAMETER);
  fails(dat_evd_wait(evd, 0, 0, &event, &more), DAT_INVALID_PARAMETER);
  fails(dat_evd_wait(evd, 0, parameters_of(evd).evd_qlen + 1, &event, &more),
        DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(software_events_keep_order_through_a_resize) {
  const Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_SOFTWARE_FLAG, 4);
  const auto length = static_cast<std::uintptr_t>(parameters_of(evd).evd_qlen);
  for (std::uintptr_t i = 0; i < length; ++i) ok(post_software(evd, i));
  fails(post_software(evd, 99), DAT_QUEUE_FULL);
  expect_quiet(node.async);

  fails(dat_evd_resize(evd, 1), DAT_INVALID_STATE);
  fails(dat_evd_resize(evd, 0), DAT_INVALID_PARAMETER);
  ok(dat_evd_resize(evd, 100));
  check(parameters_of(evd).evd_qlen >= 100);
  for (std::uintptr_t i = length; i < 100; ++i) ok(post_software(evd, i));
  for (std::uintptr_t i = 0; i < 100; ++i) expect_software(evd, i);
  ok(dat_evd_resize(evd, 2));

  Event forged;
  forged.event_number = DAT_DTO_COMPLETION_EVENT;
  fails(dat_evd_post_se(evd, &forged), DAT_INVALID_PARAMETER);
  fails(dat_evd_post_se(evd, nullptr), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(a_threshold_wait_takes_one_of_enough_completions) {
  Pair pair;
  for (unsigned i = 0; i < 3; ++i) ok(pair.b.receive({}, i));
  for (unsigned i = 0; i < 2; ++i) ok(pair.a.send({}, i));
  expect_success(pair.a.requests, 0);
  expect_success(pair.a.requests, 1);
  Event event;
  DAT_COUNT more = 0;
  eventually([&] {
    fails(dat_evd_wait(pair.b.receives, 1000, 3, &event, &more), DAT_TIMEOUT_EXPIRED);
    return more == 2;
  });
  auto third = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(30ms);
    ok(pair.a.send({}, 2));
  });
  ok(dat_evd_wait(pair.b.receives, timeout_of(kPatience), 3, &event, &more));
  third.get();
  equal(event.cookie(), 0);
  equal(more, 2);
}

BOOST_AUTO_TEST_CASE(a_waiter_owns_its_dispatcher_until_it_is_made_unwaitable) {
  const Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_SOFTWARE_FLAG);
  auto waiter = std::async(std::launch::async, [&] {
    Event event;
    DAT_COUNT more = 0;
    return dat_evd_wait(evd, timeout_of(kPatience), 1, &event, &more);
  });
  Event event;
  DAT_COUNT more = 0;
  eventually([&] { return is(dat_evd_dequeue(evd, &event), DAT_INVALID_STATE); });
  fails(dat_evd_wait(evd, 0, 1, &event, &more), DAT_INVALID_STATE);

  ok(dat_evd_set_unwaitable(evd));
  fails(waiter.get(), DAT_INVALID_STATE);
  check((parameters_of(evd).evd_state & DAT_EVD_STATE_UNWAITABLE) != 0);
  ok(post_software(evd, 1));
  ok(post_software(evd, 2));
  fails(dat_evd_wait(evd, 0, 1, &event, &more), DAT_INVALID_STATE);
  check(dequeue(evd).has_value());
  ok(dat_evd_clear_unwaitable(evd));
  expect_software(evd, 2);
}

BOOST_AUTO_TEST_CASE(an_overflow_is_reported_once_and_loses_nothing) {
  Node node;
  Endpoint small = node.dispatchers();
  small.receives = node.evd(DAT_EVD_DTO_FLAG, 2);
  small = node.sibling(small);
  const Endpoint sender = node.endpoint();
  join(sender, small, node.listen());
  for (unsigned i = 0; i < 40; ++i) ok(small.receive({}, i));
  for (unsigned i = 0; i < 40; ++i) ok(sender.send({}, i));
  for (unsigned i = 0; i < 40; ++i) expect_success(sender.requests, i);
  // Ending the connection makes every device hand over all that it holds.
  ok(sender.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  expect_ending(small.connection);

  const Event overflow = expect_event(node.async, DAT_ASYNC_ERROR_EVD_OVERFLOW);
  equal(overflow.async().dat_handle, small.receives);
  equal(overflow.async().reason, DAT_EVD_OVERFLOW_ERROR);
  for (unsigned i = 0; i < 40; ++i) expect_success(small.receives, i);
  expect_quiet(node.async);
}

BOOST_AUTO_TEST_CASE(one_dispatcher_takes_every_kind_of_event_in_order) {
  Node client;
  Node server;
  DAT_EVD_HANDLE all = server.evd(kTransferEvents | DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG |
                                  DAT_EVD_SOFTWARE_FLAG);
  Listener listener{nullptr, all, server.contact(0)};
  ok(dat_psp_create_any(server.ia, &listener.contact.qualifier, all, DAT_PSP_CONSUMER_FLAG,
                        &listener.psp));
  const Endpoint passive = server.sibling({nullptr, all, all, all});
  const Endpoint active = client.endpoint();
  join(active, passive, listener);
  expect_delivery(client, active, server, passive);

  ok(post_software(all, 1));
  for (unsigned i = 0; i < 3; ++i) ok(passive.receive({}, i));
  ok(active.disconnect());
  eventually([&] { return passive.state() == DAT_EP_STATE_DISCONNECTED; });
  ok(post_software(all, 2));
  expect_software(all, 1);
  for (unsigned i = 0; i < 3; ++i) expect_status(all, i, DAT_DTO_ERR_FLUSHED);
  expect_event(all, DAT_CONNECTION_EVENT_DISCONNECTED);
  expect_software(all, 2);
}

BOOST_AUTO_TEST_CASE(a_dispatcher_is_freed_only_when_unused) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  const Listener listener = node.listen();
  const auto all = {endpoint.receives, endpoint.requests, endpoint.connection, listener.requests};
  for (DAT_EVD_HANDLE evd : all) fails(dat_evd_free(evd), DAT_INVALID_STATE);
  ok(dat_ep_free(endpoint.handle));
  ok(dat_psp_free(listener.psp));
  for (DAT_EVD_HANDLE evd : all) ok(dat_evd_free(evd));
}

BOOST_AUTO_TEST_CASE(a_cno_names_the_dispatcher_that_has_an_event) {
  Pair pair;
  DAT_CNO_HANDLE cno = pair.right.cno();
  DAT_CNO_PARAM parameters{};
  ok(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, pair.right.ia);
  equal(parameters.proxy_type, DAT_PROXY_TYPE_NONE);
  ok(dat_evd_modify_cno(pair.b.receives, cno));
  ok(dat_evd_modify_cno(pair.b.connection, cno));
  expect_no_notice(cno);

  for (unsigned i = 0; i < 5; ++i) {
    ok(pair.b.receive({}, i));
    auto sender = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(i * 5ms);
      ok(pair.a.send({}, i, kSuppress));
    });
    equal(notified_by(cno), pair.b.receives);
    sender.get();
    equal(dequeue(pair.b.receives).value().cookie(), i);
  }
  ok(pair.a.disconnect());
  equal(notified_by(cno), pair.b.connection);

  fails(dat_cno_free(cno), DAT_INVALID_STATE);
  fails(dat_evd_modify_cno(pair.a.receives, cno), DAT_INVALID_HANDLE);
  ok(dat_evd_modify_cno(pair.b.receives, nullptr));
  ok(dat_evd_modify_cno(pair.b.connection, nullptr));
  ok(dat_cno_free(cno));
}

BOOST_AUTO_TEST_CASE(a_disabled_dispatcher_does_not_notify) {
  const Node node;
  DAT_CNO_HANDLE cno = node.cno();
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_SOFTWARE_FLAG, 8, cno);
  ok(dat_evd_disable(evd));
  check((parameters_of(evd).evd_state & DAT_EVD_STATE_DISABLED) != 0);
  ok(post_software(evd, 1));
  expect_no_notice(cno);
  expect_software(evd, 1);
  ok(dat_evd_enable(evd));
  ok(post_software(evd, 2));
  equal(notified_by(cno), evd);
}

BOOST_AUTO_TEST_CASE(a_proxy_agent_is_called_with_no_dat_call) {
  std::atomic<DAT_EVD_HANDLE> called_for = nullptr;
  Pair pair;
  const DAT_OS_WAIT_PROXY_AGENT agent{&called_for, [](DAT_PVOID data, DAT_EVD_HANDLE evd) {
                                        *static_cast<std::atomic<DAT_EVD_HANDLE>*>(data) = evd;
                                      }};
  DAT_CNO_HANDLE cno = nullptr;
  ok(dat_cno_create(pair.right.ia, agent, &cno));
  DAT_CNO_PARAM parameters{};
  ok(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
  equal(parameters.proxy_type, DAT_PROXY_TYPE_AGENT);
  equal(parameters.proxy.agent.instance_data, &called_for);
  ok(dat_evd_modify_cno(pair.b.receives, cno));
  for (unsigned i = 0; i < 2; ++i) {
    ok(pair.b.receive({}, i));
    ok(pair.a.send({}, i));
    eventually([&] { return called_for.load() != nullptr; });
    equal(called_for.exchange(nullptr), pair.b.receives);
    equal(dequeue(pair.b.receives).value().cookie(), i);
    ok(dat_cno_modify_agent(cno, agent));
  }
}

BOOST_AUTO_TEST_CASE(an_agent_may_wait_for_completions_and_connection_events,
                     *needs(Need::waiting_sends)) {
  struct Script {
    Endpoint endpoint;
    std::atomic<int> step = 0;
  } script;
  Pair pair;
  script.endpoint = pair.b;
  const auto agent = [](DAT_PVOID data, DAT_EVD_HANDLE /*evd*/) {
    Script& own = *static_cast<Script*>(data);
    const auto waits = [&own](DAT_EVD_HANDLE evd, std::chrono::microseconds limit,
                              DAT_RETURN_TYPE result) {
      DAT_EVENT event;
      DAT_COUNT more = 0;
      if (DAT_GET_TYPE(dat_evd_wait(evd, timeout_of(limit), 1, &event, &more)) == result)
        ++own.step;
    };
    waits(own.endpoint.connection, 2ms, DAT_TIMEOUT_EXPIRED);
    waits(own.endpoint.requests, 2 * kPatience, DAT_SUCCESS);
    waits(own.endpoint.connection, 2 * kPatience, DAT_SUCCESS);
  };
  DAT_CNO_HANDLE cno = nullptr;
  ok(dat_cno_create(pair.right.ia, {&script, agent}, &cno));
  ok(dat_evd_modify_cno(pair.b.receives, cno));
  ok(pair.b.receive({}, 1));
  ok(pair.a.send({}, 1));
  eventually([&] { return script.step == 1; });
  ok(pair.b.send({}, 2));
  std::this_thread::sleep_for(20ms);  // so that the send has to wait for its receive
  ok(pair.a.receive({}, 2));
  DAT_EVD_HANDLE unrelated = pair.right.evd(kTransferEvents);
  for (const auto deadline = Clock::now() + kPatience; script.step != 2;) {
    require(!dequeue(unrelated) && Clock::now() < deadline, "a poller starved the agent");
  }
  ok(pair.a.disconnect());
  eventually([&] { return script.step == 3; });
}

void play_idle_requester(const Channel& test) {
  const Node node;
  ok(node.endpoint().connect(test.hear<Contact>()));
  test.await();
}
const Role kIdleRequester{"idle requester", play_idle_requester};

void expect_a_polling_agent_to_hear_the_end(bool during_an_accept) {
  struct Script {
    Endpoint endpoint;
    std::atomic<int> step = 0;
  } script;
  Pair pair;
  script.endpoint = pair.b;
  const auto agent = [](DAT_PVOID data, DAT_EVD_HANDLE /*evd*/) {
    Script& own = *static_cast<Script*>(data);
    for (const auto deadline = Clock::now() + 2 * kPatience;
         own.step < 3 && Clock::now() < deadline;) {
      // A message, a flush, and the end of the connection.
      DAT_EVD_HANDLE next = own.step < 2 ? own.endpoint.receives : own.endpoint.connection;
      DAT_EVENT event;
      if (dat_evd_dequeue(next, &event) == DAT_SUCCESS) ++own.step;
    }
  };
  DAT_CNO_HANDLE cno = nullptr;
  ok(dat_cno_create(pair.right.ia, {&script, agent}, &cno));
  ok(dat_evd_modify_cno(pair.b.receives, cno));
  for (unsigned i = 0; i < 2; ++i) ok(pair.b.receive({}, i));
  std::optional<Peer> requester;
  if (during_an_accept) {
    requester.emplace(kIdleRequester).tell(pair.listener.contact);
    DAT_CR_HANDLE request = pair.listener.next_request();
    requester->suspend();
    ok(pair.right.endpoint().accept(request));
  }
  ok(pair.a.send({}, 1));
  eventually([&] { return script.step == 1; });
  ok(pair.a.disconnect());
  eventually([&] { return script.step == 3; });
}

BOOST_AUTO_TEST_CASE(an_agent_that_polls_hears_of_its_peers_end) {
  expect_a_polling_agent_to_hear_the_end(false);
}

BOOST_AUTO_TEST_CASE(an_agent_that_polls_hears_of_it_during_an_accept_too) {
  expect_a_polling_agent_to_hear_the_end(true);
}

BOOST_AUTO_TEST_CASE(a_cno_descriptor_works_with_epoll) {
  Pair pair;
  DAT_FD descriptor = -1;
  DAT_CNO_HANDLE cno = nullptr;
  fails(dat_cno_fd_create(pair.right.ia, nullptr, &cno), DAT_INVALID_PARAMETER);
  ok(dat_cno_fd_create(pair.right.ia, &descriptor, &cno));
  check((fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0);
  DAT_CNO_PARAM parameters{};
  ok(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
  equal(parameters.proxy_type, DAT_PROXY_TYPE_FD);
  equal(parameters.proxy.fd, descriptor);
  ok(dat_evd_modify_cno(pair.b.receives, cno));

  const int poller = epoll_create1(EPOLL_CLOEXEC);
  epoll_event entry{EPOLLIN, {}};
  require(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &entry) == 0);
  for (unsigned i = 0; i < 20; ++i) {
    equal(epoll_wait(poller, &entry, 1, 0), 0);
    ok(pair.b.receive({}, i));
    ok(pair.a.send({}, i));
    require(epoll_wait(poller, &entry, 1, 20'000) == 1, "the descriptor never became readable");
    DAT_EVD_HANDLE evd = nullptr;
    ok(i % 2 == 0 ? dat_cno_trigger(cno, &evd) : dat_cno_wait(cno, 0, &evd));
    equal(evd, pair.b.receives);
    equal(dequeue(evd).value().cookie(), i);
    check(!dequeue(evd));
    expect_success(pair.a.requests, i);
  }
  close(poller);
  DAT_EVD_HANDLE none = nullptr;
  fails(dat_cno_trigger(cno, &none), DAT_QUEUE_EMPTY);
  ok(dat_evd_modify_cno(pair.b.receives, nullptr));
  ok(dat_cno_free(cno));
}

BOOST_AUTO_TEST_CASE(a_solicited_wait_sleeps_through_ordinary_messages) {
  DAT_EP_ATTR attributes = rc_attributes();
  attributes.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
  Pair pair(attributes);
  ok(pair.b.receive({}, 1));
  ok(pair.b.receive({}, 2));
  auto waiter = std::async(std::launch::async, [&] { return next_event(pair.b.receives); });
  eventually([&] {
    Event event;
    return is(dat_evd_dequeue(pair.b.receives, &event), DAT_INVALID_STATE);
  });
  ok(pair.a.send({}, 1));
  expect_success(pair.a.requests, 1);
  // Verbs completions do not say whether they were solicited, so those devices may wake early.
  if (traits().soft()) check(waiter.wait_for(50ms) == std::future_status::timeout);
  ok(pair.a.send({}, 2, DAT_COMPLETION_SOLICITED_WAIT_FLAG));
  equal(waiter.get().cookie(), 1);
  equal(poll_event(pair.b.receives).cookie(), 2);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
