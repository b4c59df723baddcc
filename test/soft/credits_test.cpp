// Credits, and the receives that are reserved to back them.
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>

#include "device/soft/receive_queue.hpp"
#include "device/soft/shm/address.hpp"
#include "soft/rig.hpp"

using namespace rig;

namespace {

// A queue pair whose receives, all empty, come from a shared queue.
struct SharingPair : SharedQueueObserver {
  explicit SharingPair(bool tcp_only) : host(tcp_only) {}

  void on_low_watermark() noexcept override {}
  void post_receives(unsigned count) const {
    for (unsigned i = 0; i < count; ++i) shared->post_receive(nullptr, 0, i);
  }
  [[nodiscard]] std::uint32_t unreserved() const {
    return static_cast<const soft::ReceiveQueue&>(*shared).available();
  }

  Host host;
  std::unique_ptr<SharedQueue> shared = host.zone->create_shared_queue(*host.worker, 256, 1, *this);
  Pair pair{host, dapple::cm::QpType::rc, shared.get()};
};

// The same, facing a scripted peer that knows credits. No frame has a payload.
struct CreditPeer : SharingPair {
  CreditPeer() : SharingPair(true) {}

  void say(soft::FrameType type, std::uint32_t value = 0, std::uint32_t ack = 0) const {
    const soft::Header header{type, 0, 0, 0, 0, ack, value};
    BOOST_REQUIRE(::send(socket.get(), &header, sizeof header, MSG_NOSIGNAL) == sizeof header);
  }
  // Skips frames of other types, and returns the value. It counts polls rather than time, since a
  // link that rests looks past a send for reasons of its own.
  [[nodiscard]] std::optional<std::uint32_t> hear(soft::FrameType type) const {
    for (int polls = 0; polls < 200; ++polls) {
      host.poll();
      soft::Header header{};
      if (::recv(socket.get(), &header, sizeof header, 0) > 0 && header.type == type) {
        return header.value;
      }
    }
    return std::nullopt;
  }

  Descriptor socket = connect_to_socket(pair, soft::ShmAddress::kCredits);
};

}  // namespace

BOOST_AUTO_TEST_SUITE(credits)

BOOST_FIXTURE_TEST_CASE(a_credit_behind_a_send_that_has_no_receive_is_taken, CreditPeer) {
  using enum soft::FrameType;
  pair.post(Opcode::send, host.segment(0, 0));
  pair.post(Opcode::send, host.segment(0, 0));
  say(resume);
  BOOST_REQUIRE((hear(credit_request) == 1U));
  say(send, 0, 1);
  say(credit, 1, 1);
  BOOST_TEST(hear(send).has_value());
}

BOOST_FIXTURE_TEST_CASE(a_peer_cannot_reserve_a_whole_shared_queue, CreditPeer) {
  using enum soft::FrameType;
  post_receives(200);
  for (int round = 0; round < 4; ++round) {
    say(credit_request, 1000);
    BOOST_TEST((hear(credit) == 64U));
    BOOST_TEST(unreserved() >= 200U - 64U);
  }
}

BOOST_AUTO_TEST_CASE(a_send_uses_up_the_receive_that_was_reserved_for_it) {
  for (const bool tcp_only : {false, true}) {
    SharingPair target(tcp_only);
    Host host(tcp_only);
    Pair sender(host);
    connect(target.pair, sender);
    // With a request of its own outstanding, a link that rests pauses its peer.
    target.pair.post(Opcode::send, target.host.segment(0, 0));
    sender.post(Opcode::send, host.segment(0, 0));
    for (int rests = 0; rests < 4; ++rests) {
      target.host.worker->arm();
      target.host.worker->service();
    }
    target.post_receives(2);
    BOOST_TEST(target.unreserved() == 1U);
    BOOST_REQUIRE(
        poll_until({&host, &target.host}, [&] { return !target.host.completions.all.empty(); }));
    BOOST_TEST(target.unreserved() == 1U);
  }
}

BOOST_AUTO_TEST_SUITE_END()
