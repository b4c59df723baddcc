#pragma once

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

}  // namespace dapple::tool
