#include "mpi/write_ring.hpp"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace dapple::test {
namespace {

constexpr std::size_t kSlots = 32;
constexpr std::size_t kCreditBatch = 8;
constexpr std::size_t kOutgoingAt = kSlots * WriteRing::kSlotSize;
constexpr std::size_t kValuesAt = 2 * kOutgoingAt;
constexpr std::size_t kCreditAt = kValuesAt + 256;
// It starts on a page boundary, and does not end on one.
constexpr std::size_t kRingMemory = kCreditAt + 1;

std::size_t flag_offset(std::size_t number) {
  return (number % kSlots + 1) * WriteRing::kSlotSize - 1;
}

std::uint8_t flag_value(std::size_t number) {
  return static_cast<std::uint8_t>(number / kSlots % 255 + 1);
}

}  // namespace

void WriteRing::Free::operator()(std::uint8_t* memory) const { std::free(memory); }

WriteRing::WriteRing(const Node& node, const Endpoint& dispatchers, std::uint64_t cookie,
                     bool last_byte_last)
    : memory_(static_cast<std::uint8_t*>(
          memalign(static_cast<std::size_t>(getpagesize()), kRingMemory))),
      cookie_(cookie),
      last_byte_last_(last_byte_last) {
  require(memory_ != nullptr, "the heap is full");
  const Bytes bytes(memory_.get(), kRingMemory);
  clear(bytes);
  std::iota(&bytes[kValuesAt], &bytes[kCreditAt], std::uint8_t{0});
  buffer_ = node.register_memory(bytes, DAT_MEM_PRIV_ALL_FLAG);
  endpoint_ = node.sibling(dispatchers, rc_attributes(kRequests));
}

WriteRing::~WriteRing() {
  dat_ep_free(endpoint_.handle);
  dat_lmr_free(buffer_.lmr);
}

void WriteRing::send(Parcel parcel) {
  backlog_.push_back(std::move(parcel));
  flush();
}

void WriteRing::flush() {
  if (taken_ - credited_ >= kCreditBatch && has_room()) {
    credited_ = taken_;
    copy_to_peer(kValuesAt + credited_ % 256, kCreditAt, 1);
  }
  while (!backlog_.empty() && has_room() &&
         (sent_ - peek(buffer_.data[kCreditAt])) % 256 < kSlots) {
    post(backlog_.front());
    backlog_.pop_front();
  }
}

// The credit for a slot also shows that its last packet has left our copy of it.
void WriteRing::post(const Parcel& parcel) {
  const std::size_t flag = flag_offset(sent_);
  const std::size_t start = flag - sizeof(Packet) - parcel.payload.size();
  std::uint8_t* outgoing = buffer_.data + kOutgoingAt;
  std::ranges::copy(parcel.payload, outgoing + start);
  std::memcpy(outgoing + flag - sizeof(Packet), &parcel.packet, sizeof(Packet));
  outgoing[flag] = flag_value(sent_++);
  if (last_byte_last_) return copy_to_peer(kOutgoingAt + start, start, flag + 1 - start);
  copy_to_peer(kOutgoingAt + start, start, flag - start);
  copy_to_peer(kOutgoingAt + flag, flag, 1);
}

bool WriteRing::has_arrival() const {
  return peek(buffer_.data[flag_offset(taken_)]) == flag_value(taken_);
}

std::optional<Parcel> WriteRing::receive() {
  if (!has_arrival()) return std::nullopt;
  const std::uint8_t* end = buffer_.data + flag_offset(taken_++) - sizeof(Packet);
  Parcel parcel;
  std::memcpy(&parcel.packet, end, sizeof(Packet));
  if (parcel.packet.kind == Packet::Kind::eager) {
    require(parcel.packet.size <= kLargestPayload, "a packet's size is wrong");
    parcel.payload.assign(end - parcel.packet.size, end);
  }
  return parcel;
}

void WriteRing::write(const DAT_LMR_TRIPLET& from, const DAT_RMR_TRIPLET& to) {
  ok(endpoint_.write({from}, to, cookie_));
  ++in_flight_;
}

void WriteRing::copy_to_peer(std::size_t from, std::size_t to, std::size_t length) {
  write(buffer_.segment(from, length),
        {peer_.virtual_address + to, static_cast<DAT_SEG_LENGTH>(length), peer_.rmr_context});
}

}  // namespace dapple::test
