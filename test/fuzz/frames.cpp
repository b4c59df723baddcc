// Any bytes on a connection's socket, in pieces of any size.
#include <sys/socket.h>

#include "fuzz/links.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  ::setenv("DAPL_DBG_TYPE", "0", 0);
  static rig::Host host(true, fuzz::kRegionSize);
  rig::Pair pair(host);
  const dapple::Descriptor socket = rig::connect_to_socket(pair);
  fuzz::post_work(pair);

  const std::size_t piece = 1 + std::size_t{data[0]} * 3;
  const std::string stream = fuzz::with_real_targets({data + 1, data + size}, host);
  for (std::size_t at = 0; at < stream.size() && !pair.down_orderly; at += piece) {
    ::send(socket.get(), &stream[at], std::min(piece, stream.size() - at), MSG_NOSIGNAL);
    host.poll();
    if (data[0] % 2 == 1) host.worker->arm();
    host.worker->service();
  }
  fuzz::check_and_close(pair);
  return 0;
}
