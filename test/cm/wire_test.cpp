#include "cm/socket/wire.hpp"

#include <bit>

#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(wire_tests)

// The sender's address family is in host order.
const std::string kFamily = std::endian::native == std::endian::little ? "0200" : "0002";

const std::string kGolden9 = from_hex(
    "0009 0001 000000000000000000000000"
    "0004 00000000000000000000 10 000000"
    "05 0000000000 1234 00abcdef"
    "101112131415161718191a1b1c1d1e1f 000000 02" +
    kFamily +
    "c001 c0000201 0000000000000000000000000000000000000000"
    "0000000000000000000000000000000000000000000000000000000000000000"
    "000000000000000000000000000000000000000000000000"
    "41424344");

const std::string kGolden10 = from_hex(
    "000a 0001 0102030405060708 00654321"
    "0004 01 00 cafef00d 00 00 0000 10 000000"
    "05 0000000000 1234 00abcdef"
    "101112131415161718191a1b1c1d1e1f 000000 02" +
    kFamily +
    "c001 c0000201 0000000000000000000000000000000000000000"
    "808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9f"
    "000000000000000000000000000000000000000000000000"
    "41424344");

wire::Header golden_header(std::uint16_t version) {
  wire::Header header;
  header.version = version;
  header.qp = {.qpn = 0xabcdef, .lid = 0x1234, .mtu = 5, .read_depth = 16};
  header.qp.psn = 0x654321;
  header.qp.qkey = 0xcafef00d;
  for (std::uint8_t at = 0; at < 16; ++at) header.qp.gid[at] = 0x10 + at;
  for (std::uint8_t at = 0; at < 32; ++at) header.qp.device_data[at] = 0x80 + at;
  header.sender = address_of("192.0.2.1").with_port(0xc001);
  header.service = {0x0102030405060708};
  return header;
}

std::string encoded(const wire::Header& header, const std::string& data = "ABCD") {
  wire::Buffer buffer;
  buffer.fill(std::byte{0xee});
  return text(wire::encode(header, bytes(data), buffer));
}

bool has_status(const std::string& request, wire::Status status) {
  return wire::decode(bytes(request), wire::Expect::request).status == status;
}

BOOST_AUTO_TEST_CASE(version_9_is_stocks_bytes) {
  BOOST_TEST(kGolden9.size() == 152U);
  BOOST_TEST(encoded(golden_header(9)) == kGolden9);
  const wire::Decoded decoded = wire::decode(bytes(kGolden9), wire::Expect::request);
  BOOST_TEST(encoded(decoded.header, text(decoded.private_data)) == kGolden9);
}

BOOST_AUTO_TEST_CASE(version_10_is_pinned) {
  BOOST_TEST(encoded(golden_header(10)) == kGolden10);
  const wire::Decoded decoded = wire::decode(bytes(kGolden10), wire::Expect::request);
  BOOST_TEST(encoded(decoded.header, text(decoded.private_data)) == kGolden10);
}

BOOST_AUTO_TEST_CASE(version_10_reject_of_a_soft_ud_request_to_a_port_is_pinned) {
  wire::Header header = golden_header(10);
  header.operation = wire::Operation::provider_reject;
  header.reason = wire::Reason::queue_full;
  header.service.is_port = true;
  header.qp.type = QpType::ud;
  header.qp.kind = DeviceKind::soft;
  const std::string expected = patched(patched(kGolden10, 2, "0004"), 18, "02 01 cafef00d 03");
  BOOST_TEST(encoded(header) == patched(expected, 63, "04"));
}

BOOST_AUTO_TEST_CASE(ready_and_farewell_are_pinned) {
  wire::Buffer buffer;
  BOOST_TEST(text(wire::encode_ready(9, 0x01020304, buffer)) == from_hex("0009 0005"));
  BOOST_TEST(text(wire::encode_ready(10, 0x01020304, buffer)) == from_hex("000a 0005 01020304"));
  BOOST_TEST(text(wire::kDisconnect) == from_hex("0000dead"));
}

BOOST_AUTO_TEST_CASE(a_soft_request_is_always_too_long_for_stock) {
  wire::Header header = golden_header(10);
  header.qp.kind = DeviceKind::soft;
  BOOST_TEST(encoded(header) ==
             patched(kGolden10, 16, "0045 02 00 cafef00d 00 41") + std::string(65, '\0'));
  for (std::size_t size = 0; size <= kMaxPrivateData; ++size) {
    const std::string request = encoded(header, pattern(size));
    BOOST_TEST(request.size() == 148 + std::max<std::size_t>(size, 69));
    BOOST_TEST(has_status(patched(request, 0, "0009"), wire::Status::too_much_data));
    BOOST_TEST(text(wire::decode(bytes(request), wire::Expect::request).private_data) ==
               pattern(size));
  }
}

BOOST_AUTO_TEST_CASE(unused_bytes_of_older_versions_mean_nothing) {
  for (const char version : {char{6}, char{7}, char{8}, char{9}}) {
    std::string request = stock_message(kRequest, "data", version);
    request.replace(4, 12, 12, '\xff').replace(18, 10, 10, '\xff').replace(92, 56, 56, '\xff');
    const wire::Decoded decoded = wire::decode(bytes(request), wire::Expect::request);
    BOOST_TEST(text(decoded.private_data) == "data");
    BOOST_TEST(decoded.size == (version < 8 ? 154U : 152U));
    BOOST_TEST(decoded.header.qp.kind == DeviceKind::verbs);
    BOOST_TEST(decoded.header.qp.psn == 1U);
    BOOST_TEST(decoded.header.qp.qkey == 0x78654321U);
    BOOST_TEST(decoded.header.qp.device_data[0] == 0);
  }
}

BOOST_AUTO_TEST_CASE(later_versions_are_spoken_to_in_the_newest_that_they_show) {
  const auto version_of = [](const std::string& request) {
    return wire::decode(bytes(request), wire::Expect::request).header.version;
  };
  BOOST_TEST(version_of(patched(kGolden10, 0, "000b")) == 10);
  BOOST_TEST(version_of(patched(kGolden9, 0, "000b")) == 9);
}

BOOST_AUTO_TEST_CASE(any_type_but_4_is_rc) {
  const std::string request = patched(kGolden9, 63, "03");
  BOOST_TEST(wire::decode(bytes(request), wire::Expect::request).header.qp.type == QpType::rc);
}

BOOST_AUTO_TEST_CASE(bad_input_is_told_apart) {
  for (std::size_t size = 0; size < kGolden10.size(); ++size) {
    BOOST_TEST(has_status(kGolden10.substr(0, size), wire::Status::incomplete));
  }
  BOOST_TEST(has_status("GET ", wire::Status::foreign));
  BOOST_TEST(has_status(patched(kGolden9, 2, "0002"), wire::Status::foreign));
  BOOST_TEST(has_status(patched(kGolden10, 25, "05"), wire::Status::foreign));
  BOOST_TEST(has_status(from_hex("0005 0001"), wire::Status::old_version));
  BOOST_TEST(has_status(stock_message(kRequest, pattern(68)), wire::Status::complete));
  BOOST_TEST(has_status(stock_message(kRequest, pattern(69)), wire::Status::too_much_data));
  BOOST_TEST(has_status(dapple_message(kRequest, 1, pattern(256)), wire::Status::complete));
  BOOST_TEST(has_status(dapple_message(kRequest, 1, pattern(257)), wire::Status::too_much_data));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
