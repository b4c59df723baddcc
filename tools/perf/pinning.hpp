#pragma once

namespace dapple::tool {

// Confines every thread of this process, and those that it starts later, to one CPU.
void pin_to_cpu(unsigned cpu);
// Confines the calling thread alone.
void pin_thread_to_cpu(unsigned cpu);

}  // namespace dapple::tool
