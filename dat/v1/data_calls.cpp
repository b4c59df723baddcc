// The calls that take triplets or events. They translate on the stack.
#include <array>

#include "forward.hpp"

namespace dapple::v1 {
namespace {

// No Dapple adapter takes more in one operation.
constexpr std::size_t kMaxSegments = 64;
constexpr DAT_RETURN kTooLong = failure(DAT_LENGTH_ERROR);

// From <dat2/dat_ib_extensions.h>, which cannot be included beside DAT 1.2.
constexpr std::uint32_t kIbTransferEvent = v2::DAT_IB_EXTENSION_RANGE_BASE;
constexpr std::uint32_t kUdRequestEvent = v2::DAT_IB_EXTENSION_RANGE_BASE + 1;

[[gnu::always_inline]] inline bool translate(const DAT_LMR_TRIPLET& from, v2::DAT_LMR_TRIPLET& to) {
  to.virtual_address = from.virtual_address;
  to.segment_length = static_cast<v2::DAT_SEG_LENGTH>(from.segment_length);
  to.lmr_context = from.lmr_context;
  return fits_dat2(from.segment_length);
}

// `post` takes the translated segments. A null array stays null, for the provider to judge.
template <typename Post>
[[gnu::always_inline]] inline DAT_RETURN with_segments(DAT_COUNT count,
                                                       const DAT_LMR_TRIPLET* segments, Post post) {
  std::array<v2::DAT_LMR_TRIPLET, kMaxSegments> translated;
  const auto size = static_cast<std::size_t>(count);  // a negative count is then too large
  if (size > kMaxSegments) return bad_argument(DAT_INVALID_ARG2);
  if (segments == nullptr) return post(static_cast<v2::DAT_LMR_TRIPLET*>(nullptr));
  for (std::size_t i = 0; i < size; ++i) {
    if (!translate(segments[i], translated[i])) return kTooLong;
  }
  return post(translated.data());
}

template <Symbol kName>
DAT_RETURN post_rdma(DAT_EP_HANDLE ep, DAT_COUNT count, const DAT_LMR_TRIPLET* segments,
                     DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* remote, std::uint32_t flags) {
  v2::DAT_RMR_TRIPLET translated{};
  if (remote != nullptr) {
    if (!fits_dat2(remote->segment_length)) return kTooLong;
    translated = {remote->target_address, static_cast<v2::DAT_SEG_LENGTH>(remote->segment_length),
                  remote->rmr_context};
  }
  return with_segments(count, segments, [&](v2::DAT_LMR_TRIPLET* local) {
    return forward<kName>(ep, count, local, cookie, remote != nullptr ? &translated : nullptr,
                          flags);
  });
}

// These take any number of segments, so they go in batches.
template <Symbol kName>
DAT_RETURN synchronise(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET* segments, DAT_VLEN count) {
  for (;; segments += kMaxSegments) {
    const DAT_VLEN batch = std::min<DAT_VLEN>(count, kMaxSegments);
    const DAT_RETURN code =
        with_segments(static_cast<DAT_COUNT>(batch), segments,
                      [&](v2::DAT_LMR_TRIPLET* local) { return forward<kName>(ia, local, batch); });
    count -= batch;
    if (code != DAT_SUCCESS || count == 0) return code;
  }
}

// A DAT 2.0 peer can cause two events of the IB extensions: a receive with immediate data, and a
// request for UD. A DAT 1.2 program sees the plain event that each lies over.
[[gnu::noinline]] void translate_other(const v2::DAT_EVENT& from, DAT_EVENT& to) {
  const std::uint32_t number = bits(from.event_number);
  set_bits(to.event_number,
           number == kUdRequestEvent ? std::uint32_t{DAT_CONNECTION_REQUEST_EVENT} : number);
  // Every member but the transfer's begins with the same layout in both versions.
  std::memcpy(&to.event_data, &from.event_data, sizeof to.event_data);
}

// The provider has just stored these fields one by one. A load that spans two of them, as a
// compiler would make of a plain copy, has to wait until both have reached the cache.
template <typename Field>
[[gnu::always_inline]] inline Field load_alone(const Field& field) {
  return static_cast<const volatile Field&>(field);
}

[[gnu::always_inline]] inline void translate(const v2::DAT_EVENT& from, DAT_EVENT& to) {
  to.evd_handle = load_alone(from.evd_handle);
  const std::uint32_t number = bits(from.event_number);
  if (number != DAT_DTO_COMPLETION_EVENT && number != kIbTransferEvent) [[unlikely]] {
    translate_other(from, to);
    return;
  }
  const v2::DAT_DTO_COMPLETION_EVENT_DATA& source = from.event_data.dto_completion_event_data;
  DAT_DTO_COMPLETION_EVENT_DATA& target = to.event_data.dto_completion_event_data;
  to.event_number = DAT_DTO_COMPLETION_EVENT;
  target.ep_handle = load_alone(source.ep_handle);
  target.user_cookie.as_64 = load_alone(source.user_cookie.as_64);
  set_bits(target.status, bits(source.status));
  target.transfered_length = source.transfered_length;
}

}  // namespace
}  // namespace dapple::v1

using namespace dapple;
using namespace dapple::v1;

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  return with_segments(count, segments, [&](v2::DAT_LMR_TRIPLET* local) {
    return forward<"dat_ep_post_send">(ep, count, local, cookie, bits(flags));
  });
}

DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  return with_segments(count, segments, [&](v2::DAT_LMR_TRIPLET* local) {
    return forward<"dat_ep_post_recv">(ep, count, local, cookie, bits(flags));
  });
}

DAT_RETURN dat_srq_post_recv(DAT_SRQ_HANDLE srq, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                             DAT_DTO_COOKIE cookie) {
  return with_segments(count, segments, [&](v2::DAT_LMR_TRIPLET* local) {
    return forward<"dat_srq_post_recv">(srq, count, local, cookie);
  });
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* target,
                                  DAT_COMPLETION_FLAGS flags) {
  return post_rdma<"dat_ep_post_rdma_write">(ep, count, segments, cookie, target, bits(flags));
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* source,
                                 DAT_COMPLETION_FLAGS flags) {
  return post_rdma<"dat_ep_post_rdma_read">(ep, count, segments, cookie, source, bits(flags));
}

DAT_RETURN dat_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET* segments,
                                  DAT_VLEN count) {
  return synchronise<"dat_lmr_sync_rdma_read">(ia, segments, count);
}

DAT_RETURN dat_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET* segments,
                                   DAT_VLEN count) {
  return synchronise<"dat_lmr_sync_rdma_write">(ia, segments, count);
}

// Given no LMR, Dapple finds it by the triplet's key.
DAT_RETURN dat_rmr_bind(DAT_RMR_HANDLE rmr, const DAT_LMR_TRIPLET* range, DAT_MEM_PRIV_FLAGS rights,
                        DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags,
                        DAT_RMR_CONTEXT* context) {
  const DAT_RETURN code = with_segments(1, range, [&](v2::DAT_LMR_TRIPLET* local) {
    return forward<"dat_rmr_bind">(rmr, DAT_HANDLE_NULL, local, bits(rights), v2::DAT_VA_TYPE_VA,
                                   ep, cookie, bits(flags), context);
  });
  return without_argument(without_argument(code, DAT_INVALID_ARG5), DAT_INVALID_ARG2);
}

DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT* event) {
  v2::DAT_EVENT taken;
  const DAT_RETURN code = forward<"dat_evd_dequeue">(evd, event != nullptr ? &taken : nullptr);
  if (code == DAT_SUCCESS) translate(taken, *event);
  return code;
}

DAT_RETURN dat_evd_wait(DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout, DAT_COUNT threshold,
                        DAT_EVENT* event, DAT_COUNT* remaining) {
  v2::DAT_EVENT taken;
  const DAT_RETURN code = forward<"dat_evd_wait">(evd, timeout, threshold,
                                                  event != nullptr ? &taken : nullptr, remaining);
  if (code == DAT_SUCCESS) translate(taken, *event);
  return code;
}

DAT_RETURN dat_evd_post_se(DAT_EVD_HANDLE evd, const DAT_EVENT* event) {
  v2::DAT_EVENT translated{};
  if (event != nullptr) {
    set_bits(translated.event_number, bits(event->event_number));
    translated.event_data.software_event_data.pointer =
        event->event_data.software_event_data.pointer;
  }
  return forward<"dat_evd_post_se">(evd, event != nullptr ? &translated : nullptr);
}
