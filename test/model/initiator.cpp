#include "model/initiator.hpp"

namespace dapple::test::model {
namespace {

bool sends_from_memory(const Step& step) {
  return !step.fetches() && !step.is_injected() && step.op != Op::bind;
}

Value operation_of(const Step& step) {
  switch (step.op) {
    case Op::write:
      return step.immediate ? Value(DAT_IB_DTO_RDMA_WRITE_IMMED) : Value(DAT_DTO_RDMA_WRITE);
    case Op::read:
    case Op::read_to_rmr: return DAT_DTO_RDMA_READ;
    case Op::fetch_add: return DAT_IB_DTO_FETCH_ADD;
    case Op::compare_swap: return DAT_IB_DTO_CMP_SWAP;
    case Op::send_datagram: return DAT_IB_DTO_SEND_UD;
    default: return DAT_DTO_SEND;
  }
}

}  // namespace

Initiator::Initiator(const LaneObjects& lane, const Script& script, DAT_RMR_HANDLE window)
    : lane_(lane), steps_(script.steps), window_(window) {
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    if (step.gives_event()) (step.is_datagram() ? ud_events_ : rc_events_).push_back(index);
    if (sends_from_memory(step) && !step.relays) {
      scatter(step.payload, lane.memory.segments(step.local));
    }
  }
}

void Initiator::post(std::size_t count, const Keys& peer) {
  for (; count > 0 && !all_posted(); --count, ++posted_) {
    const DAT_RETURN result = post_step(posted_, peer);
    // Injected messages give no event, so nothing tells when their places are free.
    if (steps_[posted_].is_datagram() && is(result, DAT_INSUFFICIENT_RESOURCES)) return;
    if (result != DAT_SUCCESS) {
      throw Failure("posting step " + std::to_string(posted_) + " gave " + describe(result), {});
    }
  }
}

DAT_RETURN Initiator::post_step(std::size_t index, const Keys& peer) {
  const Step& step = steps_[index];
  const DAT_EP_HANDLE ep = step.is_datagram() ? lane_.ud.handle : lane_.rc.handle;
  const DAT_IB_ADDR_HANDLE* ah = step.is_datagram() ? &lane_.ud_peer : nullptr;
  const DAT_CONTEXT cookie = as_cookie(
      Cookie{step.is_datagram() ? Queue::datagram_requests : Queue::requests, index}.bits());
  const auto flags = static_cast<DAT_COMPLETION_FLAGS>(step.flags);
  Segments segments = lane_.memory.segments(step.local);
  DAT_LMR_TRIPLET* local = segments.data();
  const auto count = static_cast<DAT_COUNT>(segments.size());
  DAT_RMR_TRIPLET remote = peer.areas[step.remote.area];
  remote.virtual_address += step.remote.offset;
  remote.segment_length = static_cast<DAT_SEG_LENGTH>(step.remote.size);
  if (step.through_window) remote.rmr_context = peer.window;

  switch (step.op) {
    case Op::send:
    case Op::send_datagram:
      if (step.immediate) {
        return dapple_post_send_immed(ep, count, local, ah, cookie, *step.immediate, flags);
      }
      return step.is_datagram() ? dat_ib_post_send_ud(ep, count, local, ah, cookie, flags)
                                : dat_ep_post_send(ep, count, local, cookie, flags);
    case Op::inject:
    case Op::inject_datagram: {
      Payload copy = step.payload;
      const DAT_RETURN result =
          dapple_inject(ep, copy.data(), static_cast<DAT_SEG_LENGTH>(copy.size()), ah,
                        step.immediate ? &*step.immediate : nullptr);
      if (!copy.empty()) clear(copy);
      return result;
    }
    case Op::send_invalidate:
      return dat_ep_post_send_with_invalidate(ep, count, local, cookie, flags, DAT_TRUE,
                                              peer.window);
    case Op::write:
      return step.immediate ? dat_ib_post_rdma_write_immed(ep, count, local, cookie, &remote,
                                                           *step.immediate, flags)
                            : dat_ep_post_rdma_write(ep, count, local, cookie, &remote, flags);
    case Op::read: return dat_ep_post_rdma_read(ep, count, local, cookie, &remote, flags);
    case Op::read_to_rmr: {
      const Range& range = step.local[0];
      const DAT_RMR_TRIPLET sink = lane_.memory[range.area].remote(range.offset, range.size);
      return dat_ep_post_rdma_read_to_rmr(ep, &sink, cookie, &remote, flags);
    }
    case Op::fetch_add:
      return dat_ib_post_fetch_and_add(ep, step.operand, local, cookie, &remote, flags);
    case Op::compare_swap:
      return dat_ib_post_cmp_and_swap(ep, step.operand, step.swap, local, cookie, &remote, flags);
    case Op::bind:
      return dat_rmr_bind(window_, lane_.memory[step.local[0].area].lmr, local,
                          DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, ep, cookie, flags, &window_key_);
  }
  throw Failure("unknown operation", {});
}

void Initiator::complete(Cookie cookie, const Event& event) {
  const std::string name = "the completion of our step " + std::to_string(cookie.index);
  auto& expected = cookie.queue == Queue::requests ? rc_events_ : ud_events_;
  require(!expected.empty() && expected.front() == cookie.index, name + " is out of turn");
  expected.pop_front();

  const Step& step = steps_[cookie.index];
  if (step.op == Op::bind) {
    require(event.is(DAT_RMR_BIND_COMPLETION_EVENT) && event.bind().rmr_handle == window_,
            name + " is not the bind's");
  } else {
    require(event.operation() == operation_of(step).bits, name + " names the wrong operation");
    require(event.length() == step.payload.size(), name + " has the wrong length");
  }
  if (step.is_datagram()) return retire(cookie.index);
  // An event also completes the steps before it that asked for none.
  for (; retired_ <= cookie.index; ++retired_) {
    if (!steps_[retired_].is_datagram()) retire(retired_);
  }
}

// The step's memory is ours again. Wiping it at once shows a device that is still using it.
void Initiator::retire(std::size_t index) const {
  const Step& step = steps_[index];
  const Segments local = lane_.memory.segments(step.local);
  if (step.fetches()) require_match(step.payload, local, "our step " + std::to_string(index));
  if (step.fetches() ? !step.relayed : sends_from_memory(step)) wipe(local, step.payload.size());
}

}  // namespace dapple::test::model
