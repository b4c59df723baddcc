// The patterns of two ranks on one spinning TCP socket, with no framing and the system's settings.
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <deque>
#include <system_error>

#include "cli/text.hpp"
#include "library.hpp"
#include "net/socket.hpp"

namespace dapple::tool {
namespace {

class BareSocket final : public Library {
 public:
  explicit BareSocket(const Rank& rank) : accepts_(rank.number == 0) {
    const File probe(::socket(AF_INET, SOCK_DGRAM, 0), "cannot create a socket");
    ifreq request{};
    rank.interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    if (::ioctl(probe.get(), SIOCGIFADDR, &request) != 0) {
      throw std::system_error(errno, std::generic_category(), rank.interface);
    }
    listener_ = listen_socket(Address(&request.ifr_addr), 0);
  }

  std::string address() override {
    sockaddr_in bound{};
    socklen_t size = sizeof bound;
    ::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &size);
    return concat(Address(reinterpret_cast<sockaddr*>(&bound)).text(), ' ', ntohs(bound.sin_port));
  }

  void connect(const std::map<unsigned, std::string>& addresses) override {
    if (addresses.size() != 1) throw std::runtime_error("this driver has one socket");
    const std::vector<std::string> peer = split(addresses.begin()->second, ' ');
    const auto port = static_cast<std::uint16_t>(std::stoul(peer[1]));
    socket_ = accepts_ ? accept_socket(listener_)
                       : connect_socket(Address::resolve(peer[0], AF_INET), port, Seconds(5), {});
  }

  void send(unsigned /*peer*/, Buffer data, Transfer* transfer) override {
    while (!data.empty()) {
      data = data.subspan(
          moved(::send(socket_.get(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
    }
    if (transfer != nullptr) transfer->done = true;
  }

  void receive(unsigned /*peer*/, Buffer space, Transfer& transfer) override {
    receives_.emplace_back(space, &transfer);
  }

  bool progress() override {
    if (receives_.empty()) return false;
    auto& [space, transfer] = receives_.front();
    const std::size_t size = moved(::recv(socket_.get(), space.data(), space.size(), MSG_DONTWAIT));
    space = space.subspan(size);
    if (!space.empty()) return size != 0;
    transfer->done = true;
    receives_.pop_front();
    return true;
  }

 private:
  static std::size_t moved(ssize_t result) {
    if (result > 0) return static_cast<std::size_t>(result);
    if (result == 0 || errno != EAGAIN) throw std::runtime_error("the socket closed");
    return 0;
  }

  bool accepts_;
  File listener_;
  File socket_;
  std::deque<std::pair<Buffer, Transfer*>> receives_;
};

}  // namespace

std::unique_ptr<Library> open_library(const Rank& rank) {
  return std::make_unique<BareSocket>(rank);
}

}  // namespace dapple::tool
