// The choice of GIDs, on tables like those of real ports.
#include "device/verbs/gid_table.hpp"

#include <arpa/inet.h>

#include <boost/test/unit_test.hpp>
#include <cstring>

#include "base/error.hpp"

namespace dapple::device::verbs {
BOOST_AUTO_TEST_SUITE(gid_table)

constexpr unsigned kPlain = 4;
constexpr unsigned kVlan = 9;

cm::Gid gid(const std::string& text) {
  cm::Gid parsed{};
  BOOST_REQUIRE(inet_pton(AF_INET6, text.c_str(), parsed.data()) == 1);
  return parsed;
}

// Each address once for each RoCE version, as on ConnectX, with holes where some were removed.
std::vector<GidEntry> port_of_host(const std::string& host) {
  std::vector<GidEntry> entries;
  const auto add = [&](int index, const std::string& prefix, unsigned interface) {
    entries.push_back({index, gid(prefix + host), GidType::roce_v1, interface});
    entries.push_back({index + 1, gid(prefix + host), GidType::roce_v2, interface});
  };
  add(0, "fe80::", kPlain);
  add(4, "2001:db8::", kPlain);
  add(6, "::ffff:192.0.2.", kPlain);
  add(10, "fe80::", kVlan);
  add(12, "::ffff:203.0.113.", kVlan);
  return entries;
}

GidTable table_of(const std::string& host, const GidWish& wish = {}) {
  return {port_of_host(host), wish};
}

GidWish at_index(int index) { return {index, {}, 0}; }
GidWish at_address(const char* text, unsigned interface) { return {{}, gid(text), interface}; }

// Gives the source index of the requester and of the acceptor.
std::pair<int, int> connect(const GidTable& requester, const GidTable& acceptor) {
  cm::QpInfo request;
  requester.write_request(request);
  const Route back = acceptor.route_to_requester(request);
  cm::QpInfo answer;
  GidTable::write_answer(back, answer);
  const Route forth = requester.route_to_acceptor(answer);
  BOOST_CHECK(forth.destination == back.source.gid && back.destination == forth.source.gid);
  return {forth.source.index, back.source.index};
}

BOOST_AUTO_TEST_CASE(ipv4_on_version_2_is_best_then_ipv6_then_link_local) {
  auto entries = port_of_host("1");
  BOOST_TEST(GidTable(entries, {}).best()->index == 7);
  entries.resize(5);
  BOOST_TEST(GidTable(entries, {}).best()->index == 5);
  entries.resize(3);
  BOOST_TEST(GidTable(entries, {}).best()->index == 1);
  BOOST_TEST(!GidTable({}, {}).best());
}

BOOST_AUTO_TEST_CASE(the_choice_follows_the_address_and_its_interface) {
  BOOST_TEST(table_of("1", at_address("2001:db8::1", kPlain)).best()->index == 5);
  BOOST_TEST(table_of("1", at_address("::ffff:203.0.113.1", kVlan)).best()->index == 13);
  BOOST_TEST(table_of("1", at_address("fe80::1", kVlan)).best()->index == 11);
  BOOST_TEST(table_of("1", at_address("::ffff:203.0.113.99", kVlan)).best()->index == 13);
}

BOOST_AUTO_TEST_CASE(an_index_overrides_everything_unless_it_is_a_hole) {
  BOOST_TEST(table_of("1", {4, gid("::ffff:192.0.2.1"), kPlain}).best()->index == 4);
  cm::QpInfo request;
  BOOST_CHECK_THROW(table_of("1", at_index(2)).write_request(request), Error);
}

BOOST_AUTO_TEST_CASE(infiniband_uses_its_first_gid) {
  const GidTable table(
      {{0, gid("fe80::5"), GidType::infiniband, 0}, {1, gid("fec0::6"), GidType::infiniband, 0}},
      {});
  BOOST_CHECK(connect(table, table) == std::pair(0, 0));
}

BOOST_AUTO_TEST_CASE(two_dapple_peers_meet_on_matching_gids) {
  BOOST_CHECK(connect(table_of("1"), table_of("2")) == std::pair(7, 7));
  const GidTable ipv6 = table_of("1", at_address("2001:db8::1", kPlain));
  BOOST_CHECK(connect(ipv6, table_of("2")) == std::pair(5, 5));
  BOOST_CHECK(connect(table_of("1", at_index(6)), table_of("2")) == std::pair(6, 6));
  BOOST_CHECK(connect(table_of("1"), table_of("2", at_index(0))) == std::pair(0, 0));
  BOOST_CHECK_THROW(connect(table_of("1", at_index(7)), table_of("2", at_index(5))), Error);
}

BOOST_AUTO_TEST_CASE(stock_is_met_on_the_first_gid_in_either_role) {
  const GidTable table = table_of("1");
  cm::QpInfo stock;
  stock.gid = gid("fe80::2");
  cm::QpInfo request;
  table.write_request(request);
  BOOST_CHECK(request.gid == gid("fe80::1"));
  BOOST_TEST(table.route_to_acceptor(stock).source.index == 0);
  BOOST_TEST(table.route_to_requester(stock).source.index == 0);
  stock.gid = gid("::ffff:192.0.2.2");
  BOOST_TEST(table.route_to_requester(stock).source.index == 7);
}

BOOST_AUTO_TEST_CASE(a_datagram_names_its_source_in_either_header) {
  std::array<std::uint8_t, 40> header{0x60};
  const cm::Gid source = gid("2001:db8::4500:1");  // looks like the start of an IPv4 header
  std::memcpy(&header[8], source.data(), source.size());
  BOOST_CHECK(datagram_source(header) == source);

  const std::array<std::uint8_t, 20> ipv4{0x45, 0,    0,   0x73, 0, 0, 0x40, 0, 0x40, 0x11,
                                          0xb6, 0x76, 192, 0,    2, 1, 192,  0, 2,    2};
  std::memcpy(&header[20], ipv4.data(), ipv4.size());
  BOOST_CHECK(datagram_source(header) == gid("::ffff:192.0.2.1"));
  header[0] = 0;
  BOOST_CHECK(datagram_source(header) == gid("::ffff:192.0.2.1"));
}

BOOST_AUTO_TEST_CASE(an_infiniband_sender_has_one_name_with_or_without_a_grh) {
  const cm::Gid own = gid("fe80::1");
  BOOST_CHECK(infiniband_node(own, gid("fe80::2"), 7) == infiniband_node(own, {}, 7));
  BOOST_CHECK(infiniband_node(own, {}, 7) != infiniband_node(own, {}, 7 + 256));
  BOOST_CHECK(infiniband_node(own, gid("fec0::2"), 7) == gid("fec0::2"));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::device::verbs
