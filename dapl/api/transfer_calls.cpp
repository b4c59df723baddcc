// Posting. The send, write and receive of one segment from the last region used call only the
// device; whatever else happens leaves by a tail call, so that their registers are not saved.
//
// `gnu::hot`, here and in the soft device, gathers the data path into a few pages. A process that
// shares its core starts each turn with an empty TLB.
#include "core/ep_rc.hpp"
#include "core/srq.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Endpoint;
using core::on_rc;
using core::RcService;
using device::Opcode;

// Out of line, and with their signatures kept, so that the arguments stay in their registers.
#if defined(__clang__)
#define DAPPLE_SLOW_PATH [[gnu::noinline]]
#else
#define DAPPLE_SLOW_PATH [[gnu::noipa]]
#endif

DAPPLE_SLOW_PATH DAT_RETURN leave_failed(core::Lock& lock, DAT_RETURN status) noexcept {
  lock.unlock();
  return status;
}

DAPPLE_SLOW_PATH DAT_RETURN leave_contended(core::Lock& lock) noexcept {
  lock.make_way();
  return kSuccess;
}

// Ends a post that the device has answered with `status`.
[[gnu::always_inline]] inline DAT_RETURN count_and_leave(core::FastPath& path,
                                                         DAT_EP_COUNTERS counter,
                                                         std::uint64_t length,
                                                         DAT_RETURN status) noexcept {
  core::Lock& lock = *path.lock;
  if (status != kSuccess) [[unlikely]] {
    return leave_failed(lock, status);
  }
  path.count(counter, length);
  if (lock.release() != 0) [[unlikely]] {
    return leave_contended(lock);
  }
  return status;
}

DAPPLE_SLOW_PATH DAT_RETURN send_entered(DAT_EP_HANDLE ep, DAT_COUNT count,
                                         const DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                         std::uint32_t flags) noexcept {
  device::Request request = make_request(Opcode::send, count, segments, cookie, flags);
  return locked_call<Endpoint>(ep, on_rc([&](RcService& rc) { return rc.post_send(request); }));
}

DAPPLE_SLOW_PATH DAT_RETURN send_contended(DAT_EP_HANDLE ep, DAT_COUNT count,
                                           const DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                           std::uint32_t flags) noexcept {
  if (core::enter(ep, Kind::ep) == nullptr) return bad_handle(Endpoint::kBadHandle);
  return send_entered(ep, count, segments, cookie, flags);
}

[[gnu::hot]] DAT_RETURN ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                     DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) noexcept {
  if (!slot_of(ep).lock.try_lock()) [[unlikely]] {
    return send_contended(ep, count, segments, cookie, bits(flags));
  }
  core::FastPath& path = *slot_of(ep).fast_path;
  std::uint64_t length = 0;
  if (count != 1 || segments == nullptr || !path.sources.covers(*segments, length) ||
      bits(flags) > core::kAllCompletionFlags) [[unlikely]] {
    return send_entered(ep, count, segments, cookie, bits(flags));
  }
  return count_and_leave(path, DCNT_EP_POST_SEND, length,
                         path.queue_pair->post_send_fast(static_cast<std::uint32_t>(length),
                                                         *segments, cookie.as_64, bits(flags)));
}

DAPPLE_SLOW_PATH DAT_RETURN receive_entered(DAT_EP_HANDLE ep, DAT_COUNT count,
                                            const DAT_LMR_TRIPLET* segments,
                                            DAT_DTO_COOKIE cookie) noexcept {
  return locked_call<Endpoint>(ep, [&](Endpoint& endpoint) {
    return endpoint.post_receive(segments, static_cast<std::uint32_t>(count), cookie.as_64);
  });
}

DAPPLE_SLOW_PATH DAT_RETURN receive_contended(DAT_EP_HANDLE ep, DAT_COUNT count,
                                              const DAT_LMR_TRIPLET* segments,
                                              DAT_DTO_COOKIE cookie) noexcept {
  if (core::enter(ep, Kind::ep) == nullptr) return bad_handle(Endpoint::kBadHandle);
  return receive_entered(ep, count, segments, cookie);
}

// No flag changes how a receive completes.
[[gnu::hot]] DAT_RETURN ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                     DAT_DTO_COOKIE cookie,
                                     DAT_COMPLETION_FLAGS /*flags*/) noexcept {
  if (!slot_of(ep).lock.try_lock()) [[unlikely]] {
    return receive_contended(ep, count, segments, cookie);
  }
  core::FastPath& path = *slot_of(ep).fast_path;
  std::uint64_t length = 0;
  if (count != 1 || segments == nullptr || !path.receive_buffers.covers(*segments, length))
      [[unlikely]] {
    return receive_entered(ep, count, segments, cookie);
  }
  return count_and_leave(path, DCNT_EP_POST_RECV, length,
                         path.queue_pair->post_receive_fast(static_cast<std::uint32_t>(length),
                                                            *segments, cookie.as_64));
}

DAT_RETURN ep_post_send_with_invalidate(DAT_EP_HANDLE ep, DAT_COUNT count,
                                        DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                        DAT_COMPLETION_FLAGS flags, DAT_BOOLEAN invalidate,
                                        DAT_RMR_CONTEXT context) noexcept {
  device::Request request =
      make_request(bits(invalidate) != 0 ? Opcode::send_invalidate : Opcode::send, count, segments,
                   cookie, bits(flags));
  request.remote_key = context;
  return fast_call<Endpoint>(ep, on_rc([&](RcService& rc) { return rc.post_send(request); }));
}

DAPPLE_SLOW_PATH DAT_RETURN write_entered(DAT_EP_HANDLE ep, DAT_COUNT count,
                                          const DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                          const DAT_RMR_TRIPLET* remote,
                                          std::uint32_t flags) noexcept {
  device::Request request = make_request(Opcode::write, count, segments, cookie, flags);
  return locked_call<Endpoint>(
      ep, on_rc([&](RcService& rc) { return rc.post_write(request, remote); }));
}

DAPPLE_SLOW_PATH DAT_RETURN write_contended(DAT_EP_HANDLE ep, DAT_COUNT count,
                                            const DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                            const DAT_RMR_TRIPLET* remote,
                                            std::uint32_t flags) noexcept {
  if (core::enter(ep, Kind::ep) == nullptr) return bad_handle(Endpoint::kBadHandle);
  return write_entered(ep, count, segments, cookie, remote, flags);
}

[[gnu::hot]] DAT_RETURN ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count,
                                           DAT_LMR_TRIPLET* segments, DAT_DTO_COOKIE cookie,
                                           const DAT_RMR_TRIPLET* remote,
                                           DAT_COMPLETION_FLAGS flags) noexcept {
  if (!slot_of(ep).lock.try_lock()) [[unlikely]] {
    return write_contended(ep, count, segments, cookie, remote, bits(flags));
  }
  core::FastPath& path = *slot_of(ep).fast_path;
  std::uint64_t length = 0;
  if (count != 1 || segments == nullptr || !path.sources.covers(*segments, length) ||
      remote == nullptr || (length > remote->segment_length && remote->segment_length != 0) ||
      bits(flags) > core::kAllCompletionFlags) [[unlikely]] {
    return write_entered(ep, count, segments, cookie, remote, bits(flags));
  }
  return count_and_leave(
      path, DCNT_EP_POST_WRITE, length,
      path.queue_pair->post_write_fast(*segments, *remote, cookie.as_64, bits(flags)));
}

#undef DAPPLE_SLOW_PATH

DAT_RETURN ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                             DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* remote,
                             DAT_COMPLETION_FLAGS flags) noexcept {
  device::Request request = make_request(Opcode::read, count, segments, cookie, bits(flags));
  return fast_call<Endpoint>(ep,
                             on_rc([&](RcService& rc) { return rc.post_read(request, remote); }));
}

DAT_RETURN ep_post_rdma_read_to_rmr(DAT_EP_HANDLE ep, const DAT_RMR_TRIPLET* local,
                                    DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* remote,
                                    DAT_COMPLETION_FLAGS flags) noexcept {
  // The table of RMRs needs the control lock.
  return call<Endpoint>("dat_ep_post_rdma_read_to_rmr", ep, [&](Endpoint& endpoint) {
    DAT_LMR_TRIPLET segment{};
    DAT_RETURN status = endpoint.adapter().memory().resolve(required(local, 2), segment);
    require(status == kSuccess, status);
    device::Request request = make_request(Opcode::read, 1, &segment, cookie, bits(flags));
    status = on_rc([&](RcService& rc) { return rc.post_read(request, remote); })(endpoint);
    require(status == kSuccess, status);
  });
}

DAT_RETURN srq_post_recv(DAT_SRQ_HANDLE srq, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                         DAT_DTO_COOKIE cookie) noexcept {
  return fast_call<core::Srq>(srq, [&](core::Srq& queue) {
    return queue.post_receive(segments, static_cast<std::uint32_t>(count), cookie.as_64);
  });
}

}  // namespace

void add_transfer_calls(DAT_PROVIDER& table) {
  table.ep_post_send_func = ep_post_send;
  table.ep_post_recv_func = ep_post_recv;
  table.ep_post_send_with_invalidate_func = ep_post_send_with_invalidate;
  table.ep_post_rdma_write_func = ep_post_rdma_write;
  table.ep_post_rdma_read_func = ep_post_rdma_read;
  table.ep_post_rdma_read_to_rmr_func = ep_post_rdma_read_to_rmr;
  table.srq_post_recv_func = srq_post_recv;
}

}  // namespace dapple::api
