// Out of line, so that the compiler does not test for these before each call to an override.
#include "device/device.hpp"

namespace dapple::device {

const char* transport_name(Transport transport) noexcept {
  switch (transport) {
    case Transport::infiniband: return "infiniband";
    case Transport::roce: return "roce";
    case Transport::iwarp: return "iwarp";
    case Transport::soft: break;
  }
  return "soft";
}

[[gnu::noinline]] DAT_RETURN QueuePair::post_send_fast(std::uint32_t /*length*/,
                                                       const Segment& source, std::uint64_t cookie,
                                                       std::uint32_t flags) noexcept {
  return post(plain_send(source, cookie, flags));
}

[[gnu::noinline]] DAT_RETURN QueuePair::post_write_fast(const Segment& source,
                                                        const DAT_RMR_TRIPLET& target,
                                                        std::uint64_t cookie,
                                                        std::uint32_t flags) noexcept {
  return post(plain_write(source, target, cookie, flags));
}

[[gnu::noinline]] DAT_RETURN QueuePair::post_receive_fast(std::uint32_t /*length*/,
                                                          const Segment& buffer,
                                                          std::uint64_t cookie) noexcept {
  return post_receive(&buffer, 1, cookie);
}

}  // namespace dapple::device
