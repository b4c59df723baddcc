// A publisher and its subscribers. The publisher knows none of them, so one that comes late or
// stops holds up nobody. Each sees from the numbers what it has missed.
//
//   multicast subscribe 239.1.2.3
//   multicast publish 239.1.2.3      and then type lines
#include <dapple/datagram.hpp>
#include <iostream>

namespace {

namespace asio = boost::asio;

void publish(dapple::DatagramSocket& socket, const dapple::Group& group) {
  std::cout << "lines of up to " << socket.path_payload(group) << " bytes go whole" << std::endl;
  std::uint32_t number = 0;
  for (std::string line; std::getline(std::cin, line);) {
    socket.send_to(asio::buffer(line), group, ++number);
  }
  std::cout << "published " << number << "; lost: " << socket.drops() << std::endl;
}

void subscribe(dapple::DatagramSocket& socket, const dapple::Group& group) {
  socket.join(group);
  std::cout << "joined " << group << std::endl;
  std::string space(socket.mtu(), '\0');
  for (std::uint32_t last = 0;;) {
    const dapple::Datagram line = socket.receive(asio::buffer(space));
    const std::uint32_t number = line.immediate.value_or(0);
    if (number > last + 1) {
      std::cout << "missed " << number - last - 1 << "; lost here: " << socket.drops() << '\n';
    }
    last = number;
    std::cout << number << ' ' << space.substr(0, line.size) << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 2 || (words[0] != "publish" && words[0] != "subscribe")) {
    std::cerr << "usage: multicast publish|subscribe GROUP\n";
    return 2;
  }
  asio::io_context io;
  dapple::DatagramSocket socket(io);
  (words[0] == "publish" ? publish : subscribe)(socket, dapple::Group(words[1]));
} catch (const std::exception& error) {
  std::cerr << "multicast: " << error.what() << '\n';
  return 1;
}
