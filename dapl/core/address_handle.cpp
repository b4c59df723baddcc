#include "core/address_handle.hpp"

#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/buffers.hpp>
#include <cstddef>
#include <cstring>

#include "core/ia.hpp"
#include "core/pz.hpp"

namespace dapple::core {
namespace {

constexpr std::array<char, 4> kAddressMagic{'D', 'P', 'U', 'D'};
constexpr std::uint8_t kAddressVersion = 1;

// Version 1 of DAPPLE_UD_ADDRESS. Numbers are big-endian, and unused bytes are zero.
//
//     0                   4         5      6     7            8         12        16
//     +-------------------+---------+------+-----+------------+---------+---------+
//   0 |      "DPUD"       | version | kind | mtu | ip_version |   qpn   |  qkey   |
//     +-----+-------------+---------+------+-----+------------+---------+---------+
//  16 | lid |                                zero                                 |
//     +-----+---------------------------------------------------------------------+
//  32 |                                    gid                                    |
//  48 |                 ip: the adapter's address; IPv4 takes 4 bytes             |
//  64 |                 device_data: 32 bytes, as in the handshake                |
//     +-----------------------------------------------------------------+---------+
//  96 |                         zero: 28 bytes                          | CRC-32  |
//     +-----------------------------------------------------------------+---------+ 128
struct AddressLayout {
  std::array<char, 4> magic;
  std::uint8_t version;
  std::uint8_t kind;
  std::uint8_t mtu;
  std::uint8_t ip_version;
  boost::endian::big_uint32_buf_t qpn;
  boost::endian::big_uint32_buf_t qkey;
  boost::endian::big_uint16_buf_t lid;
  std::array<std::uint8_t, 14> zero;
  cm::Gid gid;
  std::array<std::uint8_t, 16> ip;
  std::array<std::uint8_t, 32> device_data;
  std::array<std::uint8_t, 28> reserved;
  boost::endian::big_uint32_buf_t checksum;
};
static_assert(sizeof(AddressLayout) == 128 && sizeof(DAPPLE_UD_ADDRESS) == 128);
static_assert(kAddressVersion == 1 && offsetof(AddressLayout, version) == 4 &&
                  offsetof(AddressLayout, kind) == 5 && offsetof(AddressLayout, mtu) == 6 &&
                  offsetof(AddressLayout, ip_version) == 7 && offsetof(AddressLayout, qpn) == 8 &&
                  offsetof(AddressLayout, qkey) == 12 && offsetof(AddressLayout, lid) == 16 &&
                  offsetof(AddressLayout, gid) == 32 && offsetof(AddressLayout, ip) == 48 &&
                  offsetof(AddressLayout, device_data) == 64 &&
                  offsetof(AddressLayout, checksum) == 124,
              "a new layout needs a new version");

std::uint32_t address_checksum(const AddressLayout& layout) {
  boost::crc_32_type crc;
  crc.process_bytes(&layout, offsetof(AddressLayout, checksum));
  return static_cast<std::uint32_t>(crc.checksum());
}

[[noreturn]] void throw_malformed(const std::string& cause) {
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED), cause);
}

}  // namespace

AddressHandle::AddressHandle(ProtectionZone& zone, std::unique_ptr<cm::AddressHandle> handle,
                             std::shared_ptr<PrivateBuffer> private_data)
    : Object(zone, kKind),
      zone_(&zone),
      handle_(std::move(handle)),
      private_data_(std::move(private_data)) {}

AddressHandle::~AddressHandle() {
  retire();
  // A post in any domain may have looked the handle up a moment ago.
  adapter().domains().synchronize();
}

DAT_IB_ADDR_HANDLE AddressHandle::describe(std::uint32_t qpn,
                                           const Address& address) const noexcept {
  DAT_IB_ADDR_HANDLE result{};
  result.ah = static_cast<ibv_ah*>(handle());
  result.qpn = qpn;
  const Address peer = address.with_port(0);
  std::memcpy(&result.ia_addr, &peer, peer.size());
  return result;
}

DAPPLE_UD_ADDRESS encode_address(const DatagramAddress& address) {
  AddressLayout layout{};
  layout.magic = kAddressMagic;
  layout.version = kAddressVersion;
  layout.kind = static_cast<std::uint8_t>(address.info.kind);
  layout.mtu = address.info.mtu;
  layout.qpn = address.info.qpn;
  layout.qkey = address.info.qkey;
  layout.lid = address.info.lid;
  layout.gid = address.info.gid;
  layout.device_data = address.info.device_data;
  if (address.adapter.family() == AF_INET6) {
    layout.ip_version = 6;
    std::memcpy(layout.ip.data(), &address.adapter.v6.sin6_addr, sizeof(in6_addr));
  } else {
    layout.ip_version = 4;
    std::memcpy(layout.ip.data(), &address.adapter.v4.sin_addr, sizeof(in_addr));
  }
  layout.checksum = address_checksum(layout);
  return std::bit_cast<DAPPLE_UD_ADDRESS>(layout);
}

DatagramAddress decode_address(const DAPPLE_UD_ADDRESS& encoded) {
  const auto layout = std::bit_cast<AddressLayout>(encoded);
  if (layout.magic != kAddressMagic) throw_malformed("these bytes are not an exported UD address");
  if (layout.version != kAddressVersion) {
    throw_malformed("the UD address has version " + std::to_string(layout.version) +
                    ", and this library reads version " + std::to_string(kAddressVersion));
  }
  if (layout.checksum.value() != address_checksum(layout) ||
      (layout.ip_version != 4 && layout.ip_version != 6)) {
    throw_malformed("the UD address is damaged");
  }
  DatagramAddress address;
  address.info.type = cm::QpType::ud;
  address.info.kind = static_cast<cm::DeviceKind>(layout.kind);
  address.info.mtu = layout.mtu;
  address.info.qpn = layout.qpn.value();
  address.info.qkey = layout.qkey.value();
  address.info.lid = layout.lid.value();
  address.info.gid = layout.gid;
  address.info.device_data = layout.device_data;
  if (layout.ip_version == 6) {
    address.adapter.v6.sin6_family = AF_INET6;
    std::memcpy(&address.adapter.v6.sin6_addr, layout.ip.data(), sizeof(in6_addr));
  } else {
    address.adapter.v4 = {.sin_family = AF_INET, .sin_port = 0, .sin_addr = {}, .sin_zero = {}};
    std::memcpy(&address.adapter.v4.sin_addr, layout.ip.data(), sizeof(in_addr));
  }
  return address;
}

}  // namespace dapple::core
