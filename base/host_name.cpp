#include "base/host_name.hpp"

#include <netdb.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <memory>
#include <string_view>

#include "base/stdio_guard.hpp"
#include "base/system_file.hpp"

namespace dapple {
namespace {

bool listed_in_hosts_file(const std::string& name) {
  std::string file(1, '\n');  // so that every word has a letter on each side
  file.append(read_system_file("/etc/hosts")).push_back('\n');
  const auto ends_word = [](char letter) {
    return std::string_view(" \t\r\n#").find(letter) != std::string_view::npos;
  };
  for (auto at = file.find(name, 1); at < file.size() - name.size(); at = file.find(name, at + 1)) {
    const bool in_comment = file[file.find_last_of("\n#", at - 1)] == '#';
    if (!in_comment && ends_word(file[at - 1]) && ends_word(file[at + name.size()])) return true;
  }
  return false;
}

bool may_be_our_host_name(const std::string& name) {
  std::array<char, HOST_NAME_MAX + 1> buffer{};
  ::gethostname(buffer.data(), buffer.size() - 1);
  std::string_view host = buffer.data();
  host = host.substr(0, host.find('.'));
  const auto dot = name.rfind('.');
  const bool has_domain = dot != std::string_view::npos &&
                          name.find_first_of("0123456789", dot) == std::string_view::npos;
  return name == "localhost" || (!host.empty() && name.find(host) != std::string_view::npos) ||
         has_domain || listed_in_hosts_file(name);
}

}  // namespace

std::vector<Address> resolve_own_name(const std::string& name) {
  if (name.empty() || !may_be_our_host_name(name)) return {};
  const StdioGuard stdio;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, &::freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(copy_ip_address(entry->ai_addr));
  }
  return addresses;
}

}  // namespace dapple
