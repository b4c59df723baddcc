#include "cm/socket/wire.hpp"

#include <algorithm>
#include <boost/endian/buffers.hpp>
#include <cstddef>
#include <cstring>

namespace dapple::cm::wire {
namespace {

using Big16 = boost::endian::big_uint16_buf_t;
using Big24 = boost::endian::big_uint24_buf_t;
using Big32 = boost::endian::big_uint32_buf_t;
using Big64 = boost::endian::big_uint64_buf_t;

template <std::size_t Size>
using Octets = std::array<std::uint8_t, Size>;

struct Prefix {
  Big16 version;
  Big16 operation;
};

// The ready message. Before version 10 it ends after the prefix.
//
//   0 | version | operation | the device's word * |
struct ReadyLayout {
  Prefix prefix;
  Big32 word;
};
static_assert(sizeof(Prefix) == kPrefixSize && sizeof(Prefix) == ready_size(kStockVersion));
static_assert(offsetof(Prefix, operation) == 2);
static_assert(offsetof(ReadyLayout, word) == 4 && sizeof(ReadyLayout) == ready_size(10));

// The header of a request, accept or reject. Numbers are big-endian, but the sender is a sockaddr
// as its host stores it. Version 10 puts its own fields (*) in bytes that stock does not read.
//
//         +0          +1          +2          +3
//       +-----------------------+-----------------------+
//     0 | version               | operation             |
//     4 | qualifier *, 8 bytes                          |
//    12 | first PSN *                                   |
//    16 | length of the data    | kind *    | flags *   |
//    20 | Q_Key *                                       |
//    24 | reason *  | padding * | -                     |
//    28 | read depth| -                                 |
//    32 | MTU       | XRC receive QP number *           |
//    36 | -                     | LID                   |
//    40 | QP number                                     |
//    44 | GID, 16 bytes                                 |
//    60 | XRC SRQ number for RDMA *         | QP type   |
//    64 | sender's address, 28 bytes                    |
//    92 | device data *, 32 bytes                       |
//   124 | -, 24 bytes                                   |
//       +-----------------------------------------------+
//   148   private data, then any padding; at 150 in versions 6 and 7
struct Layout {
  Prefix prefix;
  Big64 qualifier;
  Big32 psn;
  Big16 length;
  std::uint8_t kind;
  std::uint8_t flags;
  Big32 qkey;
  std::uint8_t reason;
  std::uint8_t padding;
  Octets<2> unused26;
  std::uint8_t read_depth;
  Octets<3> unused29;
  std::uint8_t mtu;
  Big24 receive_qpn;
  Octets<2> unused36;
  Big16 lid;
  Big32 qpn;
  Gid gid;
  Big24 rdma_srq;
  std::uint8_t type;
  Octets<28> sender;
  Octets<32> device_data;
  Octets<24> unused124;
};
// Released peers read these offsets. A change needs a new version, and must still speak this one.
static_assert(kVersion == 10 && kHeaderSize == 148 && sizeof(Layout) == kHeaderSize);
static_assert(offsetof(Layout, qualifier) == 4 && offsetof(Layout, psn) == 12);
static_assert(offsetof(Layout, length) == 16 && offsetof(Layout, kind) == 18);
static_assert(offsetof(Layout, flags) == 19 && offsetof(Layout, qkey) == 20);
static_assert(offsetof(Layout, reason) == 24 && offsetof(Layout, padding) == 25);
static_assert(offsetof(Layout, read_depth) == 28 && offsetof(Layout, mtu) == 32);
static_assert(offsetof(Layout, lid) == 38 && offsetof(Layout, qpn) == 40);
static_assert(offsetof(Layout, gid) == 44 && offsetof(Layout, type) == 63);
static_assert(offsetof(Layout, sender) == 64 && offsetof(Layout, device_data) == 92);
static_assert(offsetof(Layout, receive_qpn) == 33 && offsetof(Layout, rdma_srq) == 60);
static_assert(sizeof(Layout::sender) == sizeof(Address));

constexpr std::uint8_t kServiceIsPort = 1;
// In the device kind. A release that knows no XRC takes its QP type for RC, but rejects this kind.
constexpr std::uint8_t kKindNeedsXrc = 0x80;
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
// to keep a soft or XRC queue pair's numbers away from its RC.
std::size_t padding_for(const Header& header, std::size_t length) {
  const bool must_repel_stock =
      header.is_extended() && header.operation == Operation::request &&
      (header.qp.kind != DeviceKind::verbs || header.qp.type == QpType::xrc);
  return must_repel_stock && length <= kStockMaxPrivateData ? kStockMaxPrivateData + 1 - length : 0;
}

Header read_header(const Layout& raw) {
  Header header;
  const std::uint16_t newest = (raw.kind & ~kKindNeedsXrc) != 0 ? kVersion : kStockVersion;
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
    header.qp.kind = static_cast<DeviceKind>(raw.kind & ~kKindNeedsXrc);
    header.qp.psn = raw.psn.value() & kPsnMask;
    header.qp.qkey = raw.qkey.value();
    header.qp.device_data = raw.device_data;
    header.service = {raw.qualifier.value(), (raw.flags & kServiceIsPort) != 0};
    header.reason = static_cast<Reason>(raw.reason);
  }
  if (header.is_extended() && raw.type == static_cast<std::uint8_t>(QpType::xrc)) {
    header.qp.type = QpType::xrc;
    header.qp.receive_qpn = raw.receive_qpn.value();
    header.qp.rdma_srq = raw.rdma_srq.value();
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
  if (header.qp.type == QpType::xrc) {
    raw.kind |= kKindNeedsXrc;
    raw.receive_qpn = header.qp.receive_qpn;
    raw.rdma_srq = header.qp.rdma_srq;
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
  if (operation_of(input) != Operation::ready) return {Status::foreign};
  if (input.size() < ready_size(version)) return {Status::incomplete};
  return {Status::complete, version >= kVersion ? load<ReadyLayout>(input).word.value() : 0};
}

Operation operation_of(Bytes input) {
  return static_cast<Operation>(load<Prefix>(input).operation.value());
}

Bytes encode_greeting(Operation operation, const Nonce& nonce, Buffer& out) {
  const Prefix prefix = make_prefix(kVersion, operation);
  std::memcpy(out.data(), &prefix, sizeof prefix);
  std::copy(nonce.begin(), nonce.end(), out.data() + sizeof prefix);
  return Bytes(out).first(kGreetingSize);
}

Bytes encode_denial(Buffer& out) {
  return encode_greeting(Operation::denial, {}, out).first(kPrefixSize);
}

}  // namespace dapple::cm::wire
