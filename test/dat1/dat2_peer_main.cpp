// dat2_peer_process QUALIFIER: the peer, in a process that has no libdat.so.1.
#include <cstdlib>

#include "dat2_peer.hpp"

int main(int argc, char** argv) {
  return argc == 2 ? dapple::test::run_dat2_peer(std::strtoull(argv[1], nullptr, 10)) : 2;
}
