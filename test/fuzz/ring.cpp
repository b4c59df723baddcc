// Any bytes in a connection's inbound ring, and any counts and offer from its peer.
#include "fuzz/links.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace soft = dapple::device::soft;
  constexpr std::size_t kControlBytes = 4;
  if (size < kControlBytes) return 0;
  ::setenv("DAPL_DBG_TYPE", "0", 0);
  static rig::Host host(false, fuzz::kRegionSize);
  static rig::Host peer_host(false, fuzz::kRegionSize);
  std::optional<rig::Pair> plain;
  std::optional<fuzz::XrcVictim> xrc;
  rig::Pair& pair = data[3] < 0x80 ? plain.emplace(host) : xrc.emplace(host).pair;
  rig::Pair peer(peer_host);
  const soft::Channel channel = *rig::connect(pair, peer);
  xrc ? xrc->post_work() : fuzz::post_work(pair);

  soft::ChannelEnd& peer_end = channel.ours();
  peer_end.done = data[0] % 8;
  peer_end.consumed = std::uint64_t{data[1]} << 4;
  peer_end.offer.unclaimed = std::uint32_t{data[2]} << 16;
  peer_end.offer.request = data[2];
  // Records are numbered for the fuzzer, unless it asks to do that too.
  std::string ring = fuzz::with_real_targets({data + kControlBytes, data + size}, host);
  if (xrc) ring = xrc->with_real_numbers(ring);
  const std::size_t length = std::min<std::size_t>(ring.size(), soft::Ring::kCapacity);
  std::memcpy(channel.outbound(), ring.data(), length);
  std::uint64_t number = soft::Ring::kFirstNumber;
  for (std::size_t at = 0; data[3] % 4 != 0 && at < length; number += soft::Ring::kNumberStep) {
    const std::uint32_t record = std::to_integer<std::uint8_t>(channel.outbound()[at]);
    soft::Ring::word_at(channel.outbound() + at) = std::uint64_t{record} << 32 | number;
    at += soft::Ring::span_of(record);
  }

  for (int poll = 0; poll < 80 && !pair.down_orderly; ++poll) {
    host.poll();
    if (poll == 40) host.worker->arm();
    if (poll == 60 && xrc) xrc->free_queue(data[2] % 2);
  }
  host.worker->service();
  xrc ? xrc->check_and_close() : fuzz::check_and_close(pair);
  return 0;
}
