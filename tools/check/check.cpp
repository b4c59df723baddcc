// `dapple check`: its options, its order of work and its report.

#include <iomanip>
#include <iostream>

#include "check/checks.hpp"
#include "cli/text.hpp"

namespace dapple::tool {
namespace selftest {
namespace {

constexpr Service kCheckService{"check", 18622};
// A dead path would otherwise cost a long wait for each check.
constexpr unsigned kMostStalls = 2;

struct Outcome {
  std::string name;
  std::string verdict;  // passed, failed or skipped
  std::string detail;
  Tally tally;
};

Outcome try_check(Session& session, const Check& check) {
  if (session.stalls() >= kMostStalls) {
    return {check.name, "skipped", "earlier checks got no answer", {}};
  }
  for (const std::string& need : check.needs) {
    const bool here = is_promised(session.adapter(), need);
    if (session.both(here)) continue;
    return {check.name, "skipped", concat(here ? "the peer has no " : "no ", need), {}};
  }
  session.tally = {};
  const auto work = [&] { check.run(session); };
  std::string fault = session.run(session.is_client(), work);
  // The two hosts' adapters may differ.
  if (session.is_remote() && fault.empty()) {
    fault = session.run(!session.is_client(), work);
    if (!fault.empty()) fault.insert(0, "with the server as initiator, ");
  }
  return {check.name, fault.empty() ? "passed" : "failed", fault, session.tally};
}

std::vector<Outcome> try_checks(Session& session,
                                const std::function<void(const Outcome&)>& report) {
  std::vector<Outcome> outcomes;
  for (const std::vector<Check>& checks : {connected_checks(), datagram_checks()}) {
    for (const Check& check : checks) {
      report(outcomes.emplace_back(try_check(session, check)));
    }
  }
  return outcomes;
}

std::size_t count_of(const std::vector<Outcome>& outcomes, std::string_view verdict) {
  return static_cast<std::size_t>(
      std::count_if(outcomes.begin(), outcomes.end(),
                    [&](const Outcome& outcome) { return outcome.verdict == verdict; }));
}

void print_identity(const char* side, const json::object& identity) {
  const auto fact = [&](const char* key) {
    const std::string text = text_field(identity, key);
    return text.empty() ? "none" : printable(text);
  };
  std::cout << side << fact("device") << " port " << fact("port") << " (" << fact("transport")
            << ") at " << fact("address") << ", provider " << fact("provider") << "\n  firmware "
            << fact("firmware") << ", rdma-core " << fact("rdma_core") << ", Linux "
            << fact("kernel") << ", dapple " << fact("dapple") << '\n';
}

void print_outcome(const Outcome& outcome) {
  std::cout << std::left << std::setw(18) << outcome.name << std::setw(9)
            << (outcome.verdict == "failed" ? "FAILED" : outcome.verdict);
  if (outcome.detail.empty()) {
    std::cout << outcome.tally.transfers << " transfers, " << outcome.tally.bytes << " bytes";
  }
  std::cout << printable(outcome.detail) << '\n' << std::flush;
}

json::object report_json(const Session& session, const std::vector<Outcome>& outcomes) {
  json::array rows;
  for (const Outcome& outcome : outcomes) {
    rows.push_back(json::object{{"check", outcome.name},
                                {"verdict", outcome.verdict},
                                {"detail", outcome.detail},
                                {"transfers", outcome.tally.transfers},
                                {"bytes", outcome.tally.bytes}});
  }
  return {{"local", session.own_identity()},
          {"peer", session.is_remote() ? json::value(session.peer_identity()) : json::value()},
          {"ok", count_of(outcomes, "failed") == 0},
          {"checks", std::move(rows)}};
}

int run_and_report(Session session, bool as_json) {
  if (!as_json) {
    print_identity("This host: ", session.own_identity());
    if (session.is_remote()) print_identity("Peer: ", session.peer_identity());
    std::cout << '\n';
  }
  const Progress progress;
  const std::vector<Outcome> outcomes = try_checks(session, [&](const Outcome& outcome) {
    as_json ? progress.show(outcome.name + " " + outcome.verdict) : print_outcome(outcome);
  });
  progress.show("");
  const std::size_t failed = count_of(outcomes, "failed");
  if (as_json) {
    print_json(report_json(session, outcomes));
  } else {
    std::cout << '\n'
              << count_of(outcomes, "passed") << " passed, " << failed << " failed, "
              << count_of(outcomes, "skipped") << " skipped\n";
  }
  return failed == 0 ? 0 : kExitFailure;
}

int check_this_host(const std::string& name, bool as_json) {
  int status = kExitFailure;
  with_local_server(
      [&](Control& control) {
        const Device adapter = open_active(name);
        Session session(adapter, control, std::nullopt, false);
        try_checks(session, [](const Outcome&) {});
      },
      [&](Control& control) {
        const Device adapter = open_active(name);
        control.send({});
        status = run_and_report({adapter, control, address_of(adapter), false}, as_json);
      });
  return status;
}

int check_main(const Arguments& arguments) {
  const bool listening = arguments.has("listen");
  const bool has_host = !arguments.operands.empty();
  const bool as_json = arguments.has("json");
  if (listening && has_host) throw UsageError("--listen takes no host");
  if (!listening && !has_host && arguments.has("port")) {
    throw UsageError("--port needs a host or --listen");
  }
  const auto port = static_cast<std::uint16_t>(
      arguments.number("port", 1, 65535).value_or(kCheckService.usual_port));
  const std::string name = choose_adapter(arguments);
  if (!listening && !has_host) return check_this_host(name, as_json);

  const Device adapter = open_active(name);
  const Address own = address_of(adapter);
  std::optional<Address> server;
  if (has_host) server = Address::resolve(arguments.operands.front(), own.family());
  Control control =
      server ? reach_server(kCheckService, *server, port) : await_client(kCheckService, own, port);
  int status = kExitFailure;
  telling_peer(control, [&] {
    status = run_and_report({adapter, control, server, true}, as_json);
  });
  return status;
}

}  // namespace
}  // namespace selftest

Command check_command() {
  return {"check",
          "test every operation of an adapter, byte by byte",
          "Usage: dapple check [OPTION...]           two processes on this host\n"
          "       dapple check --listen [OPTION...]  serve one client\n"
          "       dapple check [OPTION...] HOST      test with that server, both ways\n\n"
          "Tries every operation that the adapter promises, at the sizes and numbers of\n"
          "segments where paths change, and compares every byte.\n",
          Operands::kOptionalOne,
          {kAdapterOption,
           kDeviceOption,
           {"listen,l", nullptr, "be the server"},
           {"port,p", "PORT", "the server's TCP port (default: 18622)"},
           kJsonOption},
          selftest::check_main};
}

}  // namespace dapple::tool
