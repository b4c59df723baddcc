// Which TCP ports a service uses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cm/manager.hpp"

namespace dapple::cm {

struct Ports {
  std::uint16_t first = 0;
  // Taken by a listener that may not bind `first`.
  std::optional<std::uint16_t> fallback;
};

// Throws invalid_argument if the service names a port that TCP does not have.
Ports ports_of(Service service);

// "qualifier 7" or "port 1007".
std::string to_string(Service service);

}  // namespace dapple::cm
