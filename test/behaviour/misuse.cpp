// Misuse is an error, not a crash.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(misuse)

// A call with one handle left open, and the kind that belongs there.
struct Call {
  DAT_HANDLE_TYPE kind;
  std::function<DAT_RETURN(DAT_HANDLE)> make;
  Where where = {};
};

// Every call that takes a handle first. The other arguments are good, and belong to `node`.
std::vector<Call> every_call(Node& node) {
  static DAT_HANDLE out;
  static DAT_COUNT count;
  static DAT_CONN_QUAL qualifier;
  static DAT_RMR_TRIPLET remote;
  static Event event;
  static union {
    DAT_EP_PARAM ep;
    DAT_EVD_PARAM evd;
    DAT_CNO_PARAM cno;
    DAT_LMR_PARAM lmr;
    DAT_RMR_PARAM rmr;
    DAT_PZ_PARAM pz;
    DAT_PSP_PARAM psp;
    DAT_RSP_PARAM rsp;
    DAT_CSP_PARAM csp;
    DAT_CR_PARAM cr;
    DAT_SRQ_PARAM srq;
  } query;
  static DAT_SRQ_ATTR depth{4, 1, 0};
  static Contact contact;
  contact = node.contact(node.free_qualifier());
  event.event_number = DAT_SOFTWARE_EVENT;
  DAT_PZ_HANDLE pz = node.pz;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_CR_FLAG);
  const Buffer buffer = node.buffer(64);
  using H = DAT_HANDLE;
  constexpr auto kIa = DAT_HANDLE_TYPE_IA;
  constexpr auto kPz = DAT_HANDLE_TYPE_PZ;
  constexpr auto kEp = DAT_HANDLE_TYPE_EP;
  constexpr auto kEvd = DAT_HANDLE_TYPE_EVD;
  constexpr auto kCno = DAT_HANDLE_TYPE_CNO;
  constexpr auto kSrq = DAT_HANDLE_TYPE_SRQ;
  constexpr auto kCr = DAT_HANDLE_TYPE_CR;
  return {
      {kIa, [](H h) { return dat_ia_query(h, &out, 0, nullptr, 0, nullptr); }},
      {kIa, [](H h) { return dat_ia_close(h, DAT_CLOSE_ABRUPT_FLAG); }},
      {kIa, [](H h) { return dat_pz_create(h, &out); }},
      {kIa, [](H h) { return dat_evd_create(h, 8, nullptr, DAT_EVD_DTO_FLAG, &out); }},
      {kIa, [](H h) { return dat_cno_create(h, {}, &out); }},
      {kIa, [](H h) { return dat_cno_fd_create(h, &count, &out); }},
      {kIa, [=](H h) { return create_lmr(h, pz, buffer.data, 8, &out); }},
      {kIa, [=](H h) { return dat_ep_create(h, pz, nullptr, nullptr, nullptr, nullptr, &out); }},
      {kIa, [=](H h) { return dat_srq_create(h, pz, &depth, &out); }},
      {kIa, [=](H h) { return dat_psp_create(h, contact.qualifier, evd, {}, &out); }},
      {kIa, [=](H h) { return dat_psp_create_any(h, &qualifier, evd, {}, &out); }},
      {kIa, [=](H h) { return dat_lmr_sync_rdma_read(h, buffer.all().data(), 1); }},
      {kIa, [=](H h) { return dat_lmr_sync_rdma_write(h, buffer.all().data(), 1); }},
      {kIa, [](H h) { return dapple_mem_alloc(h, 8, &out); }},
      {kPz, dat_pz_free},
      {kPz, [](H h) { return dat_pz_query(h, DAT_PZ_FIELD_ALL, &query.pz); }},
      {kPz, [](H h) { return dat_rmr_create(h, &out); }},
      {kPz, [](H h) { return dat_rmr_create_for_ep(h, &out); }},
      {kEvd, dat_evd_free},
      {kEvd, dat_evd_enable},
      {kEvd, dat_evd_disable},
      {kEvd, dat_evd_set_unwaitable},
      {kEvd, dat_evd_clear_unwaitable},
      {kEvd, [](H h) { return dat_evd_query(h, DAT_EVD_FIELD_ALL, &query.evd); }},
      {kEvd, [](H h) { return dat_evd_dequeue(h, &event); }},
      {kEvd, [](H h) { return dat_evd_wait(h, 0, 1, &event, &count); }},
      {kEvd, [](H h) { return dat_evd_post_se(h, &event); }},
      {kEvd, [](H h) { return dat_evd_resize(h, 8); }},
      {kEvd, [](H h) { return dat_evd_modify_cno(h, nullptr); }},
      {kCno, dat_cno_free},
      {kCno, [](H h) { return dat_cno_query(h, DAT_CNO_FIELD_ALL, &query.cno); }},
      {kCno, [](H h) { return dat_cno_wait(h, 0, &out); }},
      {kCno, [](H h) { return dat_cno_trigger(h, &out); }},
      {kCno, [](H h) { return dat_cno_modify_agent(h, {}); }},
      {kEp, dat_ep_free},
      {kEp, dat_ep_reset},
      {kEp, [](H h) { return dat_ep_query(h, DAT_EP_FIELD_ALL, &query.ep); }},
      {kEp, [](H h) { return dat_ep_modify(h, 0, &query.ep); }},
      {kEp, [](H h) { return dat_ep_get_status(h, nullptr, nullptr, nullptr); }},
      {kEp, [](H h) { return dat_ep_recv_query(h, &count, &count); }},
      {kEp, [](H h) { return dat_ep_set_watermark(h, 1, 1); }},
      {kEp, [](H h) { return dat_ep_dup_connect(h, h, 1000, 0, nullptr, {}); }},
      {kEp, [](H h) { return dat_ep_common_connect(h, contact.pointer(), 1000, 0, nullptr); }},
      {kEp, [](H h) { return dat_ep_post_send_with_invalidate(h, 0, nullptr, {}, {}, {}, 0); }},
      {kEp, [](H h) { return dat_ep_post_rdma_read_to_rmr(h, &remote, {}, &remote, {}); }},
      {kEp, [](H h) { return Endpoint{h}.connect(contact); }},
      {kEp, [](H h) { return Endpoint{h}.disconnect(); }},
      {kEp, [](H h) { return Endpoint{h}.send({}, 1); }},
      {kEp, [](H h) { return Endpoint{h}.receive({}, 1); }},
      {kEp, [](H h) { return Endpoint{h}.write({}, remote, 1); }},
      {kEp, [](H h) { return Endpoint{h}.read({}, remote, 1); }},
      {kEp, [](H h) { return Endpoint{h}.write_immediate({}, remote, 1, 1); }},
      {kEp, [](H h) { return Endpoint{h}.send_immediate({}, 1, 1); }},
      {kEp, [](H h) { return Endpoint{h}.send_to({}, {}, 1); }},
      {kEp, [=](H h) { return Endpoint{h}.fetch_add(buffer.segment(0, 8), remote, 1, 1); }},
      {kEp, [](H h) { return dapple_inject(h, "", 0, nullptr, nullptr); }},
      {kSrq, dat_srq_free},
      {kSrq, [](H h) { return dat_srq_query(h, DAT_SRQ_FIELD_ALL, &query.srq); }},
      {kSrq, [](H h) { return dat_srq_resize(h, 8); }},
      {kSrq, [](H h) { return dat_srq_set_lw(h, 1); }},
      {kSrq, [](H h) { return post_shared(h, {}, 1); }},
      {kCr, [](H h) { return dat_cr_query(h, DAT_CR_FIELD_ALL, &query.cr); }},
      {kCr, [](H h) { return dat_cr_accept(h, nullptr, 0, nullptr); }},
      {kCr, [](H h) { return dat_cr_reject(h, 0, nullptr); }},
      {kCr, [](H h) { return dat_cr_handoff(h, 1); }},
      {DAT_HANDLE_TYPE_LMR, dat_lmr_free},
      {DAT_HANDLE_TYPE_LMR, [](H h) { return dat_lmr_query(h, DAT_LMR_FIELD_ALL, &query.lmr); }},
      {DAT_HANDLE_TYPE_RMR, dat_rmr_free},
      {DAT_HANDLE_TYPE_RMR, [](H h) { return dat_rmr_query(h, DAT_RMR_FIELD_ALL, &query.rmr); }},
      {DAT_HANDLE_TYPE_PSP, dat_psp_free},
      {DAT_HANDLE_TYPE_PSP, [](H h) { return dat_psp_query(h, DAT_PSP_FIELD_ALL, &query.psp); }},
      {DAT_HANDLE_TYPE_RSP, dat_rsp_free},
      {DAT_HANDLE_TYPE_RSP, [](H h) { return dat_rsp_query(h, DAT_RSP_FIELD_ALL, &query.rsp); }},
      {DAT_HANDLE_TYPE_CSP, dat_csp_free},
      {DAT_HANDLE_TYPE_CSP, [](H h) { return dat_csp_query(h, DAT_CSP_FIELD_ALL, &query.csp); }},
  };
}

struct Object {
  DAT_HANDLE_TYPE kind;
  DAT_HANDLE handle;
  DAT_RETURN (*release)(DAT_HANDLE);
};

// One object of most kinds, each before those that it depends on.
std::vector<Object> some_objects(Node& node) {
  const Listener listener = node.listen();
  DAT_CNO_HANDLE cno = node.cno();
  DAT_SRQ_HANDLE queue = node.shared_queue();
  const Endpoint endpoint = node.endpoint(rc_attributes(), queue);
  const Buffer buffer = node.buffer(64);
  ok(dat_evd_modify_cno(endpoint.receives, cno));
  ok(post_shared(queue, buffer.all(), 1));
  ok(endpoint.connect(listener.contact));
  return {
      {DAT_HANDLE_TYPE_CR, listener.next_request(),
       [](DAT_HANDLE request) { return dat_cr_reject(request, 0, nullptr); }},
      {DAT_HANDLE_TYPE_PSP, listener.psp, dat_psp_free},
      {DAT_HANDLE_TYPE_EP, endpoint.handle, dat_ep_free},
      {DAT_HANDLE_TYPE_SRQ, queue, dat_srq_free},
      {DAT_HANDLE_TYPE_LMR, buffer.lmr, dat_lmr_free},
      {DAT_HANDLE_TYPE_EVD, listener.requests, dat_evd_free},
      {DAT_HANDLE_TYPE_EVD, endpoint.receives, dat_evd_free},
      {DAT_HANDLE_TYPE_EVD, endpoint.requests, dat_evd_free},
      {DAT_HANDLE_TYPE_EVD, endpoint.connection, dat_evd_free},
      {DAT_HANDLE_TYPE_CNO, cno, dat_cno_free},
      {DAT_HANDLE_TYPE_PZ, node.pz, dat_pz_free},
  };
}

void expect_invalid_everywhere(const std::vector<Call>& calls, DAT_HANDLE handle) {
  for (const Call& call : calls) fails(call.make(handle), DAT_INVALID_HANDLE, call.where);
  DAT_HANDLE_TYPE type{};
  DAT_CONTEXT context{};
  fails(dat_get_handle_type(handle, &type), DAT_INVALID_HANDLE);
  fails(dat_get_consumer_context(handle, &context), DAT_INVALID_HANDLE);
  fails(dat_set_consumer_context(handle, context), DAT_INVALID_HANDLE);
}

// Starts a wait in another thread, and returns once it has had time to fall asleep.
std::future<DAT_RETURN> start_waiting(DAT_EVD_HANDLE evd, pthread_t* thread = nullptr) {
  auto result = std::async(std::launch::async, [=] {
    if (thread != nullptr) *thread = pthread_self();
    Event event;
    DAT_COUNT more = 0;
    return dat_evd_wait(evd, timeout_of(kPatience), 1, &event, &more);
  });
  Event event;
  eventually([&] { return is(dat_evd_dequeue(evd, &event), DAT_INVALID_STATE); });
  std::this_thread::sleep_for(10ms);
  return result;
}

BOOST_AUTO_TEST_CASE(null_handles_are_refused) {
  Node node;
  expect_invalid_everywhere(every_call(node), nullptr);
}

BOOST_AUTO_TEST_CASE(handles_of_the_wrong_kind_are_refused, *needs(Need::shared_queues)) {
  Node node;
  const std::vector<Call> calls = every_call(node);
  std::vector<Object> objects = some_objects(node);
  objects.push_back({DAT_HANDLE_TYPE_IA, node.ia, nullptr});
  for (const Object& object : objects) {
    for (const Call& call : calls) {
      if (call.kind != object.kind) fails(call.make(object.handle), DAT_INVALID_HANDLE, call.where);
    }
  }
}

BOOST_AUTO_TEST_CASE(freed_handles_are_refused_even_after_new_objects_are_made,
                     *needs(Need::shared_queues)) {
  Node node;
  const std::vector<Call> calls = every_call(node);
  node.pz = node.zone();
  const std::vector<Object> objects = some_objects(node);
  for (const Object& object : objects) ok(object.release(object.handle));
  node.pz = node.zone();
  some_objects(node);
  for (const Object& object : objects) expect_invalid_everywhere(calls, object.handle);
}

BOOST_AUTO_TEST_CASE(a_freed_handle_is_used_again_but_only_after_4096_others,
                     *needs(Need::soft_device)) {
  const Node node;
  DAT_PZ_HANDLE first = node.zone();
  ok(dat_pz_free(first));
  int others = 0;
  for (DAT_PZ_HANDLE zone = node.zone(); zone != first; zone = node.zone()) {
    ok(dat_pz_free(zone));
    require(++others < 200'000, "the table of handles grows without end");
  }
  check(others >= 4096, "it came back after " + std::to_string(others));
}

BOOST_AUTO_TEST_CASE(handles_of_a_closed_adapter_are_refused, *needs(Need::shared_queues)) {
  Node node;
  const std::vector<Call> calls = every_call(node);
  Node closed;
  std::vector<Object> objects = some_objects(closed);
  objects.push_back({DAT_HANDLE_TYPE_IA, closed.ia, nullptr});
  ok(closed.close());
  for (const Object& object : objects) expect_invalid_everywhere(calls, object.handle);
}

BOOST_AUTO_TEST_CASE(handles_are_refused_after_the_last_adapter_closes,
                     *needs(Need::shared_queues)) {
  Node node;
  const std::vector<Object> objects = some_objects(node);
  ok(node.close());
  for (const Object& object : objects) fails(object.release(object.handle), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(handles_of_another_adapter_are_refused, *needs(Need::shared_queues)) {
  Node node;
  const Node other;
  const Endpoint evds = node.dispatchers();
  const DAT_EP_ATTR attributes = rc_attributes();
  DAT_SRQ_ATTR depth{4, 1, 0};
  DAT_HANDLE out = nullptr;
  DAT_CONN_QUAL qualifier = 0;
  fails(create_lmr(node.ia, other.pz, node.memory(8).data(), 8, &out), DAT_INVALID_HANDLE);
  fails(dat_srq_create(node.ia, other.pz, &depth, &out), DAT_INVALID_HANDLE);
  fails(dat_evd_create(node.ia, 8, other.cno(), DAT_EVD_DTO_FLAG, &out), DAT_INVALID_HANDLE);
  fails(dat_psp_create_any(node.ia, &qualifier, other.evd(DAT_EVD_CR_FLAG), {}, &out),
        DAT_INVALID_HANDLE);
  fails(dat_ep_create(node.ia, other.pz, evds.receives, evds.requests, evds.connection, nullptr,
                      &out),
        DAT_INVALID_HANDLE);
  fails(dat_ep_create(node.ia, node.pz, other.evd(DAT_EVD_DTO_FLAG), evds.requests, evds.connection,
                      nullptr, &out),
        DAT_INVALID_HANDLE);
  fails(dat_ep_create_with_srq(node.ia, node.pz, evds.receives, evds.requests, evds.connection,
                               other.shared_queue(), &attributes, &out),
        DAT_INVALID_HANDLE);
  const Listener listener = node.listen();
  ok(other.endpoint().connect(listener.contact));
  fails(other.endpoint().accept(listener.next_request()), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(frees_in_any_order_succeed_or_say_in_use, *needs(Need::shared_queues)) {
  std::mt19937 random(5);
  for (int round = 0; round < 10; ++round) {
    Node node;
    std::vector<Object> objects = some_objects(node);
    for (int tries = 0; !objects.empty(); ++tries) {
      require(tries < 1000, "something can never be freed");
      std::swap(objects[random() % objects.size()], objects.back());
      const DAT_RETURN result = objects.back().release(objects.back().handle);
      if (result == DAT_SUCCESS) {
        objects.pop_back();
      } else {
        fails(result, DAT_INVALID_STATE);
      }
    }
    ok(node.close(DAT_CLOSE_GRACEFUL_FLAG));
  }
}

BOOST_AUTO_TEST_CASE(freeing_a_dispatcher_aborts_its_waiter) {
  const Node node;
  for (const unsigned flags : {DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG}) {
    DAT_EVD_HANDLE evd = node.evd(flags);
    auto waiter = start_waiting(evd);
    ok(dat_evd_free(evd));
    fails(waiter.get(), DAT_ABORT);
  }
}

BOOST_AUTO_TEST_CASE(closing_the_last_adapter_aborts_every_waiter) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  join(endpoint, node.endpoint(), node.listen());
  auto notified = std::async(std::launch::async, [cno = node.cno()] {
    DAT_EVD_HANDLE evd = nullptr;
    return dat_cno_wait(cno, timeout_of(kPatience), &evd);
  });
  std::future<DAT_RETURN> waiters[] = {start_waiting(endpoint.receives),
                                       start_waiting(endpoint.requests), start_waiting(node.async)};
  std::this_thread::sleep_for(100ms);
  ok(node.close());
  for (auto& waiter : waiters) fails(waiter.get(), DAT_ABORT);
  fails(notified.get(), DAT_ABORT);
}

BOOST_AUTO_TEST_CASE(signals_during_a_wait_lose_nothing) {
  struct sigaction handler {};
  struct sigaction previous {};
  handler.sa_handler = [](int) {};
  sigaction(SIGUSR1, &handler, &previous);
  const Pair pair;
  ok(pair.b.receive({}, 1));
  pthread_t thread{};
  auto waiter = start_waiting(pair.b.receives, &thread);
  for (int i = 0; i < 20 && waiter.wait_for(2ms) == std::future_status::timeout; ++i) {
    pthread_kill(thread, SIGUSR1);
  }
  ok(pair.a.send({}, 2));
  const DAT_RETURN result = waiter.get();
  if (result != DAT_SUCCESS) {
    fails(result, DAT_INTERRUPTED_CALL);
    expect_success(pair.b.receives, 1);
  }
  expect_quiet(pair.b.receives);
  sigaction(SIGUSR1, &previous, nullptr);
}

BOOST_AUTO_TEST_CASE(the_providers_threads_take_no_signal) {
  const Pair pair;
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  // Any thread that has it unblocked would take it, and the process would die.
  kill(getpid(), SIGUSR2);
  std::this_thread::sleep_for(20ms);
  const timespec no_wait{};
  equal(sigtimedwait(&blocked, nullptr, &no_wait), SIGUSR2);
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

BOOST_AUTO_TEST_CASE(a_forked_child_has_no_handles_and_harms_nothing,
                     *needs(Need::threads_after_fork)) {
  Pair pair;
  const Buffer inherited = pair.right.patterned(4096, 1);
  const Buffer source = pair.left.patterned(4096, 2);
  const pid_t child = fork();
  if (child == 0) {
    set_reporter(nullptr);
    try {
      fails(pair.a.send({}, 1), DAT_INVALID_HANDLE);
      fails(dat_ep_free(pair.b.handle), DAT_INVALID_HANDLE);
      fails(dat_ia_close(pair.left.ia, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
      Pair own;
      expect_delivery(own.left, own.a, own.right, own.b);
      check(holds(inherited.bytes(), 1));
    } catch (const Failure& failure) {
      dprintf(STDOUT_FILENO, "forked child: %s\n", failure.what());
      _exit(1);
    }
    _exit(0);
  }
  ok(pair.b.receive(inherited.all(), 1));
  ok(pair.a.send(source.all(), 2, kSuppress));
  expect_success(pair.b.receives, 1);
  check(holds(inherited.bytes(), 2));
  equal(reap(child), 0);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
