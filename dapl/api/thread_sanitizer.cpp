// Under a program's ThreadSanitizer, sends every call of the provider table through a wrapper that
// describes it to the sanitizer. Other programs keep the plain table, and pay nothing.
#include <cstddef>

#include "base/checkers.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

template <auto kSlot, typename Function>
struct Described;

template <auto kSlot, typename... Arguments>
struct Described<kSlot, DAT_RETURN (*)(Arguments...)> {
  static inline DAT_RETURN (*plain)(Arguments...) = nullptr;

  static DAT_RETURN call(Arguments... arguments) {
    const tsan::InsideProvider inside;
    return plain(arguments...);
  }
};

template <auto kSlot>
void describe_call(DAT_PROVIDER& table) {
  auto function = table.*kSlot;
  if (function == nullptr) return;
  using Wrapper = Described<kSlot, decltype(function)>;
  Wrapper::plain = function;
  table.*kSlot = Wrapper::call;
}

template <auto... kSlots>
void describe_calls(DAT_PROVIDER& table) {
  // All but ia_open_func, which differs between tables and describes itself.
  static_assert(offsetof(DAT_PROVIDER, ia_query_func) + sizeof...(kSlots) * sizeof(void*) ==
                sizeof(DAT_PROVIDER));
  (describe_call<kSlots>(table), ...);
}

}  // namespace

void describe_calls_to_thread_sanitizer(DAT_PROVIDER& table) {
  if (!tsan::needs_hints()) return;
  using P = DAT_PROVIDER;
  describe_calls<
      &P::ia_query_func, &P::ia_close_func, &P::set_consumer_context_func,
      &P::get_consumer_context_func, &P::get_handle_type_func, &P::cno_create_func,
      &P::cno_modify_agent_func, &P::cno_query_func, &P::cno_free_func, &P::cno_wait_func,
      &P::cr_query_func, &P::cr_accept_func, &P::cr_reject_func, &P::cr_handoff_func,
      &P::evd_create_func, &P::evd_query_func, &P::evd_modify_cno_func, &P::evd_enable_func,
      &P::evd_disable_func, &P::evd_wait_func, &P::evd_resize_func, &P::evd_post_se_func,
      &P::evd_dequeue_func, &P::evd_free_func, &P::ep_create_func, &P::ep_query_func,
      &P::ep_modify_func, &P::ep_connect_func, &P::ep_dup_connect_func, &P::ep_disconnect_func,
      &P::ep_post_send_func, &P::ep_post_recv_func, &P::ep_post_rdma_read_func,
      &P::ep_post_rdma_write_func, &P::ep_get_status_func, &P::ep_free_func, &P::lmr_create_func,
      &P::lmr_query_func, &P::lmr_free_func, &P::rmr_create_func, &P::rmr_query_func,
      &P::rmr_bind_func, &P::rmr_free_func, &P::psp_create_func, &P::psp_query_func,
      &P::psp_free_func, &P::rsp_create_func, &P::rsp_query_func, &P::rsp_free_func,
      &P::pz_create_func, &P::pz_query_func, &P::pz_free_func, &P::psp_create_any_func,
      &P::ep_reset_func, &P::evd_set_unwaitable_func, &P::evd_clear_unwaitable_func,
      &P::lmr_sync_rdma_read_func, &P::lmr_sync_rdma_write_func, &P::ep_create_with_srq_func,
      &P::ep_recv_query_func, &P::ep_set_watermark_func, &P::srq_create_func, &P::srq_free_func,
      &P::srq_post_recv_func, &P::srq_query_func, &P::srq_resize_func, &P::srq_set_lw_func,
      &P::csp_create_func, &P::csp_query_func, &P::csp_free_func, &P::ep_common_connect_func,
      &P::rmr_create_for_ep_func, &P::ep_post_send_with_invalidate_func,
      &P::ep_post_rdma_read_to_rmr_func, &P::cno_fd_create_func, &P::cno_trigger_func,
      &P::ia_ha_related_func, &P::handle_extendedop_func>(table);
}

}  // namespace dapple::api
