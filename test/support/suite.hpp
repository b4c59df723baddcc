// What a file of DAT-level test cases includes.
#pragma once

#include <boost/test/unit_test_log.hpp>
#include <boost/test/unit_test_suite.hpp>

#include "support/node.hpp"
#include "support/peer.hpp"
#include "support/process.hpp"

namespace dapple::test {

enum class Need : std::uint8_t {
  atomics,
  datagrams,
  windows,
  shared_queues,
  xrc,
  immediate_data,
  waiting_sends,
  remote_completion,
  soft_device,
  shared_memory,
  root,
  networks,  // the privilege to make network namespaces, with ip and nft; on verbs, the guest
  plain_build,
  threads_after_fork,
};

// A decorator that skips the case, and says why, where the need is not met.
boost::unit_test::decorator::precondition needs(Need need);

}  // namespace dapple::test
