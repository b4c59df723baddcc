#pragma once

namespace dapple {

// Set while this thread has gone from our code into the program's free(), perhaps under one of our
// locks. A registration cache may hook free() and call DAT from there, which would wait for that
// lock for ever. It is volatile because compilers assume that free() reads no variable.
[[gnu::tls_model("initial-exec")]] inline thread_local volatile bool inside_programs_free = false;

}  // namespace dapple
