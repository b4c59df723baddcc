// One end of a connection, built against the release's C++ API.
//
//   cpp_peer stream|datagram                the server, which prints its address and qualifier
//   cpp_peer stream|datagram 'THAT LINE'    the client
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <dapple/datagram.hpp>
#include <dapple/stream.hpp>
#include <iostream>
#include <sstream>

namespace {

namespace asio = boost::asio;

std::string pattern(std::size_t size) {
  std::string text(size, '\0');
  for (std::size_t at = 0; at < size; ++at) text[at] = static_cast<char>(at % 251);
  return text;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void invite(const dapple::Endpoint& where) {
  std::cout << where.address() << ' ' << where.qualifier() << std::endl;
}

// More than the stream's ring holds, so that credit has to come back.
void play_stream(asio::io_context& io, const std::optional<dapple::Endpoint>& server) {
  const std::string sent = pattern(700'000);
  std::string received(sent.size(), '\0');
  dapple::Stream stream(io);
  if (server) {
    stream.connect(*server);
    asio::write(stream, asio::buffer(sent));
    asio::read(stream, asio::buffer(received));
  } else {
    dapple::StreamAcceptor acceptor(io);
    invite(acceptor.local_endpoint());
    acceptor.accept(stream);
    asio::read(stream, asio::buffer(received));
    asio::write(stream, asio::buffer(sent));
    boost::system::error_code ending;
    char more = 0;
    stream.read_some(asio::buffer(&more, 1), ending);
    require(ending == asio::error::eof, "the stream did not end with eof");
  }
  require(received == sent, "the stream's bytes differ");
}

void play_datagram(asio::io_context& io, const std::optional<dapple::Endpoint>& server) {
  constexpr std::uint32_t kImmediate = 0x1234'5678;
  const std::string sent = pattern(500);
  std::string received(sent.size(), '\0');
  dapple::DatagramSocket socket(io);
  if (server) {
    socket.send_to(asio::buffer(sent), socket.peers().insert(*server), kImmediate);
  } else {
    invite(socket.listen());
  }
  const dapple::Datagram datagram = socket.receive(asio::buffer(received));
  require(received == sent && datagram.immediate == kImmediate, "the datagram differs");
  if (!server) socket.send_to(asio::buffer(sent), datagram.sender, kImmediate);
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc >= 2, "say stream or datagram");
  std::optional<dapple::Endpoint> server;
  if (argc > 2) {
    std::string host;
    std::uint64_t qualifier = 0;
    std::istringstream(argv[2]) >> host >> qualifier;
    server.emplace(host, qualifier);
  }
  asio::io_context io;
  (argv[1] == std::string_view("stream") ? play_stream : play_datagram)(io, server);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
