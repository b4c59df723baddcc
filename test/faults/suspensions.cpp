// Peers that are stopped are not dead, and hold up nobody. Those that are dead get a line.
#include <algorithm>
#include <deque>
#include <utility>

#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(suspensions)

// More than two sockets can hold.
std::size_t flood_size() { return traits().soft() ? 32 * kMiB : 2 * kMiB; }

void play_sink(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const Buffer inbox = node.buffer(flood_size());
  ok(endpoint.receive({}, 0));
  ok(endpoint.receive(inbox.all(), 1));
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  expect_success(endpoint.receives, 0);
  test.notify();
  test.await();
  expect_success(endpoint.receives, 1);
  require(holds(inbox.bytes(), 1));
  test.await();
}
const Role kSink{"sink", play_sink};

BOOST_AUTO_TEST_CASE(a_peer_may_stay_stopped_with_its_socket_full) {
  const Setting timeout("DAPL_PEER_TIMEOUT_MS", "500");
  Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Buffer message = node.patterned(flood_size(), 1);
  Peer peer(kSink);
  peer.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  ok(endpoint.send({}, 0));
  expect_success(endpoint.requests, 0);
  peer.await();
  peer.suspend();
  ok(endpoint.send(message.all(), 1));
  require(!wait_for(endpoint.connection, 3s), "the connection ended");
  peer.resume();
  peer.notify();
  expect_success(endpoint.requests, 1);
  peer.notify();
  peer.finish();
}

constexpr DAT_COUNT kNumbered = 600;  // more than an inbox holds
constexpr std::size_t kNumberedSize = DAPPLE_UD_HEADER_SIZE + 8;

void expect_number(const Endpoint& endpoint, const Buffer& inbox, std::uint64_t number) {
  expect_success(endpoint.receives, number);
  const std::size_t at = number * kNumberedSize + DAPPLE_UD_HEADER_SIZE;
  require(inbox.word(at / 8) == number, "a datagram is missing, or out of order");
}

void play_addressee(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.sibling(node.dispatchers(kNumbered), ud_attributes(kNumbered));
  const Buffer inbox = node.buffer(kNumbered * kNumberedSize);
  for (std::uint64_t i = 0; i < kNumbered; ++i) {
    ok(endpoint.receive(inbox.part(i * kNumberedSize, kNumberedSize), i));
  }
  test.tell(endpoint.export_address());
  test.await();
  for (std::uint64_t i = 0; i < kNumbered; ++i) expect_number(endpoint, inbox, i);
}
const Role kAddressee{"addressee", play_addressee};

BOOST_AUTO_TEST_CASE(datagrams_to_stopped_peers_hold_up_no_others_and_keep_their_order,
                     *needs(Need::shared_memory)) {
  Node node;
  Node healthy_node;
  const Endpoint sender = node.endpoint(ud_attributes());
  const Endpoint healthy = healthy_node.endpoint(ud_attributes());
  const Buffer outbox = node.buffer(traits().mtu());
  const Buffer inbox = healthy_node.buffer(kNumbered * kNumberedSize);
  std::deque<Peer> stopped;
  std::vector<DAT_IB_ADDR_HANDLE> handles;
  for (int i = 0; i < 16; ++i) stopped.emplace_back(kAddressee);
  for (const Peer& peer : stopped) {
    handles.push_back(sender.import_address(peer.hear<DAPPLE_UD_ADDRESS>()));
    peer.suspend();
  }
  handles.push_back(sender.import_address(healthy.export_address()));

  for (std::uint64_t i = 0; i < kNumbered; ++i) {
    outbox.word() = i;
    ok(healthy.receive(inbox.part(i * kNumberedSize, kNumberedSize), i));
    for (const DAT_IB_ADDR_HANDLE& handle : handles) {
      ok(sender.send_to(handle, outbox.part(0, 8), i));
      require(dequeue(sender.requests).has_value(), "a send had to wait");
    }
    expect_number(healthy, inbox, i);
  }
  // Only so much is kept for a peer that is stopped.
  const std::size_t heap = heap_bytes();
  for (std::size_t sent = 0; sent < 16 * kMiB; sent += outbox.size) {
    ok(sender.send_to(handles.front(), outbox.all(), 0));
    expect_success(sender.requests, 0);
  }
  check(heap_bytes() < heap + 4 * kMiB, "the sender kept it all");
  for (Peer& peer : stopped) {
    peer.resume();
    peer.notify();
    peer.finish();
  }
}

constexpr std::size_t kWriters = 4;
constexpr std::uint64_t kEach = 900;  // all of which a sender can keep
constexpr std::size_t kLong = kKiB;

// Sends its number and a count at both ends of each datagram, flat out.
void play_writer(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint(ud_attributes());
  const Buffer outbox = node.buffer(kLong);
  const DAT_IB_ADDR_HANDLE handle = endpoint.import_address(test.hear<DAPPLE_UD_ADDRESS>());
  test.notify();
  const auto number = test.hear<std::uint64_t>();
  for (std::uint64_t i = 0; i < kEach; ++i) {
    outbox.word() = outbox.word(kLong / 8 - 1) = number * kEach + i;
    ok(endpoint.send_to(handle, outbox.all(), i));
    expect_success(endpoint.requests, i);
  }
  test.await();
}
const Role kWriter{"writer", play_writer};

BOOST_AUTO_TEST_CASE(senders_that_are_stopped_at_any_moment_lose_and_mix_no_datagram,
                     *needs(Need::shared_memory)) {
  constexpr DAT_COUNT kAll = kWriters * kEach;
  constexpr std::size_t kRoom = DAPPLE_UD_HEADER_SIZE + kLong;
  Node node;
  const Endpoint endpoint = node.sibling(node.dispatchers(kAll), ud_attributes(kAll));
  const Buffer inbox = node.buffer(kAll * kRoom);
  for (std::uint64_t i = 0; i < kAll; ++i) ok(endpoint.receive(inbox.part(i * kRoom, kRoom), i));
  std::deque<Peer> writers;
  while (writers.size() < kWriters) writers.emplace_back(kWriter).tell(endpoint.export_address());
  for (const Peer& writer : writers) writer.await();
  for (std::uint64_t i = 0; i < kWriters; ++i) writers[i].tell(i);

  std::array<std::uint64_t, kWriters> counts{};
  const Peer* stopped = nullptr;
  for (std::uint64_t i = 0; i < kAll; ++i) {
    std::optional<Event> event = dequeue(endpoint.receives);
    if (stopped != nullptr && (!event || i % 100 == 0)) std::exchange(stopped, nullptr)->resume();
    if (!event) event = next_event(endpoint.receives);
    if (i % 100 == 0) (stopped = &writers[i / 100 % kWriters])->suspend();
    const std::size_t first = (event->cookie() * kRoom + DAPPLE_UD_HEADER_SIZE) / 8;
    const std::uint64_t stamp = inbox.word(first);
    require(stamp == inbox.word(first + kLong / 8 - 1), "two datagrams are mixed");
    require(stamp % kEach == counts.at(stamp / kEach)++, "a datagram is missing, or out of order");
  }
  for (Peer& writer : writers) {
    writer.resume();
    writer.notify();
    writer.finish();
  }
}

constexpr int kConnections = 3;

// Connects, sends on each connection, and ends them in each of the three ways if it is told to.
void play_leaver(const Channel& test) {
  const Node node;
  const auto contact = test.hear<Contact>();
  std::vector<Endpoint> endpoints;
  for (int i = 0; i < kConnections; ++i) {
    const Endpoint& endpoint = endpoints.emplace_back(node.endpoint());
    ok(endpoint.connect(contact));
    endpoint.expect_established();
    ok(endpoint.send({}, 0));
    expect_success(endpoint.requests, 0);
  }
  test.notify();
  test.await();
  ok(endpoints[0].disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  expect_ending(endpoints[0].connection);
  ok(dat_ep_free(endpoints[1].handle));
}
const Role kLeaver{"leaver", play_leaver};

BOOST_AUTO_TEST_CASE(a_peer_that_dies_is_named_and_one_that_disconnects_is_not) {
  for (const bool dies : {true, false}) {
    const Node node;
    const Listener listener = node.listen();
    Peer peer(kLeaver);
    const std::string name =
        traits().soft() ? "process " + std::to_string(peer.pid()) + " at " : " port ";
    peer.tell(listener.contact);
    std::vector<Endpoint> endpoints;
    for (int i = 0; i < kConnections; ++i) {
      const Endpoint& endpoint = endpoints.emplace_back(node.endpoint());
      ok(endpoint.receive({}, 0));
      ok(endpoint.accept(listener.next_request()));
      endpoint.expect_established();
      expect_success(endpoint.receives, 0);
    }
    peer.await();
    const std::string text = diagnostics_of([&] {
      dies ? peer.kill() : peer.notify();
      for (const Endpoint& endpoint : endpoints) expect_ending(endpoint.connection);
    });
    if (dies) {
      expect_words(text, {name.c_str(), "went away without disconnecting"});
      // On verbs nothing tells which connections lead to the same process.
      equal(std::ranges::count(text, '\n'), traits().soft() ? 1 : kConnections);
    } else {
      check(text.empty(), text);
      peer.finish();
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
