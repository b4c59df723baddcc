// Turns rdma_cm's joins on Soft-RoCE into the answers of a subnet manager.
#include "profiles/subnet_manager.hpp"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace dapple::test::profiles {
namespace {

#define DAPPLE_REAL_CM(name) \
  reinterpret_cast<decltype(&(name))>(dlsym(dlopen("librdmacm.so.1", RTLD_NOW), #name))

struct Subnet {
  std::mutex mutex;
  std::map<rdma_cm_id*, sockaddr_in> joins;
  std::uint32_t restarts = 0;
};

Subnet& subnet() {
  static auto* const state = new Subnet;
  return *state;
}

bool manages_subnet() {
  const char* profiles = std::getenv("DAPPLE_TEST_PROFILE");
  return profiles != nullptr && std::strstr(profiles, "infiniband") != nullptr;
}

sockaddr_in ipv4_group(std::uint32_t address) { return {AF_INET, 0, {htonl(address)}, {}}; }

// Only the kernel can make a channel readable, so a join of this group stands in for an error.
const sockaddr_in kLostGroup = ipv4_group(0xef00'00ff);

std::uint16_t group_lid(const ibv_gid& group) {
  return static_cast<std::uint16_t>(0xc001 + (group.raw[13] ^ group.raw[15]));
}

}  // namespace

std::optional<ibv_gid> carrier_of_group(const ibv_gid& group, std::uint16_t lid) {
  if (group.raw[0] != 0xff || lid != group_lid(group)) return std::nullopt;
  ibv_gid carrier{};
  std::memcpy(&carrier.raw[12], &group.raw[12], 4);
  carrier.raw[10] = carrier.raw[11] = 0xff;
  carrier.raw[12] |= 0xe0;
  return carrier;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// The kernel reads the P_Key from an IPoIB interface's broadcast address, so on Ethernet it is
// zero.
int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const int result = DAPPLE_REAL_CM(rdma_bind_addr)(id, address);
  if (result == 0 && manages_subnet()) id->route.addr.addr.ibaddr.pkey = 0xffff;
  return result;
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* group, void* context) {
  if (!manages_subnet()) return DAPPLE_REAL_CM(rdma_join_multicast)(id, group, context);
  // The kernel refuses IPv6 groups on RoCE v2.
  const std::uint32_t address =
      group->sa_family == AF_INET
          ? ntohl(reinterpret_cast<sockaddr_in*>(group)->sin_addr.s_addr)
          : 0xef06'0000 | ntohs(reinterpret_cast<sockaddr_in6*>(group)->sin6_addr.s6_addr16[7]);
  const std::lock_guard guard(subnet().mutex);
  sockaddr_in& carrier = subnet().joins[id] = ipv4_group(address ^ (subnet().restarts << 16));
  return DAPPLE_REAL_CM(rdma_join_multicast)(id, reinterpret_cast<sockaddr*>(&carrier), context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* group) {
  const std::lock_guard guard(subnet().mutex);
  auto join = subnet().joins.extract(id);
  if (join) group = reinterpret_cast<sockaddr*>(&join.mapped());
  return DAPPLE_REAL_CM(rdma_leave_multicast)(id, group);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** out) {
  static auto* const real = DAPPLE_REAL_CM(rdma_get_cm_event);
  if (const int result = real(channel, out)) return result;
  rdma_cm_event& event = **out;
  if (event.event != RDMA_CM_EVENT_MULTICAST_JOIN || !manages_subnet()) return 0;
  ibv_ah_attr& path = event.param.ud.ah_attr;
  ibv_gid& gid = path.grh.dgid;
  if (std::memcmp(&gid.raw[12], &kLostGroup.sin_addr, 4) == 0) {
    event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
    event.status = -ENETRESET;
    return 0;
  }
  // As the kernel maps an IPv4 group: a signature, the P_Key, and 28 bits of the address.
  constexpr std::uint8_t kPrefix[12] = {0xff, 0x12, 0x40, 0x01, 0xff, 0xff};
  std::memcpy(gid.raw, kPrefix, sizeof kPrefix);
  gid.raw[12] &= 0x0f;
  path.dlid = group_lid(gid);
  path.grh.sgid_index = 0;
  return 0;
}

void dapple_test_restart_subnet_manager() {
  const std::lock_guard guard(subnet().mutex);
  ++subnet().restarts;
  for (const auto& join : subnet().joins) {
    sockaddr_in lost = kLostGroup;
    DAPPLE_REAL_CM(rdma_join_multicast)(join.first, reinterpret_cast<sockaddr*>(&lost), nullptr);
  }
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace dapple::test::profiles
