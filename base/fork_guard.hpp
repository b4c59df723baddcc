// Keeps a forked child from holding the library's descriptors. A child that held a connection's
// socket would hide its parent's death from the peer, and one that held a listener, its port.
#pragma once

namespace dapple {

// In a child, the number names a harmless descriptor instead. Both calls ignore a negative one.
void withhold_from_children(int descriptor) noexcept;
// To be called before the descriptor is closed or given away.
void stop_withholding(int descriptor) noexcept;

}  // namespace dapple
