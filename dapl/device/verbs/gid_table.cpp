#include "device/verbs/gid_table.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.hpp"

namespace dapple::device::verbs {
namespace {

// In rising order of preference.
enum class GidReach : std::uint8_t { link_local, ipv6, ipv4 };

// Offsets in QpInfo::device_data, after the Fabric.
constexpr std::size_t kBestTypeAt = 1;     // of a request
constexpr std::size_t kToFirstGidAt = 2;   // of an answer
constexpr std::size_t kBestGidAt = 16;     // of a request
constexpr std::size_t kMappedIpv4At = 12;  // in a GID

constexpr cm::Gid kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

GidReach reach_of(const cm::Gid& gid) {
  if (std::equal(gid.begin(), gid.begin() + kMappedIpv4At, kMappedPrefix.begin())) {
    return GidReach::ipv4;
  }
  return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80 ? GidReach::link_local : GidReach::ipv6;
}

bool same_family(const cm::Gid& one, const cm::Gid& other) {
  return (reach_of(one) == GidReach::ipv4) == (reach_of(other) == GidReach::ipv4);
}

std::string gid_text(const cm::Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
  return text.data();
}

Fabric fabric_of(const GidEntry& entry) {
  return entry.type == GidType::infiniband ? Fabric::infiniband : Fabric::roce;
}

bool is_ipv4_header(std::span<const std::uint8_t, 20> header) {
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < header.size(); i += 2) sum += header[i] * 256U + header[i + 1];
  return header[0] == 0x45 && sum % 0xffff == 0;
}

}  // namespace

cm::Gid to_gid(const Address& address) {
  cm::Gid gid = kMappedPrefix;
  if (address.family() == AF_INET6) {
    std::memcpy(gid.data(), &address.v6.sin6_addr, gid.size());
  } else {
    std::memcpy(&gid[kMappedIpv4At], &address.v4.sin_addr, sizeof address.v4.sin_addr);
  }
  return gid;
}

Address to_address(const cm::Gid& gid, unsigned interface) {
  Address address;
  if (reach_of(gid) == GidReach::ipv4) {
    address.v4.sin_family = AF_INET;
    std::memcpy(&address.v4.sin_addr, &gid[kMappedIpv4At], sizeof address.v4.sin_addr);
  } else {
    address.v6.sin6_family = AF_INET6;
    std::memcpy(&address.v6.sin6_addr, gid.data(), gid.size());
    if (reach_of(gid) == GidReach::link_local) address.v6.sin6_scope_id = interface;
  }
  return address;
}

std::string describe(const GidEntry& entry) {
  constexpr std::array kTypes{"InfiniBand", "RoCE v1", "RoCE v2"};
  return "index " + std::to_string(entry.index) + ", " + gid_text(entry.gid) + ", " +
         kTypes.at(static_cast<std::size_t>(entry.type));
}

GidTable::GidTable(std::vector<GidEntry> entries, const GidWish& wish)
    : entries_(std::move(entries)), pinned_(wish.index.has_value()) {
  const auto merit = [&](const GidEntry& entry) {
    const bool ethernet = entry.type != GidType::infiniband;
    return std::tuple(ethernet && entry.interface == wish.interface, entry.gid == wish.address,
                      entry.type, ethernet ? reach_of(entry.gid) : GidReach::link_local);
  };
  for (const GidEntry& entry : entries_) {
    if (pinned_ ? entry.index == wish.index : !best_ || merit(entry) > merit(*best_)) best_ = entry;
  }
}

const GidEntry& GidTable::require_best() const {
  if (best_) return *best_;
  throw Error(failure(DAT_INVALID_STATE),
              pinned_ ? "the GID that gid= names is gone from the port"
                      : "the port has no GID; bring its interface up and give it an address");
}

const GidEntry& GidTable::first() const {
  const GidEntry& best = require_best();
  return pinned_ ? best : entries_.front();
}

std::optional<GidEntry> GidTable::source_for(const cm::Gid& destination,
                                             std::optional<GidType> type) const {
  const GidEntry& best = require_best();
  if (best.type == GidType::infiniband) return best;
  const auto merit = [&](const GidEntry& entry) {
    return std::tuple(entry.interface == best.interface,
                      reach_of(entry.gid) == reach_of(destination), entry.gid == best.gid,
                      entry.type);
  };
  std::optional<GidEntry> source;
  for (const GidEntry& entry : entries_) {
    const bool usable = (!pinned_ || entry == best) && same_family(entry.gid, destination) &&
                        entry.type == type.value_or(entry.type);
    if (usable && (!source || merit(entry) > merit(*source))) source = entry;
  }
  return source;
}

GidEntry GidTable::require_source_for(const cm::Gid& destination) const {
  if (const auto source = source_for(destination, std::nullopt)) return *source;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "the peer's GID " + gid_text(destination) + " is of another IP family than ours (" +
                  describe(require_best()) + "); choose matching ones with gid= or netdev=");
}

void GidTable::write_request(cm::QpInfo& info) const {
  const GidEntry& best = require_best();
  info.gid = first().gid;
  info.device_data[0] = static_cast<std::uint8_t>(fabric_of(best));
  info.device_data[kBestTypeAt] = static_cast<std::uint8_t>(best.type);
  std::copy(best.gid.begin(), best.gid.end(), info.device_data.begin() + kBestGidAt);
}

Route GidTable::route_to_requester(const cm::QpInfo& request) const {
  if (Fabric{request.device_data[0]} != Fabric::unstated) {
    cm::Gid offered;
    std::copy_n(request.device_data.begin() + kBestGidAt, offered.size(), offered.begin());
    if (const auto source = source_for(offered, GidType{request.device_data[kBestTypeAt]})) {
      return {*source, offered};
    }
  }
  // The first GIDs of two ports are usually of one type, which the request does not give.
  const bool first_fits = same_family(first().gid, request.gid);
  return {first_fits ? first() : require_source_for(request.gid), request.gid, true};
}

void GidTable::write_answer(const Route& route, cm::QpInfo& info) {
  info.gid = route.source.gid;
  info.device_data[0] = static_cast<std::uint8_t>(fabric_of(route.source));
  info.device_data[kToFirstGidAt] = route.to_first_gid ? 1 : 0;
}

Route GidTable::route_to_acceptor(const cm::QpInfo& answer) const {
  const bool to_first =
      Fabric{answer.device_data[0]} == Fabric::unstated || answer.device_data[kToFirstGidAt] != 0;
  return {to_first ? first() : require_best(), answer.gid};
}

Route GidTable::route_datagrams(const cm::Gid& destination) const {
  // Peers know us by our best GID, so no other is used while that one can reach them.
  const GidEntry& best = require_best();
  return {same_family(best.gid, destination) ? best : require_source_for(destination), destination};
}

cm::Gid datagram_source(std::span<const std::uint8_t, 40> header) {
  // What precedes an IPv4 header is undefined, and may look like the start of an IPv6 one.
  const bool ipv4 = header[0] >> 4 == 6 ? is_ipv4_header(header.last<20>()) : header[20] >> 4 == 4;
  cm::Gid source = kMappedPrefix;
  if (ipv4) {
    std::copy_n(header.begin() + 32, 4, source.begin() + kMappedIpv4At);
  } else {
    std::copy_n(header.begin() + 8, source.size(), source.begin());
  }
  return source;
}

bool same_subnet(const cm::Gid& own, const cm::Gid& peer) {
  return peer == cm::Gid{} || std::equal(own.begin(), own.begin() + 8, peer.begin());
}

cm::Gid infiniband_node(const cm::Gid& own, const cm::Gid& peer, std::uint16_t peer_lid) {
  if (!same_subnet(own, peer)) return peer;
  cm::Gid node{};
  node[14] = static_cast<std::uint8_t>(peer_lid >> 8);
  node[15] = static_cast<std::uint8_t>(peer_lid);
  return node;
}

}  // namespace dapple::device::verbs
