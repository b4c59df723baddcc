#pragma once

#include <functional>
#include <string>

#include "cli/json.hpp"
#include "net/socket.hpp"

namespace dapple::tool {

// The side channel between the two processes: one JSON object a line, never while a loop is timed.
class Control {
 public:
  explicit Control(File socket) : socket_(std::move(socket)) {}

  void send(const json::object& message) const;
  // Throws if the peer has failed, gone or fallen silent.
  json::object receive();
  json::object ask(const json::object& message) {
    send(message);
    return receive();
  }
  // Whether the peer has said something, or gone.
  [[nodiscard]] bool readable() const;
  // Tells the peer why we stop, if it still listens.
  void report_failure(const std::string& reason) const;

 private:
  File socket_;
  std::string unread_;
};

// Runs one side. If it fails, the other side hears why.
void telling_peer(const Control& control, const std::function<void()>& side);

// Runs the server in a child process. That waits for an empty message, which the client sends once
// its adapter is open: an adapter that does not open should say so once.
void with_local_server(const std::function<void(Control&)>& server,
                       const std::function<void(Control&)>& client);

// A command that serves one client with --listen.
struct Service {
  const char* command;
  std::uint16_t usual_port;
};

Control await_client(const Service& service, const Address& own, std::uint16_t port);
Control reach_server(const Service& service, const Address& host, std::uint16_t port);

}  // namespace dapple::tool
