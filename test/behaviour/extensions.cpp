// Immediate data, atomics and inject on RC.
#include <cstring>
#include <future>
#include <set>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(extensions)

void expect_extension(const Event& event, DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation,
                      std::size_t length, Where where = {}) {
  equal(event.number(), DAT_IB_DTO_EVENT, where);
  equal(event.extension().type, type, where);
  equal(event.extension().status, DAT_OP_SUCCESS, where);
  equal(event.operation(), operation, where);
  equal(event.length(), length, where);
}

constexpr std::size_t kSizes[] = {0, 1, 16, 5000, 300'000};

BOOST_AUTO_TEST_CASE(a_write_with_immediate_data_uses_one_receive_and_leaves_it_alone,
                     *needs(Need::immediate_data)) {
  Pair pair;
  const Buffer source = pair.left.buffer(300'000);
  const Buffer inbox = pair.right.buffer(16);
  for (const std::size_t size : kSizes) {
    const Buffer target = pair.right.buffer(source.size);
    const auto value = static_cast<std::uint32_t>(0x8102'0304 + size);
    fill(source.bytes(0, size), size);
    ok(pair.b.receive(size == 1 ? Segments{} : inbox.all(), 1));
    ok(pair.a.write_immediate(source.part(0, size), target.remote(0, size), value, 2));
    const Event event = expect_success(pair.b.receives, 1);
    expect_extension(event, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, size);
    equal(event.extension().val.immed.data, value);
    check(holds(target.bytes(0, size), size) && untouched(inbox.bytes()));
    expect_extension(expect_success(pair.a.requests, 2), DAT_IB_RDMA_WRITE_IMMED,
                     DAT_IB_DTO_RDMA_WRITE_IMMED, size);
  }
  expect_quiet(pair.a.requests);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
}

BOOST_AUTO_TEST_CASE(a_write_with_immediate_data_waits_for_a_receive,
                     *needs(Need::immediate_data)) {
  Pair pair;
  ok(pair.a.write_immediate(pair.left.patterned(8, 1).all(), pair.right.buffer(8).remote(), 7, 1));
  expect_quiet(pair.a.requests);
  ok(pair.b.receive({}, 2));
  equal(expect_success(pair.b.receives, 2).extension().val.immed.data, 7);
  expect_success(pair.a.requests, 1);
}

BOOST_AUTO_TEST_CASE(a_send_with_immediate_data_fits_an_exact_receive,
                     *needs(Need::immediate_data)) {
  Pair pair;
  const Buffer source = pair.left.buffer(300'000);
  for (const std::size_t size : kSizes) {
    const Buffer inbox = pair.right.buffer(size + 64);
    const auto value = static_cast<std::uint32_t>(size * 0x10'0001);
    fill(source.bytes(0, size), size);
    ok(pair.b.receive(inbox.part(0, size), 1));
    ok(pair.a.send_immediate(source.part(0, size), value, 2));
    const Event event = expect_success(pair.b.receives, 1);
    expect_extension(event, DAT_IB_RECV_IMMED_DATA, DAT_IB_DTO_RECV_MSG_IMMED, size);
    equal(event.extension().val.immed.data, value);
    check(holds(inbox.bytes(0, size), size) && untouched(inbox.bytes(size, 64)));
    const Event sent = expect_success(pair.a.requests, 2);
    equal(sent.number(), DAT_DTO_COMPLETION_EVENT);
    equal(sent.length(), size);
  }
}

BOOST_AUTO_TEST_CASE(ordinary_messages_are_never_taken_for_immediate_data,
                     *needs(Need::immediate_data)) {
  Pair pair;
  const Buffer source = pair.left.buffer(64);
  const Buffer inbox = pair.right.buffer(64);
  for (const int byte : {0x00, 0x01, 0x02, 0xff}) {
    std::memset(source.data, byte, source.size);
    for (std::size_t size = 0; size <= 32; size += 4) {
      ok(pair.b.receive({}, 1));
      ok(pair.b.receive(inbox.all(), 2));
      ok(pair.a.write_immediate({}, inbox.remote(0, 0), 5, 3, kSuppress));
      ok(pair.a.send(source.part(0, size), 4));
      equal(expect_success(pair.b.receives, 1).number(), DAT_IB_DTO_EVENT);
      const Event event = expect_success(pair.b.receives, 2);
      equal(event.number(), DAT_DTO_COMPLETION_EVENT);
      equal(event.length(), size);
      equal(std::memcmp(inbox.data, source.data, size), 0);
      expect_success(pair.a.requests, 4);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_flushed_extension_request_reports_its_status_twice,
                     *needs(Need::immediate_data)) {
  Pair pair;
  ok(pair.a.disconnect());
  expect_ending(pair.a.connection);
  ok(pair.a.write_immediate({}, pair.right.buffer(8).remote(), 1, 1));
  const Event event = expect_status(pair.a.requests, 1, DAT_DTO_ERR_FLUSHED);
  equal(event.number(), DAT_IB_DTO_EVENT);
  equal(event.extension().status, DAT_DTO_ERR_FLUSHED);
  expect_quiet(pair.a.requests);
}

BOOST_AUTO_TEST_CASE(immediate_data_follows_the_attribute) {
  Pair pair;
  const DAT_RETURN_TYPE expected =
      traits().immediate_data() ? DAT_SUCCESS : DAT_MODEL_NOT_SUPPORTED;
  const DAT_UINT32 value = 7;
  for (unsigned i = 0; i < 3; ++i) ok(pair.b.receive({}, i));
  equal(DAT_GET_TYPE(pair.a.write_immediate({}, pair.right.buffer(8).remote(), value, 1)),
        expected);
  equal(DAT_GET_TYPE(pair.a.send_immediate({}, value, 2)), expected);
  equal(DAT_GET_TYPE(dapple_inject(pair.a.handle, nullptr, 0, nullptr, &value)), expected);
  expect_delivery(pair.right, pair.b, pair.left, pair.a);
}

BOOST_AUTO_TEST_CASE(atomics_follow_the_attribute) {
  Pair pair;
  const Buffer result = pair.left.buffer(8);
  const Buffer target = pair.right.buffer(24);
  const DAT_LMR_TRIPLET local = result.segment(0, 8);
  const DAT_RMR_TRIPLET remote = target.remote(8, 8);
  if (!traits().atomics()) {
    fails(pair.a.fetch_add(local, remote, 1, 1), DAT_MODEL_NOT_SUPPORTED);
    fails(pair.a.compare_swap(local, remote, 0, 1, 1), DAT_MODEL_NOT_SUPPORTED);
    return expect_delivery(pair.left, pair.a, pair.right, pair.b);
  }
  constexpr std::uint64_t kStart = 0xffff'ffff'ffff'fff0;
  constexpr std::uint64_t kSum = 0x1'0000'0010;
  target.word(1) = kStart;
  ok(pair.a.fetch_add(local, remote, 0x1'0000'0020, 1));
  expect_extension(expect_success(pair.a.requests, 1), DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD,
                   8);
  equal(result.word(), kStart);
  equal(target.word(1), kSum);
  for (const std::uint64_t compare : {std::uint64_t{0x10}, kSum}) {
    ok(pair.a.compare_swap(local, remote, compare, kStart, 2));
    expect_extension(expect_success(pair.a.requests, 2), DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP,
                     8);
    equal(result.word(), kSum);
    equal(target.word(1), compare == kSum ? kStart : kSum);
  }
  equal(target.word(0) | target.word(2), 0);
}

BOOST_AUTO_TEST_CASE(a_malformed_atomic_changes_no_byte, *needs(Need::atomics)) {
  Pair pair;
  const Buffer result = pair.left.buffer(8);
  const Buffer target = pair.right.buffer(24);
  check(pair.a.fetch_add(result.segment(0, 4), target.remote(0, 8), 1, 1) != DAT_SUCCESS);
  fails(pair.a.fetch_add(result.segment(0, 8), target.remote(4, 8), 1, 1), DAT_INVALID_PARAMETER);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  check(untouched(target.bytes()));
}

BOOST_AUTO_TEST_CASE(atomics_from_several_adapters_never_collide, *needs(Need::atomics)) {
  constexpr std::size_t kEach = 200;
  Node owner;
  const Listener listener = owner.listen();
  void* allocated = nullptr;
  ok(dapple_mem_alloc(owner.ia, 8, &allocated));
  for (const Bytes memory : {owner.memory(8), Bytes(static_cast<std::uint8_t*>(allocated), 8)}) {
    const Buffer counter = owner.register_memory(memory);
    Node clients[3];
    std::vector<std::future<Buffer>> results;
    for (Node& client : clients) {
      const Endpoint endpoint = client.endpoint();
      join(endpoint, owner.endpoint(), listener);
      results.push_back(
          std::async(std::launch::async, [&, endpoint, seen = client.buffer(8 * kEach)] {
            for (std::size_t i = 0; i < kEach + 8; ++i) {
              if (i < kEach) ok(endpoint.fetch_add(seen.segment(8 * i, 8), counter.remote(), 1, i));
              if (i >= 8) expect_success(endpoint.requests, i - 8);
            }
            return seen;
          }));
    }
    std::set<std::uint64_t> values;
    for (auto& result : results) {
      const Buffer seen = result.get();
      for (std::size_t i = 0; i < kEach; ++i) values.insert(seen.word(i));
    }
    equal(values.size(), 3 * kEach);
    equal(counter.word(), 3 * kEach);
  }
}

BOOST_AUTO_TEST_CASE(inject_copies_at_once_and_gives_no_event) {
  Pair pair(rc_attributes(8));
  const std::size_t most = traits().number(DAPPLE_ATTR_MAX_INJECT);
  require(most >= 32);
  const Buffer inbox = pair.right.buffer(most);
  std::vector<std::uint8_t> scratch(most + 1);
  fails(dapple_inject(pair.a.handle, scratch.data(), static_cast<DAT_SEG_LENGTH>(most + 1), nullptr,
                      nullptr),
        DAT_LENGTH_ERROR);
  fails(dapple_inject(pair.a.handle, nullptr, 8, nullptr, nullptr), DAT_INVALID_PARAMETER);
  fails(dapple_inject(pair.left.endpoint().handle, scratch.data(), 8, nullptr, nullptr),
        DAT_INVALID_STATE);
  for (DAT_UINT32 i = 0; i <= 50; ++i) {
    const auto size = static_cast<DAT_SEG_LENGTH>(most * i / 50);
    const bool immediate = i % 2 == 0 && traits().immediate_data();
    fill(Bytes(scratch).first(size), i);
    ok(pair.b.receive(inbox.all(), i));
    eventually([&] {
      return dapple_inject(pair.a.handle, scratch.data(), size, nullptr,
                           immediate ? &i : nullptr) == DAT_SUCCESS;
    });
    clear(scratch);
    const Event event = expect_success(pair.b.receives, i);
    equal(event.length(), size);
    equal(event.is(DAT_IB_DTO_EVENT), immediate);
    if (immediate) equal(event.extension().val.immed.data, i);
    check(holds(inbox.bytes(0, size), i));
  }
  expect_quiet(pair.a.requests);
}

BOOST_AUTO_TEST_CASE(waiting_injects_keep_their_data_and_are_flushed_silently,
                     *needs(Need::waiting_sends)) {
  Pair pair(rc_attributes(8));
  const Buffer inbox = pair.right.buffer(8);
  DAT_RETURN result = DAT_SUCCESS;
  std::uint64_t accepted = 0;
  while (result == DAT_SUCCESS && accepted < 1'000'000) {
    result = dapple_inject(pair.a.handle, &accepted, 8, nullptr, nullptr);
    if (result == DAT_SUCCESS) ++accepted;
  }
  fails(result, DAT_INSUFFICIENT_RESOURCES);
  require(accepted >= 8);
  for (unsigned i = 0; i < 4; ++i) {
    ok(pair.b.receive(inbox.all(), i));
    expect_success(pair.b.receives, i);
    equal(inbox.word(), i);
  }
  ok(pair.a.disconnect());
  expect_ending(pair.a.connection);
  expect_quiet(pair.a.requests);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
