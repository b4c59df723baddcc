// A request and reply service. The client asks again when a reply is late, and so it also outlives
// a restart of the server.
//
//   key_value serve 7000
//   key_value ask HOST 7000      and then type "colour=blue" to set, or "colour" to get
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <dapple/datagram.hpp>
#include <iostream>
#include <map>

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

asio::awaitable<void> serve(dapple::DatagramSocket& socket) {
  std::map<std::string, std::string> values;
  std::string space(socket.mtu(), '\0');
  for (;;) {
    const dapple::Datagram request =
        co_await socket.async_receive(asio::buffer(space), asio::use_awaitable);
    const std::string text = space.substr(0, request.size);
    const std::size_t equals = text.find('=');
    const std::string key = text.substr(0, equals);
    if (equals != std::string::npos) values[key] = text.substr(equals + 1);
    const std::string reply = values.contains(key) ? values[key] : "(not set)";
    boost::system::error_code ignored;  // one client's trouble must not stop the service
    socket.send_to(asio::buffer(reply), request.sender, request.immediate, ignored);
  }
}

// The immediate data numbers the request, so that a late reply to an earlier one is passed over.
std::string ask(dapple::DatagramSocket& socket, const dapple::Endpoint& server,
                const std::string& request, std::uint32_t number) {
  std::string space(socket.mtu(), '\0');
  for (int tries = 0; tries < 240; ++tries) {
    socket.send_to(asio::buffer(request), server, number);
    boost::system::error_code error;
    while (!error) {
      const dapple::Datagram reply = socket.receive(asio::buffer(space), 250ms, error);
      if (!error && reply.immediate == number) return space.substr(0, reply.size);
    }
    std::cerr << "no reply yet from " << server << "; lost so far: " << socket.drops() << '\n';
  }
  throw std::runtime_error("the server does not answer");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  asio::io_context io;
  if (words.size() == 2 && words[0] == "serve") {
    dapple::DatagramSocket socket(io);
    socket.peers().set_limit(0);  // a reply needs no entry, so keep none
    const dapple::Endpoint where = socket.listen(std::stoul(words[1]));
    std::cout << "serving at " << where << ", TCP port " << socket.tcp_port() << std::endl;
    asio::co_spawn(io, serve(socket), [](const std::exception_ptr& failure) {
      if (failure) std::rethrow_exception(failure);
    });
    io.run();
  } else if (words.size() == 3 && words[0] == "ask") {
    dapple::DatagramSocket socket(io);
    const dapple::Endpoint server(words[1], std::stoul(words[2]));
    std::uint32_t number = 0;
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << ask(socket, server, line, ++number) << std::endl;
    }
  } else {
    std::cerr << "usage: key_value serve QUALIFIER | ask HOST QUALIFIER\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "key_value: " << error.what() << '\n';
  return 1;
}
