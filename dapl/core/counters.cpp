#include "core/counters.hpp"

#include <algorithm>
#include <string>

#include "base/log.hpp"
#include "core/handle.hpp"
#include "core/status_error.hpp"

namespace dapple::core {
namespace {

struct CounterName {
  Kind kind;
  std::size_t index;
  const char* name;
};

#define DAPPLE_IA(name) \
  CounterName { Kind::ia, DCNT_IA_##name, "DCNT_IA_" #name }
#define DAPPLE_EP(name) \
  CounterName { Kind::ep, DCNT_EP_##name, "DCNT_EP_" #name }
#define DAPPLE_EVD(name) \
  CounterName { Kind::evd, DCNT_EVD_##name, "DCNT_EVD_" #name }

// The counters that are kept. The others are always zero.
// clang-format off
constexpr std::array kCounterNames{
    DAPPLE_IA(PZ_CREATE), DAPPLE_IA(PZ_FREE), DAPPLE_IA(LMR_CREATE), DAPPLE_IA(LMR_FREE),
    DAPPLE_IA(RMR_CREATE), DAPPLE_IA(RMR_FREE), DAPPLE_IA(PSP_CREATE), DAPPLE_IA(PSP_CREATE_ANY),
    DAPPLE_IA(PSP_FREE), DAPPLE_IA(RSP_CREATE), DAPPLE_IA(RSP_FREE), DAPPLE_IA(EVD_CREATE),
    DAPPLE_IA(EVD_FREE), DAPPLE_IA(EP_CREATE), DAPPLE_IA(EP_FREE), DAPPLE_IA(SRQ_CREATE),
    DAPPLE_IA(SRQ_FREE), DAPPLE_IA(SP_CR), DAPPLE_IA(SP_CR_ACCEPTED), DAPPLE_IA(SP_CR_REJECTED),
    DAPPLE_IA(MEM_ALLOC), DAPPLE_IA(MEM_ALLOC_DATA), DAPPLE_IA(MEM_FREE), DAPPLE_IA(ASYNC_ERROR),
    DAPPLE_IA(ASYNC_QP_ERROR), DAPPLE_IA(ASYNC_CQ_ERROR), DAPPLE_IA(CM_LISTEN),
    DAPPLE_IA(CM_REQ_TX), DAPPLE_IA(CM_REQ_RX), DAPPLE_IA(CM_REP_TX), DAPPLE_IA(CM_USER_REJ_TX),
    DAPPLE_IA(CM_USER_REJ_RX), DAPPLE_IA(CM_ACTIVE_EST), DAPPLE_IA(CM_PASSIVE_EST),
    DAPPLE_IA(CM_AH_RESOLVED), DAPPLE_IA(CM_DREQ_TX), DAPPLE_IA(CM_DREQ_RX), DAPPLE_IA(CM_ERR),
    DAPPLE_IA(CM_ERR_REFUSED), DAPPLE_IA(CM_ERR_TIMEOUT),
    DAPPLE_EP(CONNECT), DAPPLE_EP(DISCONNECT), DAPPLE_EP(POST_SEND), DAPPLE_EP(POST_SEND_DATA),
    DAPPLE_EP(POST_SEND_UD), DAPPLE_EP(POST_SEND_UD_DATA), DAPPLE_EP(POST_RECV),
    DAPPLE_EP(POST_RECV_DATA), DAPPLE_EP(POST_WRITE), DAPPLE_EP(POST_WRITE_DATA),
    DAPPLE_EP(POST_WRITE_IMM), DAPPLE_EP(POST_WRITE_IMM_DATA), DAPPLE_EP(POST_READ),
    DAPPLE_EP(POST_READ_DATA), DAPPLE_EP(POST_CMP_SWAP), DAPPLE_EP(POST_FETCH_ADD),
    DAPPLE_EP(RECV), DAPPLE_EP(RECV_DATA), DAPPLE_EP(RECV_UD), DAPPLE_EP(RECV_UD_DATA),
    DAPPLE_EP(RECV_IMM), DAPPLE_EP(RECV_IMM_DATA), DAPPLE_EP(RECV_RDMA_IMM),
    DAPPLE_EP(RECV_RDMA_IMM_DATA),
    DAPPLE_EVD(WAIT), DAPPLE_EVD(WAIT_BLOCKED), DAPPLE_EVD(WAIT_NOTIFY), DAPPLE_EVD(DEQUEUE),
    DAPPLE_EVD(DEQUEUE_FOUND), DAPPLE_EVD(DEQUEUE_NOT_FOUND), DAPPLE_EVD(DEQUEUE_POLL),
    DAPPLE_EVD(DEQUEUE_POLL_FOUND), DAPPLE_EVD(CONN_CALLBACK), DAPPLE_EVD(DTO_CALLBACK),
};
// clang-format on

#undef DAPPLE_IA
#undef DAPPLE_EP
#undef DAPPLE_EVD

std::span<DAT_UINT64> choose_counters(std::span<DAT_UINT64> counters, int which) {
  const auto index = static_cast<std::size_t>(which);
  require(index <= counters.size(), bad_argument(2));
  return index == counters.size() ? counters : counters.subspan(index, 1);
}

}  // namespace

void query_counters(std::span<DAT_UINT64> counters, int which, DAT_UINT64* values, bool reset) {
  const auto chosen = choose_counters(counters, which);
  require(values != nullptr, bad_argument(3));
  std::copy(chosen.begin(), chosen.end(), values);
  if (reset) std::fill(chosen.begin(), chosen.end(), 0);
}

void print_counters(Kind kind, std::span<DAT_UINT64> counters, int which, bool reset) {
  const auto chosen = choose_counters(counters, which);
  for (const CounterName& counter : kCounterNames) {
    if (counter.kind != kind) continue;
    const DAT_UINT64 value = counters[counter.index];
    if (chosen.size() == 1 ? counter.index == static_cast<std::size_t>(which) : value != 0) {
      log_line(Topic::device, std::string(counter.name) + " = " + std::to_string(value));
    }
  }
  if (reset) std::fill(chosen.begin(), chosen.end(), 0);
}

}  // namespace dapple::core
