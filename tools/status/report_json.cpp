// `dapple status --json`.
#include <span>

#include "cli/link.hpp"
#include "status/report.hpp"

namespace dapple::tool {
namespace {

json::object figures_json(std::span<const FigureName> names, const status::Figures& figures) {
  json::object object;
  for (const FigureName& each : names) {
    const auto figure = figures[each.figure];
    object[each.name] = figure ? json::value(*figure) : json::value();
  }
  return object;
}

json::value rates_json(const std::optional<TrafficRates>& rates) {
  if (!rates) return nullptr;
  return json::object{{"operations_out", rates->operations_out},
                      {"bytes_out", rates->bytes_out},
                      {"receives", rates->receives},
                      {"bytes_in", rates->bytes_in}};
}

json::object endpoint_json(const EndpointView& endpoint) {
  const status::EndpointRecord& record = endpoint.record;
  const bool datagram = endpoint.is_datagram();
  const auto qualifier = [&](std::uint64_t value) {
    return datagram ? json::value() : json::value(value);
  };
  const char* link = link_name(record.link);
  return {{"id", record.id},
          {"service", datagram ? "ud" : "rc"},
          {"state", state_name(endpoint)},
          {"peer", text_or_null(record.peer.view())},
          {"local_qualifier", qualifier(record.local_qualifier)},
          {"remote_qualifier", qualifier(record.remote_qualifier)},
          {"link", link == nullptr ? json::value() : json::value(link)},
          {"why", text_or_null(record.why.view())},
          {"error", text_or_null(record.error.view())},
          {"srq", (record.flags & record.kSharedQueue) != 0},
          {"totals", figures_json(kTotalFigures, endpoint.figures)},
          {"rates", rates_json(endpoint.rates)},
          {"queues", figures_json(kQueueFigures, endpoint.figures)},
          {"drops", datagram ? figures_json(kDropFigures, endpoint.figures) : json::value()}};
}

json::object adapter_json(const AdapterView& adapter) {
  json::array connections;
  for (const EndpointView& endpoint : adapter.endpoints) {
    connections.emplace_back(endpoint_json(endpoint));
  }
  const status::AdapterRecord& record = adapter.record;
  return {{"name", record.name.view()},
          {"device", record.device.view()},
          {"transport", record.transport.view()},
          {"address", record.address.view()},
          {"totals", figures_json(kAdapterFigures, adapter.figures)},
          {"last_error", text_or_null(record.last_error.view())},
          {"connections", std::move(connections)}};
}

}  // namespace

json::object status_json(const std::vector<ProcessView>& processes) {
  json::array all;
  for (const ProcessView& process : processes) {
    json::array adapters;
    for (const AdapterView& adapter : process.adapters)
      adapters.emplace_back(adapter_json(adapter));
    all.emplace_back(json::object{{"pid", process.pid},
                                  {"command", process.command},
                                  {"stopped", process.stopped},
                                  {"current", process.current},
                                  {"error", text_or_null(process.problem)},
                                  {"adapters", std::move(adapters)}});
  }
  return {{"processes", std::move(all)}};
}

}  // namespace dapple::tool
