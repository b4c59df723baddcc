// How adapters are named and which GID they use. It adds interfaces, so it is for the guest alone.
#include <arpa/inet.h>
#include <net/if.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>

#include "support/suite.hpp"
#include "verbs/guest.hpp"

namespace dapple::test {

struct InGuest {
  InGuest() { require(if_nametoindex("roce0") != 0, "run this with test/vm/rdma-vm"); }
};

BOOST_FIXTURE_TEST_SUITE(addressing, InGuest)

// "DEVICE ADDRESS", and on RoCE " GID".
std::string identity(const Node& node) {
  const Contact contact = node.contact(0);
  const int family = contact.address.sin6_family;
  const void* bytes = &contact.address.sin6_addr;
  if (family == AF_INET) bytes = &reinterpret_cast<const sockaddr_in&>(contact.address).sin_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  std::string result = attribute(node, "DAT_IB_DEVICE_NAME") + " " +
                       inet_ntop(family, bytes, text.data(), text.size());
  in6_addr gid{};
  if (attribute(node, DAPPLE_ATTR_TRANSPORT) == "roce" &&
      inet_pton(AF_INET6, attribute(node, "DAT_IB_GID").c_str(), &gid) == 1) {
    result += std::string(" ") + inet_ntop(AF_INET6, &gid, text.data(), text.size());
  }
  return result;
}

// Opens the device twice, and passes messages between the two.
void expect_adapter(const std::string& device, const std::string& expected, Where where = {}) {
  const auto left = open_node(device, where);
  const auto right = open_node(device, where);
  check(identity(*left) == expected, device + " is " + identity(*left), where);
  expect_traffic(*left, *right, where);
  if (attribute(*left, DAT_IB_ATTR_UD) == "TRUE") expect_named_datagram(*left, *right, where);
}

// The device `spare`, on an interface `spare0` of its own. GIDs follow addresses after a moment.
struct Spare {
  Spare() {
    shell("ip link add spare0 mtu 4200 type dummy; ip link set spare0 up");
    shell("rdma link add spare type rxe netdev spare0");
  }
  Spare(const Spare&) = delete;
  ~Spare() { check(std::system("rdma link delete spare; ip link delete spare0") == 0); }

  static bool has_gid(const std::string& ending) {
    for (int index = 0; index < 10; ++index) {
      std::string gid;
      std::ifstream("/sys/class/infiniband/spare/ports/1/gids/" + std::to_string(index)) >> gid;
      if (gid.ends_with(ending)) return true;
    }
    return false;
  }
  static void await_gid(const std::string& ending, bool present = true) {
    eventually([&] { return has_gid(ending) == present; });
  }
};

BOOST_AUTO_TEST_CASE(a_device_is_found_by_name_interface_address_or_host_name) {
  const std::string roce = "rxe0 192.0.2.1 ::ffff:192.0.2.1";
  for (const char* name : {"rxe0 1", "rxe0 0", "roce0 0", "192.0.2.1 0"})
    expect_adapter(name, roce);
  for (const char* name : {"siw0 1", "iwarp0 0", "198.51.100.1 0"}) {
    expect_adapter(name, "siw0 198.51.100.1");
  }
  check(attribute(*open_node("auto"), DAPPLE_ATTR_TRANSPORT) != "soft");

  shell("echo '192.0.2.1 fabric-host' >/run/hosts; mount --bind /run/hosts /etc/hosts");
  const std::shared_ptr<void> restore(nullptr, [](void*) { shell("umount /etc/hosts"); });
  expect_adapter("fabric-host 0", roce);
}

BOOST_AUTO_TEST_CASE(the_handshake_may_use_another_interface_than_the_data) {
  expect_adapter("rxe0 1 netdev=lo", "rxe0 127.0.0.1 ::ffff:192.0.2.1");
  expect_adapter("siw0 1 netdev=lo", "siw0 127.0.0.1");
}

BOOST_AUTO_TEST_CASE(a_refusal_says_what_exists) {
  expect_refusal("mlx5_7 1", {"mlx5_7", "rxe0", "siw0"});
  expect_refusal("rxe0 2", {"rxe0", "port 2"});
  expect_refusal("lo 0", {"soft netdev=lo"});
  expect_refusal("rxe0 1 gid=9", {"gid=9", "::ffff:192.0.2.1"});
}

BOOST_AUTO_TEST_CASE(a_partition_must_be_on_the_port) {
  for (const char* device : {"rxe0 1", "siw0 1"}) {
    const Setting absent("DAPL_IB_PKEY", "0x8001");
    expect_refusal(device, {"DAPL_IB_PKEY=0x8001"});
  }
  const Setting present("DAPL_IB_PKEY", "0xffff");
  expect_adapter("rxe0 1", "rxe0 192.0.2.1 ::ffff:192.0.2.1");
}

BOOST_AUTO_TEST_CASE(the_gid_is_logged_and_can_be_chosen) {
  {
    const Setting verbose("DAPL_DBG_TYPE", "0x23");
    expect_words(diagnostics_of([] { open_node("rxe0 1"); }), {"::ffff:192.0.2.1", "RoCE v2"});
  }
  const auto first = open_node("rxe0 1 gid=0");
  const auto best = open_node("rxe0 1");
  expect_words(identity(*first), {"rxe0 192.0.2.1 fe80::"});
  expect_words(identity(*best), {"::ffff:192.0.2.1"});
  expect_traffic(*first, *best);
  expect_traffic(*best, *first);
}

BOOST_AUTO_TEST_CASE(settings_bound_the_mtu_the_depth_and_inline_data) {
  const Setting mtu("DAPL_IB_MTU", "512");
  const Setting depth("DAPL_WR_MAX", "100");
  const Setting copied("DAPL_MAX_INLINE", "0");
  for (const char* device : {"rxe0 1", "siw0 1"}) {
    const auto node = open_node(device);
    check(attribute(*node, "DAT_IB_TRANSPORT_MTU") == "512");
    DAT_IA_ATTR limits{};
    ok(dat_ia_query(node->ia, nullptr, DAT_IA_FIELD_ALL, &limits, 0, nullptr));
    equal(limits.max_dto_per_ep, 100);

    const Endpoint a = node->endpoint();
    const Endpoint b = node->endpoint();
    join(a, b, node->listen());
    std::array<std::uint8_t, 128> message{};
    fill(message, 3);
    ok(dapple_inject(a.handle, message.data(), message.size(), nullptr, nullptr));
    clear(message);
    const Buffer inbox = node->buffer(message.size());
    ok(b.receive(inbox.all(), 1));
    expect_success(b.receives, 1);
    check(holds(inbox.bytes(), 3));
  }
}

BOOST_AUTO_TEST_CASE(holes_in_the_table_are_skipped_and_ipv6_works) {
  const Spare spare;
  shell("ip address add 203.0.113.1/32 dev spare0; ip address add 2001:db8::1/64 dev spare0 nodad");
  Spare::await_gid("2001:0db8:0000:0000:0000:0000:0000:0001");
  expect_adapter("spare 1", "spare 203.0.113.1 ::ffff:203.0.113.1");
  expect_adapter("2001:db8::1 0", "spare 2001:db8::1 2001:db8::1");
  shell("ip address delete 203.0.113.1/32 dev spare0");
  Spare::await_gid("cb00:7101", false);
  expect_adapter("spare 1", "spare 2001:db8::1 2001:db8::1");
}

BOOST_AUTO_TEST_CASE(iwarp_runs_on_ipv6) {
  shell("ip address add 2001:db8:1::1/64 dev iwarp0 nodad");
  const std::shared_ptr<void> restore(
      nullptr, [](void*) { shell("ip address delete 2001:db8:1::1/64 dev iwarp0"); });
  expect_adapter("2001:db8:1::1 0", "siw0 2001:db8:1::1");
}

BOOST_AUTO_TEST_CASE(the_gid_follows_a_vlan) {
  const Spare spare;
  shell(
      "ip address add 203.0.113.1/32 dev spare0; ip link add link spare0 name spare0.7 type vlan "
      "id 7; ip address add 203.0.113.7/32 dev spare0.7; ip link set spare0.7 up");
  Spare::await_gid("cb00:7107");
  const std::string tagged = "spare 203.0.113.7 ::ffff:203.0.113.7";
  for (const char* name : {"spare0.7 0", "spare 1 netdev=spare0.7"}) expect_adapter(name, tagged);
  expect_adapter("spare0 0", "spare 203.0.113.1 ::ffff:203.0.113.1");
}

BOOST_AUTO_TEST_CASE(the_gid_follows_a_bond) {
  const Spare spare;
  shell(
      "ip link add spare-bond type bond mode active-backup; ip link set spare0 down; ip link set "
      "spare0 master spare-bond; ip address add 203.0.113.9/32 dev spare-bond; ip link set "
      "spare-bond up");
  const std::shared_ptr<void> restore(nullptr, [](void*) { shell("ip link delete spare-bond"); });
  Spare::await_gid("cb00:7109");
  for (const char* name : {"spare-bond 0", "spare 1"}) {
    const std::string found = identity(*open_node(name));
    check(found == "spare 203.0.113.9 ::ffff:203.0.113.9", found);
  }
}

BOOST_AUTO_TEST_CASE(changes_of_the_port_and_its_gids_reach_the_async_evd) {
  const Spare spare;
  shell("ip address add 203.0.113.1/32 dev spare0");
  Spare::await_gid("cb00:7101");
  const auto node = open_node("spare 1");
  expect_quiet(node->async);
  shell("ip address add 203.0.113.2/32 dev spare0");
  expect_event(node->async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);

  shell("ip link set spare0 down");
  while (!next_event(node->async).is(DAT_ASYNC_ERROR_IA_CATASTROPHIC)) continue;
  check(attribute(*node, "DAT_IB_PORT_STATUS") == "DOWN");
  while (wait_for(node->async, 200ms)) continue;
  shell("ip link set spare0 up");
  expect_event(node->async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);
  eventually([&] { return attribute(*node, "DAT_IB_PORT_STATUS") == "ACTIVE"; });
  Spare::await_gid("cb00:7101");
  expect_traffic(*node, *node);
}

BOOST_AUTO_TEST_CASE(roce_and_iwarp_refuse_each_other_and_say_why) {
  const auto roce = open_node("rxe0 1");
  const auto iwarp = open_node("siw0 1");
  const Endpoint a = roce->endpoint();
  const Listener listener = iwarp->listen();
  const std::string text = diagnostics_of([&] {
    ok(a.connect(listener.contact));
    iwarp->endpoint().accept(listener.next_request());
    expect_event(a.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  });
  expect_words(text, {"iWARP", "RoCE"});
}

// Takes an interface's IPv4 address away for a while, which leaves it the link-local one.
struct Unconfigured {
  Unconfigured(const std::string& interface, const std::string& address)
      : words(address + "/24 dev " + interface) {
    shell("ip address delete " + words);
  }
  Unconfigured(const Unconfigured&) = delete;
  ~Unconfigured() { check(std::system(("ip address add " + words).c_str()) == 0); }
  std::string words;
};

BOOST_AUTO_TEST_CASE(auto_passes_over_ports_with_no_address_and_ends_on_the_soft_device) {
  const auto chosen = [] { return attribute(*open_node("auto"), "DAT_IB_DEVICE_NAME"); };
  const auto roce_has_gid = [] {
    return std::system("grep -qs c000:0201 /sys/class/infiniband/rxe0/ports/1/gids/?") == 0;
  };
  {
    const Unconfigured iwarp("iwarp0", "198.51.100.1");
    check(chosen() == "rxe0");
  }
  {
    const Unconfigured roce("roce0", "192.0.2.1");
    eventually([&] { return !roce_has_gid(); });
    check(chosen() == "siw0");

    // Now siw0 fails to open.
    const Unconfigured iwarp("iwarp0", "198.51.100.1");
    shell("ip -6 address flush dev iwarp0");
    expect_words(diagnostics_of([&] { check(chosen() == "soft"); }),
                 {"rxe0 port 1: it has only a link-local address", "siw0 port 1: the interface"});
  }
  eventually(roce_has_gid);
}

BOOST_AUTO_TEST_CASE(quirks_are_logged_and_can_be_switched) {
  const Setting verbose("DAPL_DBG_TYPE", "0x23");
  const auto logged = [](const char* list) {
    const Setting quirks("DAPL_QUIRKS", list);
    return diagnostics_of([] { open_node("rxe0 1"); });
  };
  const auto has = [](const std::string& text, const char* quirk) {
    return text.find(std::string("rxe0 has ") + quirk) != std::string::npos;
  };
  const std::string usual = logged("siw0:flushes_once");
  check(has(usual, "ignores_window_bounds") && !has(usual, "flushes_once"), usual);
  const std::string changed = logged("-ignores_window_bounds,rxe0:flushes_once");
  check(!has(changed, "ignores_window_bounds") && has(changed, "flushes_once"), changed);

  const Setting misspelt("DAPL_QUIRKS", "-flushes_twice");
  for (const char* device : {"rxe0 1", "auto"}) {
    expect_refusal(device, {"DAPL_QUIRKS", "flushes_twice", "inlines_one_segment"});
  }
}

const Role kLimitedUser("limited-user", [](const Channel&) {
  const rlimit limit{kMiB, kMiB};
  Node node;
  // Root is exempt from the limit.
  require(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && setuid(65534) == 0);
  const Bytes memory = node.memory(4 * kMiB);
  DAT_LMR_HANDLE lmr = nullptr;
  const std::string text = diagnostics_of([&] {
    fails(create_lmr(node.ia, node.pz, memory.data(), memory.size(), &lmr),
          DAT_INSUFFICIENT_RESOURCES);
  });
  expect_words(text, {"4194304 bytes", "RLIMIT_MEMLOCK is 1024 KiB", "ulimit -l"});
  ok(create_lmr(node.ia, node.pz, memory.data(), 64 * kKiB, &lmr));
});

BOOST_AUTO_TEST_CASE(running_out_of_locked_memory_names_the_limit) {
  for (const char* device : {"DAPPLE_TEST_ADAPTER=rxe0 1", "DAPPLE_TEST_ADAPTER=siw0 1"}) {
    Peer(kLimitedUser, {device}).finish();
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
