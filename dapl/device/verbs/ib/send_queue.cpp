#include "device/verbs/ib/send_queue.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

// One for a probe or a bind, and one for the probe that follows a flush.
constexpr std::uint32_t kSpareSlots = 2;
// mlx5 counts max_qp_wr in 64-byte blocks, 32,768 of them, and one request may take 16.
constexpr std::uint32_t kMostSendSlots = 2048;

// Fills in the operation and its operands. False if its payload may not be inline.
bool describe_operation(const Request& request, ibv_send_wr& out) {
  switch (request.opcode) {
    case Opcode::send_immediate:
      out.opcode = IBV_WR_SEND_WITH_IMM;
      out.imm_data = request.immediate;
      return true;
    case Opcode::send_invalidate:
      out.opcode = IBV_WR_SEND_WITH_INV;
      out.invalidate_rkey = request.remote_key;
      return true;
    case Opcode::write:
      out.opcode = IBV_WR_RDMA_WRITE;
      out.wr.rdma = {request.remote_address, request.remote_key};
      return true;
    case Opcode::write_immediate:
      out.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
      out.imm_data = request.immediate;
      out.wr.rdma = {request.remote_address, request.remote_key};
      return true;
    case Opcode::read:
      out.opcode = IBV_WR_RDMA_READ;
      out.wr.rdma = {request.remote_address, request.remote_key};
      return false;
    case Opcode::fetch_add:
      out.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      out.wr.atomic = {request.remote_address, request.operand, 0, request.remote_key};
      return false;
    case Opcode::compare_swap:
      out.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      out.wr.atomic = {request.remote_address, request.operand, request.swap, request.remote_key};
      return false;
    default: out.opcode = IBV_WR_SEND; return true;
  }
}

// The peer's queue for RDMA never has a receive, so a send that named it would wait for ever. It is
// none of the consumer's, and is turned into the largest number, which is beyond any adapter's
// table.
std::uint32_t queue_named_by(const Request& request, std::uint32_t rdma_srq) {
  constexpr std::uint32_t kNoQueue = 0xffffff;
  if (request.opcode != Opcode::send && request.opcode != Opcode::send_immediate) return rdma_srq;
  return request.remote_key == rdma_srq ? kNoQueue : request.remote_key;
}

}  // namespace

std::uint32_t SendQueue::slots_for(const Port& port, const QueuePairSpec& spec) {
  return std::min({spec.max_requests + kSpareSlots, kMostSendSlots, port.largest_work_queue()});
}

SendQueue::SendQueue(RequestHost& host, ProtectionDomain& pd, const QueuePairSpec& spec)
    : window_(slots_for(pd.port(), spec) - kSpareSlots),
      mask_(std::bit_ceil(window_ + kSpareSlots) - 1),
      signal_mask_(std::bit_floor(std::clamp(window_ / 4, 1U, 64U)) - 1),
      inline_limit_(host.inline_limit()),
      ring_(make_line_array<Entry>(mask_ + 1)),
      hardware_(host.hardware()),
      reporter_(spec),
      host_(host),
      pd_(pd),
      depth_(spec.max_requests) {
  plain_.opcode = IBV_WR_SEND;
  plain_.num_sge = 1;
  if (spec.type == cm::QpType::ud) {
    // UD has no operation that could serve as a probe, so every send is signalled.
    signal_mask_ = 0;
    destinations_.resize(mask_ + 1);
  }
  if (pd.port().quirks().fails_empty_writes) signal_mask_ = 0;  // so that no probe is ever needed
  choose_path();
}

void SendQueue::choose_path() noexcept {
  const bool blocked = paused_ || frozen_ || !held_.empty();
  open_window_ = blocked ? 0 : window_;
  slow_path_ = blocked || draining_ || muted_ || !destinations_.empty() ? 1 : 0;
}

[[gnu::noinline]] DAT_RETURN SendQueue::send_slowly(const Segment& source, std::uint64_t cookie,
                                                    std::uint32_t flags) noexcept {
  return post(plain_send(source, cookie, flags));
}

DAT_RETURN SendQueue::post(const Request& request) noexcept {
  if (abandoned_) {
    reporter_.flush(request);
    return DAT_SUCCESS;
  }
  const std::shared_ptr<Destination> none;
  const auto& destination =
      destinations_.empty() ? none : static_cast<DatagramPeer*>(request.destination)->destination();
  try {
    if (in_flight() >= open_window_) {
      // The queue may be full of requests that finished without the consumer hearing of it.
      host_.poll_send_cq();
      if (in_flight() >= open_window_) return hold(request, destination);
    }
    return issue(request, destination);
  } catch (const std::exception&) {
    return post_exception();
  }
}

DAT_RETURN SendQueue::hold(const Request& request,
                           const std::shared_ptr<Destination>& destination) {
  if (pending() >= depth_) return kQueueFull;
  held_.emplace_back(request, destination);
  choose_path();
  host_.attend_later();
  return DAT_SUCCESS;
}

inline void SendQueue::describe(const Request& request, ibv_send_wr& out) const noexcept {
  out = {};
  set_segments(out, request.segments, request.segment_count);
  const bool inlined = describe_operation(request, out) &&
                       may_inline(request, request.length, inline_limit_) &&
                       pd_.port().inlines(out.num_sge);
  out.send_flags = send_flags(request.flags, tail_, inlined);
}

DAT_RETURN SendQueue::issue(const Request& request,
                            const std::shared_ptr<Destination>& destination) {
  const std::uint32_t flags = request.flags;
  ibv_send_wr out;
  describe(request, out);
  Segment copy{};
  if ((flags & kInlineFlag) != 0 && (out.send_flags & IBV_SEND_INLINE) == 0) {
    if (!bounce_) bounce_.emplace(pd_, mask_ + 1, pd_.port().attributes().max_inject, 0);
    copy = bounce_->fill(tail_ & mask_, request.segments[0]);
    out.sg_list = to_sge_list(&copy);
  }
  if (destination) address(request, destination, out);
  if (rdma_srq_) out.qp_type.xrc.remote_srqn = queue_named_by(request, *rdma_srq_);
  out.wr_id = record(request.opcode, request.cookie, request.length, flags);
  return submit(out);
}

// A list of requests rings the adapter's doorbell once.
DAT_RETURN SendQueue::post_datagrams(std::span<const Request> requests,
                                     std::size_t& posted) noexcept {
  constexpr std::size_t kLongestChain = 32;
  std::array<ibv_send_wr, kLongestChain> chain;
  for (posted = 0; posted < requests.size();) {
    const std::size_t room = open_window_ - std::min(in_flight(), open_window_);
    const std::size_t most = std::min({room, kLongestChain, requests.size() - posted});
    std::size_t count = 0;
    // An unregistered payload may need a copy, which may fail, so it goes alone.
    for (; count < most && (requests[posted + count].flags & kInlineFlag) == 0; ++count) {
      const Request& request = requests[posted + count];
      describe(request, chain[count]);
      address(request, static_cast<DatagramPeer*>(request.destination)->destination(),
              chain[count]);
      chain[count].wr_id = record(request.opcode, request.cookie, request.length, request.flags);
      if (count > 0) chain[count - 1].next = &chain[count];
    }
    refused_ = chain.data();  // not every driver sets it when it refuses the whole list
    if (count == 0) {
      if (const DAT_RETURN code = post(requests[posted])) return code;
      ++posted;
    } else if (const int error = ibv_post_send(hardware_, chain.data(), &refused_)) {
      const auto taken = static_cast<std::size_t>(refused_ - chain.data());
      posted += taken;
      tail_ -= static_cast<std::uint32_t>(count - taken);
      return host_.on_post_refused(error);
    } else {
      posted += count;
    }
  }
  return DAT_SUCCESS;
}

// Gets a completion, in order, with nothing for the peer's consumer to see: a write of no bytes,
// which needs no key.
DAT_RETURN SendQueue::issue_no_op(std::uint64_t cookie, std::uint32_t flags) noexcept {
  ibv_send_wr out{};
  out.opcode = IBV_WR_RDMA_WRITE;
  out.send_flags = IBV_SEND_SIGNALED;
  out.qp_type.xrc.remote_srqn = rdma_srq_.value_or(0);
  out.wr_id = record(Opcode::bind, cookie, 0, flags);
  return submit(out);
}

[[gnu::noinline]] DAT_RETURN SendQueue::undo_post(int error) noexcept {
  --tail_;
  return host_.on_post_refused(error);
}

DAT_RETURN SendQueue::post_bind(const Bind& bind, std::uint32_t& key) noexcept {
  auto& window = static_cast<MemoryWindow&>(*bind.window);
  const auto* region = static_cast<const MemoryRegion*>(bind.region);
  key = 0;
  if (abandoned_) {
    reporter_.report(Opcode::bind, bind.cookie, 0, bind.flags, DAT_DTO_ERR_FLUSHED, window.owner());
    return DAT_SUCCESS;
  }
  if (in_flight() >= open_window_) host_.poll_send_cq();
  if (!held_.empty() || pending() >= depth_ || in_flight() > window_) return kQueueFull;
  if (region != nullptr && !region->takes_windows()) {
    log(Topic::error, "the kernel lets no window be bound to memory that is mapped read-only");
    return failure(DAT_PRIVILEGES_VIOLATION);
  }
  try {
    const auto guard = pd_.lock_bindings();
    std::list<PendingBind> pending{{window.owner(), nullptr}};
    DAT_RETURN code = DAT_SUCCESS;
    if (region == nullptr || bind.length == 0) {
      code = issue_no_op(bind.cookie, bind.flags | kBind);
    } else {
      Binding& binding = *(pending.front().binding = window.prepare(*region));
      code = issue_bind(bind, binding);
      key = binding.window->rkey;
    }
    if (code != DAT_SUCCESS) return code;
    window.commit(pending.front().binding);
    binds_.splice(binds_.end(), pending);
    return DAT_SUCCESS;
  } catch (const std::exception&) {
    return post_exception();
  }
}

DAT_RETURN SendQueue::issue_bind(const Bind& bind, Binding& binding) {
  const auto* region = static_cast<const MemoryRegion*>(bind.region);
  ibv_mw* window = binding.window.get();
  Access access = bind.access;
  access.remote_atomic &= pd_.port().attributes().atomics;
  ibv_mw_bind_info target{region->get(), bind.address, bind.length, to_remote_access(access)};
  if (pd_.port().quirks().ignores_window_bounds) {
    binding.exact_region = region->register_part(bind.address, bind.length);
    target.mr = binding.exact_region.get();
  }
  const unsigned flags = IBV_SEND_SIGNALED | (send_flags(bind.flags, tail_) & IBV_SEND_FENCE);
  const std::uint64_t id = record(Opcode::bind, bind.cookie, 0, bind.flags | kBind);
  if (window->type == IBV_MW_TYPE_1) {
    ibv_mw_bind out{id, flags, target};
    if (const int error = ibv_bind_mw(hardware_, window, &out)) return undo_post(error);
  } else {
    ibv_send_wr out{};
    out.wr_id = id;
    out.opcode = IBV_WR_BIND_MW;
    out.send_flags = flags;
    out.bind_mw = {window, ibv_inc_rkey(window->rkey), target};
    if (const DAT_RETURN code = submit(out)) return code;
    window->rkey = out.bind_mw.rkey;
    binding.queue_pair = hardware_;
  }
  binding.region = region;
  ++binding.pending;
  return DAT_SUCCESS;
}

void SendQueue::probe() noexcept {
  if (in_flight() == 0 || (!held_.empty() && !frozen_)) return;
  const Entry& last = ring_[(tail_ - 1) & mask_];
  const bool signalled =
      (last.flags & kBind) != 0 || (send_flags(last.flags, last.sequence) & IBV_SEND_SIGNALED) != 0;
  if (!signalled && issue_no_op(0, kProbe) == DAT_SUCCESS) ++probes_;
}

bool SendQueue::owes_events() const noexcept {
  for (std::uint32_t place = head_; place != tail_; ++place) {
    if ((ring_[place & mask_].flags & (DAT_COMPLETION_SUPPRESS_FLAG | kProbe)) == 0) return true;
  }
  return false;
}

void SendQueue::report_when_idle() noexcept {
  draining_ = true;
  choose_path();
}

void SendQueue::complete(Work& work, const ibv_wc& result) noexcept {
  const auto& entry = static_cast<const Entry&>(work);
  if (!is_plain(entry, result)) [[unlikely]] {
    complete_slowly(entry, result.status);
    return;
  }
  head_ = entry.sequence + 1;
  reporter_.report_success(entry.opcode, entry.cookie, entry.length, entry.flags);
}

Polled SendQueue::complete_into(PlainCompletion& plain, Work& work, const ibv_wc& result) noexcept {
  const auto& entry = static_cast<const Entry&>(work);
  const Opcode opcode = entry.opcode;
  if (!is_plain(entry, result) ||
      (opcode != Opcode::send && opcode != Opcode::write && opcode != Opcode::read)) [[unlikely]] {
    return WorkQueue::complete_into(plain, work, result);
  }
  head_ = entry.sequence + 1;
  plain = {reporter_.owner(), entry.cookie, entry.length, opcode};
  return Polled::plain;
}

[[gnu::noinline]] void SendQueue::complete_slowly(const Entry& entry,
                                                  ibv_wc_status status) noexcept {
  if (abandoned_) return;
  DAPPLE_ASSERT(entry.sequence - head_ < in_flight());
  head_ = entry.sequence + 1;
  retire(entry, to_status(status));
  if (status != IBV_WC_SUCCESS) {
    if (status != IBV_WC_WR_FLUSH_ERR) ++failures_;
    host_.note_cause("a request", status);
    host_.on_work_failed();
  }
  if (!held_.empty() && !frozen_) release_held();
  if (draining_ && pending() == 0) {
    draining_ = false;
    choose_path();
    host_.attend_soon();
  }
}

void SendQueue::retire(const Entry& entry, std::uint8_t status) noexcept {
  DAT_HANDLE window = nullptr;
  if ((entry.flags & kProbe) != 0) {
    --probes_;
    return;
  }
  if ((entry.flags & kBind) != 0) {
    window = binds_.front().owner;
    if (Binding* binding = binds_.front().binding.get()) {
      const auto guard = pd_.lock_bindings();
      --binding->pending;
      // Its key is now unknown, so the window must open nothing.
      if (status != DAT_DTO_SUCCESS) binding->revoke();
    }
    binds_.pop_front();
  }
  if (!destinations_.empty()) destinations_[entry.sequence & mask_].reset();
  if (muted_) return;
  reporter_.report(entry.opcode, entry.cookie, entry.length, entry.flags, status, window);
}

void SendQueue::release_held() noexcept {
  host_.note_progress();
  try {
    while (!held_.empty() && in_flight() < window_ &&
           issue(held_.front().request.get(), held_.front().destination) == DAT_SUCCESS) {
      held_.pop_front();
    }
  } catch (const std::exception&) {
    post_exception();
  }
  // With nothing in flight, no completion would bring us back to a request that was refused.
  if (!held_.empty() && in_flight() == 0) host_.on_work_failed();
  choose_path();
}

void SendQueue::pause() noexcept {
  paused_ = true;
  choose_path();
}

void SendQueue::resume() noexcept {
  paused_ = false;
  if (!held_.empty() && !frozen_) release_held();
  choose_path();
}

void SendQueue::freeze() noexcept {
  frozen_ = true;
  choose_path();
}

void SendQueue::abandon() noexcept {
  freeze();
  abandoned_ = true;
  for (; head_ != tail_; ++head_) retire(ring_[head_ & mask_], DAT_DTO_ERR_FLUSHED);
  for (; !held_.empty(); held_.pop_front()) {
    if (!muted_) reporter_.flush(held_.front().request.get());
  }
}

void SendQueue::mute() noexcept {
  muted_ = true;
  choose_path();
}

}  // namespace dapple::device::verbs
