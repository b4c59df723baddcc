#include "cm/socket/handshake.hpp"

#include "samples.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(handshake_tests)

// Gives the handshake as much as it will take, `piece` bytes at a time, and returns the rest.
std::string feed(Handshake& handshake, std::string input, std::size_t piece = 4096) {
  while (!input.empty() && handshake.stage() < Stage::established) {
    const std::span<std::byte> space = handshake.input_space();
    const std::size_t count = std::min({piece, space.size(), input.size()});
    std::copy_n(bytes(input).begin(), count, space.begin());
    input.erase(0, count);
    handshake.received(count);
  }
  return input;
}

struct Requester {
  explicit Requester(const std::string& data = "", DeviceKind kind = DeviceKind::verbs,
                     QpType type = QpType::rc)
      : qp(2, type), handshake(kind, qp, {42}, bytes(data), 0xff111111) {
    handshake.start({}, {});
    request = text(handshake.take_output());
  }
  const Failure& failure_after(const std::string& reply) {
    feed(handshake, reply);
    BOOST_REQUIRE(handshake.stage() == Stage::ended);
    BOOST_TEST(handshake.take_output().empty());
    BOOST_TEST(!contains(qp.steps, "rtr"));
    return handshake.failure();
  }

  RecordingQueuePair qp;
  Handshake handshake;
  std::string request;
};

struct Acceptor {
  explicit Acceptor(const std::string& request, DeviceKind kind = DeviceKind::verbs,
                    std::size_t piece = 4096)
      : handshake(kind, {}) {
    feed(handshake, request, piece);
  }
  std::string accept(const std::string& data = "") {
    BOOST_REQUIRE(handshake.stage() == Stage::awaiting_answer);
    handshake.check_accept(qp, bytes(data));
    handshake.accept(qp, bytes(data), {}, 0xff222222);
    return output();
  }
  std::string output() { return text(handshake.take_output()); }

  RecordingQueuePair qp{1};
  Handshake handshake;
};

BOOST_AUTO_TEST_CASE(dapple_peers_agree_however_the_bytes_are_cut) {
  for (const std::size_t piece : {1, 3, 147, 148, 149, 4096}) {
    Requester requester(pattern(256), DeviceKind::soft);
    Acceptor acceptor(requester.request, DeviceKind::soft, piece);
    BOOST_TEST(text(acceptor.handshake.peer_data()) == pattern(256));
    BOOST_TEST(acceptor.handshake.peer_header().service.qualifier == 42U);
    acceptor.qp.own.mtu = 3;
    acceptor.qp.own.read_depth = 2;
    feed(requester.handshake, acceptor.accept(pattern(200)), piece);
    const std::string ready = text(requester.handshake.take_output());
    BOOST_TEST(feed(acceptor.handshake, ready + "not ours", piece) == "not ours");

    BOOST_TEST(requester.handshake.stage() == Stage::established);
    BOOST_TEST(acceptor.handshake.stage() == Stage::established);
    BOOST_TEST(text(requester.handshake.peer_data()) == pattern(200));
    BOOST_TEST(requester.qp.steps == "init rtr rts");
    BOOST_TEST(acceptor.qp.steps == "init rtr rts ready");
    BOOST_TEST(acceptor.qp.word_received == 0xfeed0002);
    const Path& out = requester.qp.path;
    const Path& in = acceptor.qp.path;
    BOOST_TEST((out.role == Role::requester && in.role == Role::acceptor));
    BOOST_TEST((out.remote.qpn == 1 && in.remote.qpn == 2));
    BOOST_TEST((out.local_psn == 0x111111 && in.remote.psn == 0x111111));
    BOOST_TEST((in.local_psn == 0x222222 && out.remote.psn == 0x222222));
    BOOST_TEST((out.mtu == 3 && in.mtu == 3));
    BOOST_TEST((out.read_depth_out == 2 && in.read_depth_out == 8));
    BOOST_TEST((!out.stock_peer && !in.stock_peer));
    BOOST_TEST(out.remote.device_data[31] == RecordingQueuePair::kAnswerMark);
  }
}

BOOST_AUTO_TEST_CASE(xrc_peers_exchange_all_their_numbers) {
  RecordingQueuePair qp(2, QpType::xrc);
  qp.own.receive_qpn = 0x0a0b0c;
  qp.own.rdma_srq = 0x0d0e0f;
  Handshake requester(DeviceKind::verbs, qp, {42}, bytes("hi"), 0x111111);
  requester.start({}, {});
  const std::string request = text(requester.take_output());
  // The length repels stock, and the kind an older Dapple.
  BOOST_TEST(request.substr(16, 3) == from_hex("0045 81"));
  BOOST_TEST(request.substr(33, 3) == from_hex("0a0b0c"));
  BOOST_TEST(request.substr(60, 4) == from_hex("0d0e0f 09"));

  Acceptor acceptor(request);
  BOOST_TEST(text(acceptor.handshake.peer_data()) == "hi");
  BOOST_CHECK_THROW(acceptor.handshake.check_accept(acceptor.qp, {}), std::system_error);
  acceptor.qp.own.type = QpType::xrc;
  acceptor.qp.own.receive_qpn = 7;
  acceptor.qp.own.rdma_srq = 8;
  feed(requester, acceptor.accept());
  feed(acceptor.handshake, text(requester.take_output()));
  BOOST_TEST(qp.steps == "init rtr rts");
  BOOST_TEST(acceptor.qp.steps == "init rtr rts ready");
  const QpInfo& in = acceptor.qp.path.remote;
  BOOST_TEST((in.qpn == 2 && in.receive_qpn == 0x0a0b0c && in.rdma_srq == 0x0d0e0f));
  BOOST_TEST((in.psn == 0x111111 && qp.path.remote.psn == 0x222222));
  BOOST_TEST((qp.path.remote.receive_qpn == 7 && qp.path.remote.rdma_srq == 8));
}

BOOST_AUTO_TEST_CASE(a_peer_without_xrc_is_named_as_such) {
  const auto cause_after = [](const std::string& reply) {
    Requester requester("", DeviceKind::verbs, QpType::xrc);
    return std::string(requester.failure_after(reply).cause);
  };
  const std::string reject = patched(dapple_message(kProviderReject, 42), 18, "81");
  const std::string from_today = patched(reject, 63, "09");
  BOOST_TEST(contains(cause_after(patched(reject, 24, "04")), "has no XRC"));
  BOOST_TEST(contains(cause_after(patched(from_today, 24, "08")), "has no XRC"));
  BOOST_TEST(contains(cause_after(patched(from_today, 24, "04")), "is a soft device"));
  BOOST_TEST(contains(cause_after(patched(stock_message(kAccept), 63, "09")), "only one"));
}

BOOST_AUTO_TEST_CASE(a_stock_accept_means_psn_1_and_a_short_ready) {
  Requester requester;
  feed(requester.handshake, stock_message(kAccept, "hi"));
  BOOST_TEST(text(requester.handshake.take_output()) == kStockReady);
  const Path& path = requester.qp.path;
  BOOST_TEST((path.stock_peer && path.local_psn == 1 && path.remote.psn == 1));
  BOOST_TEST((path.remote.qpn == 0x112233 && path.remote.lid == 0x0708));
  BOOST_TEST((path.remote.gid[0] == 0xfe && path.remote.gid[15] == 9));
  BOOST_TEST((path.mtu == 3 && path.read_depth_out == 4));
}

BOOST_AUTO_TEST_CASE(a_stock_request_gets_a_pure_version_9_accept) {
  Acceptor acceptor(stock_message(kRequest));
  const std::string expected = patched(from_hex("0009 0002") + std::string(144, '\0'), 16,
                                       "0002 00000000000000000000 10 000000 03 0000000000"
                                       "0005 0000004d");
  acceptor.qp.own.qpn = 0x4d;
  BOOST_TEST(acceptor.accept("ok") == patched(expected, 63, "02") + "ok");
  BOOST_TEST(acceptor.qp.path.local_psn == 1U);
  // The version in a ready message proves nothing.
  BOOST_TEST(feed(acceptor.handshake, from_hex("000a 0005") + "next") == "next");
  BOOST_TEST(acceptor.handshake.stage() == Stage::established);
  BOOST_TEST(acceptor.qp.steps == "init rtr rts");
}

BOOST_AUTO_TEST_CASE(older_versions_get_their_own_rules) {
  struct Case {
    char version;
    const char* mtu_byte;
    int mtu;
    int read_depth;
    std::size_t reply_size;
  };
  for (const Case& peer :
       {Case{9, "00", 5, 4, 148}, Case{9, "77", 5, 4, 148}, Case{8, "01", 4, 4, 148},
        Case{7, "05", 4, 4, 150}, Case{6, "05", 4, 8, 150}}) {
    Acceptor acceptor(patched(stock_message(kRequest, "old", peer.version), 32, peer.mtu_byte));
    BOOST_TEST(text(acceptor.handshake.peer_data()) == "old");
    const std::string reply = acceptor.accept();
    BOOST_TEST(reply.size() == peer.reply_size);
    BOOST_TEST(reply[1] == 9);
    Requester requester;
    feed(requester.handshake, patched(stock_message(kAccept, "", peer.version), 32, peer.mtu_byte));
    for (const Path& path : {acceptor.qp.path, requester.qp.path}) {
      BOOST_TEST(path.mtu == peer.mtu);
      BOOST_TEST(path.read_depth_out == peer.read_depth);
    }
  }
}

BOOST_AUTO_TEST_CASE(stocks_malformed_second_attempt_is_mended) {
  for (const std::size_t size : {0, 1, 2, 4, 68}) {
    const std::string data = pattern(size);
    const std::string repeated = (data + std::string(2, '\0')).substr(0, 2);
    Acceptor acceptor(stock_message(kRequest, data).insert(148, repeated));
    BOOST_TEST(text(acceptor.handshake.peer_data()) == data);
    BOOST_TEST(acceptor.accept().size() == 148U);
    feed(acceptor.handshake, kStockReady);
    BOOST_TEST(acceptor.handshake.stage() == Stage::established);
  }
}

BOOST_AUTO_TEST_CASE(two_late_bytes_are_forgiven_but_no_more) {
  Acceptor acceptor(stock_message(kRequest) + "xx", DeviceKind::verbs, 1);
  BOOST_TEST(acceptor.handshake.stage() == Stage::awaiting_answer);
  feed(acceptor.handshake, "x");
  BOOST_TEST(acceptor.handshake.stage() == Stage::ended);
  BOOST_TEST(Acceptor(stock_message(kRequest) + "xxx").handshake.stage() == Stage::ended);
  BOOST_TEST(Acceptor(dapple_message(kRequest, 1) + "xx").handshake.stage() == Stage::ended);
}

BOOST_AUTO_TEST_CASE(a_reject_echoes_the_request_with_its_type) {
  const std::string request = patched(stock_message(kRequest, "please"), 63, "04");
  Acceptor acceptor(request);
  acceptor.handshake.reject(bytes("no"));
  BOOST_TEST(acceptor.output() == patched(stock_message(kConsumerReject, "no"), 63, "04"));
}

BOOST_AUTO_TEST_CASE(stocks_echo_of_our_request_is_just_a_reject) {
  Requester rejected("please", DeviceKind::soft);
  const std::string echo = rejected.request.substr(0, 148);
  BOOST_TEST(rejected.failure_after(patched(patched(echo, 2, "0003"), 16, "0002") + "no").ending ==
             Ending::peer_rejected);
  BOOST_TEST(text(rejected.handshake.peer_data()) == "no");

  Requester refused;
  const Failure failure = refused.failure_after(patched(refused.request, 2, "0004"));
  BOOST_TEST((failure.ending == Ending::refused && failure.answered && !failure.wrong_place));
  BOOST_TEST(contains(failure.cause, "stock DAPL"));
}

BOOST_AUTO_TEST_CASE(soft_and_verbs_are_refused_with_advice_on_both_sides) {
  for (const bool soft_calls : {true, false}) {
    Requester requester("", soft_calls ? DeviceKind::soft : DeviceKind::verbs);
    Acceptor acceptor(requester.request, soft_calls ? DeviceKind::verbs : DeviceKind::soft);
    BOOST_TEST(acceptor.handshake.stage() == Stage::ended);
    const Failure heard = requester.failure_after(acceptor.output());
    const Failure& soft = soft_calls ? heard : acceptor.handshake.failure();
    const Failure& verbs = soft_calls ? acceptor.handshake.failure() : heard;
    BOOST_TEST((soft.topic == Topic::error && verbs.topic == Topic::error));
    BOOST_TEST(contains(soft.cause, "this adapter is a soft device"));
    BOOST_TEST(contains(verbs.cause, "this adapter is an RDMA device"));
  }
  BOOST_TEST(Acceptor(stock_message(kRequest), DeviceKind::soft).output() ==
             stock_message(kProviderReject));
  BOOST_TEST(contains(Requester("", DeviceKind::soft).failure_after(stock_message(kAccept)).cause,
                      "soft device"));
}

BOOST_AUTO_TEST_CASE(bad_requests_are_refused_with_a_reason) {
  Acceptor old(from_hex("0005 0001"));
  BOOST_TEST(contains(old.handshake.failure().cause, "below 6"));
  BOOST_TEST(contains(Requester().failure_after(old.output()).cause, "newer protocol version"));
  Acceptor large(dapple_message(kRequest, 1, pattern(257)));
  BOOST_TEST(contains(large.handshake.failure().cause, "too much private data"));
  BOOST_TEST(contains(Requester().failure_after(large.output()).cause, "less private data"));
  Acceptor garbage("GET / HTTP/1.1\r\n");
  BOOST_TEST((garbage.handshake.failure().topic == Topic::cm));
  BOOST_TEST(garbage.output() == "");
}

BOOST_AUTO_TEST_CASE(bad_replies_are_refusals_that_name_the_cause) {
  const auto says = [](const std::string& reply, std::string_view cause) {
    const Failure failure = Requester().failure_after(reply);
    return failure.ending == Ending::refused && contains(failure.cause, cause);
  };
  BOOST_TEST(says("SSH-2.0-x\r\n", "not a DAT listener"));
  BOOST_TEST(says(stock_message(kAccept, "", 5), "below 6"));
  BOOST_TEST(says(stock_message(kAccept, pattern(69)), "too much private data"));
  BOOST_TEST(says(patched(stock_message(kAccept), 63, "04"), "RC request on a UD endpoint"));
  BOOST_TEST(says(patched(dapple_message(kProviderReject, 42), 24, "ff"), "unknown here"));
}

BOOST_AUTO_TEST_CASE(a_wrong_answer_leaves_the_request_standing) {
  Acceptor acceptor(stock_message(kRequest));
  BOOST_TEST(error_of([&] { acceptor.accept(pattern(69)); }) == EMSGSIZE);
  BOOST_TEST(error_of([&] { acceptor.handshake.check_reject(bytes(pattern(69))); }) == EMSGSIZE);
  acceptor.qp.own.type = QpType::ud;
  BOOST_TEST(error_of([&] { acceptor.accept(); }) == EPROTOTYPE);
  BOOST_TEST(acceptor.qp.steps == "");
  acceptor.qp.own.type = QpType::rc;
  BOOST_TEST(acceptor.accept(pattern(68)).size() == 148U + 68);
  BOOST_TEST(error_of([] { Requester(pattern(257)); }) == EMSGSIZE);
}

BOOST_AUTO_TEST_CASE(anything_but_ready_fails_the_accept) {
  for (const std::string& request : {stock_message(kRequest), dapple_message(kRequest, 1)}) {
    Acceptor acceptor(request);
    acceptor.accept();
    feed(acceptor.handshake, kDisconnectBytes);
    BOOST_TEST(acceptor.handshake.stage() == Stage::ended);
    BOOST_TEST(acceptor.handshake.failure().ending == Ending::accept_failed);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
