// XRC's frames and credits, against a scripted peer.
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>
#include <cstring>
#include <string_view>

#include "device/soft/receive_queue.hpp"
#include "device/soft/shm/address.hpp"
#include "device/soft/shm/ring.hpp"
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
  // As `dapple status` reads it.
  [[nodiscard]] bool lacks_receive() const {
    using dapple::status::Probes;
    Probes probes;
    pair->add_probes(probes);
    Probes::Vectors vectors;
    Probes::Sample sample{};
    std::byte* next = sample.data();
    for (const iovec& word : probes.locate(vectors)) {
      std::memcpy(next, word.iov_base, word.iov_len);
      next += word.iov_len;
    }
    return probes.evaluate(sample)[dapple::status::Figure::lacks_receive].value_or(0) != 0;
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
  BOOST_TEST(lacks_receive());
  xrc.queues[1].reset();
  BOOST_TEST((hear(credit) == Numbers{1}));
  BOOST_TEST(!lacks_receive());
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

BOOST_AUTO_TEST_CASE(a_send_in_the_ring_must_name_its_queue_too) {
  constexpr std::string_view kMark = "marker";
  Host near;
  Host far;
  const XrcQueues near_queues(near);
  const XrcQueues far_queues(far);
  Pair target(near, dapple::cm::QpType::xrc, nullptr, near_queues.domain.get());
  Pair source(far, dapple::cm::QpType::xrc, nullptr, far_queues.domain.get());
  const soft::Channel channel = *connect(target, source);
  const Segment buffer = near.segment(0, 64);
  for (int i = 0; i < 2; ++i) near_queues.queues[0]->post_receive(&buffer, 1, 0);
  const auto send = [&](std::uint32_t length) {
    const Segment bytes = far.segment(0, length);
    Request request = plain_send(bytes, 0, 0);
    request.remote_key = near_queues.numbers[0];
    BOOST_REQUIRE(source->post(request) == DAT_SUCCESS);
  };
  send(1);
  BOOST_REQUIRE(poll_until({&near, &far}, [&] { return !far.completions.all.empty(); }));

  std::memcpy(far.data(), kMark.data(), kMark.size());
  send(kMark.size());
  const std::size_t place =
      std::string_view(reinterpret_cast<char*>(channel.outbound()), soft::Ring::kQuietSize)
          .find(kMark);
  BOOST_REQUIRE(place != std::string_view::npos);
  // The queue's number becomes a part of the payload.
  auto& header = *reinterpret_cast<soft::Header*>(channel.outbound() + place -
                                                  sizeof(soft::Little32) - sizeof(soft::Header));
  BOOST_REQUIRE(header.has(soft::Header::kXrc));
  header.flags ^= soft::Header::kXrc;
  header.length += sizeof(soft::Little32);
  BOOST_REQUIRE(
      poll_until({&near}, [&] { return target.down_orderly || near.completions.all.size() > 1; }));
  BOOST_TEST(near.completions.all.size() == 1U);
}

BOOST_AUTO_TEST_SUITE_END()
