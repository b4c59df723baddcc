// XRC's frames and credits, against a scripted peer.
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>

#include "device/soft/receive_queue.hpp"
#include "device/soft/shm/address.hpp"
#include "soft/rig.hpp"

using namespace rig;

namespace {

// No frame has a payload.
struct XrcPeer {
  using Numbers = std::vector<std::uint32_t>;

  explicit XrcPeer(bool is_xrc = true)
      : pair(host, is_xrc ? dapple::cm::QpType::xrc : dapple::cm::QpType::rc, nullptr,
             is_xrc ? xrc.domain.get() : nullptr) {}

  void say(soft::FrameType type, std::uint8_t flags = 0, std::uint32_t value = 0,
           const Numbers& numbers = {}) const {
    soft::Outgoing frame;
    frame.start({type, flags, 0, 0, 0, 0, value});
    for (const soft::Little32 number : numbers) frame.append(&number, sizeof number);
    const auto size = static_cast<ssize_t>(frame.head().size());
    BOOST_REQUIRE(::send(socket.get(), frame.head().data(), frame.head().size(), 0) == size);
  }
  void send_to(std::uint32_t number) const {
    say(soft::FrameType::send, soft::Header::kXrc, 0, {number});
  }
  void ask_for(const Numbers& numbers) const {
    say(soft::FrameType::credit_request, soft::Header::kXrc,
        static_cast<std::uint32_t>(numbers.size()), numbers);
  }
  // Skips frames of other types. It returns the value, and then the queue numbers.
  [[nodiscard]] Numbers hear(soft::FrameType type) const {
    for (int polls = 0; polls < 200; ++polls) {
      host.poll();
      soft::Header header{};
      if (::recv(socket.get(), &header, sizeof header, 0) <= 0) continue;
      std::vector<soft::Little32> numbers((head_size(header) - sizeof header) / 4);
      if (!numbers.empty()) ::recv(socket.get(), numbers.data(), 4 * numbers.size(), 0);
      if (header.type != type) continue;
      Numbers heard{header.value};
      heard.insert(heard.end(), numbers.begin(), numbers.end());
      return heard;
    }
    return {};
  }

  void post_receives(std::size_t queue, unsigned count) const {
    for (unsigned i = 0; i < count; ++i) xrc.queues[queue]->post_receive(nullptr, 0, queue);
  }
  [[nodiscard]] std::uint32_t unreserved(std::size_t queue) const {
    return static_cast<const soft::ReceiveQueue&>(*xrc.queues[queue]).available();
  }
  [[nodiscard]] bool breaks() {
    return poll_until({&host}, [&] { return pair.down_orderly.has_value(); }) &&
           !*pair.down_orderly;
  }

  Host host{true};
  XrcQueues xrc{host};
  const std::uint32_t first = xrc.numbers[0];
  const std::uint32_t second = xrc.numbers[1];
  Pair pair;
  Descriptor socket = connect_to_socket(pair, soft::ShmAddress::kCredits);
};

}  // namespace

BOOST_AUTO_TEST_SUITE(xrc_frames)

BOOST_FIXTURE_TEST_CASE(a_metered_sender_names_the_queue_of_each_credit, XrcPeer) {
  using enum soft::FrameType;
  for (const std::uint32_t number : {7, 8, 9, 8}) {
    pair->post({Opcode::send, 0, nullptr, 0, 0, 0, 0, number, 0, 0, 0, nullptr});
  }
  say(resume);
  BOOST_TEST((hear(credit_request) == Numbers{3, 8, 9, 8}));
  say(credit, 0, 1);
  BOOST_TEST((hear(send) == Numbers{0, 8}));
  BOOST_TEST((hear(credit_request) == Numbers{2, 9, 8}));
}

BOOST_FIXTURE_TEST_CASE(credits_stop_at_the_first_send_whose_queue_is_empty, XrcPeer) {
  using enum soft::FrameType;
  post_receives(0, 5);
  post_receives(1, 1);
  ask_for({first, second, first, second, first});
  BOOST_TEST((hear(credit) == Numbers{3}));
  for (const std::uint32_t number : {first, second, first}) send_to(number);
  ask_for({second, first});
  BOOST_TEST(hear(credit).empty());
  BOOST_REQUIRE(host.completions.all.size() == 3U);
  BOOST_TEST(host.completions.all[1].queue_number == second);
  BOOST_TEST(unreserved(0) == 3U);

  post_receives(1, 1);
  BOOST_TEST((unreserved(0) == 2 && unreserved(1) == 0));
  BOOST_TEST((hear(credit) == Numbers{2}));
  pair->shut_down();
  BOOST_TEST((unreserved(0) == 3 && unreserved(1) == 1));
}

BOOST_FIXTURE_TEST_CASE(credits_that_are_not_used_give_their_receives_back, XrcPeer) {
  post_receives(0, 1);
  post_receives(1, 1);
  ask_for({first, second});
  BOOST_TEST((hear(soft::FrameType::credit) == Numbers{2}));
  BOOST_TEST(poll_until({&host}, [&] { return unreserved(0) == 1 && unreserved(1) == 1; }));
}

BOOST_FIXTURE_TEST_CASE(a_wait_for_credit_ends_when_its_queue_is_freed, XrcPeer) {
  using enum soft::FrameType;
  ask_for({second});
  BOOST_TEST(hear(credit).empty());
  xrc.queues[1].reset();
  BOOST_TEST((hear(credit) == Numbers{1}));
  send_to(second);
  BOOST_TEST((hear(error) == Numbers{DAT_DTO_ERR_REMOTE_RESPONDER}));
}

BOOST_AUTO_TEST_CASE(the_frames_of_rc_and_xrc_do_not_mix) {
  using enum soft::FrameType;
  XrcPeer plain(false);
  plain.pair.receive(0, 8);
  plain.send_to(plain.first);
  BOOST_TEST(plain.breaks());
  BOOST_TEST(plain.host.completions.all.at(0).status == DAT_DTO_ERR_FLUSHED);

  for (const soft::FrameType type : {send, credit_request}) {
    XrcPeer peer;
    peer.post_receives(0, 2);
    peer.send_to(peer.first);
    peer.say(type);
    BOOST_TEST(peer.breaks());
    BOOST_TEST(peer.unreserved(0) == 1U);
  }
  XrcPeer greedy;
  greedy.ask_for(XrcPeer::Numbers(soft::kMaxCredits + 1, greedy.first));
  BOOST_TEST(greedy.breaks());
}

BOOST_AUTO_TEST_SUITE_END()
