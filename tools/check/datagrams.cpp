// The checks of UD. Receives are posted first and few datagrams are in flight, so a loss is a
// fault.
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <thread>

#include "check/checks.hpp"
#include "check/sweep.hpp"
#include "cli/text.hpp"

namespace dapple::tool::selftest {
namespace {

Sweep datagrams_to(const Rig& rig, const DAT_IB_ADDR_HANDLE& peer) {
  return {.post = [&rig, &peer](const Post& post) {
    return dat_ib_post_send_ud(rig.ep(), post.count, post.segments, &peer, post.cookie,
                               DAT_COMPLETION_DEFAULT_FLAG);
  }};
}

void check_ud(Session& session) {
  Rig rig(session, {.datagram = true});
  rig.run(datagrams_to(rig, rig.endpoint().peer()));
}

void check_ud_shared_queue(Session& session) {
  Rig rig(session, {.datagram = true, .shared = true});
  rig.run(datagrams_to(rig, rig.endpoint().peer()));
}

void check_ud_immediate(Session& session) {
  Rig rig(session, {.datagram = true});
  rig.run({.post =
               [&](const Post& post) {
                 return dapple_post_send_immed(rig.ep(), post.count, post.segments,
                                               &rig.endpoint().peer(), post.cookie, post.immediate,
                                               DAT_COMPLETION_DEFAULT_FLAG);
               },
           .immediate = true});
}

void check_ud_inject(Session& session) {
  Rig rig(session, {.datagram = true});
  rig.run_injects(&rig.endpoint().peer());
}

// Trades exported addresses, and gives a handle for the peer's.
DAT_IB_ADDR_HANDLE import_peer(Session& session, const Rig& rig) {
  DAPPLE_UD_ADDRESS address;
  check(dapple_ud_export_address(rig.ep(), &address), "export an address");
  const std::string theirs = text_field(
      session.meet({{"address", std::string(std::begin(address.bytes), std::end(address.bytes))}}),
      "address");
  theirs.copy(reinterpret_cast<char*>(address.bytes), sizeof address.bytes);
  DAT_IB_ADDR_HANDLE peer{};
  check(dapple_ud_import_address(rig.ep(), &address, &peer), "import the peer's address");
  return peer;
}

void check_ud_address(Session& session) {
  Rig rig(session, {.datagram = true});
  const DAT_IB_ADDR_HANDLE peer = import_peer(session, rig);
  DAPPLE_UD_ID expected;
  check(dapple_ud_peer_id(rig.ep(), &peer, &expected), "ask for the peer's identity");
  Sweep sweep = datagrams_to(rig, peer);
  sweep.on_receive = [&](const DAT_EVENT& event) {
    const DAPPLE_UD_ID sender = dapple_ud_sender(&event);
    if (std::memcmp(&sender, &expected, sizeof sender) != 0) {
      throw std::runtime_error("a datagram names the wrong sender");
    }
  };
  rig.run(sweep);
}

// The target sends first. The initiator answers it as a stranger, and then through a handle.
void check_ud_reply(Session& session) {
  Rig rig(session, {.datagram = true});
  if (session.initiates()) {
    DAT_LMR_TRIPLET space = rig.sink().segment(0, DAPPLE_UD_HEADER_SIZE);
    rig.endpoint().receive(&space, cookie(0));
  }
  session.meet();
  if (!session.initiates()) {
    check(dat_ib_post_send_ud(rig.ep(), 0, nullptr, &rig.endpoint().peer(), cookie(0),
                              DAT_COMPLETION_DEFAULT_FLAG),
          "post a datagram");
  }
  const DAT_EVENT first = rig.expect_success(0, "an empty datagram");
  const DAPPLE_UD_ID sender = dapple_ud_sender(&first);
  rig.run({.post = [&](const Post& post) {
    return dapple_ud_post_reply(rig.ep(), post.count, post.segments, &sender, post.cookie,
                                DAT_COMPLETION_DEFAULT_FLAG);
  }});
  DAT_IB_ADDR_HANDLE peer{};
  if (session.initiates()) {
    check(dapple_ud_sender_address(rig.ep(), &sender, &peer), "make a handle for a sender");
  }
  Sweep sweep = datagrams_to(rig, peer);
  sweep.largest = 64;
  rig.run(sweep);
}

void check_ud_batch(Session& session) {
  Rig rig(session, {.datagram = true});
  std::vector<std::vector<DAT_LMR_TRIPLET>> lists;
  std::vector<DAPPLE_UD_SEND> sends;
  rig.run({.post = [&](const Post& post) -> DAT_RETURN {
    sends.push_back({lists.emplace_back(post.segments, post.segments + post.count).data(),
                     post.count, DAT_COMPLETION_DEFAULT_FLAG, &rig.endpoint().peer(), nullptr,
                     nullptr, post.cookie});
    if (!post.last) return DAT_SUCCESS;
    const DAT_RETURN status =
        dapple_ud_post_sends(rig.ep(), sends.data(), static_cast<DAT_COUNT>(sends.size()), nullptr);
    sends.clear();
    lists.clear();
    return status;
  }});
}

// In 239.255.0.0/16 or ff05::/16, which stay within a site. The target's process id picks one, so
// that runs on one network seldom meet.
Address group_for(Session& session) {
  const auto own = static_cast<std::uint64_t>(getpid() % 0x8000);
  const std::uint64_t theirs = number_field(session.meet({{"group", own}}), "group", 0, 0x7fff);
  const std::uint64_t number = session.initiates() ? theirs : own;
  const int family = address_of(session.adapter()).family();
  return Address::resolve(family == AF_INET6 ? concat("ff05::da:", std::hex, number)
                                             : concat("239.255.", number / 256, ".", number % 256),
                          family);
}

void check_multicast(Session& session) {
  Rig rig(session, {.datagram = true});
  Address group = group_for(session);
  DAT_IB_ADDR_HANDLE members{};
  if (session.initiates()) {
    check(dapple_ud_group_address(rig.ep(), group.get(), &members), "make a handle for a group");
  } else {
    check(dapple_ud_join(rig.ep(), group.get()), "join a group");
  }
  // Switches take a moment to hear of a new member.
  if (session.is_remote()) std::this_thread::sleep_for(std::chrono::milliseconds(500));
  rig.run(datagrams_to(rig, members));
  if (!session.initiates()) check(dapple_ud_leave(rig.ep(), group.get()), "leave a group");
}

}  // namespace

std::vector<Check> datagram_checks() {
  return {{"ud", {DAT_IB_ATTR_UD}, check_ud},
          {"ud-immediate", {DAT_IB_ATTR_UD, DAPPLE_ATTR_SEND_IMMED}, check_ud_immediate},
          {"ud-inject", {DAT_IB_ATTR_UD, DAPPLE_ATTR_INJECT}, check_ud_inject},
          {"ud-srq", {DAT_IB_ATTR_UD, "srq_supported"}, check_ud_shared_queue},
          {"ud-address", {DAPPLE_ATTR_UD_ADDRESS, DAPPLE_ATTR_UD_SENDER}, check_ud_address},
          {"ud-reply", {DAPPLE_ATTR_UD_REPLY}, check_ud_reply},
          {"ud-batch", {DAPPLE_ATTR_UD_BATCH}, check_ud_batch},
          {"multicast", {DAPPLE_ATTR_UD_MULTICAST}, check_multicast}};
}

}  // namespace dapple::tool::selftest
