// `dapple status` for people.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <map>

#include "cli/link.hpp"
#include "cli/text.hpp"
#include "status/report.hpp"

namespace dapple::tool {
namespace {

using StatusRow = std::vector<std::string>;

std::string figure_text(std::optional<std::uint64_t> figure) {
  return figure ? concat(*figure) : "-";
}

// "950", "12.3k", "1.2M"
std::string rate_text(double rate) {
  if (rate < 1000) return decimal(rate, 0);
  for (const char unit : {'k', 'M'}) {
    rate /= 1000;
    if (rate < 1000) return decimal(rate, 1) + unit;
  }
  return decimal(rate / 1000, 1) + 'G';
}

std::optional<std::uint64_t> total_drops(const EndpointView& endpoint) {
  std::optional<std::uint64_t> total;
  for (const FigureName& cause : kDropFigures) {
    if (const auto count = endpoint.figures[cause.figure]) total = total.value_or(0) + *count;
  }
  return total;
}

StatusRow endpoint_row(const EndpointView& endpoint) {
  const status::Figures& figures = endpoint.figures;
  const char* link = link_name(endpoint.record.link);
  const auto rate = [&](double TrafficRates::*which) {
    return endpoint.rates ? rate_text(*endpoint.rates.*which) : "-";
  };
  return {concat('#', endpoint.record.id),
          endpoint.is_datagram() ? "any (UD)" : printable(peer_text(endpoint)),
          state_name(endpoint),
          link == nullptr ? "-" : link,
          rate(&TrafficRates::operations_out),
          rate(&TrafficRates::bytes_out),
          rate(&TrafficRates::receives),
          rate(&TrafficRates::bytes_in),
          figure_text(figures[Figure::requests_queued]),
          figure_text(figures[Figure::awaits_receive]),
          figure_text(figures[Figure::receives_posted]),
          figure_text(total_drops(endpoint))};
}

void print_endpoint_table(const std::vector<EndpointView>& endpoints) {
  constexpr std::size_t kWordColumns = 4;
  std::vector<StatusRow> rows{{"", "peer", "state", "link", "out/s", "B out/s", "in/s", "B in/s",
                               "requests", "waiting", "receives", "drops"}};
  for (const EndpointView& endpoint : endpoints) rows.push_back(endpoint_row(endpoint));
  std::vector<std::size_t> widths(rows.front().size());
  for (const StatusRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const StatusRow& row : rows) {
    std::cout << "  ";
    for (std::size_t i = 0; i < row.size(); ++i) {
      std::cout << "  " << (i < kWordColumns ? std::left : std::right)
                << std::setw(static_cast<int>(widths[i])) << row[i];
    }
    std::cout << '\n';
  }
}

std::vector<std::string> remarks_on(const EndpointView& endpoint) {
  std::vector<std::string> remarks;
  const status::EndpointRecord& record = endpoint.record;
  if (const char* link = link_name(record.link)) {
    remarks.push_back(concat(link, ", because ", record.why.view()));
  }
  if (!record.error.view().empty()) remarks.emplace_back(record.error.view());
  if (endpoint.figures[Figure::awaits_receive] > 0U) {
    remarks.emplace_back("sends are waiting for the peer to post a receive");
  }
  if (endpoint.figures[Figure::lacks_receive] > 0U) {
    remarks.emplace_back("the peer is waiting for this process to post a receive");
  }
  std::vector<std::string> drops;
  for (const FigureName& cause : kDropFigures) {
    const std::uint64_t count = endpoint.figures[cause.figure].value_or(0);
    if (count != 0) drops.push_back(concat(count, ' ', cause.meaning));
  }
  if (!drops.empty()) remarks.push_back("dropped " + join(drops, ", "));
  return remarks;
}

// Most connections of a job have the same to say, so each remark stands once.
void print_remarks(const std::vector<EndpointView>& endpoints) {
  std::map<std::string, std::vector<std::string>> subjects;
  for (const EndpointView& endpoint : endpoints) {
    for (const std::string& remark : remarks_on(endpoint)) {
      subjects[remark].push_back(concat('#', endpoint.record.id));
    }
  }
  for (const auto& [remark, ids] : subjects) {
    std::cout << "    " << first_few(ids, 6) << ": " << printable(remark) << '\n';
  }
}

void print_adapter_status(const AdapterView& adapter) {
  const status::AdapterRecord& record = adapter.record;
  const auto count = [&](Figure figure) { return figure_text(adapter.figures[figure]); };
  std::cout << "  "
            << printable(concat(record.name.view(), " (", record.device.view(), ", ",
                                record.address.view(), ')'))
            << ": connections made " << count(Figure::connections_made) << ", failed "
            << count(Figure::connects_failed) << ", broken " << count(Figure::connections_broken);
  if (adapter.figures[Figure::evd_overflows] > 0U) {
    std::cout << "; EVD overflows " << count(Figure::evd_overflows);
  }
  std::cout << '\n';
  if (!record.last_error.view().empty()) {
    std::cout << "    last error: " << printable(record.last_error.view()) << '\n';
  }
  if (adapter.endpoints.empty()) return;
  print_endpoint_table(adapter.endpoints);
  print_remarks(adapter.endpoints);
}

}  // namespace

std::string peer_text(const EndpointView& endpoint) {
  if (endpoint.is_datagram()) return "";
  const std::string_view host = endpoint.record.peer.view();
  const bool ipv6 = host.find(':') != std::string_view::npos;
  return concat(ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", endpoint.record.remote_qualifier);
}

void print_status(const std::vector<ProcessView>& processes) {
  if (processes.empty()) std::cout << "None of your processes has a Dapple adapter open.\n";
  for (const ProcessView& process : processes) {
    if (&process != &processes.front()) std::cout << '\n';
    std::cout << process.pid << ' ' << printable(process.command)
              << (process.stopped ? " (stopped)\n" : "\n");
    if (!process.problem.empty()) std::cout << "  " << process.problem << '\n';
    if (!process.current) {
      std::cout << "  These figures are old: it does not answer, and the kernel forbids reading "
                   "its memory.\n";
    }
    for (const AdapterView& adapter : process.adapters) print_adapter_status(adapter);
  }
}

}  // namespace dapple::tool
