// What peers, and great numbers of objects, cost the process.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "faults/crowd.hpp"
#include "faults/refuse_call.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(costs)

// Of any adapter's segment, or of a block in it.
std::size_t segment_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("dapple-adapter-") != std::string::npos ? 1 : 0;
  }
  return count;
}

Buffer allocate_block(const Node& node, std::size_t size) {
  void* memory = nullptr;
  ok(dapple_mem_alloc(node.ia, size, &memory));
  open_to_peers(memory, size);
  return node.register_memory({static_cast<std::uint8_t*>(memory), size});
}

void free_block(const Node& node, const Buffer& block) {
  ok(dat_lmr_free(block.lmr));
  ok(dapple_mem_free(node.ia, block.data));
}

void write_to_block(const Endpoint& endpoint, const Buffer& source, const Buffer& block) {
  ok(endpoint.write(source.part(0, block.size), block.remote(), 1));
  expect_success(endpoint.requests, 1);
  require(std::equal(block.data, block.data + block.size, source.data), "a write went astray");
}

BOOST_AUTO_TEST_CASE(a_block_that_the_peer_frees_is_unmapped, *needs(Need::shared_memory)) {
  Pair pair;
  const Buffer source = pair.left.patterned(4096, 1);
  const Buffer kept = allocate_block(pair.right, source.size);
  write_to_block(pair.a, source, kept);
  const std::size_t before = segment_mappings();
  for (int round = 0; round < 2; ++round) {
    std::vector<Buffer> blocks;
    for (int i = 0; i < 20; ++i) {
      write_to_block(pair.a, source, blocks.emplace_back(allocate_block(pair.right, source.size)));
    }
    equal(segment_mappings(), before + 2 * blocks.size());
    for (const Buffer& block : blocks) free_block(pair.right, block);
    eventually([&] { return segment_mappings() == before; });
  }
}

BOOST_AUTO_TEST_CASE(mappings_are_bounded_for_the_process_and_evicted_singly,
                     *needs(Need::shared_memory) * needs(Need::plain_build)) {
  constexpr std::size_t kBlocksEach = 1100;
  constexpr std::size_t kBound = 4096;
  std::array<Pair, 4> pairs;
  std::vector<std::pair<Pair*, Buffer>> blocks;
  for (Pair& pair : pairs) {
    for (std::size_t i = 0; i < kBlocksEach; ++i) {
      blocks.emplace_back(&pair, allocate_block(pair.right, 8));
    }
  }
  const std::size_t before = segment_mappings();
  for (Pair& pair : pairs) {
    const Buffer source = pair.left.patterned(8, 1);
    for (const auto& [owner, block] : blocks) {
      if (owner == &pair) write_to_block(pair.a, source, block);
    }
  }
  equal(segment_mappings() - before, kBound);
}

BOOST_AUTO_TEST_CASE(freed_space_is_used_again_and_is_zero, *needs(Need::shared_memory)) {
  const auto file_bytes = [] {
    std::uintmax_t bytes = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code gone;
      if (read_symlink(entry, gone).string().starts_with("/memfd:dapple-adapter-")) {
        bytes += file_size(entry.path());
      }
    }
    return bytes;
  };
  Pair pair;
  const Buffer source = pair.left.patterned(256 * kKiB, 1);
  const std::uintmax_t before = file_bytes();
  std::array<Buffer, 5> live;
  for (std::size_t round = 0; round < 200; ++round) {
    Buffer& block = live[round * round % 7 % live.size()];
    if (block.data != nullptr) {
      require(holds(block.bytes(), 1), "two blocks overlap");
      free_block(pair.right, block);
    }
    block = allocate_block(pair.right, (round * 37 % 64 + 1) * 4 * kKiB);
    require(untouched(block.bytes()), "a new block is not zero");
    write_to_block(pair.a, source, block);
  }
  check(file_bytes() - before <= 2 * live.size() * source.size, "the file keeps growing");
}

// Accepts a connection in each progress domain, and answers on each from its sleep.
void play_host(const Channel& test) {
  Node node;
  const Listener listener = node.listen();
  test.tell(listener.contact);
  test.tell(allocate_block(node, 8).remote());
  std::vector<Endpoint> endpoints;
  for (int i = 0; i < kMaxDomains; ++i) {
    const Endpoint& endpoint = endpoints.emplace_back(node.endpoint());
    ok(endpoint.receive({}, 1));
    ok(endpoint.accept(listener.next_request()));
    endpoint.expect_established();
  }
  for (const Endpoint& endpoint : endpoints) {
    expect_success(endpoint.receives, 1);
    ok(endpoint.send({}, 2));
  }
  test.await();
}
const Role kHost{"host", play_host};

BOOST_AUTO_TEST_CASE(a_peer_costs_one_descriptor_and_nothing_once_it_has_exited,
                     *needs(Need::shared_memory)) {
  Peer host(kHost);
  const auto contact = host.hear<Contact>();
  const auto block = host.hear<DAT_RMR_TRIPLET>();
  Node node;
  const Buffer source = node.patterned(8, 1);
  std::vector<Endpoint> endpoints;
  for (int i = 0; i < kMaxDomains; ++i) endpoints.push_back(node.endpoint());
  const std::size_t descriptors = open_descriptors();
  const std::size_t mappings = segment_mappings();
  for (const Endpoint& endpoint : endpoints) {
    ok(endpoint.connect(contact));
    endpoint.expect_established();
  }
  for (const Endpoint& endpoint : endpoints) {
    ok(endpoint.receive({}, 1));
    ok(endpoint.write(source.all(), block, 2));
    ok(endpoint.send({}, 3));
    expect_success(endpoint.receives, 1);
  }
  check(segment_mappings() > mappings, "no memory is shared");
  eventually([&] { return open_descriptors() <= descriptors + endpoints.size() + 1; });
  host.kill();
  eventually([&] { return open_descriptors() <= descriptors && segment_mappings() == mappings; });
}

// Only the target can carry out an atomic, and its program makes no call.
void expect_wakeups(Pair& pair, const Endpoint& initiator) {
  const Buffer counter = pair.right.buffer(8);
  const Buffer seen = pair.left.buffer(8);
  for (std::uint64_t i = 0; i < 3; ++i) {
    std::this_thread::sleep_for(30ms);
    ok(initiator.fetch_add(seen.segment(0, 8), counter.remote(), 1, i));
    expect_success(initiator.requests, i);
    equal(seen.word(), i);
  }
}

BOOST_AUTO_TEST_CASE(a_peer_is_woken_when_no_datagram_can_be_sent, *needs(Need::shared_memory)) {
  Pair pair;
  std::async(std::launch::async, [&] {
    refuse_call(SYS_sendto, EAGAIN);
    expect_wakeups(pair, pair.a);
  }).get();
}

BOOST_AUTO_TEST_CASE(a_peer_in_another_network_namespace_is_woken,
                     *needs(Need::shared_memory) * needs(Need::networks)) {
  Pair pair;
  // Its new progress domain gets its socket there, and the handshake's stays here.
  const Endpoint target = std::async(std::launch::async, [&] {
                            require(enter_private_network());
                            return pair.right.endpoint();
                          }).get();
  const Endpoint initiator = pair.left.endpoint();
  join(initiator, target, pair.listener);
  expect_wakeups(pair, initiator);
}

void play_hoarder(const Channel& /*test*/) {
  constexpr int kLimit = 400;
  Node left;
  Node right;
  const Listener listener = right.listen();
  const Endpoint a = left.endpoint();
  const Endpoint b = right.endpoint();
  const rlimit limit{kLimit, kLimit};
  require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  for (int last = 0; last < kLimit / 4 * 3;) {
    last = open("/dev/null", O_RDONLY | O_CLOEXEC);
    require(last >= 0);
  }
  const std::size_t before = open_descriptors();
  join(a, b, listener);
  expect_delivery(left, a, right, b);
  eventually([&] { return open_descriptors() <= before + 2; });
}
const Role kHoarder{"hoarder", play_hoarder};

BOOST_AUTO_TEST_CASE(the_last_quarter_of_descriptors_is_left_to_connections,
                     *needs(Need::shared_memory)) {
  Peer(kHoarder).finish();
}

// The benchmark gives the true ratios. A walk over any of these would be far beyond this bound.
BOOST_AUTO_TEST_CASE(no_call_walks_over_all_regions_connections_or_dispatchers,
                     *needs(Need::soft_device) * needs(Need::plain_build)) {
  require(raise_descriptor_limit() > 2000, "raise ulimit -n");
  for (const CallCost& cost : compare_costs({.lmrs = 30'000, .connections = 1000, .evds = 2000})) {
    check(cost.crowded < 8 * cost.sparse + 1000, std::string(cost.name) + " took " +
                                                     std::to_string(cost.crowded) + " ns, not " +
                                                     std::to_string(cost.sparse));
  }
}

BOOST_AUTO_TEST_CASE(a_waiting_send_fails_if_its_memory_was_freed_while_nobody_looked,
                     *needs(Need::soft_device)) {
  Pair pair;
  const Buffer first = pair.left.patterned(8, 1);
  const Buffer freed = pair.left.patterned(8, 2);
  const Buffer inbox = pair.right.buffer(8);
  ok(pair.a.send(first.all(), 1));
  // A read waits for the send before it, and the fence makes the next send wait for the read.
  ok(pair.a.read(first.all(), inbox.remote(), 2));
  ok(pair.a.send(freed.all(), 3, DAT_COMPLETION_BARRIER_FENCE_FLAG));
  // The first free finds the connection idle, so the second does not visit it.
  ok(dat_lmr_free(pair.left.buffer(8).lmr));
  ok(dat_lmr_free(freed.lmr));
  for (int i = 0; i < 2; ++i) ok(pair.b.receive(inbox.all(), 4));
  expect_success(pair.a.requests, 1);
  expect_success(pair.a.requests, 2);
  expect_status(pair.a.requests, 3, DAT_DTO_ERR_LOCAL_PROTECTION);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
