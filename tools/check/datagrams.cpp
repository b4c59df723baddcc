// The checks of UD. Receives are posted first and few datagrams are in flight, so a loss is a
// fault.
#include <cstring>
#include <stdexcept>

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

}  // namespace

std::vector<Check> datagram_checks() {
  return {{"ud", {DAT_IB_ATTR_UD}, check_ud},
          {"ud-immediate", {DAT_IB_ATTR_UD, DAPPLE_ATTR_SEND_IMMED}, check_ud_immediate},
          {"ud-inject", {DAT_IB_ATTR_UD, DAPPLE_ATTR_INJECT}, check_ud_inject},
          {"ud-srq", {DAT_IB_ATTR_UD, "srq_supported"}, check_ud_shared_queue},
          {"ud-address", {DAPPLE_ATTR_UD_ADDRESS, DAPPLE_ATTR_UD_SENDER}, check_ud_address}};
}

}  // namespace dapple::tool::selftest
