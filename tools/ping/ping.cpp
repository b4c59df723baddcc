// `dapple ping`: its options and output.

#include "ping/ping.hpp"

#include <algorithm>
#include <iostream>

#include "cli/json.hpp"
#include "cli/text.hpp"

namespace dapple::tool {
namespace {

constexpr Seconds kLongestPingPause = kPingIdleLimit / 4;

double microseconds_in(Seconds time) { return time.count() * 1e6; }

// In microseconds, in rising order.
std::vector<double> sorted_round_trips(const PingResult& result) {
  std::vector<double> times;
  for (const auto& round_trip : result.round_trips) {
    if (round_trip) times.push_back(microseconds_in(*round_trip));
  }
  std::sort(times.begin(), times.end());
  return times;
}

const char* advice_for(const std::string& step) {
  if (step == "adapter") return "try 'dapple doctor'";
  if (step == "socket") {
    return "run 'dapple ping --listen' there, use the address that it prints, and let its TCP "
           "port through any firewall";
  }
  if (step == "handshake") {
    return "read the server's messages; both sides need the same kind of device, and the port "
           "must be that of 'dapple ping --listen'";
  }
  return "if the server still runs, the data path is at fault: check the MTU, the GID, the "
         "partition and any firewall";
}

void print_ping_progress(const PingSettings& settings, const PingResult& result) {
  if (result.round_trips.empty()) {
    std::cout << (settings.datagram ? "UD" : "RC") << " to " << result.address << " port "
              << settings.port << ": connected in "
              << decimal(result.connect_time.value_or(Seconds(0)).count() * 1e3, 2) << " ms";
    if (!result.link.name.empty()) {
      std::cout << " by " << result.link.name << ", because " << printable(result.link.why);
    }
  } else if (const auto round_trip = result.round_trips.back()) {
    std::cout << settings.size << " bytes from " << result.address
              << ": seq=" << result.round_trips.size()
              << " time=" << decimal(microseconds_in(*round_trip), 1) << " us";
  } else {
    std::cout << "no reply: seq=" << result.round_trips.size();
  }
  std::cout << '\n' << std::flush;
}

void print_ping_summary(const PingResult& result) {
  if (result.round_trips.empty()) return;
  const std::vector<double> times = sorted_round_trips(result);
  std::cout << result.round_trips.size() << " sent, " << times.size() << " received";
  if (!times.empty()) {
    std::cout << "; round trip min/median/max " << decimal(times.front(), 1) << '/'
              << decimal(times[(times.size() - 1) / 2], 1) << '/' << decimal(times.back(), 1)
              << " us";
  }
  std::cout << '\n' << std::flush;
}

json::object ping_json(const PingSettings& settings, const PingResult& result) {
  const auto time = [](const std::optional<Seconds>& value) {
    return value ? json::value(microseconds_in(*value)) : json::value();
  };
  json::array round_trips;
  for (const auto& round_trip : result.round_trips) round_trips.push_back(time(round_trip));
  const bool failed = !result.error.empty();
  return {{"host", settings.host},
          {"address", text_or_null(result.address)},
          {"service", settings.datagram ? "ud" : "rc"},
          {"link", text_or_null(result.link.name)},
          {"why", text_or_null(result.link.why)},
          {"size", settings.size},
          {"failed_step", failed ? json::value(result.step) : json::value()},
          {"error", failed ? json::value(result.error) : json::value()},
          {"connect_us", time(result.connect_time)},
          {"sent", result.round_trips.size()},
          {"received", sorted_round_trips(result).size()},
          {"round_trips_us", std::move(round_trips)}};
}

int ping_main(const Arguments& arguments) {
  const auto port =
      static_cast<std::uint16_t>(arguments.number("port", 1024, 65535).value_or(kPingPort));
  if (arguments.has("listen")) {
    if (!arguments.operands.empty()) throw UsageError("--listen takes no host");
    for (const char* option : {"ud", "count", "size", "interval", "timeout", "json"}) {
      arguments.forbid_together("listen", option);
    }
    serve_pings(open_active(choose_adapter(arguments)), port, arguments.has("once"));
    return 0;
  }
  if (arguments.has("once")) throw UsageError("--once needs --listen");
  if (arguments.operands.empty()) throw UsageError("name a host, or give --listen");

  const PingSettings settings{
      choose_adapter(arguments),
      arguments.operands.front(),
      port,
      arguments.has("ud"),
      static_cast<std::uint32_t>(
          arguments.number("size", kSmallestPing, kLargestPing).value_or(64)),
      arguments.number("count", 1, 1'000'000).value_or(5),
      arguments.seconds("interval", kLongestPingPause).value_or(Seconds(0.2)),
      arguments.seconds("timeout", kLongestPingPause).value_or(Seconds(5))};
  const bool as_json = arguments.has("json");
  const Progress progress;
  const PingResult result = ping_host(settings, [&](const PingResult& so_far) {
    if (as_json) {
      progress.show(concat(so_far.round_trips.size(), " of ", settings.count, " sent"));
    } else {
      print_ping_progress(settings, so_far);
    }
  });
  progress.show("");
  as_json ? print_json(ping_json(settings, result)) : print_ping_summary(result);
  if (result.error.empty()) return 0;
  complain(concat("ping failed at the ", result.step, " step: ", result.error));
  complain(result.advice.empty() ? advice_for(result.step) : result.advice);
  return kExitFailure;
}

}  // namespace

Command ping_command() {
  return {"ping",
          "check the path to another host, over RC or UD",
          "Usage: dapple ping --listen [OPTION...]  answer pings\n"
          "       dapple ping [OPTION...] HOST      ping that server\n\n"
          "Connects, exchanges messages and prints their round-trip times. When it fails,\n"
          "it says at which step: adapter, socket, handshake or data.\n",
          Operands::kOptionalOne,
          {kAdapterOption,
           kDeviceOption,
           {"ud,u", nullptr, "use unreliable datagrams, not a reliable connection"},
           {"count,c", "COUNT", "messages to send (default: 5)"},
           {"size,s", "BYTES", "their size, from 8 to 1M (default: 64)"},
           {"interval,i", "SECONDS", "the pause between them (default: 0.2)"},
           {"timeout,W", "SECONDS", "for connecting, and for each reply (default: 5)"},
           {"listen,l", nullptr, "be the server, for both RC and UD"},
           {"once", nullptr, "with --listen, exit after one client"},
           {"port,p", "PORT", "the server's TCP port (default: 18621)"},
           kJsonOption},
          ping_main};
}

}  // namespace dapple::tool
