// What carries a connection, as the commands name it.
#pragma once

#include <dapple/link.h>

#include <string>

namespace dapple::tool {

// As in dat.conf's link=. Null for none.
inline const char* link_name(unsigned kind) {
  switch (kind) {
    case DAPPLE_LINK_SHM: return "shm";
    case DAPPLE_LINK_TCP: return "tcp";
    case DAPPLE_LINK_VERBS: return "verbs";
    default: return nullptr;
  }
}

// Both are empty for UD, and for a provider that does not say.
struct LinkText {
  std::string name;
  std::string why;
};

}  // namespace dapple::tool
