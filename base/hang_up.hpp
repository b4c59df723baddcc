#pragma once

#include <cerrno>

namespace dapple {

// Whether this socket error, or 0 for an orderly end, came from the peer rather than from silence.
constexpr bool is_hang_up(int error_number) {
  return error_number == 0 || error_number == ECONNRESET || error_number == EPIPE;
}

}  // namespace dapple
