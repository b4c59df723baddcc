// A scripted peer on the far end of a socket link.
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <boost/algorithm/hex.hpp>
#include <boost/test/unit_test.hpp>
#include <string>

#include "soft/rig.hpp"

using namespace rig;
using soft::FrameType;
using soft::Header;

namespace {

template <typename Part>
std::string bytes_of(const Part& part) {
  return {reinterpret_cast<const char*>(&part), sizeof part};
}

std::string head(FrameType type, std::uint32_t length = 0, std::uint32_t ack = 0,
                 std::uint8_t flags = 0, std::uint8_t pieces = 0) {
  return bytes_of(Header{type, flags, pieces, 0, length, ack, 0});
}

std::string target(const Segment& segment) {
  return bytes_of(soft::Target{segment.virtual_address, segment.lmr_context, 0});
}

bool readable_within(int descriptor, int milliseconds) {
  pollfd watched{descriptor, POLLIN, 0};
  return ::poll(&watched, 1, milliseconds) == 1;
}

struct ScriptedPeer {
  Host host{true};
  Pair pair{host};
  Descriptor socket = connect_to_socket(pair);

  void say(const std::string& bytes) const {
    BOOST_REQUIRE(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
                  static_cast<ssize_t>(bytes.size()));
    host.poll();
  }

  std::string hear_hex(std::size_t size) {
    std::string bytes;
    BOOST_REQUIRE(poll_until({&host}, [&] {
      for (char byte = 0; bytes.size() < size && ::recv(socket.get(), &byte, 1, 0) == 1;) {
        bytes += byte;
      }
      return bytes.size() == size;
    }));
    return boost::algorithm::hex_lower(bytes);
  }

  [[nodiscard]] std::string text(std::uint32_t offset, std::size_t size) const {
    return {reinterpret_cast<const char*>(host.data() + offset), size};
  }

  bool breaks() {
    return poll_until({&host}, [this] { return pair.down_orderly.has_value(); }) &&
           !*pair.down_orderly;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(frames, ScriptedPeer)

BOOST_AUTO_TEST_CASE(requests_have_their_documented_bytes) {
  std::memcpy(host.data(), "abc", 3);
  const Segment remote{0x0102030405060708, 0, 0xa1a2a3a4};
  const std::string at = "0807060504030201a4a3a2a100000000";
  pair.post(Opcode::send, host.segment(0, 3));
  BOOST_TEST(hear_hex(19) == "01080000030000000000000000000000616263");
  pair.post(Opcode::write_immediate, host.segment(0, 3), remote);
  BOOST_TEST(hear_hex(35) == "02090000030000000000000044332211" + at + "616263");
  pair.post(Opcode::read, host.segment(0, 3), remote);
  BOOST_TEST(hear_hex(32) == "03080000030000000000000000000000" + at);
  pair.post(Opcode::compare_swap, host.segment(8, 8), remote);
  BOOST_TEST(hear_hex(48) ==
             "05080000080000000000000000000000" + at + "05000000000000000600000000000000");
}

BOOST_AUTO_TEST_CASE(a_send_with_no_receive_is_refused_then_asked_for_again) {
  const std::string send = head(FrameType::send, 2, 0, Header::kWantsAck) + "hi";
  say(send + head(FrameType::write, 2) + target(host.segment(100, 2)) + "no");
  BOOST_TEST(hear_hex(16) == "09000000000000000000000000000000");
  BOOST_TEST(host.untouched());
  pair.receive(0, 2);
  BOOST_TEST(hear_hex(16) == "0a000000000000000000000000000000");
  say(head(FrameType::rewind) + send);
  BOOST_TEST(hear_hex(16) == "08000000000000000100000000000000");
  BOOST_TEST(text(0, 2) == "hi");
  BOOST_TEST(host.completions.all.size() == 1U);
}

BOOST_AUTO_TEST_CASE(an_acknowledgement_that_was_not_asked_for_comes_in_the_end) {
  say(head(FrameType::write, 2) + target(host.segment(0, 2)) + "hi");
  host.worker->arm();
  BOOST_TEST(text(0, 2) == "hi");
  BOOST_TEST(hear_hex(16) == "08000000000000000100000000000000");
}

BOOST_AUTO_TEST_CASE(a_receive_posted_just_before_a_sleep_takes_the_stalled_send) {
  say(head(FrameType::send, 2) + "hi");
  pair.receive(0, 2);
  host.worker->arm();
  BOOST_TEST(text(0, 2) == "hi");
  BOOST_TEST(host.completions.all.size() == 1U);
}

BOOST_AUTO_TEST_CASE(a_poller_with_other_sockets_sees_an_end_behind_a_stalled_send) {
  Pair idle(host);
  const Descriptor idle_socket = connect_to_socket(idle);
  say(head(FrameType::send, 2) + "hi");
  socket = {};
  BOOST_TEST(poll_until({&host}, [this] { return pair.down_orderly.has_value(); }));
}

BOOST_AUTO_TEST_CASE(a_stall_found_by_a_poll_under_a_sleeper_is_looked_at_again) {
  BOOST_REQUIRE(host.worker->arm());
  say(head(FrameType::send, 2) + "hi");
  BOOST_TEST(readable_within(host.worker->control_descriptor(), 20'000));
}

BOOST_AUTO_TEST_CASE(nobody_sleeps_on_a_response_that_lies_behind_a_new_stall) {
  pair.post(Opcode::read, host.segment(0, 2), host.segment(0, 2));
  const std::string frames = head(FrameType::send) + head(FrameType::response, 2) + "hi";
  BOOST_REQUIRE(::send(socket.get(), frames.data(), frames.size(), MSG_NOSIGNAL) > 0);
  for (int tries = 0; tries < 10 && !host.worker->arm(); ++tries) host.worker->service();
  BOOST_TEST(text(0, 2) == "hi");
}

BOOST_AUTO_TEST_CASE(room_that_is_no_longer_needed_wakes_no_sleeper) {
  constexpr std::uint32_t kSize = 4 * 1024 * 1024;
  Host sender(true, kSize);
  Pair sending(sender);
  const Descriptor far_end = connect_to_socket(sending);
  sending.post(Opcode::send, sender.segment(0, kSize));
  sender.worker->arm();
  std::vector<char> bytes(sizeof(Header) + kSize);
  std::size_t heard = 0;
  BOOST_REQUIRE(poll_until({}, [&] {
    sender.worker->service();
    const ssize_t size = ::recv(far_end.get(), bytes.data(), bytes.size(), 0);
    if (size > 0) heard += static_cast<std::size_t>(size);
    return heard == bytes.size();
  }));
  BOOST_REQUIRE(sender.worker->arm());
  BOOST_TEST(!readable_within(sender.worker->data_descriptor(), 0));
}

BOOST_AUTO_TEST_CASE(frames_split_at_every_byte_arrive_and_the_last_word_lands_whole) {
  const std::string payload = "0123456789abcdef";
  const std::string frame = head(FrameType::write, 16) + target(host.segment(0, 16)) + payload;
  for (std::size_t at = 0; at < frame.size(); ++at) {
    BOOST_TEST(text(8, 8) == std::string(8, static_cast<char>(kUntouched)));
    say(frame.substr(at, 1));
  }
  BOOST_TEST(poll_until({&host}, [&] { return text(0, 16) == payload; }));
}

BOOST_AUTO_TEST_CASE(an_error_blames_one_request_and_flushes_the_rest) {
  for (int i = 0; i < 3; ++i) pair.post(Opcode::write, host.segment(0, 8), host.segment(0, 8));
  hear_hex(3 * 40);
  say(bytes_of(Header{FrameType::error, 0, 0, 0, 0, 1, DAT_DTO_ERR_REMOTE_ACCESS}));
  BOOST_REQUIRE(breaks());
  BOOST_REQUIRE(host.completions.all.size() == 3U);
  BOOST_TEST(host.completions.all[0].status == DAT_DTO_SUCCESS);
  BOOST_TEST(host.completions.all[1].status == DAT_DTO_ERR_REMOTE_ACCESS);
  BOOST_TEST(host.completions.all[2].status == DAT_DTO_ERR_FLUSHED);
}

// A killed peer stops anywhere, and a death is a disconnect.
BOOST_AUTO_TEST_CASE(a_peer_that_closes_in_mid_frame_has_disconnected) {
  const std::string frame = head(FrameType::send, 24) + std::string(24, 'x');
  for (std::size_t cut = 1; cut < frame.size(); ++cut) {
    BOOST_TEST_CONTEXT("after byte " << cut) {
      ScriptedPeer peer;
      peer.pair.receive(0, 24);
      peer.say(frame.substr(0, cut));
      peer.socket = {};
      BOOST_REQUIRE(poll_until({&peer.host}, [&] { return peer.pair.down_orderly.has_value(); }));
      BOOST_TEST(*peer.pair.down_orderly);
      BOOST_REQUIRE(peer.host.completions.all.size() == 1U);
      BOOST_TEST(peer.host.completions.all[0].status == DAT_DTO_ERR_FLUSHED);
    }
  }
}

BOOST_AUTO_TEST_CASE(bad_frames_break_the_connection_and_change_nothing) {
  using Script = std::function<std::string(const Host&)>;
  const auto fixed = [](const std::string& bytes) -> Script {
    return [bytes](const Host&) { return bytes; };
  };
  const auto write_at = [](std::int64_t offset, std::uint32_t key_change) -> Script {
    return [=](const Host& at) {
      Segment segment = at.segment(0, 8);
      segment.virtual_address += static_cast<std::uint64_t>(offset);
      segment.lmr_context ^= key_change;
      return head(FrameType::write, 8) + target(segment) + "12345678";
    };
  };
  const std::vector<Script> scripts{
      fixed(head(FrameType{0})),
      fixed(head(FrameType{99})),
      fixed(head(FrameType::send, 0, 0, 0x80)),
      fixed(head(FrameType::send, soft::kMaxMessage + 1)),
      fixed(head(FrameType::ack, 1)),
      fixed(head(FrameType::ack, 0, 1)),
      fixed(head(FrameType::response, 1) + "x"),
      fixed(head(FrameType::rewind)),
      fixed(head(FrameType::credit_request)),
      fixed(head(FrameType::credit)),
      fixed(head(FrameType::send, 16, 0, Header::kRendezvous, 200)),
      fixed(head(FrameType::send, 16, 0, Header::kRendezvous, 1) + "12345678" +
            bytes_of(Segment{0x1000, 16, 0})),
      fixed(head(FrameType::send, 0, 0, Header::kInvalidate)),
      fixed(head(FrameType::send, 17) + std::string(17, 'x')),
      write_at(0, 1),
      write_at(-1, 0),
      write_at(4096 - 7, 0),
      [](const Host& at) {
        return head(FrameType::fetch_add, 8) + target(at.segment(4, 8)) + std::string(16, '\1');
      },
      [](const Host& at) {
        std::string reads;
        for (std::uint32_t i = 0; i <= soft::kMaxReads; ++i) {
          reads += head(FrameType::read, 8) + target(at.segment(0, 8));
        }
        return reads;
      },
  };
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    BOOST_TEST_CONTEXT("script " << i) {
      ScriptedPeer peer;
      peer.pair.receive(0, 16);
      peer.say(scripts[i](peer.host));
      BOOST_TEST(peer.breaks());
      BOOST_TEST(peer.host.untouched());
      BOOST_REQUIRE(peer.host.completions.all.size() == 1U);
      BOOST_TEST(peer.host.completions.all[0].status != DAT_DTO_SUCCESS);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_response_longer_than_its_read_changes_nothing) {
  pair.post(Opcode::read, host.segment(4088, 8), host.segment(0, 8));
  say(head(FrameType::response, 16) + std::string(16, 'x'));
  BOOST_TEST(breaks());
  BOOST_TEST(host.untouched());
}

BOOST_AUTO_TEST_CASE(a_response_to_a_read_that_is_to_be_sent_again_changes_nothing) {
  pair.post(Opcode::read, host.segment(0, 8), host.segment(0, 8));
  say(head(FrameType::resume) + head(FrameType::response, 8) + "12345678");
  BOOST_TEST(breaks());
  BOOST_TEST(host.untouched());
}

BOOST_AUTO_TEST_CASE(invalidating_a_window_that_is_being_read_flushes_the_receive_once) {
  const std::unique_ptr<Window> window = host.zone->create_window(WindowScope::zone, &pair);
  Segment bound = host.segment(0, 8);
  const Bind bind{window.get(), host.region.get(), bound.virtual_address, 8, {false, true}};
  BOOST_REQUIRE(pair->post_bind(bind, bound.lmr_context) == DAT_SUCCESS);
  host.completions.all.clear();
  pair.receive(0, 8);
  say(head(FrameType::read, 8) + target(bound) +
      bytes_of(Header{FrameType::send, Header::kInvalidate, 0, 0, 0, 0, bound.lmr_context}));
  BOOST_TEST(breaks());
  BOOST_REQUIRE(host.completions.all.size() == 1U);
  BOOST_TEST(host.completions.all[0].status == DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(a_rebind_that_ends_its_own_connection_gives_no_key) {
  const std::unique_ptr<Window> window = host.zone->create_window(WindowScope::zone, &pair);
  Segment bound = host.segment(0, 64);
  const Bind bind{window.get(), host.region.get(), bound.virtual_address, 64, {false, false, true}};
  BOOST_REQUIRE(pair->post_bind(bind, bound.lmr_context) == DAT_SUCCESS);
  say(head(FrameType::write, 64) + target(bound) + std::string(32, 'x'));
  BOOST_REQUIRE(text(31, 1) == "x");
  BOOST_REQUIRE(pair->post_bind(bind, bound.lmr_context) == DAT_SUCCESS);
  BOOST_TEST(host.completions.all.back().status == DAT_DTO_ERR_FLUSHED);
  BOOST_TEST(bound.lmr_context == 0U);
}

BOOST_AUTO_TEST_CASE(a_region_freed_under_a_write_takes_no_more_of_it) {
  say(head(FrameType::write, 64) + target(host.segment(0, 64)) + std::string(32, 'x'));
  BOOST_REQUIRE(poll_until({&host}, [this] { return text(31, 1) == "x"; }));
  host.region.reset();
  ::send(socket.get(), std::string(32, 'y').data(), 32, MSG_NOSIGNAL);
  BOOST_TEST(breaks());
  BOOST_TEST(text(32, 32) == std::string(32, static_cast<char>(kUntouched)));
}

BOOST_AUTO_TEST_CASE(a_broken_connection_leaves_the_adapters_others_alone) {
  Host other_host(true);
  Pair near(host);
  Pair far(other_host);
  connect(near, far);
  say(head(FrameType{99}));
  BOOST_REQUIRE(breaks());
  std::memcpy(other_host.data(), "ok", 2);
  near.receive(0, 2);
  far.post(Opcode::send, other_host.segment(0, 2));
  BOOST_TEST(poll_until({&host, &other_host}, [this] { return text(0, 2) == "ok"; }));
}

BOOST_AUTO_TEST_CASE(only_a_link_within_one_host_changes_its_congestion_control) {
  const auto algorithm = [](const Descriptor& socket) {
    std::array<char, 32> name{};
    socklen_t size = name.size() - 1;
    ::getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
    return std::string(name.data());
  };
  for (const in_addr_t peer : {INADDR_LOOPBACK, in_addr_t{0xc000'0201}}) {
    Host own(true);
    const Pair linked(own);
    dapple::cm::Path path;
    path.remote_address.v4 = {AF_INET, 0, {htonl(peer)}, {}};
    linked->to_rtr(path);
    const Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    const std::string configured = algorithm(socket);
    linked->adopt_socket(::dup(socket.get()));
    BOOST_TEST(algorithm(socket) == (peer == INADDR_LOOPBACK ? "reno" : configured));
  }
}

BOOST_AUTO_TEST_SUITE_END()
