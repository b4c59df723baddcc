// Storms, idleness, leaks, and running out.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <set>
#include <thread>

#include "faults/surroundings.hpp"
#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(resources)

void play_storm(const Channel& test) {
  raise_descriptor_limit();
  const auto count = test.hear<int>();
  const auto contact = test.hear<Contact>();
  const Node node;
  const Endpoint evds = node.dispatchers(2 * count);
  for (int i = 0; i < count; ++i) {
    ok(node.sibling(evds, rc_attributes(1)).connect(contact, std::to_string(i)));
  }
  std::vector<Endpoint> connected;
  for (int i = 0; i < count; ++i) {
    const Event event = expect_event(evds.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    connected.push_back({event.connection().ep_handle});
  }
  test.await();
  for (const Endpoint& endpoint : connected) ok(endpoint.send({}, 1));
  for (int i = 0; i < count; ++i) expect_success(evds.requests, 1);
  test.notify();
  test.await();
}
const Role kStorm{"storm", play_storm};

BOOST_AUTO_TEST_CASE(a_storm_of_connects_all_get_through_a_small_dispatcher) {
  const auto count = static_cast<int>(environment_number("DAPPLE_TEST_STORM", 2000));
  require(raise_descriptor_limit() > static_cast<std::size_t>(count) + 100, "raise ulimit -n");
  const Node node;
  const Listener listener = node.listen(4);
  const Endpoint evds = node.dispatchers(2 * count);
  Peer storm(kStorm);
  storm.tell(count);
  storm.tell(listener.contact);
  std::set<std::string> seen;
  for (int i = 0; i < count; ++i) {
    DAT_CR_HANDLE request = listener.next_request();
    DAT_CR_PARAM asked{};
    ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
    seen.emplace(static_cast<char*>(asked.private_data), asked.private_data_size);
    const Endpoint endpoint = node.sibling(evds, rc_attributes(1));
    ok(endpoint.receive({}, 1));
    ok(endpoint.accept(request));
  }
  for (int i = 0; i < count; ++i) expect_event(evds.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
  equal(seen.size(), count);
  storm.notify();
  std::set<DAT_EP_HANDLE> heard;
  for (int i = 0; i < count; ++i) heard.insert(expect_success(evds.receives, 1).dto().ep_handle);
  equal(heard.size(), count);
  storm.await();
  expect_quiet(node.async);
  storm.notify();
  storm.finish();
}

BOOST_AUTO_TEST_CASE(an_idle_process_uses_no_processor, *needs(Need::plain_build)) {
  Pair pair;
  const Buffer source = pair.left.patterned(kMiB, 1);
  ok(pair.a.write(source.all(), pair.right.buffer(kMiB).remote(), 1));
  expect_success(pair.a.requests, 1);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  // Waiting for a receive is idleness too.
  if (traits().soft()) ok(pair.a.send(source.all(), 2));
  const auto wake_ups = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  std::this_thread::sleep_for(500ms);
  const auto time = processor_time();
  const long count = wake_ups();
  std::this_thread::sleep_for(500ms);
  check(!wait_for(pair.a.receives, 500ms));
  const auto used = processor_time() - time;
  check(used < (traits().soft() ? 10ms : 100ms), std::to_string(used / 1us) + " us were used");
  check(wake_ups() - count <= 15, std::to_string(wake_ups() - count) + " wake-ups");
}

// In a process of its own, where no earlier case has left free memory on the heap.
void play_idler(const Channel& /*test*/) {
  constexpr std::size_t kConnections = 200;
  constexpr int kBurst = 16;
  Pair pair(rc_attributes(kBurst));
  const Buffer outbox = pair.left.patterned(4 * kKiB, 1);
  const Buffer inbox = pair.right.buffer(outbox.size);
  const std::size_t before = status_bytes("VmRSS");
  for (std::size_t count = 0; count < kConnections; ++count) {
    const Endpoint a = pair.left.sibling(pair.a, rc_attributes(kBurst));
    const Endpoint b = pair.right.sibling(pair.b, rc_attributes(kBurst));
    join(a, b, pair.listener);
    for (int i = 0; i < kBurst; ++i) ok(a.send(outbox.all(), 1));
    for (int i = 0; i < kBurst; ++i) ok(b.receive(inbox.all(), 2));
    for (int i = 0; i < kBurst; ++i) expect_success(b.receives, 2);
    for (int i = 0; i < kBurst; ++i) expect_success(a.requests, 1);
  }
  // This process holds both ends of each.
  eventually([&] { return status_bytes("VmRSS") <= before + 2 * kConnections * 32 * kKiB; });
}
const Role kIdler{"idler", play_idler};

BOOST_AUTO_TEST_CASE(an_idle_connection_holds_at_most_32_kib,
                     *needs(Need::plain_build) * needs(Need::soft_device)) {
  Peer(kIdler).finish();
}

BOOST_AUTO_TEST_CASE(connect_and_disconnect_cycles_leak_nothing) {
  Pair pair;
  const Endpoint near = pair.left.dispatchers();
  const Endpoint far = pair.right.dispatchers();
  const Buffer source = pair.left.patterned(64, 1);
  const Buffer inbox = pair.right.buffer(64);
  const auto cycle = [&](long rounds) {
    for (long round = 0; round < rounds; ++round) {
      const Endpoint a = pair.left.sibling(near);
      const Endpoint b = pair.right.sibling(far);
      ok(b.receive(inbox.all(), 1));
      join(a, b, pair.listener);
      ok(a.send(source.all(), 2));
      expect_success(b.receives, 1);
      expect_success(a.requests, 2);
      ok((round % 2 == 0 ? a : b).disconnect());
      for (const Endpoint& side : {a, b}) {
        expect_event(side.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
        ok(dat_ep_free(side.handle));
      }
    }
    std::this_thread::sleep_for(50ms);
  };
  const long rounds = environment_number("DAPPLE_TEST_CYCLES", 1000);
  // The first opens each side's progress domain, and the pipe that wakes the other's.
  cycle(1);
  const std::size_t descriptors = open_descriptors();
  // Handles are not reused at once, so their table grows for a while.
  for (const Node* node : {&pair.left, &pair.right}) {
    for (int i = 0; i < 5000; ++i) ok(dat_pz_free(node->zone()));
  }
  cycle(rounds / 4);
  const std::size_t threads = running_threads();
  const std::size_t mappings = memory_mappings();
  const std::size_t heap = heap_bytes();
  cycle(rounds);
  eventually([&] { return open_descriptors() <= descriptors; });
  equal(running_threads(), threads);
  if (kSanitized || !traits().soft()) return;
  check(memory_mappings() <= mappings + 4, "mappings leak");
  // Less than the smallest allocation for each cycle.
  check(heap_bytes() < heap + 16 * static_cast<std::size_t>(rounds) + 8 * kKiB,
        "the heap grew by " + std::to_string(heap_bytes() - heap));
}

void set_soft_limit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  require(setrlimit(resource, &limit) == 0);
}

// Raises a limit step by step until a connection carries a message. Until then every failure
// must come as an error or an event, with a diagnostic that holds `remedy`.
void climb(int resource, rlim_t from, rlim_t step, const std::string& remedy) {
  Diagnostics diagnostics;
  for (rlim_t limit = from; limit < from + 1000 * step; limit += step) {
    std::string failure;
    try {
      const Watchdog watchdog(2 * kPatience);
      set_soft_limit(resource, limit);
      Node left;
      Node right;
      const Listener listener = right.listen();
      const Endpoint a = left.endpoint();
      const Endpoint b = right.endpoint();
      ok(a.connect(listener.contact, {}, timeout_of(1s)));
      const auto request = wait_for(listener.requests, 200ms);
      require(request.has_value(), "unexpected lack of a request");
      ok(b.accept(request->request().cr_handle));
      a.expect_established();
      b.expect_established();
      ok(b.receive({}, 1));
      ok(a.send({}, 2));
      expect_success(b.receives, 1);
    } catch (const Failure& error) {
      failure = error.what();
    }
    set_soft_limit(resource, RLIM_INFINITY);
    const std::string said = diagnostics.take();
    if (failure.empty()) return check(limit > from, "the lowest limit was enough");
    check((failure.find("DAT_INSUFFICIENT_RESOURCES") != std::string::npos ||
           failure.find("unexpected") != std::string::npos) &&
              said.find(remedy) != std::string::npos,
          "at " + std::to_string(limit) + ": " + failure + "\nwith diagnostics: " + said);
  }
  throw Failure("no limit was enough", {});
}

const Role kFewDescriptors{"few descriptors", [](const Channel&) {
                             const Node keeps_the_provider_loaded;
                             climb(RLIMIT_NOFILE, open_descriptors(), 1, "ulimit -n");
                           }};

const Role kLittleAddressSpace{"little address space", [](const Channel&) {
                                 const Node keeps_the_provider_loaded;
                                 { const Watchdog reserves_its_stack; }
                                 climb(RLIMIT_AS, status_bytes("VmSize") + kMiB, 2 * kMiB,
                                       "ulimit -v");
                               }};

// Shared memory counts as a file, and a file that outgrows the limit raises SIGXFSZ.
const Role kSmallFiles{
    "small files", [](const Channel&) {
      Diagnostics diagnostics;
      const Node node;
      set_soft_limit(RLIMIT_FSIZE, 64 * kKiB);
      void* memory = nullptr;
      fails(dapple_mem_alloc(node.ia, kMiB, &memory), DAT_INSUFFICIENT_RESOURCES);
      check(diagnostics.take().find("ulimit -f") != std::string::npos, "no remedy was named");
      // Under gcov, the exit writes files.
      set_soft_limit(RLIMIT_FSIZE, 16 * kMiB);
    }};

const Role kNoLockedMemory{
    "no locked memory", [](const Channel&) {
      Diagnostics diagnostics;
      Node node;
      set_soft_limit(RLIMIT_MEMLOCK, kMiB);
      require(setuid(65'534) == 0);  // root is exempt
      const Bytes memory = node.memory(8 * kMiB);
      DAT_LMR_HANDLE lmr = nullptr;
      const DAT_RETURN result = create_lmr(node.ia, node.pz, memory.data(), memory.size(), &lmr);
      if (traits().soft()) return ok(result);
      fails(result, DAT_INSUFFICIENT_RESOURCES);
      check(diagnostics.take().find("ulimit -l") != std::string::npos, "no remedy was named");
      node.buffer(4096);
    }};

BOOST_AUTO_TEST_CASE(running_out_of_descriptors_names_the_limit,
                     *needs(Need::plain_build) * needs(Need::soft_device)) {
  Peer(kFewDescriptors).finish();
}

BOOST_AUTO_TEST_CASE(running_out_of_address_space_names_the_limit,
                     *needs(Need::plain_build) * needs(Need::soft_device)) {
  Peer(kLittleAddressSpace, {"MALLOC_ARENA_MAX=1"}).finish();
}

BOOST_AUTO_TEST_CASE(running_out_of_shared_memory_names_the_limit, *needs(Need::shared_memory)) {
  Peer(kSmallFiles).finish();
}

BOOST_AUTO_TEST_CASE(locked_memory_is_not_needed_or_its_limit_is_named,
                     *needs(Need::root) * needs(Need::plain_build)) {
  Peer(kNoLockedMemory).finish();
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
