// What only UD on an adapter has: its groups and chains, and on iWARP its UDP carrier.
#include <dlfcn.h>

#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <fstream>
#include <future>
#include <iterator>

#include "faults/udp_client.hpp"
#include "support/datagrams.hpp"
#include "support/skips.hpp"
#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"
#include "verbs/driver.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(adapter_datagrams)

constexpr std::size_t kHeader = DAPPLE_UD_HEADER_SIZE;
constexpr std::size_t kSlot = 128;

auto on(const std::string& transport) {
  return skip_unless([=] { return traits().named.at(DAPPLE_ATTR_TRANSPORT) == transport; },
                     "it is for " + transport);
}

// Runs one command now, and another at the end.
class Change {
 public:
  Change(const std::string& command, std::string undo) : undo_(std::move(undo)) {
    require(std::system(("set -e; " + command).c_str()) == 0, command);
  }
  Change(const Change&) = delete;
  ~Change() { static_cast<void>(std::system(undo_.c_str())); }

 private:
  std::string undo_;
};

DAT_IB_ADDR_HANDLE handle_for(const Endpoint& sender, const GroupAddress& group) {
  DAT_IB_ADDR_HANDLE handle{};
  ok(dapple_ud_group_address(sender.handle, group.pointer(), &handle));
  return handle;
}

// An exported address with other bytes at `offset`.
DAPPLE_UD_ADDRESS altered(DAPPLE_UD_ADDRESS address, std::size_t offset,
                          std::initializer_list<unsigned char> bytes) {
  constexpr std::size_t kChecksum = 124;
  std::copy(bytes.begin(), bytes.end(), &address.bytes[offset]);
  boost::crc_32_type crc;
  crc.process_bytes(address.bytes, kChecksum);
  boost::endian::store_big_u32(&address.bytes[kChecksum], crc.checksum());
  return address;
}

// The same, for a host with this IPv4 address: iWARP reads the adapter's, and RoCE the GID.
DAPPLE_UD_ADDRESS moved(const DAPPLE_UD_ADDRESS& address, std::initializer_list<unsigned char> ip) {
  return altered(address, traits().iwarp() ? 48 : 44, ip);
}

struct Hosts {
  void post(const Endpoint& receiver, std::size_t slot) const {
    ok(receiver.receive(slots.part(slot * kSlot, kSlot), slot));
  }
  Event expect_message(DAT_EVD_HANDLE evd, std::size_t slot, Where where = {}) const {
    const Event event = expect_success(evd, slot, where);
    equal(event.length(), kHeader + message.size, where);
    check(holds(slots.bytes(slot * kSlot + kHeader, message.size), 1), "wrong data", where);
    clear(slots.bytes(slot * kSlot, kSlot));
    return event;
  }

  Node client;
  Node server;
  Endpoint a = client.endpoint(ud_attributes(2048));
  Endpoint b = server.endpoint(ud_attributes(256));
  DAT_IB_ADDR_HANDLE to_b = a.import_address(b.export_address());
  Buffer message = client.patterned(50, 1);
  Buffer slots = server.buffer(256 * kSlot);
};

BOOST_FIXTURE_TEST_CASE(any_endpoint_of_the_adapter_can_answer_a_sender, Hosts) {
  post(b, 0);
  ok(a.send_to(to_b, message.all(), 1, kSuppress));
  const Event request = expect_message(b.receives, 0);
  DAPPLE_UD_ID sender = dapple_ud_sender(&request);

  const Endpoint other = server.endpoint(ud_attributes());
  const Buffer inbox = client.buffer(kSlot);
  ok(a.receive(inbox.all(), 2));
  const DAT_LMR_TRIPLET answer = server.patterned(20, 2).segment(0, 20);
  const auto reply = [&] {
    return dapple_ud_post_reply(other.handle, 1, &answer, &sender, as_cookie(3),
                                DAT_COMPLETION_DEFAULT_FLAG);
  };
  ok(reply());
  equal(expect_success(a.receives, 2).length(), kHeader + 20);
  check(holds(inbox.bytes(kHeader, 20), 2));
  sender.qpn ^= 0x1000;
  fails(reply(), DAT_INVALID_ADDRESS);
}

BOOST_AUTO_TEST_CASE(the_data_path_runs_while_a_handle_is_made_or_a_group_joined,
                     *skip_unless([] { return !traits().iwarp(); }, "UDP waits for neither")) {
  const Station server;
  const Station client;
  client.send(client.handle_of(server), 1);
  const DAPPLE_UD_ID sender = server.expect(1).sender;
  const GroupAddress group("239.255.7.5");
  const auto polls_during = [&](const std::function<void()>& call) {
    std::future<void> poll;
    bool polled = false;
    before_next_path([&] {
      poll = std::async(std::launch::async, [&] {
        DAT_EVENT event;
        dat_evd_dequeue(server.endpoint.receives, &event);
      });
      polled = poll.wait_for(kPatience) == std::future_status::ready;
      return 0;
    });
    call();
    return polled;
  };
  check(polls_during([&] { ok(server.reply(sender, 2)); }));
  check(polls_during([&] { static_cast<void>(server.handle_of(client)); }));
  check(polls_during([&] { static_cast<void>(server.handle_of(group)); }));
  check(polls_during([&] { server.join(group); }));
  client.expect(2);
}

BOOST_AUTO_TEST_CASE(a_silent_host_is_not_waited_for_again_at_once, *on("roce")) {
  const Station server;
  const Station client;
  client.send(client.handle_of(server), 1);
  const DAPPLE_UD_ID sender = server.expect(1).sender;
  // Other failures cost no time, and are not held against the host.
  before_next_path([] { return ENOMEM; });
  fails(server.reply(sender, 2), DAT_INSUFFICIENT_RESOURCES);
  const auto start = std::chrono::steady_clock::now();
  before_next_path([] { return ETIMEDOUT; });
  fails(server.reply(sender, 2), DAT_INVALID_ADDRESS);
  const DAT_RETURN again = server.reply(sender, 2);
  if (std::chrono::steady_clock::now() - start < 10s) fails(again, DAT_INVALID_ADDRESS);
}

BOOST_FIXTURE_TEST_CASE(a_group_reaches_its_members_and_no_others, Hosts) {
  // UDP keeps to the adapter's IP version, and verbs has a GID of each.
  for (const char* name : {"239.255.7.1", "ff05::7:1"}) {
    const GroupAddress group(name);
    if (traits().iwarp() && group.address.sin6_family == AF_INET6) {
      fails(dapple_ud_join(b.handle, group.pointer()), DAT_INVALID_ADDRESS);
      continue;
    }
    const Endpoint stays = server.endpoint(ud_attributes());
    const Endpoint leaves = server.endpoint(ud_attributes());
    const Endpoint elsewhere = server.endpoint(ud_attributes());
    ok(dapple_ud_join(elsewhere.handle, GroupAddress("239.255.7.2").pointer()));
    post(elsewhere, 9);
    for (const Endpoint& member : {stays, leaves})
      ok(dapple_ud_join(member.handle, group.pointer()));
    fails(dapple_ud_join(stays.handle, group.pointer()), DAT_INVALID_STATE);
    const DAT_IB_ADDR_HANDLE all = handle_for(a, group);
    for (const bool has_left : {false, true}) {
      if (has_left) ok(dapple_ud_leave(leaves.handle, group.pointer()));
      post(stays, 0);
      post(leaves, 1);
      ok(a.send_to(all, message.all(), 1, kSuppress));
      expect_message(stays.receives, 0);
      if (!has_left) expect_message(leaves.receives, 1);
    }
    expect_quiet(leaves.receives);
    expect_quiet(elsewhere.receives);
    fails(dapple_ud_leave(leaves.handle, group.pointer()), DAT_INVALID_STATE);
    for (const Endpoint& each : {stays, leaves, elsewhere}) ok(dat_ep_free(each.handle));
  }
  std::ifstream joined("/proc/net/igmp");
  const std::string listing(std::istreambuf_iterator<char>(joined), {});
  // On InfiniBand, Dapple has no part in IGMP.
  if (traits().named.at(DAPPLE_ATTR_TRANSPORT) != "infiniband") {
    check(listing.find("0107FFEF") == std::string::npos, "the host is still in the group");
  }
}

BOOST_FIXTURE_TEST_CASE(groups_outlast_a_restart_of_the_subnet_manager, Hosts, *on("infiniband")) {
  const GroupAddress group("239.255.7.3");
  ok(dapple_ud_join(b.handle, group.pointer()));
  const DAT_IB_ADDR_HANDLE all = handle_for(a, group);
  auto* const restart =
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "dapple_test_restart_subnet_manager"));
  require(restart != nullptr, "run this under the infiniband profile");
  restart();
  // A new member knows only the group's new GID and LID, and so does a new handle.
  const Endpoint late = server.endpoint(ud_attributes());
  ok(dapple_ud_join(late.handle, group.pointer()));
  for (const auto& way : {std::pair(all, late), std::pair(handle_for(a, group), b)}) {
    post(way.second, 0);
    eventually([&] {
      ok(a.send_to(way.first, message.all(), 1, kSuppress));
      return wait_for(way.second.receives, 20ms).has_value();
    });
  }
}

BOOST_AUTO_TEST_CASE(a_group_needs_ipoib_in_the_partition, *on("infiniband")) {
  const Setting partition("DAPL_IB_PKEY", "0x8001");
  const Node node;
  const Endpoint member = node.endpoint(ud_attributes());
  expect_words(diagnostics_of([&] {
                 fails(dapple_ud_join(member.handle, GroupAddress("239.255.7.4").pointer()),
                       DAT_INVALID_ADDRESS);
               }),
               {"rxe0 port 1", "IPoIB interface in its partition"});
}

BOOST_FIXTURE_TEST_CASE(a_long_batch_keeps_its_order, Hosts) {
  constexpr std::size_t kCount = 100;
  const Buffer source = client.patterned(kCount, 3);
  std::vector<DAT_LMR_TRIPLET> segments(kCount);
  std::vector<DAT_UINT32> values(kCount);
  std::vector<DAPPLE_UD_SEND> sends;
  for (std::size_t i = 0; i < kCount; ++i) {
    post(b, i);
    segments[i] = source.segment(0, i % 80 + 1);
    if (i % 41 == 40) segments[i].lmr_context = 0;  // unregistered, so it ends a chain
    values[i] = static_cast<DAT_UINT32>(i);
    sends.push_back(
        {&segments[i], 1, DAT_COMPLETION_DEFAULT_FLAG, &to_b, nullptr, &values[i], as_cookie(i)});
  }
  DAT_COUNT posted = 0;
  ok(dapple_ud_post_sends(a.handle, sends.data(), kCount, &posted));
  equal(posted, kCount);
  for (std::size_t i = 0; i < kCount; ++i) {
    equal(expect_success(a.requests, i).length(), segments[i].segment_length);
    const Event event = expect_success(b.receives, i);
    equal(event.extension().val.immed.data, i);
    equal(event.length(), kHeader + segments[i].segment_length);
    check(std::memcmp(slots.data + i * kSlot + kHeader, source.data, event.length() - kHeader) ==
          0);
  }
}

BOOST_FIXTURE_TEST_CASE(losses_are_counted_by_cause, Hosts) {
  constexpr std::size_t kQkey = 12;
  post(b, 0);
  ok(a.send_to(a.import_address(altered(b.export_address(), kQkey, {1, 2, 3, 4})), message.all(),
               1));
  eventually([&] { return drops_of(b).wrong_key == 1; });
  // Soft-RoCE reports a datagram that is too long only for a shared receive.
  DAT_SRQ_HANDLE queue = server.shared_queue();
  const Endpoint sharer = server.endpoint(ud_attributes(), queue);
  const DAT_IB_ADDR_HANDLE to_sharer = a.import_address(sharer.export_address());
  for (const std::size_t slot : {1U, 2U}) {
    ok(post_shared(queue, slots.part(slot * kSlot, kSlot), slot));
  }
  ok(a.send_to(to_sharer, client.buffer(kSlot).all(), 2));
  expect_status(sharer.receives, 1, DAT_DTO_ERR_LOCAL_LENGTH);
  ok(a.send_to(to_sharer, message.all(), 3));
  expect_message(sharer.receives, 2);
  const DAPPLE_UD_DROPS drops = drops_of(sharer);
  equal(drops.too_long, 1);
  equal(drops.send_error, 0);
  equal(drops.no_receive, traits().iwarp() ? 0 : DAPPLE_NOT_COUNTED);
}

BOOST_FIXTURE_TEST_CASE(the_payload_follows_the_peer_and_the_route, Hosts) {
  const auto payload_to = [&](const DAPPLE_UD_ADDRESS& address) {
    const DAT_IB_ADDR_HANDLE peer = a.import_address(address);
    DAT_COUNT bytes = 0;
    ok(dapple_ud_path_payload(a.handle, &peer, &bytes));
    return bytes;
  };
  equal(payload_to(b.export_address()), traits().mtu());
  constexpr std::size_t kMtu = 6;
  if (traits().iwarp()) {
    const Change route("ip route add 198.51.100.77 dev iwarp0 mtu 1001",
                       "ip route del 198.51.100.77");
    equal(payload_to(moved(b.export_address(), {198, 51, 100, 77})), 1001 - 20 - 8 - 40);
  } else {
    equal(payload_to(altered(b.export_address(), kMtu, {2})), 512);
  }
  if (traits().named.at(DAPPLE_ATTR_TRANSPORT) == "roce") {
    const Change route("ip route add 192.0.2.77 dev roce0 mtu 1001", "ip route del 192.0.2.77");
    equal(payload_to(moved(b.export_address(), {192, 0, 2, 77})), 1000 - 20 - 8 - 28);
  }
}

BOOST_AUTO_TEST_SUITE(by_udp, *on("iwarp"))

BOOST_AUTO_TEST_CASE(replies_and_kept_senders_follow_a_change_of_port) {
  const Station server;
  const DAPPLE_UD_ADDRESS address = server.endpoint.export_address();
  std::array<char, INET_ADDRSTRLEN> host{};
  require(inet_ntop(AF_INET, &address.bytes[48], host.data(), host.size()) != nullptr);
  const std::uint16_t port = boost::endian::load_big_u16(&address.bytes[68]);
  const std::array<UdpClient, 2> clients{UdpClient(server.endpoint, host.data(), port),
                                         UdpClient(server.endpoint, host.data(), port)};
  DAT_IB_ADDR_HANDLE kept{};
  for (const UdpClient& client : clients) {
    client.send(client.datagram(1, 10));
    const DAPPLE_UD_ID sender = server.expect(10).sender;
    if (kept.ah == nullptr) ok(dapple_ud_sender_address(server.endpoint.handle, &sender, &kept));
    ok(server.reply(sender, 11));
    equal(client.receive(1), 11);
    server.send(kept, 12);
    equal(client.receive(1), 12);
  }
}

BOOST_FIXTURE_TEST_CASE(datagrams_land_while_the_consumer_makes_no_call, Hosts) {
  for (std::size_t slot = 0; slot < 3; ++slot) {
    post(b, slot);
    // A poll makes the worker's thread stop watching, for a while.
    check(!dequeue(b.receives));
    ok(a.send_to(to_b, message.all(), 1, kSuppress));
    eventually([&] { return peek(slots.data[slot * kSlot + kHeader]) != 0; });
    expect_message(b.receives, slot);
  }
  ok(a.send_to(to_b, message.all(), 1, kSuppress));
  eventually([&] { return drops_of(b).no_receive == 1; });
}

BOOST_FIXTURE_TEST_CASE(a_receive_whose_region_is_freed_fails, Hosts) {
  const Buffer gone = server.buffer(kSlot);
  ok(b.receive(gone.all(), 7));
  post(b, 0);
  ok(dat_lmr_free(gone.lmr));
  for (int i = 0; i < 2; ++i) ok(a.send_to(to_b, message.all(), 1, kSuppress));
  expect_status(b.receives, 7, DAT_DTO_ERR_LOCAL_PROTECTION);
  check(untouched(gone.bytes()));
  expect_message(b.receives, 0);
}

// Datagrams that wait for a neighbour's address count against the socket's buffer.
BOOST_FIXTURE_TEST_CASE(sends_wait_in_order_for_a_full_socket, Hosts) {
  constexpr std::size_t kCount = 1000;
  const Change link(
      "ip link add slow0 type veth peer name slow1; ip link set slow0 up; ip link set slow1 up; "
      "ip route add 203.0.113.9 dev slow0; cd /proc/sys/net/ipv4/neigh/slow0; "
      "echo 100000000 >unres_qlen_bytes; echo 1000 >mcast_solicit",
      "ip link delete slow0");
  const DAT_IB_ADDR_HANDLE slow = a.import_address(moved(b.export_address(), {203, 0, 113, 9}));
  const Endpoint sender = client.sibling(client.dispatchers(2 * kCount), ud_attributes(kCount));
  const Buffer large = client.buffer(1000);
  std::size_t posted = 0;
  while (posted < 2 * kCount && sender.send_to(slow, large.all(), posted) == DAT_SUCCESS) ++posted;
  check(posted > kCount && posted < 2 * kCount, "the queue did not fill at its depth");
  ok(dat_lmr_free(large.lmr));
  const Change answer("ip neighbour replace 203.0.113.9 lladdr 02:00:00:00:00:09 dev slow0", ":");
  for (std::size_t i = 0; i < posted; ++i) expect_success(sender.requests, i);
  equal(drops_of(sender).send_error, 0);
}

struct Sharing : Hosts {
  void post_next() {
    ok(post_shared(queue, slots.part(next * kSlot, kSlot), next));
    ++next;
  }
  void connect() {
    near = server.sibling(evds, rc_attributes(), queue);
    join(far, near, server.listen());
  }
  void add_datagrams() {
    receiver = server.sibling(evds, ud_attributes(), queue);
    to_receiver = a.import_address(receiver.export_address());
  }
  // Gives the slot that it landed in.
  std::size_t deliver(bool datagram, Where where = {}) const {
    ok(datagram ? a.send_to(to_receiver, message.all(), 1, kSuppress)
                : far.send(message.all(), 1, kSuppress),
       where);
    const Event event = next_event(evds.receives, where);
    equal(event.dto().status, DAT_DTO_SUCCESS, where);
    equal(event.dto().ep_handle, (datagram ? receiver : near).handle, where);
    const std::size_t start = event.cookie() * kSlot + (datagram ? kHeader : 0);
    check(holds(slots.bytes(start, message.size), 1), "wrong data", where);
    return event.cookie();
  }

  DAT_SRQ_HANDLE queue = server.shared_queue();
  Endpoint evds = server.dispatchers();
  Endpoint far = client.endpoint();
  Endpoint near;
  Endpoint receiver;
  DAT_IB_ADDR_HANDLE to_receiver{};
  std::size_t next = 0;
};

BOOST_FIXTURE_TEST_CASE(datagrams_and_connections_share_a_queue, Sharing) {
  while (next < 12) post_next();
  add_datagrams();
  connect();
  ok(dat_srq_set_lw(queue, 4));
  for (std::size_t slot = 0; slot < 9; ++slot) equal(deliver(slot % 3 != 1), slot);
  equal(expect_event(server.async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR).async().reason,
        DAT_SRQ_LOW_WATERMARK_EVENT);
  ok(dat_ep_free(receiver.handle));
  for (std::size_t slot = 9; slot < 12; ++slot) equal(deliver(false), slot);
}

BOOST_FIXTURE_TEST_CASE(receives_that_the_adapter_holds_stay_with_connections, Sharing) {
  while (next < 2) post_next();
  connect();
  expect_words(diagnostics_of([&] { add_datagrams(); }), {"holds 2 receives of an SRQ"});
  post_next();
  equal(deliver(true), 2);
  equal(deliver(false), 0);
  // With the last connection gone, the other comes back.
  ok(dat_ep_free(near.handle));
  equal(deliver(true), 1);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
