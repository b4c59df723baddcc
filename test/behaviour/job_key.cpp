// DAPL_JOB_KEY_FILE on every device. test/cm has the attacks on the handshake itself.
#include <sys/stat.h>

#include "support/datagrams.hpp"
#include "support/key_file.hpp"
#include "support/skips.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(job_key)

struct Keys {
  KeyFile ours{"the key of this job"};
  KeyFile theirs{"the key of another job"};
};

void expect_refusal(const Node& from, const Listener& listener) {
  const Endpoint endpoint = from.endpoint();
  ok(endpoint.connect(listener.contact, "stranger"));
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  check(!dequeue(listener.requests), "the consumer saw a stranger's request");
}

BOOST_FIXTURE_TEST_CASE(only_holders_of_the_key_connect, Keys) {
  const auto server = ours.open();
  const auto client = ours.open();
  const Node keyless;
  const Listener listener = server->listen();
  expect_refusal(keyless, listener);
  expect_refusal(*theirs.open(), listener);
  expect_refusal(*client, keyless.listen());

  const Endpoint active = client->endpoint();
  const Endpoint passive = server->endpoint();
  join(active, passive, listener);
  expect_delivery(*client, active, *server, passive);
  expect_delivery(*server, passive, *client, active);
}

void expect_no_adapter(const KeyFile& key) {
  std::string complaint;
  try {
    static_cast<void>(key.open());
  } catch (const Failure& failure) {
    complaint = failure.what();
  }
  check(complaint.find("DAT_INVALID_PARAMETER") != std::string::npos, "it opened: " + complaint);
}

BOOST_FIXTURE_TEST_CASE(a_key_that_others_can_read_opens_no_adapter, Keys) {
  require(chmod(ours.path().c_str(), 0644) == 0);
  expect_no_adapter(ours);
}

BOOST_FIXTURE_TEST_CASE(a_key_of_another_user_opens_no_adapter, Keys, *needs(Need::root)) {
  require(chown(ours.path().c_str(), 65'533, 0) == 0);
  expect_no_adapter(ours);
}

boost::unit_test::decorator::precondition needs_udp() {
  return skip_unless(
      [] { return traits().soft() || (traits().iwarp() && traits().has(DAT_IB_ATTR_UD)); },
      "the adapter itself carries datagrams, and knows no job key");
}

// Adapters with different keys share no memory either, so a stranger's datagrams all come by UDP.
BOOST_FIXTURE_TEST_CASE(datagrams_without_the_key_are_dropped_and_counted, Keys, *needs_udp()) {
  const auto server = ours.open();
  const Endpoint receiver = server->endpoint(ud_attributes());
  const Buffer inbox = server->buffer(40 + traits().mtu());
  const auto send = [&](Node& from, std::size_t size, std::uint64_t seed) {
    const Endpoint sender = from.endpoint(ud_attributes());
    const Buffer message = from.patterned(size, seed);
    ok(sender.send_to(sender.import_address(receiver.export_address()), message.all(), 0));
    expect_success(sender.requests, 0);
  };
  ok(receiver.receive(inbox.all(), 1));
  Node keyless;
  // The second is as long as a datagram with a tag.
  for (const std::size_t size : {1, 32}) send(keyless, size, 1);
  send(*theirs.open(), 100, 2);
  eventually(
      [&] { return !dequeue(receiver.receives) && drops_of(receiver).unauthenticated == 3; });

  send(*ours.open(), traits().mtu(), 3);
  equal(expect_success(receiver.receives, 1).length(), inbox.size);
  check(holds(inbox.bytes(40, traits().mtu()), 3));
  equal(drops_of(receiver).unauthenticated, 3);
  equal(drops_of(receiver).stray, 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
