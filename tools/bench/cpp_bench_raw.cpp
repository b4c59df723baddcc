// The yardstick for DatagramSocket: a ping-pong in plain DAT, written to be as quick as it can be.
#include <dapple/extensions.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cpp_bench.hpp"

namespace dapple::bench {
namespace {

void require(DAT_RETURN status, const char* call) {
  if (status != DAT_SUCCESS) throw std::runtime_error(std::string(call) + " failed");
}

class RawSocket {
 public:
  explicit RawSocket(const Side& side) {
    DAT_EVD_HANDLE async = nullptr;
    DAT_PZ_HANDLE pz = nullptr;
    DAT_EVD_HANDLE connections = nullptr;
    require(dat_ia_open("dapple", 8, &async, &ia_), "dat_ia_open");
    require(dat_pz_create(ia_, &pz), "dat_pz_create");
    require(dat_evd_create(ia_, 2 * kSlots, nullptr, DAT_EVD_DTO_FLAG, &evd_), "dat_evd_create");
    require(dat_evd_create(ia_, 8, nullptr, DAT_EVD_CONNECTION_FLAG, &connections),
            "dat_evd_create");

    DAT_REGION_DESCRIPTION region{};
    region.for_va = memory_.data();
    DAT_LMR_HANDLE lmr = nullptr;
    require(dat_lmr_create(ia_, DAT_MEM_TYPE_VIRTUAL, region, memory_.size(), pz,
                           DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_VA_TYPE_VA, &lmr, &key_, nullptr,
                           nullptr, nullptr),
            "dat_lmr_create");

    DAT_EP_ATTR attributes{};
    attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    attributes.max_message_size = kSlotSize - DAPPLE_UD_HEADER_SIZE;
    attributes.max_recv_dtos = attributes.max_request_dtos = kSlots;
    attributes.max_recv_iov = attributes.max_request_iov = 1;
    require(dat_ep_create(ia_, pz, evd_, evd_, connections, &attributes, &ep_), "dat_ep_create");
    for (std::uint64_t slot = 0; slot < kSlots; ++slot) post(slot);

    DAPPLE_UD_ADDRESS ours;
    require(dapple_ud_export_address(ep_, &ours), "dapple_ud_export_address");
    const DAPPLE_UD_ADDRESS theirs = side.exchange(ours);
    require(dapple_ud_import_address(ep_, &theirs, &peer_), "dapple_ud_import_address");
  }

  RawSocket(const RawSocket&) = delete;
  RawSocket& operator=(const RawSocket&) = delete;
  ~RawSocket() { dat_ia_close(ia_, DAT_CLOSE_ABRUPT_FLAG); }

  void send(const void* data, DAT_SEG_LENGTH size) {
    require(dapple_inject(ep_, data, size, &peer_, nullptr), "dapple_inject");
  }

  // The payload is used where it lies, and its slot is posted again after the reply has left.
  const std::byte* receive() {
    if (held_ != kSlots) post(held_);
    DAT_EVENT event;
    while (dat_evd_dequeue(evd_, &event) != DAT_SUCCESS) {
    }
    require(event.event_data.dto_completion_event_data.status, "a receive");
    held_ = event.event_data.dto_completion_event_data.user_cookie.as_64;
    return &memory_[held_ * kSlotSize + DAPPLE_UD_HEADER_SIZE];
  }

 private:
  static constexpr DAT_COUNT kSlots = 64;
  static constexpr DAT_SEG_LENGTH kSlotSize = 128;

  void post(std::uint64_t slot) {
    DAT_LMR_TRIPLET segment{reinterpret_cast<std::uintptr_t>(&memory_[slot * kSlotSize]), kSlotSize,
                            key_};
    DAT_DTO_COOKIE cookie;
    cookie.as_64 = slot;
    require(dat_ep_post_recv(ep_, 1, &segment, cookie, DAT_COMPLETION_DEFAULT_FLAG),
            "dat_ep_post_recv");
  }

  std::vector<std::byte> memory_ = std::vector<std::byte>(std::size_t{kSlots} * kSlotSize);
  DAT_IA_HANDLE ia_ = nullptr;
  DAT_EVD_HANDLE evd_ = nullptr;
  DAT_EP_HANDLE ep_ = nullptr;
  DAT_LMR_CONTEXT key_ = 0;
  DAT_IB_ADDR_HANDLE peer_{};
  std::uint64_t held_ = kSlots;
};

}  // namespace

double raw_datagram_latency(const Side& side) {
  RawSocket socket(side);
  const std::uint64_t message = 0;
  const double seconds = time_of(side, [&](std::size_t trips) {
    for (; trips != 0; --trips) {
      if (side.client) socket.send(&message, sizeof message);
      const std::byte* payload = socket.receive();
      if (!side.client) socket.send(payload, sizeof message);
    }
  });
  return one_way_microseconds(side, seconds);
}

}  // namespace dapple::bench
