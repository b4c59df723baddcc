#include "perf/pinning.hpp"

#include <sched.h>

#include <filesystem>
#include <stdexcept>

#include "cli/text.hpp"

namespace dapple::tool {

namespace {

cpu_set_t set_of(unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  return set;
}

}  // namespace

void pin_thread_to_cpu(unsigned cpu) {
  const cpu_set_t set = set_of(cpu);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::runtime_error(concat("cannot run on CPU ", cpu, ": it is absent or not allowed"));
  }
}

void pin_to_cpu(unsigned cpu) {
  pin_thread_to_cpu(cpu);
  const cpu_set_t set = set_of(cpu);
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof set, &set);
  }
}

}  // namespace dapple::tool
