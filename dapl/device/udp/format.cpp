#include "device/udp/format.hpp"

#include <cstring>

namespace dapple::device::udp {

cm::Gid to_gid(const Address& address) noexcept {
  cm::Gid gid{};
  if (address.family() == AF_INET6) {
    std::memcpy(gid.data(), &address.v6.sin6_addr, gid.size());
  } else {
    gid[10] = gid[11] = 0xff;
    std::memcpy(&gid[12], &address.v4.sin_addr, sizeof(in_addr));
  }
  return gid;
}

Address from_gid(const cm::Gid& gid, const Address& own) noexcept {
  Address address;
  std::memcpy(&address.v6.sin6_addr, gid.data(), gid.size());
  if (IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr)) {
    address = {};
    address.v4.sin_family = AF_INET;
    std::memcpy(&address.v4.sin_addr, &gid[12], sizeof(in_addr));
  } else {
    address.v6.sin6_family = AF_INET6;
    if (own.family() == AF_INET6) address.v6.sin6_scope_id = own.v6.sin6_scope_id;
  }
  return address;
}

}  // namespace dapple::device::udp
