#include "cm/socket/wire.hpp"

#include <algorithm>
#include <boost/endian/buffers.hpp>
#include <cstring>

namespace dapple::cm::wire {
namespace {

using Big16 = boost::endian::big_uint16_buf_t;
using Big32 = boost::endian::big_uint32_buf_t;
using Big64 = boost::endian::big_uint64_buf_t;

template <std::size_t Size>
using Octets = std::array<std::uint8_t, Size>;

struct Prefix {
  Big16 version;
  Big16 operation;
};

struct ReadyLayout {
  Prefix prefix;
  Big32 word;
};

struct Layout {
  Prefix prefix;
  Big64 qualifier;  // version 10
  Big32 psn;        // version 10
  Big16 length;
  std::uint8_t kind;     // version 10
  std::uint8_t flags;    // version 10
  Big32 qkey;            // version 10
  std::uint8_t reason;   // version 10
  std::uint8_t padding;  // version 10
  Octets<2> unused26;
  std::uint8_t read_depth;
  Octets<3> unused29;
  std::uint8_t mtu;
  Octets<5> unused33;
  Big16 lid;
  Big32 qpn;
  Gid gid;
  Octets<3> unused60;
  std::uint8_t type;
  Octets<28> sender;
  Octets<32> device_data;  // version 10
  Octets<24> unused124;
};
static_assert(sizeof(Layout) == kHeaderSize);
static_assert(sizeof(Layout::sender) == sizeof(Address));

constexpr std::uint8_t kServiceIsPort = 1;
constexpr std::uint16_t kLastLongVersion = 7;

template <typename T>
T load(Bytes input) {
  T value;
  std::memcpy(&value, input.data(), sizeof value);
  return value;
}

Prefix make_prefix(std::uint16_t version, Operation operation) {
  return {Big16(version), Big16(static_cast<std::uint16_t>(operation))};
}

// A stock listener drops an overlong request before its consumer sees it, which is the only way
// to keep a soft queue pair's numbers away from a real device.
std::size_t padding_for(const Header& header, std::size_t length) {
  const bool must_repel_stock = header.is_extended() && header.operation == Operation::request &&
                                header.qp.kind != DeviceKind::verbs;
  return must_repel_stock && length <= kStockMaxPrivateData ? kStockMaxPrivateData + 1 - length : 0;
}

Header read_header(const Layout& raw) {
  Header header;
  const std::uint16_t newest = raw.kind != 0 ? kVersion : kStockVersion;
  header.version = std::min(raw.prefix.version.value(), newest);
  header.operation = static_cast<Operation>(raw.prefix.operation.value());
  header.is_long = header.version <= kLastLongVersion;
  header.qp.type = raw.type == static_cast<std::uint8_t>(QpType::ud) ? QpType::ud : QpType::rc;
  header.qp.qpn = raw.qpn.value();
  header.qp.lid = raw.lid.value();
  header.qp.gid = raw.gid;
  header.qp.mtu = raw.mtu;
  header.qp.read_depth = raw.read_depth;
  std::memcpy(&header.sender.v6, raw.sender.data(), raw.sender.size());
  if (header.is_extended()) {
    header.qp.kind = static_cast<DeviceKind>(raw.kind);
    header.qp.psn = raw.psn.value() & kPsnMask;
    header.qp.qkey = raw.qkey.value();
    header.qp.device_data = raw.device_data;
    header.service = {raw.qualifier.value(), (raw.flags & kServiceIsPort) != 0};
    header.reason = static_cast<Reason>(raw.reason);
  }
  return header;
}

bool is_expected(Operation operation, Expect expect) {
  if (expect == Expect::request) return operation == Operation::request;
  return operation >= Operation::accept && operation <= Operation::provider_reject;
}

}  // namespace

Bytes encode(const Header& header, PrivateData private_data, Buffer& out) {
  const std::size_t padding = padding_for(header, private_data.size());
  Layout raw{};
  raw.prefix = make_prefix(header.version, header.operation);
  raw.length = static_cast<std::uint16_t>(private_data.size() + padding);
  raw.read_depth = header.qp.read_depth;
  raw.mtu = header.qp.mtu;
  raw.lid = header.qp.lid;
  raw.qpn = header.qp.qpn;
  raw.gid = header.qp.gid;
  raw.type = static_cast<std::uint8_t>(header.qp.type);
  std::memcpy(raw.sender.data(), &header.sender, header.sender.size());
  if (header.is_extended()) {
    raw.qualifier = header.service.qualifier;
    raw.psn = header.qp.psn;
    raw.kind = static_cast<std::uint8_t>(header.qp.kind);
    raw.flags = header.service.is_port ? kServiceIsPort : 0;
    raw.qkey = header.qp.qkey;
    raw.reason = static_cast<std::uint8_t>(header.reason);
    raw.padding = static_cast<std::uint8_t>(padding);
    raw.device_data = header.qp.device_data;
  }

  const std::size_t start = kHeaderSize + (header.is_long ? kLongHeaderExtra : 0);
  out.fill(std::byte{0});
  std::memcpy(out.data(), &raw, sizeof raw);
  std::copy(private_data.begin(), private_data.end(), out.data() + start);
  return Bytes(out).first(start + private_data.size() + padding);
}

Decoded decode(Bytes input, Expect expect) {
  Decoded result;
  const auto verdict = [&result](Status status) {
    result.status = status;
    return result;
  };
  if (input.size() < kPrefixSize) return verdict(Status::incomplete);
  const auto prefix = load<Prefix>(input);
  if (!is_expected(static_cast<Operation>(prefix.operation.value()), expect)) {
    return verdict(Status::foreign);
  }
  if (prefix.version.value() < kOldestVersion) return verdict(Status::old_version);
  if (input.size() < kHeaderSize) return verdict(Status::incomplete);

  const auto raw = load<Layout>(input);
  result.header = read_header(raw);
  const std::size_t length = raw.length.value();
  if (length > max_private_data(result.header.version)) return verdict(Status::too_much_data);
  // Stock's reject echoes the padding count of our request, so only a request's counts.
  const bool is_padded = expect == Expect::request && result.header.is_extended();
  const std::size_t padding = is_padded ? raw.padding : 0;
  if (padding > length) return verdict(Status::foreign);

  const std::size_t start = kHeaderSize + (result.header.is_long ? kLongHeaderExtra : 0);
  if (input.size() < start + length) return verdict(Status::incomplete);
  result.private_data = input.subspan(start, length - padding);
  result.size = start + length;
  return verdict(Status::complete);
}

Bytes encode_ready(std::uint16_t version, std::uint32_t word, Buffer& out) {
  const ReadyLayout raw{make_prefix(version, Operation::ready), Big32(word)};
  std::memcpy(out.data(), &raw, sizeof raw);
  return Bytes(out).first(ready_size(version));
}

Ready decode_ready(Bytes input, std::uint16_t version) {
  if (input.size() < kPrefixSize) return {Status::incomplete};
  if (static_cast<Operation>(load<Prefix>(input).operation.value()) != Operation::ready) {
    return {Status::foreign};
  }
  if (input.size() < ready_size(version)) return {Status::incomplete};
  return {Status::complete, version >= kVersion ? load<ReadyLayout>(input).word.value() : 0};
}

}  // namespace dapple::cm::wire
