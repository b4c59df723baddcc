#include "device/verbs/huge_pages.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/system_file.hpp"

namespace dapple::device::verbs {
namespace {

// In /proc/self/smaps each mapping has a line "START-END ...", and then lines "Field: value".
std::uintptr_t page_size_at(std::string_view smaps, std::uintptr_t address) {
  constexpr std::string_view kField = "KernelPageSize:";
  bool inside = false;
  for (std::size_t end = 0; (end = smaps.find('\n')) != std::string_view::npos;) {
    const std::string_view line = smaps.substr(0, end);
    const char* const last = line.data() + line.size();
    smaps.remove_prefix(end + 1);
    std::uintptr_t number = 0;
    if (inside && line.starts_with(kField)) {
      const std::size_t digits = std::min(line.find_first_not_of(' ', kField.size()), line.size());
      std::from_chars(line.data() + digits, last, number);
      if (number != 0) return number * 1024;
    } else if (const char* dash = std::from_chars(line.data(), last, number, 16).ptr;
               dash != last && *dash == '-') {
      std::uintptr_t limit = 0;
      std::from_chars(dash + 1, last, limit, 16);
      inside = number <= address && address < limit;
    }
  }
  return static_cast<std::uintptr_t>(::getpagesize());
}

}  // namespace

Owned<ibv_mr> cover_huge_pages(ibv_pd& pd, void* address, std::size_t length) {
  if (length == 0 || ibv_is_fork_initialized() != IBV_FORK_ENABLED) return nullptr;
  const std::string smaps = read_system_file("/proc/self/smaps");
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t last = first + length - 1;
  const std::uintptr_t first_page = page_size_at(smaps, first);
  const std::uintptr_t last_page = page_size_at(smaps, last);
  if (std::max(first_page, last_page) == static_cast<std::uintptr_t>(::getpagesize())) {
    return nullptr;
  }
  const std::uintptr_t start = first - first % first_page;
  const std::uintptr_t end = last - last % last_page + last_page;
  return Owned<ibv_mr>(ibv_reg_mr(&pd, reinterpret_cast<void*>(start), end - start, 0));
}

}  // namespace dapple::device::verbs
