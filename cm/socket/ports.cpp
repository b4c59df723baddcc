#include "cm/socket/ports.hpp"

#include <limits>
#include <system_error>

namespace dapple::cm {

Ports ports_of(Service service) {
  constexpr Qualifier kPortOffset = 1000;
  constexpr std::uint16_t kFirstUnprivileged = 1024;
  constexpr std::uint16_t kFallbackBase = 64512;  // the last 1024 ports

  if (service.is_port) {
    if (service.qualifier == 0 || service.qualifier > std::numeric_limits<std::uint16_t>::max()) {
      throw std::system_error(std::make_error_code(std::errc::invalid_argument),
                              to_string(service) + " is outside 1 to 65535");
    }
    return {static_cast<std::uint16_t>(service.qualifier), std::nullopt};
  }
  const auto port = static_cast<std::uint16_t>(service.qualifier + kPortOffset);
  if (port == 0) return {kFallbackBase, std::nullopt};
  if (port < kFirstUnprivileged) return {port, static_cast<std::uint16_t>(kFallbackBase + port)};
  return {port, std::nullopt};
}

std::string to_string(Service service) {
  return (service.is_port ? "port " : "qualifier ") + std::to_string(service.qualifier);
}

}  // namespace dapple::cm
