#pragma once

#include <string>
#include <vector>

#include "base/address.hpp"

namespace dapple {

// The addresses of a name that could be this machine's: one made from its host name, one in
// /etc/hosts, or a full domain name. Any other gives none without asking a name server, because a
// dat.conf names dozens of absent devices and MPI tries each on every rank.
std::vector<Address> resolve_own_name(const std::string& name);

}  // namespace dapple
