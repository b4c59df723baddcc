#include "base/system_file.hpp"

#include <fcntl.h>

#include <array>

#include "base/descriptor.hpp"

namespace dapple {

// Not a std::ifstream, whose descriptor would survive another thread's exec.
std::string read_system_file(const char* path) {
  const Descriptor file(::open(path, O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> block{};
  while (file) {
    const ssize_t size = ::read(file.get(), block.data(), block.size());
    if (size > 0) {
      text.append(block.data(), static_cast<std::size_t>(size));
    } else if (size == 0 || errno != EINTR) {
      break;
    }
  }
  return text;
}

}  // namespace dapple
