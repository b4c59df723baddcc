// Any bytes on a connection's socket, in pieces of any size. Each input meets RC, and then XRC.
#include <sys/socket.h>

#include "device/soft/shm/address.hpp"
#include "fuzz/links.hpp"

namespace {

// Calls `between` after each piece, with the number of pieces so far.
void play(rig::Pair& pair, const dapple::Descriptor& socket, std::uint8_t manner,
          const std::string& stream, const std::function<void(std::size_t)>& between) {
  const std::size_t piece = 1 + std::size_t{manner} * 3;
  for (std::size_t at = 0; at < stream.size() && !pair.down_orderly; at += piece) {
    ::send(socket.get(), &stream[at], std::min(piece, stream.size() - at), MSG_NOSIGNAL);
    pair.host.poll();
    if (manner % 2 == 1) pair.host.worker->arm();
    pair.host.worker->service();
    between(at / piece + 1);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  ::setenv("DAPL_DBG_TYPE", "0", 0);
  static rig::Host host(true, fuzz::kRegionSize);
  const std::string stream = fuzz::with_real_targets({data + 1, data + size}, host);
  {
    rig::Pair pair(host);
    const dapple::Descriptor socket = rig::connect_to_socket(pair);
    fuzz::post_work(pair);
    play(pair, socket, data[0], stream, [](std::size_t /*pieces*/) {});
    fuzz::check_and_close(pair);
  }
  fuzz::XrcVictim victim(host);
  const dapple::Descriptor socket =
      rig::connect_to_socket(victim.pair, rig::soft::ShmAddress::kCredits);
  victim.post_work();
  play(victim.pair, socket, data[0], victim.with_real_numbers(stream), [&](std::size_t pieces) {
    if (pieces % 4 == 0) victim.refill(pieces / 4 % 2);
    if (pieces == 7) victim.free_queue(data[0] / 2 % 2);
  });
  victim.check_and_close();
  return 0;
}
