// A device or its driver fails, on rxe0 or siw0.
#include <arpa/inet.h>

#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"
#include "verbs/driver.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(failures)

// The provider waits this long for each queue pair that does not flush.
constexpr auto kFlushLimit = 2s;

std::string name_of(const Contact& contact) {
  std::array<char, INET_ADDRSTRLEN> host{};
  inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in&>(contact.address).sin_addr, host.data(),
            host.size());
  return "the connection with " + std::string(host.data()) + " port " +
         std::to_string((contact.qualifier + 1000) % 65536);
}

void expect_everything_to_end(std::optional<ibv_event_type> event) {
  Pair pair;
  const Endpoint unconnected = pair.left.endpoint();
  ibv_context& device = *newest_queue_pair().context;
  std::optional<Endpoint> datagrams;
  if (traits().has(DAT_IB_ATTR_UD)) datagrams = pair.left.endpoint(ud_attributes());
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  const Segments bytes = pair.left.buffer(64).all();
  ok(pair.a.receive(bytes, 1));
  ok(pair.a.send(bytes, 2));  // for which the peer has no receive
  ok(unconnected.receive(bytes, 3));
  if (datagrams) ok(datagrams->receive(bytes, 4));

  const auto start = Clock::now();
  const DeviceFailure failure(device, event);
  expect_event(pair.left.async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
  expect_status(pair.a.receives, 1, DAT_DTO_ERR_FLUSHED);
  expect_status(pair.a.requests, 2, DAT_DTO_ERR_FLUSHED);
  expect_status(unconnected.receives, 3, DAT_DTO_ERR_FLUSHED);
  if (datagrams) {
    expect_status(datagrams->receives, 4, DAT_DTO_ERR_FLUSHED);
    expect_event(pair.left.async, DAT_ASYNC_ERROR_EP_BROKEN);
  }
  check(Clock::now() - start < kFlushLimit, "it waited for a dead device to flush");
  expect_ending(pair.b.connection);

  ok(pair.a.send(bytes, 5));
  expect_status(pair.a.requests, 5, DAT_DTO_ERR_FLUSHED);
  DAT_EP_HANDLE late = nullptr;
  check(dat_ep_create(pair.left.ia, pair.left.pz, pair.a.receives, pair.a.requests,
                      pair.a.connection, nullptr, &late) != DAT_SUCCESS,
        "a dead device made an endpoint");
  ok(unconnected.receive(bytes, 6));
  expect_words(diagnostics_of(
                   [&] { fails(unconnected.connect(pair.listener.contact), DAT_INTERNAL_ERROR); }),
               {"has failed or been removed"});
  ok(dat_ep_free(unconnected.handle));
  expect_status(unconnected.receives, 6, DAT_DTO_ERR_FLUSHED);
  expect_quiet(unconnected.receives);
  ok(pair.left.close());
}

BOOST_AUTO_TEST_CASE(a_fatal_error_ends_every_endpoint_and_flushes_its_work) {
  expect_everything_to_end(IBV_EVENT_DEVICE_FATAL);
}

BOOST_AUTO_TEST_CASE(so_does_a_failed_completion_queue) {
  expect_everything_to_end(IBV_EVENT_CQ_ERR);
}

BOOST_AUTO_TEST_CASE(so_does_the_removal_of_the_device) { expect_everything_to_end(std::nullopt); }

BOOST_AUTO_TEST_CASE(a_refused_post_is_logged_with_its_peer) {
  Pair pair;
  static_cast<void>(pair.left.endpoint());
  ibv_context& device = *newest_queue_pair().context;
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  const Segments bytes = pair.left.buffer(8).all();
  const std::string peer = name_of(pair.listener.contact);

  before_next_receive(device, [] { return EINVAL; });
  expect_words(diagnostics_of([&] { fails(pair.a.receive(bytes, 1), DAT_INTERNAL_ERROR); }),
               {"refused a post", peer.c_str(), "Invalid argument"});

  const DAT_RMR_TRIPLET target = pair.right.buffer(8).remote();
  refuse_next_request(device, EINVAL);
  const std::string text = diagnostics_of([&] {
    if (!traits().iwarp()) return fails(pair.a.write(bytes, target, 2), DAT_INTERNAL_ERROR);
    // There a refusal is how the driver says that the connection has ended.
    ok(pair.a.write(bytes, target, 2));
    expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
  });
  expect_words(text, {peer.c_str()});
}

BOOST_AUTO_TEST_CASE(a_broken_connection_is_logged_with_its_peer_and_cause) {
  Pair pair;
  ok(pair.a.receive(pair.left.buffer(8).all(), 1));
  const std::string text = diagnostics_of([&] {
    ok(pair.b.send(pair.right.buffer(64).all(), 2));
    expect_status(pair.a.receives, 1, DAT_DTO_ERR_LOCAL_LENGTH);
    expect_ending(pair.a.connection);
    expect_ending(pair.b.connection);
  });
  const std::string line = name_of(pair.listener.contact) + " broke: ";
  expect_words(text, {line.c_str(), traits().iwarp() ? "failed on siw0: " : "failed on rxe0: "});
}

// This send is never acknowledged, so the whole wait shows. iWARP's acknowledgements are in order.
BOOST_AUTO_TEST_CASE(a_disconnect_leaves_time_for_the_acknowledgement_that_it_overtook) {
  Pair pair;
  ok(pair.a.send(pair.left.buffer(8).all(), 1));
  const auto start = Clock::now();
  ok(pair.b.disconnect());
  expect_status(pair.a.requests, 1, DAT_DTO_ERR_FLUSHED);
  check(traits().iwarp() || Clock::now() - start >= 100ms, "the send was flushed at once");
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
