#include "net/control.hpp"

#include <poll.h>

#include <array>
#include <stdexcept>

#include "cli/child.hpp"
#include "cli/text.hpp"

namespace dapple::tool {
namespace {

constexpr std::size_t kLongestControlLine = 4096;
constexpr Seconds kControlConnectTimeout{10};
constexpr Seconds kServerStartPatience{2};

}  // namespace

void Control::send(const json::object& message) const {
  // Lines are short and each is answered, so there is always room. A failure is left for the next
  // receive(), which also finds any reason that the peer gave.
  const std::string line = encode_json(message) + '\n';
  ::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

json::object Control::receive() {
  const auto give_up = std::chrono::steady_clock::now() + kPeerPatience;
  while (unread_.find('\n') == std::string::npos) {
    if (unread_.size() > kLongestControlLine) {
      throw std::runtime_error("the peer does not speak our protocol");
    }
    if (!socket_.ready(POLLIN, give_up - std::chrono::steady_clock::now())) {
      throw std::runtime_error(concat("the peer was silent for ", kPeerPatience.count(), " s"));
    }
    std::array<char, 512> chunk{};
    const ssize_t size = recv(socket_.get(), chunk.data(), chunk.size(), 0);
    if (size <= 0) throw std::runtime_error("the peer has gone");
    unread_.append(chunk.data(), static_cast<std::size_t>(size));
  }
  const std::size_t end = unread_.find('\n');
  json::object message = decode_json(std::string_view(unread_).substr(0, end));
  unread_.erase(0, end + 1);
  if (message.contains("error")) {
    throw std::runtime_error("the peer failed: " + text_field(message, "error"));
  }
  return message;
}

bool Control::readable() const { return !unread_.empty() || socket_.ready(POLLIN, Seconds(0)); }

void Control::report_failure(const std::string& reason) const { send({{"error", reason}}); }

void telling_peer(const Control& control, const std::function<void()>& side) {
  try {
    side();
  } catch (const std::exception& error) {
    control.report_failure(error.what());
    throw;
  }
}

void with_local_server(const std::function<void(Control&)>& server,
                       const std::function<void(Control&)>& client) {
  std::pair<File, File> ends = socket_pair();
  Child child([&] {
    ends.first = File();
    Control control(std::move(ends.second));
    try {
      control.receive();
      server(control);
      return 0;
    } catch (const std::exception& error) {
      control.report_failure(error.what());
      return kExitFailure;
    }
  });
  ends.second = File();
  Control control(std::move(ends.first));
  client(control);
  child.finish(kPeerPatience);
}

Control await_client(const Service& service, const Address& own, std::uint16_t port) {
  const File listener = listen_socket(own, port);
  complain(concat("waiting for: dapple ", service.command, " ",
                  port == service.usual_port ? "" : concat("--port ", port, " "), own.text()));
  return Control(accept_socket(listener));
}

Control reach_server(const Service& service, const Address& host, std::uint16_t port) {
  try {
    return Control(connect_socket(host, port, kControlConnectTimeout, kServerStartPatience));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(concat(error.what(), "; run 'dapple ", service.command,
                                    " --listen' there, and use the address that it prints"));
  }
}

}  // namespace dapple::tool
