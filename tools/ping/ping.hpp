// The two ends of `dapple ping`. The request's private data is kPingGreeting and the message size.
// The server echoes each message, and an empty one says goodbye.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/endpoint.hpp"

namespace dapple::tool {

inline constexpr std::uint16_t kPingPort = 18621;
inline constexpr std::string_view kPingGreeting = "dapple ping 1 ";
inline constexpr std::uint32_t kSmallestPing = 8;  // the sequence number
inline constexpr std::uint32_t kLargestPing = 1U << 20;
// UD has no disconnect, so the server forgets a client that is silent for this long.
inline constexpr Seconds kPingIdleLimit{120};

// The connection manager listens on the qualifier plus 1000.
constexpr DAT_CONN_QUAL qualifier_for_port(std::uint16_t port) { return port - 1000U; }

struct PingSettings {
  std::string adapter;
  std::string host;
  std::uint16_t port;
  bool datagram;
  std::uint32_t size;
  std::uint64_t count;
  Seconds interval;
  Seconds timeout;
};

struct PingResult {
  std::string step;    // the last step that was begun: adapter, socket, handshake or data
  std::string error;   // empty on success
  std::string advice;  // empty if the usual advice for that step fits
  std::string address;
  std::optional<Seconds> connect_time;
  LinkText link;
  std::vector<std::optional<Seconds>> round_trips;  // one for each message sent
};

// `report` is called once connected, and after each message.
PingResult ping_host(const PingSettings& settings,
                     const std::function<void(const PingResult&)>& report);

// Serves until the process is ended, or with `once` until a client has connected and finished.
void serve_pings(const Device& adapter, std::uint16_t port, bool once);

}  // namespace dapple::tool
