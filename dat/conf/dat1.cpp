#include "dat_conf/dat1.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "dat_conf/locate.hpp"

namespace dapple::dat {
namespace {

// Any version will do: stock 1.2's own dat.conf names both libdaplscm.so.1 and libdaplscm.so.2.
bool is_stock_dat1_library(std::string_view library) {
  constexpr std::array<std::string_view, 2> kNames{"libdaplcma.so", "libdaplscm.so"};
  library.remove_prefix(library.rfind('/') + 1);
  return std::any_of(kNames.begin(), kNames.end(), [&](std::string_view name) {
    return library.starts_with(name) && (library == name || library[name.size()] == '.');
  });
}

}  // namespace

bool serves_dat1(const Entry& entry) {
  if (is_dapple_library(entry.library)) return entry.major == 1 || entry.major == 2;
  return entry.major == 1 &&
         (is_stock_dat1_library(entry.library) || is_stock_library(entry.library));
}

std::string dat1_refusal(const Entry& entry) {
  return "Dapple's libdat.so.1 cannot load " + entry.library + ", a provider for DAT 1; use " +
         std::string(kDappleLibrary) + ", or that provider's own libdat";
}

}  // namespace dapple::dat
