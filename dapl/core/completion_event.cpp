#include "core/completion_event.hpp"

#include <cstddef>
#include <cstring>
#include <mutex>

#include "base/unlocked.hpp"
#include "core/ia.hpp"
#include "core/rmr.hpp"

namespace dapple::core {
namespace {

using device::Completion;
using device::Opcode;

[[gnu::always_inline]] inline void describe_extension(const Completion& completion,
                                                      DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation,
                                                      DAT_EVENT& event) {
  using Data = DAT_IB_EXTENSION_EVENT_DATA;
  // Written in place: a copy would stall on the stores that built it.
  auto* data = reinterpret_cast<std::byte*>(event.event_extension_data);
  const auto put = [data](std::size_t offset, const auto& value) {
    std::memcpy(data + offset, &value, sizeof value);
  };
  std::memset(data, 0, sizeof(Data));
  put(offsetof(Data, type), type);
  // As in stock, this holds the DTO status, which is beyond the range of its enum.
  put(offsetof(Data, status), std::uint32_t{completion.status});
  if (completion.opcode > Opcode::receive) put(offsetof(Data, val), completion.value);
  if (type == DAT_IB_UD_RECV && completion.status == DAT_DTO_SUCCESS) {
    put(offsetof(Data, remote_ah.qpn), completion.sender_qpn);
    put(offsetof(Data, remote_ah.ia_addr.sin6_addr), completion.sender_node);
  }
  event.event_data.dto_completion_event_data.operation = static_cast<DAT_DTOS>(operation);
  // Programs expect the plain number for every receive from a shared queue.
  if ((completion.flags & Completion::kShared) == 0) {
    event.event_number = event_number(DAT_IB_DTO_EVENT);
  }
}

void describe_datagram(const Evd& evd, const Completion& completion, DAT_EVENT& event) {
  if (completion.opcode < Opcode::receive) {
    describe_extension(completion, DAT_IB_UD_SEND, DAT_IB_DTO_SEND_UD, event);
    return;
  }
  const bool plain = completion.opcode == Opcode::receive;
  describe_extension(completion, DAT_IB_UD_RECV,
                     plain ? DAT_IB_DTO_RECV_UD : DAT_IB_DTO_RECV_UD_IMMED, event);
  count_receive(evd, completion, DCNT_EP_RECV_UD);
}

// Nobody may touch the RMR's memory once the consumer has this event, not even through another
// domain. That takes the control lock, which comes before the EVD's.
void finish_invalidation(const Evd& evd, std::uint32_t key) {
  DAT_IA_HANDLE ia = evd.adapter().handle();
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const Unlocked unlocked(static_cast<const Slot*>(evd.handle())->lock);
  Object* adapter = enter_control(ia, Kind::ia);
  if (adapter == nullptr) return;
  const std::lock_guard guard(adapter->control_lock(), std::adopt_lock);
  if (Rmr* window = adapter->adapter().memory().find_rmr(key)) window->note_invalidated();
}

}  // namespace

void describe_special(const Evd& evd, const Completion& completion, DAT_EVENT& event) noexcept {
  if ((completion.flags & Completion::kDatagram) != 0) {
    describe_datagram(evd, completion, event);
    return;
  }
  DAT_DTO_COMPLETION_EVENT_DATA& data = event.event_data.dto_completion_event_data;
  switch (completion.opcode) {
    case Opcode::send:
    case Opcode::send_immediate:
    case Opcode::send_invalidate: data.operation = DAT_DTO_SEND; break;
    case Opcode::write: data.operation = DAT_DTO_RDMA_WRITE; break;
    case Opcode::read: data.operation = DAT_DTO_RDMA_READ; break;
    case Opcode::receive: data.operation = DAT_DTO_RECEIVE; break;
    case Opcode::write_immediate:
      describe_extension(completion, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_DTO_RDMA_WRITE_IMMED, event);
      break;
    case Opcode::fetch_add:
      describe_extension(completion, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD, event);
      break;
    case Opcode::compare_swap:
      describe_extension(completion, DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP, event);
      break;
    case Opcode::bind:
      // The rest of a bind's event lies over the same fields.
      static_assert(offsetof(DAT_RMR_BIND_COMPLETION_EVENT_DATA, status) ==
                    offsetof(DAT_DTO_COMPLETION_EVENT_DATA, status));
      event.event_number = DAT_RMR_BIND_COMPLETION_EVENT;
      data.operation = DAT_DTO_BIND_MW;
      break;
    case Opcode::receive_immediate:
      describe_extension(completion, DAT_IB_RECV_IMMED_DATA, DAT_IB_DTO_RECV_MSG_IMMED, event);
      count_receive(evd, completion, DCNT_EP_RECV_IMM);
      break;
    case Opcode::receive_write_immediate:
      describe_extension(completion, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, event);
      count_receive(evd, completion, DCNT_EP_RECV_RDMA_IMM);
      break;
    case Opcode::receive_invalidate:
      data.operation = DAT_DTO_RECEIVE_WITH_INVALIDATE;
      data.rmr_context = completion.value;
      count_receive(evd, completion, DCNT_EP_RECV);
      finish_invalidation(evd, completion.value);
      break;
  }
}

}  // namespace dapple::core
