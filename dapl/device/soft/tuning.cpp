#include "device/soft/tuning.hpp"

#include "base/environment.hpp"

namespace dapple::device::soft {
namespace {

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

std::optional<bool> read_switch(const char* name) {
  const std::optional<std::uint32_t> value = environment_number(name, 0, 1);
  return value ? std::optional(*value != 0) : std::nullopt;
}

Tuning read_tuning() {
  return {read_switch("DAPL_SHM_PREFETCH").value_or(true),
          read_switch("DAPL_SHM_HAND_BACK").value_or(is_amd()),
          read_switch("DAPL_SPLIT_COPIES").value_or(true), read_switch("DAPL_SHM_EAGER"),
          read_switch("DAPL_SHM_PLACE")};
}

}  // namespace

void load_tuning() { [[maybe_unused]] static const Tuning& loaded = tuning = read_tuning(); }

}  // namespace dapple::device::soft
