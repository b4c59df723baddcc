// Out of line, so that the compiler does not test for these before each call to an override.
#include "device/device.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "base/error.hpp"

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

std::size_t SenderIdHash::operator()(const SenderId& id) const noexcept {
  const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(id.node);
  std::uint64_t hash = seed;
  for (const std::uint64_t word : {halves[0], halves[1], std::uint64_t{id.qpn}}) {
    hash = (hash ^ word) * 0x9e37'79b9'7f4a'7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

void throw_already_joined(const Address& group) {
  throw Error(failure(DAT_INVALID_STATE),
              "the endpoint is already in the group " + to_string(group));
}

void throw_not_joined(const Address& group) {
  throw Error(failure(DAT_INVALID_STATE), "the endpoint is not in the group " + to_string(group));
}

DAPPLE_UD_DROPS uncounted_drops() noexcept {
  DAPPLE_UD_DROPS drops;
  std::memset(&drops, 0xff, sizeof drops);
  return drops;
}

DAT_RETURN QueuePair::post_batch(std::span<const Request> requests, std::size_t& posted) noexcept {
  for (posted = 0; posted < requests.size(); ++posted) {
    const DAT_RETURN status = post(requests[posted]);
    if (status != DAT_SUCCESS) return status;
  }
  return DAT_SUCCESS;
}

FoundAddress QueuePair::address_of_sender(const SenderId& /*sender*/) {
  throw Error(failure(DAT_MODEL_NOT_SUPPORTED), "this adapter cannot answer a sender");
}

namespace {

[[noreturn]] void throw_no_multicast() {
  throw Error(failure(DAT_MODEL_NOT_SUPPORTED), "this adapter has no multicast");
}

}  // namespace

std::unique_ptr<AddressHandle> QueuePair::address_of_group(const Address& /*group*/) {
  throw_no_multicast();
}

void QueuePair::join(const Address& /*group*/) { throw_no_multicast(); }

void QueuePair::leave(const Address& /*group*/) { throw_no_multicast(); }

}  // namespace dapple::device
