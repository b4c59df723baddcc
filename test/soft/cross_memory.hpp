// Follows this process's cross-memory attach for a scope.
#pragma once

#include <cstddef>
#include <functional>

namespace rig {

struct CrossMemory {
  CrossMemory();
  CrossMemory(const CrossMemory&) = delete;
  CrossMemory& operator=(const CrossMemory&) = delete;
  ~CrossMemory();

  std::function<void()> meanwhile;  // runs once, just before the next call
  std::size_t bytes = 0;
  std::size_t last_vector = 0;  // the length of the latest call's last local one
};

}  // namespace rig
