// Sends that their sender puts straight into the receives of a consumer that only watches them.
#include <poll.h>

#include <boost/test/unit_test.hpp>

#include "device/soft/shm/watch_detector.hpp"
#include "soft/cross_memory.hpp"
#include "soft/rig.hpp"

using namespace rig;

namespace {

struct WatchedPeers {
  static constexpr std::uint32_t kSize = 2 * 1024 * 1024;
  static constexpr std::uint32_t kDepth = 64;

  explicit WatchedPeers(bool shares = false)
      : shared(shares ? target_host.zone->create_shared_queue(*target_host.worker, kDepth, 1, quiet)
                      : nullptr) {}

  struct : SharedQueueObserver {
    void on_low_watermark() noexcept override {}
  } quiet;
  Tuned tuned{{}};
  Host target_host{false, kSize};
  Host host{false, kSize};
  std::unique_ptr<SharedQueue> shared;
  Pair target{target_host, dapple::cm::QpType::rc, shared.get()};
  Pair sender{host};
  soft::Channel channel = *connect(target, sender);
  CrossMemory copies;
  std::vector<Completion>& received = target_host.completions.all;
  std::vector<Completion>& sent = host.completions.all;

  void send(std::uint32_t size, int value) {
    std::memset(host.data(), value, size);
    BOOST_REQUIRE(sender.post(Opcode::send, host.segment(0, size)) == DAT_SUCCESS);
  }
  DAT_RETURN expect(std::uint32_t offset, std::uint32_t size) {
    const Segment segment = target_host.segment(offset, size);
    return shared ? shared->post_receive(&segment, 1, offset)
                  : target->post_receive(&segment, 1, offset);
  }
  void leave_to_thread(std::size_t receives) {
    target_host.worker->stand_in(true);
    BOOST_REQUIRE(poll_until({&target_host, &host}, [&] { return received.size() == receives; }));
    target_host.worker->stand_in(false);
  }
  // It leaves one receive posted, of 64 bytes at offset 0.
  void watch_two_messages() {
    expect(0, 64);
    for (std::size_t count = 1; count <= 2; ++count) {
      BOOST_TEST(!advertises());
      send(8, 1);
      leave_to_thread(count);
      expect(0, 64);
    }
    BOOST_REQUIRE(poll_until({&host}, [this] { return sent.size() == 2; }));
    std::memset(target_host.data(), static_cast<int>(kUntouched), 64);
    received.clear();
    sent.clear();
  }
  [[nodiscard]] bool advertises() const { return channel.theirs().advertising != 0; }
  [[nodiscard]] bool holds(std::uint32_t offset, std::uint32_t size, int value) const {
    const std::byte* start = target_host.data() + offset;
    return std::count(start, start + size, static_cast<std::byte>(value)) == size &&
           start[size] == kUntouched;
  }
};

struct KnownWatcher : WatchedPeers {
  KnownWatcher() {
    watch_two_messages();
    BOOST_REQUIRE(advertises());
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(placed_sends)

BOOST_FIXTURE_TEST_CASE(a_send_lands_and_completes_while_its_target_makes_no_call, KnownWatcher) {
  expect(100, 1024 * 1024);
  send(9, 2);
  send(1024 * 1024, 3);
  BOOST_TEST((holds(0, 9, 2) && holds(100, 1024 * 1024, 3)));
  BOOST_TEST((sent.size() == 2 && received.empty()));

  // A watcher wipes what it has seen.
  std::memset(target_host.data(), static_cast<int>(kUntouched), kSize);
  leave_to_thread(2);
  BOOST_TEST(target_host.untouched());
  BOOST_TEST((received[0].cookie == 0 && received[0].length == 9 && received[0].status == 0));
  BOOST_TEST((received[1].cookie == 100 && received[1].length == 1024 * 1024));
}

BOOST_FIXTURE_TEST_CASE(the_record_carries_immediate_data_and_wakes_a_sleeper, KnownWatcher) {
  BOOST_REQUIRE(poll_until({}, [this] { return target_host.worker->arm(); }));
  const Segment source = host.segment(0, 8);
  sender->post({Opcode::send_immediate, DAT_COMPLETION_SOLICITED_WAIT_FLAG, &source, 1, 8, 0, 0, 0,
                0x11223344, 0, 0, nullptr});
  BOOST_TEST(copies.bytes == 8U);
  pollfd bell{target_host.worker->data_descriptor(), POLLIN, 0};
  BOOST_TEST(::poll(&bell, 1, 0) == 1);
  target_host.worker->service();
  BOOST_REQUIRE(received.size() == 1);
  BOOST_TEST((received[0].opcode == Opcode::receive_immediate && received[0].value == 0x11223344));
  BOOST_TEST((received[0].flags & Completion::kSolicited) != 0);
}

#ifdef __x86_64__
// The kernel may store the last byte of a longer vector twice.
BOOST_FIXTURE_TEST_CASE(a_flag_has_a_vector_of_its_own_and_a_counter_is_not_divided, KnownWatcher) {
  send(16, 0);
  BOOST_TEST((copies.last_vector == 1 && holds(0, 16, 0)));
  sender.post(Opcode::write, host.segment(0, 16), target_host.segment(64, 16));
  BOOST_TEST((copies.last_vector == 8 && holds(64, 16, 0)));
  std::memset(host.data(), 2, 16);
  sender.post(Opcode::write, host.segment(0, 16), target_host.segment(64, 16));
  BOOST_TEST((copies.last_vector == 1 && holds(64, 16, 2)));
}
#endif

BOOST_FIXTURE_TEST_CASE(a_burst_goes_on_through_the_ring_in_order, KnownWatcher) {
  constexpr std::uint32_t kPlaced = soft::Advert::kReceives;
  for (std::uint32_t i = 1; i < kPlaced + 3; ++i) expect(64 * i, 64);
  for (std::uint32_t i = 0; i < kPlaced + 2; ++i) send(8, static_cast<int>(i));
  BOOST_TEST(copies.bytes == 8 * kPlaced);
  leave_to_thread(kPlaced + 2);
  send(8, kPlaced + 2);
  BOOST_TEST(copies.bytes == 8 * (kPlaced + 1));
  leave_to_thread(kPlaced + 3);
  for (std::uint32_t i = 0; i < kPlaced + 3; ++i) {
    BOOST_TEST((received[i].cookie == 64 * i && holds(64 * i, 8, static_cast<int>(i))));
  }
}

BOOST_FIXTURE_TEST_CASE(a_send_does_not_pass_a_request_in_the_ring, KnownWatcher) {
  sender.post(Opcode::fetch_add, host.segment(128, 8), target_host.segment(128, 8));
  send(8, 2);
  BOOST_TEST(target_host.untouched());
  leave_to_thread(1);
  BOOST_TEST(holds(0, 8, 2));
}

BOOST_FIXTURE_TEST_CASE(an_advert_is_void_once_a_send_has_taken_the_ring, KnownWatcher) {
  expect(64, 64);
  const soft::Advert& advert = channel.theirs().advert;
  std::array<std::byte, sizeof advert> old;
  std::memcpy(old.data(), static_cast<const void*>(&advert), old.size());
  send(0, 0);
  leave_to_thread(1);
  // The target has acknowledged it, but has yet to advertise again.
  std::memcpy(static_cast<void*>(&channel.theirs().advert), old.data(), old.size());
  send(8, 2);
  leave_to_thread(2);
  BOOST_TEST((target_host.data()[0] == kUntouched && holds(64, 8, 2)));
}

BOOST_FIXTURE_TEST_CASE(a_message_that_is_too_long_changes_no_byte, KnownWatcher) {
  send(65, 2);
  leave_to_thread(1);
  BOOST_TEST(received[0].status == DAT_DTO_ERR_LOCAL_LENGTH);
  BOOST_TEST(target_host.untouched());
}

BOOST_FIXTURE_TEST_CASE(nothing_lands_in_a_region_that_has_been_freed, KnownWatcher) {
  target_host.region.reset();
  send(8, 2);
  leave_to_thread(1);
  BOOST_TEST(received[0].status == DAT_DTO_ERR_LOCAL_PROTECTION);
  BOOST_TEST(target_host.untouched());
}

BOOST_FIXTURE_TEST_CASE(nothing_lands_after_a_flush, KnownWatcher) {
  expect(64, 64);
  send(8, 2);
  target->shut_down();
  send(8, 3);
  BOOST_REQUIRE(poll_until({&host}, [this] { return sent.size() == 2; }));
  BOOST_REQUIRE(received.size() == 2);
  BOOST_TEST((sent[0].status == DAT_DTO_SUCCESS && received[0].status == DAT_DTO_SUCCESS));
  BOOST_TEST((sent[1].status == DAT_DTO_ERR_FLUSHED && received[1].status == DAT_DTO_ERR_FLUSHED));
  BOOST_TEST((holds(0, 8, 2) && target_host.data()[64] == kUntouched));
}

BOOST_FIXTURE_TEST_CASE(a_message_frees_its_place_in_a_full_queue_as_it_lands, KnownWatcher) {
  for (std::uint32_t i = 1; i < kDepth; ++i) BOOST_REQUIRE(expect(64 * i, 64) == DAT_SUCCESS);
  BOOST_TEST(expect(0, 64) != DAT_SUCCESS);
  send(8, 2);
  BOOST_TEST(expect(64 * kDepth, 64) == DAT_SUCCESS);
  BOOST_TEST(expect(0, 64) != DAT_SUCCESS);
  // This one has no record yet.
  copies.meanwhile = [this] {
    BOOST_TEST(expect(64 * (kDepth + 1), 64) == DAT_SUCCESS);
    BOOST_TEST(expect(0, 64) != DAT_SUCCESS);
  };
  for (std::uint32_t i = 1; i < kDepth + 2; ++i) {
    send(8, 2);
    leave_to_thread(i + 1);
    BOOST_TEST((received[i].cookie == 64 * i && holds(64 * i, 8, 2)));
  }
  BOOST_TEST(copies.bytes == 8 * (kDepth + 2));
}

BOOST_FIXTURE_TEST_CASE(a_consumer_that_polls_in_vain_gets_the_ring_again, KnownWatcher) {
  for (std::size_t count = 1; count <= 100; ++count) {
    send(8, 2);
    target_host.poll();
    target_host.poll();
    BOOST_REQUIRE(received.size() == count);
    expect(0, 64);
  }
  BOOST_TEST(copies.bytes == 800U);
  for (int polls = 0; polls < soft::WatchDetector::kMostCredit; ++polls) target_host.poll();
  BOOST_TEST(!advertises());
  send(8, 3);
  BOOST_TEST(copies.bytes == 800U);
}

BOOST_FIXTURE_TEST_CASE(a_poller_that_waited_for_a_processor_gets_the_ring_again, KnownWatcher) {
  send(8, 2);
  target_host.worker->note_starved();
  target_host.poll();
  BOOST_TEST(received.size() == 1U);
  BOOST_TEST(!advertises());
  expect(0, 64);
  send(8, 3);
  BOOST_TEST(copies.bytes == 8U);
}

BOOST_FIXTURE_TEST_CASE(a_poller_that_is_sometimes_late_is_no_watcher, WatchedPeers) {
  for (std::size_t count = 1; count <= 10; ++count) {
    expect(0, 64);
    target_host.poll();
    target_host.poll();
    send(8, 2);
    leave_to_thread(count);
    BOOST_TEST(!advertises());
  }
  BOOST_TEST(copies.bytes == 0U);
}

BOOST_AUTO_TEST_CASE(a_shared_queue_is_never_advertised) {
  WatchedPeers peers(true);
  peers.watch_two_messages();
  BOOST_TEST(!peers.advertises());
}

BOOST_FIXTURE_TEST_CASE(a_record_that_nobody_asked_for_breaks_the_connection, WatchedPeers) {
  expect(0, 64);
  soft::RingWriter writer(channel.outbound(), channel.theirs().consumed);
  new (writer.reserve(sizeof(soft::Header)))
      soft::Header{soft::FrameType::send, soft::Header::kPlaced, 0, 0, 8, 0, 0};
  writer.publish(sizeof(soft::Header));
  leave_to_thread(1);
  BOOST_TEST((received[0].status == DAT_DTO_ERR_FLUSHED && target.down_orderly == false));
}

BOOST_AUTO_TEST_SUITE_END()
