// Which of a port's GIDs to use, and with which peer. Nothing here touches a device.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cm/queue_pair.hpp"

namespace dapple::device::verbs {

// The values of ibv_gid_type.
enum class GidType : std::uint8_t { infiniband, roce_v1, roce_v2 };

struct GidEntry {
  int index = 0;
  cm::Gid gid{};
  GidType type = GidType::infiniband;
  unsigned interface = 0;

  bool operator==(const GidEntry&) const = default;
};

// The first byte of QpInfo::device_data. Stock leaves it zero.
enum class Fabric : std::uint8_t { unstated, infiniband, roce, iwarp };

cm::Gid to_gid(const Address& address);
// A link-local address gets the interface as its scope.
Address to_address(const cm::Gid& gid, unsigned interface);
// "index 1, ::ffff:192.0.2.1, RoCE v2"
std::string describe(const GidEntry& entry);

struct GidWish {
  std::optional<int> index;  // gid=
  std::optional<cm::Gid> address;
  unsigned interface = 0;
};

struct Route {
  GidEntry source;
  cm::Gid destination{};
  bool to_first_gid = false;  // the destination is the requester's first GID, not its best
};

class GidTable {
 public:
  GidTable() = default;
  // The entries are those in use, by rising index.
  GidTable(std::vector<GidEntry> entries, const GidWish& wish);

  [[nodiscard]] const std::vector<GidEntry>& entries() const { return entries_; }
  // Empty if the table is, or if the wished index is a hole.
  [[nodiscard]] const std::optional<GidEntry>& best() const { return best_; }

  // These throw Error if no GID will do.

  // A stock acceptor sends from its first GID, and can only reach one of the same family. So a
  // request shows our first GID where stock looks, and our best where only Dapple does.
  void write_request(cm::QpInfo& info) const;
  [[nodiscard]] Route route_to_requester(const cm::QpInfo& request) const;
  static void write_answer(const Route& route, cm::QpInfo& info);
  [[nodiscard]] Route route_to_acceptor(const cm::QpInfo& answer) const;
  [[nodiscard]] Route route_datagrams(const cm::Gid& destination) const;

 private:
  [[nodiscard]] const GidEntry& require_best() const;
  [[nodiscard]] const GidEntry& first() const;
  [[nodiscard]] std::optional<GidEntry> source_for(const cm::Gid& destination,
                                                   std::optional<GidType> type) const;
  [[nodiscard]] GidEntry require_source_for(const cm::Gid& destination) const;

  std::vector<GidEntry> entries_;
  std::optional<GidEntry> best_;
  bool pinned_ = false;
};

// The source in the 40 bytes before a datagram: a GRH or IPv6 header, or an IPv4 one in the
// last 20.
cm::Gid datagram_source(std::span<const std::uint8_t, 40> header);

// Names a datagram's sender on InfiniBand. Within a subnet there may be no GRH, so it is the LID.
cm::Gid infiniband_node(const cm::Gid& own, const cm::Gid& peer, std::uint16_t peer_lid);
bool same_subnet(const cm::Gid& own, const cm::Gid& peer);

}  // namespace dapple::device::verbs
