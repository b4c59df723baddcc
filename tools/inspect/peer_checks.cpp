// Whether other nodes speak the protocol that this one does.

#include <cstdlib>

#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "inspect/probe.hpp"
#include "net/endpoint.hpp"

namespace dapple::tool {
namespace {

// Longer than the provider takes to find nobody, and then to probe for the other protocol.
constexpr DAT_TIMEOUT kPeerMicroseconds = 6'000'000;
constexpr Seconds kProbePatience{10};

json::object try_peer(const std::string& name, const std::string& host, DAT_CONN_QUAL qualifier) {
  // What the provider finds is a warning, which the user's settings may hide.
  for (const char* variable : {"DAPL_DBG_TYPE", "DAPL_DBG_LEVEL", "DAPL_DBG_DEST"}) {
    unsetenv(variable);
  }
  const Device adapter = open_active(name);
  Address peer = Address::resolve(host, address_of(adapter).family());
  const detail::Evd completions = adapter.create_evd(2, DAT_EVD_DTO_FLAG);
  const detail::Evd events = adapter.create_evd(2, DAT_EVD_CONNECTION_FLAG);
  const detail::Ep endpoint =
      adapter.create_endpoint(adapter.endpoint_attributes(1), completions.get(), events.get());
  check(dat_ep_connect(endpoint.get(), peer.get(), qualifier, kPeerMicroseconds, 0, nullptr,
                       DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG),
        "connect");
  const auto event = wait_for_event(events.get(), kProbePatience);
  const bool answered = event && (event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED ||
                                  event->event_number == DAT_CONNECTION_EVENT_PEER_REJECTED);
  const bool rdma_cm = adapter.attribute("DAT_IB_PROVIDER_NAME") == "CMA";
  return {{"answered", answered}, {"protocol", rdma_cm ? "rdma_cm" : "socket"}};
}

// The provider's last line, less its name and process.
std::string last_message(const std::string& output) {
  std::string last;
  for (const std::string& line : split(output, '\n')) {
    if (!line.empty()) last = line;
  }
  const std::size_t end = last.find("]: ");
  return end == std::string::npos ? last : last.substr(end + 3);
}

}  // namespace

void check_stand_ins(Findings& findings) {
  std::vector<dat::Entry> entries = conf_in_use().entries;
  std::erase_if(entries, [](const dat::Entry& entry) {
    return entry.library.find("libdaplofa") == std::string::npos ||
           entry.instance_data.find("cm=") != std::string::npos;
  });
  std::vector<std::string> names;
  for (const Probe& probe : probe_entries(entries)) {
    if (probe.fact("provider") == "Dapple" && probe.fact("transport") != "soft") {
      names.push_back(probe.entry.name);
    }
  }
  if (names.empty()) return;
  findings.push_back(
      {"protocol", Verdict::kWarning,
       concat("Dapple stands in for libdaplofa in ", join(names, ", "),
              ", but with the socket protocol, which libdaplofa on another node does not speak"),
       "add cm=rdma to the device string while any node has libdaplofa, or else cm=socket"});
}

Finding check_peer(const std::string& adapter, const std::string& host, std::uint64_t qualifier) {
  const Attempt outcome = attempt([&] { return try_peer(adapter, host, qualifier); });
  const std::string place = concat(host, " qualifier ", qualifier);
  if (!outcome.failure.empty()) {
    return {"peer", Verdict::kFailure, concat("cannot try ", place, ": ", outcome.failure),
            "check the host's name, and that the adapter opens"};
  }
  const std::string protocol = text_field(outcome.result, "protocol");
  if (outcome.result.at("answered").as_bool()) {
    return {"peer", Verdict::kOk, concat(place, " answers the ", protocol, " protocol"), ""};
  }
  const std::string message = last_message(outcome.output);
  if (const std::size_t advice = message.find("; ");
      advice != std::string::npos && message.find(" may use the ") != std::string::npos) {
    return {"peer", Verdict::kFailure, message.substr(0, advice), message.substr(advice + 2)};
  }
  return {
      "peer", Verdict::kFailure,
      concat(place, " does not answer the ", protocol, " protocol", message.empty() ? "" : ": ",
             message),
      "start its program, or 'dapple ping --listen', and give that qualifier; check the address "
      "and any firewall"};
}

}  // namespace dapple::tool
