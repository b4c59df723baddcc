// The three forms of `dapple status`, and the names that they share.
#pragma once

#include <dat2/udat.h>

#include <array>
#include <string>
#include <vector>

#include "cli/json.hpp"
#include "status/snapshot.hpp"

namespace dapple::tool {

struct FigureName {
  Figure figure;
  const char* name;
  const char* meaning;
};

inline constexpr std::array<FigureName, 4> kAdapterFigures{{
    {Figure::connections_made, "connections_made", "Connects and accepts that succeeded"},
    {Figure::connects_failed, "connects_failed", "RC connects and accepts that failed"},
    {Figure::connections_broken, "connections_broken", "Connections that broke"},
    {Figure::evd_overflows, "evd_overflows", "Times that an EVD held more than its length"},
}};

inline constexpr std::array<FigureName, 9> kTotalFigures{{
    {Figure::sends, "sends", "Sends posted"},
    {Figure::sent_bytes, "sent_bytes", "Bytes in the sends posted"},
    {Figure::receives, "receives", "Receives whose events the program has taken"},
    {Figure::received_bytes, "received_bytes", "Bytes in those receives"},
    {Figure::writes, "writes", "RDMA writes posted"},
    {Figure::written_bytes, "written_bytes", "Bytes in the RDMA writes posted"},
    {Figure::reads, "reads", "RDMA reads posted"},
    {Figure::read_bytes, "read_bytes", "Bytes in the RDMA reads posted"},
    {Figure::atomics, "atomics", "Atomic operations posted"},
}};

inline constexpr std::array<FigureName, 6> kQueueFigures{{
    {Figure::requests_queued, "requests", "Requests not known to have finished"},
    {Figure::awaits_receive, "sends_waiting", "Requests held up until the peer posts a receive"},
    {Figure::receives_posted, "receives", "Receives posted, here or to the SRQ, and still empty"},
    {Figure::lacks_receive, "peer_waiting", "1 while a send of the peer's waits for a receive"},
    {Figure::request_events, "request_events", "Completions in the request EVD"},
    {Figure::receive_events, "receive_events", "Completions in the receive EVD"},
}};

inline constexpr std::array<FigureName, 5> kDropFigures{{
    {Figure::no_receive, "no_receive", "with no receive"},
    {Figure::too_long, "too_long", "too long"},
    {Figure::buffer_full, "buffer_full", "at a full inbox or socket"},
    {Figure::wrong_key, "wrong_key", "with a wrong key"},
    {Figure::send_errors, "send_error", "on a send error"},
}};

inline const char* state_name(const EndpointView& endpoint) {
  if (endpoint.is_datagram()) return "open";
  switch (endpoint.record.state) {
    case DAT_EP_STATE_ACTIVE_CONNECTION_PENDING: return "connecting";
    case DAT_EP_STATE_COMPLETION_PENDING: return "accepting";
    case DAT_EP_STATE_CONNECTED: return "connected";
    case DAT_EP_STATE_DISCONNECT_PENDING: return "draining";
    default: return endpoint.record.error.view().empty() ? "disconnected" : "failed";
  }
}

// "192.0.2.7:45248", with the peer's qualifier; empty for UD.
std::string peer_text(const EndpointView& endpoint);

void print_status(const std::vector<ProcessView>& processes);
json::object status_json(const std::vector<ProcessView>& processes);
void print_prometheus(const std::vector<ProcessView>& processes);

}  // namespace dapple::tool
