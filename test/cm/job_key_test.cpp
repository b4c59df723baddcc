// Handshakes with a job key: between managers, and with a scripted peer that has no key.
#include "base/rate_limit.hpp"
#include "cm/socket/handshake.hpp"
#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(job_key_tests)

constexpr std::size_t kGreeting = 36 + 32;

Options keyed(std::string_view secret = "the key of this job") {
  Options options{loopback()};
  options.job_key = std::make_shared<const JobKey>(bytes(secret));
  return options;
}

// Its tag was worked out with Python's hmac module, from the specification.
std::string known_hello() {
  return from_hex("000a 0006") + std::string(32, 'n') +
         from_hex("edff4847fb556b12661f250d8e19cf1e0135f3e2363fda3f208f1131d84fba02");
}

void give(Handshake& handshake, std::string input, std::size_t piece = 4096) {
  while (!input.empty() && handshake.stage() < Stage::established) {
    const std::span<std::byte> space = handshake.input_space();
    const std::size_t count = std::min({piece, space.size(), input.size()});
    std::copy_n(bytes(input).begin(), count, space.begin());
    input.erase(0, count);
    handshake.received(count);
  }
}

// Both sides of a handshake, whose five messages each pass through `carry`.
struct Exchange {
  using Carry = std::function<std::string(std::size_t index, const std::string& message)>;

  explicit Exchange(const Carry& carry, std::size_t piece = 4096) {
    requester.start({}, {});
    for (std::size_t index = 0; index < 5; ++index) {
      Handshake& from = index % 2 == 0 ? requester : acceptor;
      Handshake& to = index % 2 == 0 ? acceptor : requester;
      if (acceptor.stage() == Stage::awaiting_answer) {
        offered = true;
        acceptor.accept(acceptor_qp, bytes(reply_data), {}, 1);
      }
      messages.push_back(text(from.take_output()));
      give(to, carry(index, messages.back()), piece);
    }
  }

  const Options options = keyed();
  const std::string request_data = pattern(256);
  const std::string reply_data = pattern(200);
  RecordingQueuePair requester_qp{2};
  RecordingQueuePair acceptor_qp{1};
  Handshake requester{DeviceKind::verbs,    requester_qp, {42}, bytes(request_data), 1,
                      options.job_key.get()};
  Handshake acceptor{DeviceKind::verbs, {}, options.job_key.get()};
  std::vector<std::string> messages;
  bool offered = false;
};

std::string unchanged(std::size_t /*index*/, const std::string& message) { return message; }

// What must not have happened if the message with this index was not the genuine one.
void check_stopped_at(const Exchange& exchange, std::size_t index) {
  BOOST_REQUIRE(exchange.acceptor.stage() != Stage::established);
  BOOST_REQUIRE(!contains(exchange.acceptor_qp.steps, "ready"));
  BOOST_REQUIRE(exchange.offered == (index > 2));
  BOOST_REQUIRE(contains(exchange.requester_qp.steps, "rtr") == (index > 3));
  if (index < 2) BOOST_REQUIRE(exchange.messages[2].empty());
}

BOOST_AUTO_TEST_CASE(holders_agree_however_the_bytes_are_cut) {
  for (const std::size_t piece : {1, 5, 36, 67, 404, 4096}) {
    const Exchange exchange(unchanged, piece);
    BOOST_TEST(exchange.requester.stage() == Stage::established);
    BOOST_TEST(exchange.acceptor.stage() == Stage::established);
    BOOST_TEST(!exchange.requester.peer_has_left());
    BOOST_TEST(text(exchange.acceptor.peer_data()) == exchange.request_data);
    BOOST_TEST(text(exchange.requester.peer_data()) == exchange.reply_data);
    BOOST_TEST(exchange.acceptor_qp.word_received == 0xfeed0002U);
    std::vector<std::size_t> sizes;
    for (const std::string& message : exchange.messages) sizes.push_back(message.size() - 32);
    BOOST_TEST((sizes == std::vector<std::size_t>{36, 36, 148 + 256, 148 + 200, 8}));
  }
}

// The version's bytes are among them, so this covers a downgrade of any message.
BOOST_AUTO_TEST_CASE(no_byte_of_any_message_can_be_changed) {
  const Exchange genuine(unchanged);
  for (std::size_t victim = 0; victim < 5; ++victim) {
    for (std::size_t at = 0; at < genuine.messages[victim].size(); ++at) {
      const Exchange exchange([&](std::size_t index, std::string message) {
        if (index == victim) message[at] ^= 3;
        return message;
      });
      check_stopped_at(exchange, victim);
    }
  }
}

BOOST_AUTO_TEST_CASE(no_message_is_good_in_another_handshake_or_without_its_tag) {
  const Exchange earlier(unchanged);
  for (std::size_t victim = 1; victim < 5; ++victim) {
    const Exchange replayed([&](std::size_t index, const std::string& message) {
      return index == victim ? earlier.messages[index] : message;
    });
    check_stopped_at(replayed, victim);
    BOOST_TEST((victim % 2 == 0 ? replayed.acceptor : replayed.requester).stage() == Stage::ended);
    const Exchange stripped([&](std::size_t index, const std::string& message) {
      return index == victim ? message.substr(0, message.size() - 32) : message;
    });
    check_stopped_at(stripped, victim);
  }
}

BOOST_AUTO_TEST_CASE(a_requester_takes_neither_its_own_hello_nor_a_plain_accept) {
  for (const std::string& answer :
       {std::string(), stock_message(kAccept), dapple_message(kAccept, 42)}) {
    const Exchange exchange(
        [&, hello = std::string()](std::size_t index, const std::string& message) mutable {
          if (index == 0) hello = message;
          if (index != 1) return message;
          return answer.empty() ? patched(hello, 2, "0007") : answer;
        });
    check_stopped_at(exchange, 1);
    BOOST_TEST(exchange.requester.stage() == Stage::ended);
  }
}

struct KeyedListener {
  explicit KeyedListener(const Limits& limits = {}) : server(limits, keyed()) {
    server.listen(qualifier);
  }
  [[nodiscard]] RawSocket call() const { return RawSocket::connected(port_of(qualifier)); }
  // The first request that the sink hears of must be this one.
  void expect_a_holder_to_connect() {
    Node client({}, keyed());
    const ConnectionId outgoing = client.connect(client_qp, qualifier, "holder");
    const Event request = server.request();
    BOOST_TEST(request.data == "holder");
    server.accept(request.connection, server_qp, "welcome");
    BOOST_TEST(client.established().data == "welcome");
    server.established();
    client.close(outgoing);
    server.ended(Ending::disconnected);
  }

  RecordingQueuePair server_qp{1};
  RecordingQueuePair client_qp{2};
  Node server;
  Qualifier qualifier = free_qualifier();
};

BOOST_FIXTURE_TEST_CASE(a_holder_hears_a_reject_and_its_data, KeyedListener) {
  Node client({}, keyed());
  client.connect(client_qp, qualifier);
  server.reject(server.request().connection, "no");
  BOOST_TEST(client.ended(Ending::peer_rejected).data == "no");
}

BOOST_FIXTURE_TEST_CASE(each_side_says_what_is_wrong_with_the_key, KeyedListener) {
  Node keyless;
  Node other({}, keyed("the key of another job"));
  keyless.connect(client_qp, qualifier);
  keyless.ended(Ending::refused);
  BOOST_TEST(contains(keyless.logged(Topic::warning), "set DAPL_JOB_KEY_FILE here too"));
  BOOST_TEST(contains(server.logged(Topic::warning), "it has no job key"));
  other.connect(client_qp, qualifier);
  other.ended(Ending::refused);
  BOOST_TEST(contains(other.logged(Topic::warning), "the peer has another job key"));
  BOOST_TEST(contains(server.logged(Topic::warning), "it has another job key"));

  const Qualifier open = free_qualifier();
  keyless.listen(open);
  other.connect(client_qp, open);
  other.ended(Ending::refused);
  BOOST_TEST(contains(other.logged(Topic::warning), "it has no DAPL_JOB_KEY_FILE"));
  BOOST_TEST(keyless.stays_quiet(0ms));
  expect_a_holder_to_connect();
}

BOOST_FIXTURE_TEST_CASE(no_older_version_gets_past_the_key, KeyedListener) {
  for (char version = 5; version <= 11; ++version) {
    const std::string request = stock_message(kRequest, "", version);
    const RawSocket direct = call();
    direct.send(request);
    BOOST_TEST(direct.receive_all().substr(2, 2) == from_hex("0004"));
    const RawSocket greeted = call();
    greeted.send(known_hello());
    BOOST_TEST(greeted.receive(kGreeting).substr(0, 4) == from_hex("000a 0007"));
    greeted.send(request);
    BOOST_TEST(greeted.receive_all().empty());
  }
  expect_a_holder_to_connect();
}

BOOST_FIXTURE_TEST_CASE(a_recorded_handshake_does_not_get_in_and_the_log_stays_short,
                        KeyedListener) {
  const Exchange recorded(unchanged);
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < 50; ++round) {
    const RawSocket socket = call();
    socket.send(recorded.messages[0]);
    BOOST_TEST(socket.receive(kGreeting).size() == kGreeting);
    socket.send(recorded.messages[2]);
    BOOST_TEST(socket.receive_all().empty());
  }
  const std::string log = server.logged(Topic::warning);
  BOOST_TEST(contains(log, "replayed or altered"));
  BOOST_TEST(std::ranges::count(log, '\n') <= 5 + (std::chrono::steady_clock::now() - start) / 10s);
  expect_a_holder_to_connect();
}

BOOST_AUTO_TEST_CASE(silent_strangers_do_not_crowd_out_a_peer_that_was_challenged) {
  const KeyedListener listener({.message_time = 1h, .max_unread = 2});
  const RawSocket greeted = listener.call();
  greeted.send(known_hello());
  BOOST_REQUIRE(greeted.receive(kGreeting).size() == kGreeting);
  std::vector<RawSocket> strangers;
  for (int count = 0; count < 8; ++count) {
    strangers.push_back(listener.call());
    strangers.back().send("x");
  }
  BOOST_TEST(strangers.front().receive_all().empty());
  BOOST_TEST(!greeted.is_readable());
}

void expect_silent_caller_to_make_way(const Limits& limits) {
  const KeyedListener listener(limits);
  const RawSocket first = listener.call();
  first.send(known_hello());
  BOOST_REQUIRE(first.receive(kGreeting).size() == kGreeting);
  const RawSocket second = listener.call();
  second.send(known_hello());
  BOOST_TEST(second.receive(kGreeting).size() == kGreeting);
  BOOST_TEST(first.is_readable());
  BOOST_TEST(first.receive_all().empty());
}

BOOST_AUTO_TEST_CASE(a_proof_that_never_comes_has_a_deadline_and_a_bound) {
  expect_silent_caller_to_make_way({.message_time = 300ms, .max_challenged = 1, .proof_grace = 1h});
}

BOOST_AUTO_TEST_CASE(a_replayed_hello_cannot_hold_a_place_that_another_needs) {
  expect_silent_caller_to_make_way({.message_time = 1h, .max_challenged = 1, .proof_grace = 100ms});
}

BOOST_AUTO_TEST_CASE(a_connect_times_out_while_it_waits_for_the_challenge) {
  RecordingQueuePair queue_pair;
  Node client({}, keyed());
  const Qualifier qualifier = free_qualifier();
  const RawSocket silent = RawSocket::listening(port_of(qualifier));
  client.connect(queue_pair, qualifier, "private", 200ms);
  const RawSocket socket = silent.accept();
  client.ended(Ending::timed_out);
  BOOST_TEST(socket.receive_all().size() == kGreeting);
}

BOOST_AUTO_TEST_CASE(the_rate_limit_counts_what_it_leaves_out) {
  RateLimit limit;
  const RateLimit::Clock::time_point start(1s);
  for (int line = 0; line < 12; ++line) BOOST_TEST(limit.admit(start).has_value() == (line < 5));
  BOOST_TEST(!limit.admit(start + 9s).has_value());
  BOOST_TEST(limit.admit(start + 10s).value_or(0) == 8U);
  BOOST_TEST(!limit.admit(start + 10s).has_value());
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
