// What an EP tells `dapple status`.
#include "core/ep.hpp"
#include "core/ia.hpp"
#include "status/layout.hpp"

namespace dapple::core {
namespace {

using status::Figure;

// Each of these counters is followed by that of the bytes, as is each figure.
struct Transfer {
  DAT_EP_COUNTERS counter;
  Figure figure;
};
constexpr std::array<Transfer, 7> kConnectedTransfers{{{DCNT_EP_POST_SEND, Figure::sends},
                                                       {DCNT_EP_RECV, Figure::receives},
                                                       {DCNT_EP_RECV_IMM, Figure::receives},
                                                       {DCNT_EP_RECV_RDMA_IMM, Figure::receives},
                                                       {DCNT_EP_POST_WRITE, Figure::writes},
                                                       {DCNT_EP_POST_WRITE_IMM, Figure::writes},
                                                       {DCNT_EP_POST_READ, Figure::reads}}};
constexpr std::array<Transfer, 2> kDatagramTransfers{
    {{DCNT_EP_POST_SEND_UD, Figure::sends}, {DCNT_EP_RECV_UD, Figure::receives}}};

void add_transfers(std::span<const Transfer> transfers, const EndpointCounters& counters,
                   status::Probes& probes) {
  for (const auto& [counter, figure] : transfers) {
    probes.add(figure, counters[counter]);
    probes.add(static_cast<Figure>(static_cast<unsigned>(figure) + 1), counters[counter + 1U]);
  }
}

// Null for an end that is no error.
const char* error_text(DAT_EVENT_NUMBER ending) {
  switch (ending) {
    case DAT_CONNECTION_EVENT_BROKEN: return "the connection broke";
    case DAT_CONNECTION_EVENT_PEER_REJECTED: return "the peer's program rejected the connect";
    case DAT_CONNECTION_EVENT_NON_PEER_REJECTED: return "the connect was refused";
    case DAT_CONNECTION_EVENT_UNREACHABLE: return "the peer could not be reached";
    case DAT_CONNECTION_EVENT_TIMED_OUT: return "the connect timed out";
    case DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR: return "the accept did not complete";
    default: return nullptr;
  }
}

}  // namespace

bool Endpoint::describe(status::EndpointRecord& record, status::Probes& probes) const noexcept {
  if (!queue_pair_ || (!datagram_ && state_ == DAT_EP_STATE_UNCONNECTED)) return false;
  record.state = state_;
  if (setup_.shares_receives()) record.flags |= status::EndpointRecord::kSharedQueue;
  if (datagram_) {
    record.flags |= status::EndpointRecord::kDatagram;
    add_transfers(kDatagramTransfers, fast_.counters, probes);
  } else {
    record.peer.append(to_text(remote_address_).data());
    record.remote_qualifier = remote_service_.qualifier;
    record.local_qualifier = local_qualifier_;
    record.link = link_.kind;
    record.why.append(link_.why);
    if (const char* error = error_text(ending_)) {
      record.error.append(error);
      if (link_.fault != nullptr) {
        record.error.append(": ");
        record.error.append(link_.fault);
      }
    }
    add_transfers(kConnectedTransfers, fast_.counters, probes);
    probes.add(Figure::atomics, fast_.counters[DCNT_EP_POST_CMP_SWAP]);
    probes.add(Figure::atomics, fast_.counters[DCNT_EP_POST_FETCH_ADD]);
  }
  if (setup_.requests) setup_.requests->add_probes(Figure::request_events, probes);
  if (setup_.receives) setup_.receives->add_probes(Figure::receive_events, probes);
  queue_pair_->add_probes(probes);
  return true;
}

void Endpoint::note_ending(DAT_EVENT_NUMBER number) noexcept {
  ending_ = number;
  const bool was_established = link_.kind != DAPPLE_LINK_NONE;
  if (was_established) link_ = queue_pair_->link();
  if (error_text(number) == nullptr) return;
  status::EndpointRecord record;
  status::Probes probes;
  if (describe(record, probes)) adapter().status_file().note_error(record, was_established);
}

}  // namespace dapple::core
