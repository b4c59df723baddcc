#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <boost/algorithm/hex.hpp>
#include <boost/test/unit_test.hpp>
#include <set>

#include "core/reply_cache.hpp"
#include "device/soft/burst.hpp"
#include "device/soft/shm/inbox.hpp"
#include "device/soft/shm/segment.hpp"
#include "soft/rig.hpp"

using namespace rig;
namespace cm = dapple::cm;

// The linker sends calls of steady_clock::now here.
soft::Clock::time_point real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
soft::Clock::time_point wrapped_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
soft::Clock::time_point wrapped_now() { return stopped_clock ? *stopped_clock : real_now(); }

namespace {

struct DatagramHosts {
  Host sender_host;
  Host receiver_host;
  Pair sender{sender_host, cm::QpType::ud};
  Pair receiver{receiver_host, cm::QpType::ud};
  cm::QpInfo info = receiver->info();
  dapple::Address address = receiver_host.device->attributes().address;

  void send_to(const cm::QpInfo& peer, std::uint8_t value) {
    sender_host.data()[0] = std::byte{value};
    const auto handle = sender->create_address_handle(peer, address);
    BOOST_REQUIRE(sender.post(Opcode::send, sender_host.segment(0, 1), {0, 0, peer.qpn},
                              static_cast<AddressHandle*>(handle.get())) == DAT_SUCCESS);
  }

  int next_value() {
    receiver_host.completions.all.clear();
    receiver.receive(0, 64);
    BOOST_REQUIRE(poll_until({&sender_host, &receiver_host},
                             [this] { return !receiver_host.completions.all.empty(); }));
    return static_cast<int>(receiver_host.data()[kDatagramHeaderSize]);
  }

  void expect_laps(unsigned laps) {
    for (unsigned i = 0; i < laps * soft::Inbox::kSlots; ++i) {
      send_to(info, static_cast<std::uint8_t>(i));
      BOOST_REQUIRE(next_value() == static_cast<std::uint8_t>(i));
    }
  }

  [[nodiscard]] soft::Mapping map_home() const {
    const int number = static_cast<int>(soft::ShmAddress::of(info).segment_number);
    return {soft::open_shared_file(::getpid(), number, soft::segment_name(info.gid), 0), 0,
            soft::kKeysOffset};
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(datagrams, DatagramHosts)

BOOST_AUTO_TEST_CASE(a_wrong_qkey_or_number_is_dropped) {
  cm::QpInfo wrong = info;
  wrong.qkey ^= 1;
  send_to(wrong, 1);
  wrong = info;
  wrong.qpn ^= soft::kMaxQueuePairs;
  send_to(wrong, 2);
  send_to(info, 3);
  BOOST_TEST(next_value() == 3);
}

BOOST_AUTO_TEST_CASE(udp_has_its_documented_bytes_and_garbage_is_dropped) {
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM, 0));
  const dapple::Address to = address.with_port(soft::ShmAddress::of(info).udp_port);
  const auto send = [&](const std::string& bytes) {
    BOOST_REQUIRE(::sendto(socket.get(), bytes.data(), bytes.size(), 0, &to.any, to.size()) >= 0);
  };
  std::string good =
      boost::algorithm::unhex(std::string("01010100"
                                          "0000000000000000"
                                          "44332211"
                                          "07000000"
                                          "00000000"
                                          "000102030405060708090a0b0c0d0e0f"
                                          "2a"));
  const std::array<soft::Little32, 2> addressee{info.qpn, info.qkey};
  std::memcpy(&good[4], addressee.data(), sizeof addressee);
  std::string bad = good;
  bad.back() = 9;
  send("");
  send(bad.substr(0, 40));
  send(bad + "x");
  send(bad + std::string(9000, 'x'));
  send("\2" + bad.substr(1));
  send(good);
  BOOST_TEST(next_value() == 0x2a);
  const Completion& completion = receiver_host.completions.all[0];
  BOOST_TEST(completion.length == 41U);
  BOOST_TEST(completion.value == 0x11223344U);
  BOOST_TEST(completion.sender_qpn == 7U);
  BOOST_TEST(completion.sender_node[15] == 15);
}

BOOST_AUTO_TEST_CASE(a_writer_that_died_in_the_inbox_blocks_nobody_and_its_slot_is_used_again) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(0);
  ::waitpid(child, nullptr, 0);
  const soft::Mapping segment = map_home();
  soft::Inbox& inbox = segment.as<soft::ShmSegmentLayout>().inbox;
  BOOST_REQUIRE(soft::claim_position(inbox, 0, child));
  expect_laps(3);
  BOOST_TEST(!inbox.held[0]);
  BOOST_TEST(inbox.slots[0].tag > soft::Inbox::kSlots);
}

BOOST_AUTO_TEST_CASE(a_writer_from_another_pid_namespace_keeps_its_slot_only_while_it_lives) {
  dapple::Random random;
  soft::ShmSegment writer_segment(random);
  std::optional<soft::SegmentExchange> writer(std::in_place, writer_segment, random, nullptr,
                                              false);
  const soft::Mapping segment = map_home();
  soft::Inbox& inbox = segment.as<soft::ShmSegmentLayout>().inbox;
  BOOST_REQUIRE(soft::claim_position(inbox, 0, writer->writer_token()));
  expect_laps(3);
  BOOST_TEST(inbox.held[0]);
  BOOST_TEST(inbox.slots[0].tag == 0U);
  writer.reset();
  expect_laps(3);
  BOOST_TEST(!inbox.held[0]);
  BOOST_TEST(inbox.slots[0].tag > soft::Inbox::kSlots);
}

BOOST_AUTO_TEST_CASE(writers_that_are_stopped_in_the_inbox_block_nobody_and_lose_nothing) {
  constexpr std::uint8_t kStopped = 16;
  const soft::Mapping segment = map_home();
  soft::Inbox& inbox = segment.as<soft::ShmSegmentLayout>().inbox;
  send_to(info, 0);
  BOOST_TEST(next_value() == 0);
  const udp::DatagramHeader header = inbox.slots[0].header;
  for (std::uint8_t i = 1; i <= kStopped; ++i) {
    BOOST_REQUIRE(soft::claim_position(inbox, i, ::getpid()));
    inbox.slots[i].header = header;
    inbox.slots[i].payload[0] = std::byte{i};
  }
  expect_laps(2);
  // They continue, and what each began comes before anything that it sends next.
  for (std::uint8_t i = 1; i <= kStopped; ++i) {
    inbox.slots[i].tag = i + 1U;
    send_to(info, 100);
    BOOST_TEST(next_value() == i);
    BOOST_TEST(next_value() == 100);
  }
}

BOOST_AUTO_TEST_CASE(only_the_later_posts_of_a_burst_are_held) {
  using namespace std::chrono_literals;
  soft::BurstDetector bursts;
  soft::BurstDetector::TimePoint now{1h};
  std::uint32_t polls = 0;
  const auto post = [&](int count, std::chrono::microseconds gap) {
    std::string held;
    for (int i = 0; i < count; ++i) held += bursts.may_hold(now += gap, polls) ? 'h' : '-';
    return held;
  };
  BOOST_TEST(post(6, 50us) == "------");
  ++polls;
  BOOST_TEST(post(6, 1us) == "---hhh");
  ++polls;
  BOOST_TEST(post(5, 1us) == "-hhhh");
  BOOST_TEST(post(2, 50us) == "--");
  // A request and its answer, however quick.
  for (int i = 0; i < 8; ++i) {
    ++polls;
    BOOST_TEST(post(1, 1us) == "-");
  }
}

BOOST_AUTO_TEST_CASE(the_timer_sends_what_a_burst_left_behind) {
  constexpr std::size_t kCount = 6;
  Host host(true);
  const Pair pair(host, cm::QpType::ud);
  const auto handle = pair->create_address_handle(info, address);
  stopped_clock = soft::Clock::now();
  for (std::size_t i = 0; i < kCount; ++i) {
    pair.post(Opcode::send, host.segment(0, 1), {0, 0, info.qpn},
              static_cast<AddressHandle*>(handle.get()));
  }
  stopped_clock.reset();
  BOOST_REQUIRE(host.completions.all.size() == soft::BurstDetector::kShortestBurst - 1);
  BOOST_TEST(poll_until({}, [&] {
    pollfd timer{host.worker->control_descriptor(), POLLIN, 0};
    if (::poll(&timer, 1, 1) == 1) host.worker->service_control();
    return host.completions.all.size() == kCount;
  }));
}

BOOST_AUTO_TEST_CASE(most_of_slightly_too_many_clients_keep_their_handles) {
  struct Handle final : AddressHandle {
    [[nodiscard]] cm::Gid node() const override { return {}; }
  };
  constexpr std::uint32_t kClients = dapple::core::ReplyCache::kCapacity + 1;
  dapple::core::ReplyCache cache;
  std::uint32_t made = 0;
  for (std::uint32_t turn = 0; turn < 10 * kClients; ++turn) {
    const SenderId client{{}, turn % kClients};
    if (cache.find(client) != nullptr) continue;
    cache.add(client, std::make_unique<Handle>());
    BOOST_REQUIRE(cache.find(client) != nullptr);
    ++made;
  }
  BOOST_TEST(made > kClients);
  BOOST_TEST(made < 2 * kClients);
}

BOOST_AUTO_TEST_CASE(keys_follow_no_pattern_and_do_not_come_back) {
  std::set<std::uint32_t> keys;
  std::set<std::uint32_t> steps;
  std::uint32_t previous = 0;
  for (int i = 0; i < 2000; ++i) {
    const std::uint32_t key =
        sender_host.zone->register_memory(sender_host.data(), 8, {})->remote_key();
    keys.insert(key);
    steps.insert(key - std::exchange(previous, key));
  }
  BOOST_TEST(keys.size() == 2000U);
  BOOST_TEST(steps.size() > 1000U);
  BOOST_TEST(info.qkey != sender->info().qkey);
}

BOOST_AUTO_TEST_SUITE_END()
