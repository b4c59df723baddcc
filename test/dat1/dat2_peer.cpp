#include "dat2_peer.hpp"

#include <cstdlib>
#include <iostream>

#include "support/node.hpp"

namespace dapple::test {

int run_dat2_peer(std::uint64_t qualifier) try {
  Node node;
  const Buffer message = node.buffer(kPeerMessageSize);
  const Buffer exposed = node.buffer(kPeerMessageSize);
  const Listener listener = node.listen();
  const Endpoint first = node.endpoint();
  const Endpoint second = node.endpoint();
  const PeerOffer offer{listener.contact.qualifier, exposed.remote().virtual_address,
                        exposed.remote_key};
  ok(first.connect(node.contact(qualifier), {reinterpret_cast<const char*>(&offer), sizeof offer}));
  first.expect_established();

  ok(second.receive(message.all(), 1));
  ok(second.accept(listener.next_request(), "from 2.0"));
  second.expect_established();
  const std::size_t length = expect_success(second.receives, 1).length();
  ok(first.send_immediate(message.part(0, length), 7, 2));
  expect_success(first.requests, 2);
  expect_ending(second.connection);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << "the DAT 2.0 peer: " << error.what() << '\n';
  return EXIT_FAILURE;
}

}  // namespace dapple::test
