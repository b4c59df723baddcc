// `dapple perf`: starts the two sides and prints the results.

#include <iomanip>
#include <iostream>
#include <set>

#include "cli/command.hpp"
#include "cli/json.hpp"
#include "cli/text.hpp"
#include "perf/pinning.hpp"
#include "perf/plan.hpp"
#include "perf/session.hpp"
#include "perf/threads.hpp"

namespace dapple::tool {
namespace {

constexpr Service kPerfService{"perf", 18620};

double messages_per_second(const Measurement& result) {
  return static_cast<double>(result.iterations) / result.elapsed.count();
}

json::object result_json(const Trial& trial, const Measurement& result) {
  json::object row{{"operation", name_of(trial.operation)},
                   {"measure", trial.stream ? "stream" : "latency"},
                   {"size", trial.size},
                   {"iterations", result.iterations},
                   {"seconds", result.elapsed.count()},
                   {"link", text_or_null(result.link.name)},
                   {"why", text_or_null(result.link.why)}};
  if (trial.stream) {
    row["window"] = trial.window;
    row["messages_per_second"] = messages_per_second(result);
    row["bytes_per_second"] = messages_per_second(result) * trial.size;
  } else {
    row["median_us"] = result.median.count() * 1e6;
    row["p99_us"] = result.p99.count() * 1e6;
    row["mean_us"] = result.mean.count() * 1e6;
  }
  if (trial.datagram()) row["lost"] = result.lost;
  if (trial.target_mode) row["target"] = name_of(*trial.target_mode);
  if (trial.threads != 0) row["threads"] = trial.threads;
  return row;
}

void print_perf_row(const std::string& label, const std::vector<std::string>& cells,
                    const std::string& note) {
  std::cout << std::left << std::setw(14) << label << std::right;
  for (const std::string& cell : cells) std::cout << ' ' << std::setw(11) << cell;
  std::cout << note << '\n' << std::flush;
}

std::string trial_label(const Trial& trial) {
  return concat(name_of(trial.operation), trial.stream ? " stream" : " latency");
}

void print_result(const Trial& trial, const Measurement& result) {
  std::vector<std::string> cells{size_text(trial.size), "-", "-", "-", "-"};
  if (trial.stream) {
    cells[3] = decimal(messages_per_second(result), 0);
    cells[4] = decimal(messages_per_second(result) * trial.size / (1 << 20), 1);
  } else {
    cells[1] = decimal(result.median.count() * 1e6, 3);
    cells[2] = decimal(result.p99.count() * 1e6, 3);
  }
  std::string note;
  if (result.lost > 0) note = concat("  ", result.lost, " lost");
  if (trial.target_mode) note = concat("  target: ", name_of(*trial.target_mode));
  if (trial.threads != 0) note = concat("  threads: ", trial.threads);
  print_perf_row(trial_label(trial), cells, note);
}

void print_heading(const Device& adapter, const std::string& peer) {
  std::cout << printable(concat("Adapter ", adapter.name(), " (device ",
                                adapter.attribute("DAT_IB_DEVICE_NAME"), "), to ", peer, "."))
            << "\nLatency is one way, but for a read it is the whole operation.\n\n";
  print_perf_row("", {"size", "median us", "99% us", "messages/s", "MiB/s"}, "");
}

void print_report(const Device& adapter, const std::string& host, json::array rows) {
  print_json(json::object{{"adapter", adapter.name()},
                          {"provider", provider_of(adapter)},
                          {"device", adapter.attribute("DAT_IB_DEVICE_NAME")},
                          {"peer", text_or_null(host)},
                          {"results", std::move(rows)}});
}

// Measures one trial, and may report the fraction done as it goes.
using Meter = std::function<Measurement(const Trial&, const std::function<void(double)>&)>;

json::array run_trials(const std::vector<Trial>& trials, bool as_json, const Meter& measure) {
  json::array rows;
  std::set<std::string> links;
  for (const Trial& trial : trials) {
    const Progress progress;
    const Measurement result = measure(trial, [&](double done) {
      progress.show(concat("[", rows.size() + 1, "/", trials.size(), "] ", trial_label(trial), " ",
                           size_text(trial.size), ": ", decimal(done * 100, 0), "%"));
    });
    progress.show("");
    rows.push_back(result_json(trial, result));
    if (!as_json) print_result(trial, result);
    if (as_json || result.link.name.empty()) continue;
    links.insert(concat(result.link.name, ", because ", result.link.why));
  }
  for (const std::string& link : links) std::cout << "\nLink: " << printable(link) << ".\n";
  return rows;
}

void lead_trials(const Device& adapter, Control& control, const Plan& plan, const std::string& host,
                 bool as_json) {
  PerfClient client(adapter, control, plan.server_cpu());
  const std::vector<Trial> trials = plan.trials(client.max_datagram());
  if (!as_json) print_heading(adapter, host.empty() ? "a second process on this host" : host);
  json::array rows = run_trials(trials, as_json, [&](const Trial& trial, const auto& report) {
    return client.measure(trial, plan.amount(), report);
  });
  client.finish();
  if (as_json) print_report(adapter, host, std::move(rows));
}

void perf_on_this_host(const std::string& name, const Plan& plan, bool as_json) {
  with_local_server(
      [&](Control& control) {
        if (const auto cpu = plan.server_cpu()) pin_to_cpu(*cpu);
        serve_perf(open_active(name), control);
      },
      [&](Control& control) {
        if (const auto cpu = plan.own_cpu()) pin_to_cpu(*cpu);
        const Device adapter = open_active(name);
        control.send({});
        lead_trials(adapter, control, plan, "", as_json);
      });
}

void perf_in_threads(const std::string& name, const Plan& plan, bool as_json) {
  const Device adapter = open_active(name);
  if (!as_json) print_heading(adapter, "itself");
  json::array rows = run_trials(plan.trials(0), as_json, [&](const Trial& trial, const auto&) {
    return measure_threads(adapter, trial, plan.amount(), plan.cpus());
  });
  if (as_json) print_report(adapter, "", std::move(rows));
}

int perf_main(const Arguments& arguments) {
  const bool listening = arguments.has("listen");
  const bool has_host = !arguments.operands.empty();
  if (listening && has_host) throw UsageError("--listen takes no host");
  if (!listening && !has_host && arguments.has("port")) {
    throw UsageError("--port needs a host or --listen");
  }
  for (const char* option : {"operation", "measure", "size", "iterations", "time", "window",
                             "signal-all", "wait", "memory", "target", "json"}) {
    if (listening && arguments.has(option)) {
      throw UsageError(concat("--", option, " belongs on the client, which tells the server"));
    }
  }
  const Plan plan(arguments);
  if (listening && plan.server_cpu()) throw UsageError("with --listen, --cpus takes one CPU");
  const auto port = static_cast<std::uint16_t>(
      arguments.number("port", 1, 65535).value_or(kPerfService.usual_port));
  const std::string name = choose_adapter(arguments);

  if (plan.threaded()) {
    perf_in_threads(name, plan, arguments.has("json"));
    return 0;
  }
  if (!listening && !has_host) {
    perf_on_this_host(name, plan, arguments.has("json"));
    return 0;
  }
  if (const auto cpu = plan.own_cpu()) pin_to_cpu(*cpu);
  const Device adapter = open_active(name);
  if (listening) {
    Control control = await_client(kPerfService, address_of(adapter), port);
    telling_peer(control, [&] { serve_perf(adapter, control); });
    return 0;
  }
  const std::string& host = arguments.operands.front();
  Control control =
      reach_server(kPerfService, Address::resolve(host, address_of(adapter).family()), port);
  try {
    telling_peer(control,
                 [&] { lead_trials(adapter, control, plan, host, arguments.has("json")); });
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        concat("measuring against ", host, " port ", port, ": ", error.what()));
  }
  return 0;
}

}  // namespace

Command perf_command() {
  return {
      "perf",
      "measure latency, message rate and bandwidth",
      "Usage: dapple perf [OPTION...]           two processes on this host\n"
      "       dapple perf --listen [OPTION...]  serve one client\n"
      "       dapple perf [OPTION...] HOST      measure against that server\n\n"
      "Measures latency, message rate and bandwidth through the DAT API.\n"
      "A LIST is separated by commas. Sizes may end in K, M or G.\n",
      Operands::kOptionalOne,
      {kAdapterOption,
       kDeviceOption,
       {"operation,o", "LIST", "send, write, read, ud (default: all)"},
       {"measure,m", "LIST", "latency, rate, bandwidth (default: all)"},
       {"size,s", "LIST",
        "sizes, or FIRST:LAST to sweep by doubling (default: 8; 1M for "
        "bandwidth)"},
       {"time,t", "SECONDS", "time for each row (default: 0.25)"},
       {"iterations,n", "COUNT", "messages for each row, in place of a time"},
       {"window,w", "COUNT", "messages in flight in a stream (default: 256; 32 for ud over 64 B)"},
       {"cpus,c", "LIST", "pin this side to the first CPU, and the server to the second"},
       {"wait", nullptr, "block in dat_evd_wait rather than poll"},
       {"signal-all", nullptr, "take a completion for every request"},
       {"memory", "KIND", "malloc (default), or dapple for dapple_mem_alloc"},
       {"target", "LIST",
        "what the target of a write or read does while it watches a flag: poll (as MPI does), "
        "watch, alternate"},
       {"threads", "LIST",
        "numbers of threads on one adapter, each driving both ends of its own connection"},
       {"listen,l", nullptr, "be the server"},
       {"port,p", "PORT", "the server's TCP port (default: 18620)"},
       kJsonOption},
      perf_main};
}

}  // namespace dapple::tool
