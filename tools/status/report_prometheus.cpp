// `dapple status --prometheus`: the text exposition format, version 0.0.4.
#include <iostream>
#include <map>

#include "cli/link.hpp"
#include "cli/text.hpp"
#include "status/report.hpp"

namespace dapple::tool {
namespace {

// printable() leaves no newline, and no byte that is not UTF-8.
std::string metric_label(const char* name, std::string_view value) {
  std::string text = concat(name, "=\"");
  for (const char character : printable(value)) {
    if (character == '\\' || character == '"') text += '\\';
    text += character;
  }
  return text + '"';
}

// The format wants all the samples of one metric together.
class Metrics {
 public:
  void add(const std::string& name, const char* help, const std::string& labels,
           std::optional<std::uint64_t> value) {
    if (!value) return;
    const std::string metric = "dapple_" + name;
    std::string& text = texts_[metric];
    if (text.empty()) {
      text = concat("# HELP ", metric, ' ', help, ".\n# TYPE ", metric,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
    }
    text += concat(metric, '{', labels, "} ", *value, '\n');
  }
  void print() const {
    for (const auto& [metric, text] : texts_) std::cout << text;
  }

 private:
  std::map<std::string, std::string> texts_;
};

void add_endpoint_metrics(Metrics& metrics, const std::string& adapter_labels,
                          const EndpointView& endpoint) {
  const std::string labels = concat(adapter_labels, ",connection=\"", endpoint.record.id, "\",",
                                    metric_label("peer", peer_text(endpoint)));
  const char* link = link_name(endpoint.record.link);
  metrics.add("connection_info", "A connection, or a UD endpoint",
              join({labels, metric_label("service", endpoint.is_datagram() ? "ud" : "rc"),
                    metric_label("state", state_name(endpoint)),
                    metric_label("link", link == nullptr ? "" : link),
                    metric_label("why", endpoint.record.why.view())},
                   ","),
              1);
  for (const auto& [figure, name, meaning] : kTotalFigures) {
    metrics.add(concat(name, "_total"), meaning, labels, endpoint.figures[figure]);
  }
  for (const auto& [figure, name, meaning] : kQueueFigures) {
    metrics.add(concat("queue_", name), meaning, labels, endpoint.figures[figure]);
  }
  for (const FigureName& cause : kDropFigures) {
    metrics.add("drops_total", "Datagrams lost", labels + ',' + metric_label("cause", cause.name),
                endpoint.figures[cause.figure]);
  }
}

}  // namespace

void print_prometheus(const std::vector<ProcessView>& processes) {
  Metrics metrics;
  for (const ProcessView& process : processes) {
    const std::string process_labels =
        concat("pid=\"", process.pid, "\",", metric_label("command", process.command));
    metrics.add("process_stopped", "1 while the process is stopped", process_labels,
                process.stopped ? 1 : 0);
    for (const AdapterView& adapter : process.adapters) {
      // A process may open one name twice.
      const std::string labels =
          concat(process_labels, ',', metric_label("adapter", adapter.record.name.view()), ",fd=\"",
                 adapter.number, '"');
      for (const auto& [figure, name, meaning] : kAdapterFigures) {
        metrics.add(concat(name, "_total"), meaning, labels, adapter.figures[figure]);
      }
      for (const EndpointView& endpoint : adapter.endpoints) {
        add_endpoint_metrics(metrics, labels, endpoint);
      }
    }
  }
  metrics.print();
}

}  // namespace dapple::tool
