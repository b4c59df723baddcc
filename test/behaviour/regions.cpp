// Local memory regions, and what keys, bounds, rights and zones forbid.
#include <sys/mman.h>
#include <array>
#include <cstdio>
#include <cstring>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(regions)

enum class Access : std::uint8_t { write, read, atomic };

std::vector<Access> every_access() {
  if (traits().atomics()) return {Access::write, Access::read, Access::atomic};
  return {Access::write, Access::read};
}

// Adapters check a long transfer packet by packet, so only the soft device refuses it as a whole.
std::vector<std::size_t> sizes_for(Access access) {
  if (access == Access::atomic) return {8};
  return traits().soft() ? std::vector<std::size_t>{8, 256 * kKiB} : std::vector<std::size_t>{8};
}

// Gives the target to try, `size` long, in or near `memory`, which is twice that.
using Trap = std::function<DAT_RMR_TRIPLET(Node& owner, Bytes memory, std::size_t size, Access)>;

void expect_refusal(const Trap& trap, Where where = {}) {
  Node left;
  Node right;
  const Listener listener = right.listen();
  for (const Access access : every_access()) {
    for (const std::size_t size : sizes_for(access)) {
      const Endpoint a = left.endpoint();
      const Endpoint b = right.endpoint();
      join(a, b, listener);
      const Bytes memory = right.memory(2 * size);
      fill(memory, 1);
      const DAT_RMR_TRIPLET target = trap(right, memory, size, access);
      const Buffer local = left.patterned(size, 2);
      switch (access) {
        case Access::write: ok(a.write(local.all(), target, 1), where); break;
        case Access::read: ok(a.read(local.all(), target, 1), where); break;
        case Access::atomic: ok(a.fetch_add(local.segment(0, 8), target, 1, 1), where); break;
      }
      if (traits().remote_completion()) {
        expect_status(a.requests, 1, DAT_DTO_ERR_REMOTE_ACCESS, where);
        expect_event(a.connection, DAT_CONNECTION_EVENT_BROKEN, where);
      } else {
        const bool failed = next_event(a.requests, where).dto().status != DAT_DTO_SUCCESS;
        check(failed || access == Access::write, "a refused read succeeded", where);
        expect_ending(a.connection, where);
      }
      expect_ending(b.connection, where);
      check(holds(memory, 1), "the target changed", where);
      check(holds(local.bytes(), 2), "the local buffer changed", where);
    }
  }
}

DAT_RETURN create_typed(const Node& node, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION region,
                        DAT_VA_TYPE addressing, Buffer& buffer) {
  return dat_lmr_create(node.ia, type, region, buffer.size, node.pz, DAT_MEM_PRIV_ALL_FLAG,
                        addressing, &buffer.lmr, &buffer.local_key, &buffer.remote_key, nullptr,
                        nullptr);
}

// Writes into `target`, which is on the right, and reads it back from there.
void expect_usable(Pair& pair, const Buffer& target, Where where = {}) {
  const Buffer source = pair.left.patterned(target.size, 5);
  const Buffer copy = pair.left.buffer(target.size);
  ok(pair.b.receive({}, 1), where);
  ok(pair.a.write(source.all(), target.remote(), 2, kSuppress), where);
  ok(pair.a.send({}, 3, kSuppress), where);
  expect_success(pair.b.receives, 1, where);
  check(holds(target.bytes(), 5), "the write did not land", where);
  ok(pair.a.receive(copy.all(), 4), where);
  ok(pair.b.send(target.all(), 5), where);
  expect_success(pair.a.receives, 4, where);
  expect_success(pair.b.requests, 5, where);
  check(holds(copy.bytes(), 5), "the send was damaged", where);
}

BOOST_AUTO_TEST_CASE(a_query_gives_back_what_was_registered) {
  Node node;
  const Buffer buffer = node.register_memory(node.memory(9000).subspan(3, 5000), kLocalRights);
  DAT_LMR_PARAM parameters{};
  ok(dat_lmr_query(buffer.lmr, DAT_LMR_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, node.ia);
  equal(parameters.pz_handle, node.pz);
  equal(parameters.mem_type, DAT_MEM_TYPE_VIRTUAL);
  equal(parameters.region_desc.for_va, buffer.data);
  equal(parameters.length, 5000);
  equal(parameters.mem_priv, kLocalRights);
  equal(parameters.lmr_context, buffer.local_key);
  const DAT_LMR_TRIPLET whole = buffer.segment(0, 5000);
  check(parameters.registered_address <= whole.virtual_address);
  check(parameters.registered_address + parameters.registered_size >= whole.virtual_address + 5000);
  fails(dat_lmr_query(buffer.lmr, DAT_LMR_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);

  ok(dat_lmr_sync_rdma_read(node.ia, &whole, 1));
  ok(dat_lmr_sync_rdma_write(node.ia, &whole, 1));
  const DAT_LMR_TRIPLET beyond = buffer.segment(1, 5000);
  fails(dat_lmr_sync_rdma_read(node.ia, &beyond, 1), DAT_INVALID_PARAMETER);
  fails(dat_lmr_sync_rdma_write(node.ia, &beyond, 1), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(registration_checks_its_arguments) {
  Node node;
  const Bytes memory = node.memory(4096);
  DAT_LMR_HANDLE lmr = nullptr;
  fails(create_lmr(node.ia, node.pz, memory.data(), 0, &lmr), DAT_LENGTH_ERROR);
  fails(create_lmr(node.ia, node.pz, nullptr, 64, &lmr), DAT_INVALID_PARAMETER);
  fails(create_lmr(node.ia, node.pz, memory.data(), 64, nullptr), DAT_INVALID_PARAMETER);
  fails(create_lmr(node.ia, nullptr, memory.data(), 64, &lmr), DAT_INVALID_HANDLE);
  check(create_lmr(node.ia, node.pz, memory.data(), SIZE_MAX, &lmr) != DAT_SUCCESS);
  for (const int protection : {PROT_READ, PROT_NONE}) {
    require(mprotect(memory.data(), memory.size(), protection) == 0);
    check(create_lmr(node.ia, node.pz, memory.data(), 64, &lmr) != DAT_SUCCESS);
  }
}

BOOST_AUTO_TEST_CASE(every_advertised_memory_type_carries_data) {
  Pair pair;
  const unsigned advertised = provider_attributes(pair.right.ia).lmr_mem_types_supported;
  const Buffer base = pair.right.buffer(8192, kLocalRights);
  char id[DAT_LMR_COOKIE_SIZE] = "shared";
  std::map<DAT_MEM_TYPE, DAT_REGION_DESCRIPTION> regions;
  regions[DAT_MEM_TYPE_LMR].for_lmr_handle = base.lmr;
  regions[DAT_MEM_TYPE_SHARED_VIRTUAL].for_shared_memory = {base.data, &id};
  for (const auto& [type, region] : regions) {
    Buffer derived{base.data, base.size};
    const DAT_RETURN result = create_typed(pair.right, type, region, DAT_VA_TYPE_VA, derived);
    if ((advertised & type) == 0) {
      fails(result, DAT_MODEL_NOT_SUPPORTED);
      continue;
    }
    ok(result);
    std::memset(base.data, 0, base.size);
    expect_usable(pair, derived);
    ok(dat_lmr_free(derived.lmr));
  }
  Buffer zero_based{base.data, base.size};
  fails(create_typed(pair.right, DAT_MEM_TYPE_VIRTUAL, {base.data}, DAT_VA_TYPE_ZB, zero_based),
        traits().adapter.zb_supported == DAT_TRUE ? DAT_SUCCESS : DAT_MODEL_NOT_SUPPORTED);
}

BOOST_AUTO_TEST_CASE(any_kind_of_memory_can_be_registered) {
  constexpr std::size_t kSize = 100'001;
  static std::array<std::uint8_t, kSize> global;
  std::array<std::uint8_t, kSize> stack{};
  std::vector<std::uint8_t> heap(kSize + 1);
  void* shared = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  {
    Pair pair;
    for (const Bytes memory : {Bytes(global), Bytes(stack), Bytes(heap).subspan(1),
                               Bytes(static_cast<std::uint8_t*>(shared), kSize)}) {
      expect_usable(pair, pair.right.register_memory(memory));
    }
  }
  munmap(shared, kSize);
}

BOOST_AUTO_TEST_CASE(read_only_pages_can_be_sent) {
  Pair pair;
  const Bytes pages = pair.left.memory(256 * kKiB);
  fill(pages, 3);
  require(mprotect(pages.data(), pages.size(), PROT_READ) == 0);
  const Buffer source = pair.left.register_memory(pages, DAT_MEM_PRIV_LOCAL_READ_FLAG);
  const Buffer target = pair.right.buffer(pages.size());
  ok(pair.b.receive(target.all(), 1));
  ok(pair.a.send(source.all(), 2));
  expect_success(pair.b.receives, 1);
  check(holds(target.bytes(), 3));
}

BOOST_AUTO_TEST_CASE(new_pages_at_an_old_address_are_the_ones_used) {
  Pair pair;
  const Bytes pages = pair.right.memory(256 * kKiB);
  for (int round = 0; round < 2; ++round) {
    const Buffer target = pair.right.register_memory(pages);
    expect_usable(pair, target);
    ok(dat_lmr_free(target.lmr));
    require(mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.data());
  }
}

BOOST_AUTO_TEST_CASE(registration_neither_locks_nor_populates_memory, *needs(Need::soft_device)) {
  Node node;
  const Buffer buffer = node.buffer(256 * kMiB);
  equal(status_bytes("VmLck") + status_bytes("VmPin"), 0);
  std::vector<std::uint8_t> resident(buffer.size / 4096);
  require(mincore(buffer.data, buffer.size, resident.data()) == 0);
  // The device tries the first and the last page, which may be huge, for the rights asked.
  check(untouched(Bytes(resident).subspan(512, resident.size() - 1024)));
}

BOOST_AUTO_TEST_CASE(bad_local_segments_fail_the_post_and_nothing_else) {
  Pair pair;
  constexpr std::size_t kSize = 4096;
  const Buffer good = pair.left.buffer(kSize);
  const Buffer freed = pair.left.buffer(kSize);
  const Buffer foreign =
      pair.left.register_memory(pair.left.memory(kSize), kAllRights, pair.left.zone());
  const Buffer read_only = pair.left.buffer(kSize, DAT_MEM_PRIV_LOCAL_READ_FLAG);
  const DAT_RMR_TRIPLET remote = pair.right.buffer(4 * kSize).remote();
  ok(dat_lmr_free(freed.lmr));

  const auto expect = [&](const Segments& list, DAT_RETURN_TYPE error, Where where = {}) {
    fails(pair.a.send(list, 1), error, where);
    fails(pair.a.receive(list, 1), error, where);
    fails(pair.a.write(list, remote, 1), error, where);
    fails(pair.a.read(list, remote, 1), error, where);
  };
  DAT_LMR_TRIPLET before = good.segment(0, kSize);
  before.virtual_address -= 1;
  expect({before}, DAT_INVALID_PARAMETER);
  expect(good.part(1, kSize), DAT_INVALID_PARAMETER);
  expect({{UINT64_MAX - 8, kSize, good.local_key}}, DAT_INVALID_PARAMETER);
  expect({good.segment(0, 8), good.segment(kSize, kSize)}, DAT_INVALID_PARAMETER);
  expect(freed.all(), DAT_PRIVILEGES_VIOLATION);
  expect(foreign.all(), DAT_PROTECTION_VIOLATION);
  expect(Segments(1000, good.segment(0, 1)), DAT_INVALID_PARAMETER);
  fails(pair.a.receive(read_only.all(), 1), DAT_PRIVILEGES_VIOLATION);
  fails(pair.a.read(read_only.all(), remote, 1), DAT_PRIVILEGES_VIOLATION);

  expect_quiet(pair.a.requests);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  expect_delivery(pair.right, pair.b, pair.left, pair.a);
}

BOOST_AUTO_TEST_CASE(a_wrong_key_changes_no_byte) {
  for (const std::uint32_t flipped : {0x1U, 0x4000'0000U}) {
    expect_refusal([&](Node& owner, Bytes memory, std::size_t size, Access) {
      DAT_RMR_TRIPLET target = owner.register_memory(memory).remote(0, size);
      target.rmr_context ^= flipped;
      return target;
    });
  }
}

BOOST_AUTO_TEST_CASE(a_range_past_the_end_changes_no_byte) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access) {
    return owner.register_memory(memory.first(size - 1)).remote(0, size);
  });
}

BOOST_AUTO_TEST_CASE(a_range_before_the_start_changes_no_byte) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access) {
    DAT_RMR_TRIPLET target = owner.register_memory(memory.subspan(1)).remote(0, size);
    target.virtual_address -= 1;
    return target;
  });
}

BOOST_AUTO_TEST_CASE(a_range_that_wraps_round_changes_no_byte, *needs(Need::soft_device)) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access) {
    DAT_RMR_TRIPLET target = owner.register_memory(memory).remote(0, size);
    target.virtual_address = UINT64_MAX - 7;
    return target;
  });
}

BOOST_AUTO_TEST_CASE(a_missing_right_changes_no_byte) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access access) {
    const std::map<Access, unsigned> needed{{Access::write, DAT_MEM_PRIV_REMOTE_WRITE_FLAG},
                                            {Access::read, DAT_MEM_PRIV_REMOTE_READ_FLAG},
                                            {Access::atomic, DAT_IB_MEM_PRIV_REMOTE_ATOMIC}};
    const unsigned rights = kAllRights & ~needed.at(access);
    return owner.register_memory(memory, rights).remote(0, size);
  });
}

BOOST_AUTO_TEST_CASE(another_zone_changes_no_byte) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access) {
    return owner.register_memory(memory, kAllRights, owner.zone()).remote(0, size);
  });
}

BOOST_AUTO_TEST_CASE(a_freed_region_changes_no_byte_even_when_registered_again) {
  expect_refusal([](Node& owner, Bytes memory, std::size_t size, Access) {
    const Buffer freed = owner.register_memory(memory);
    ok(dat_lmr_free(freed.lmr));
    if (traits().soft()) owner.register_memory(memory);
    return freed.remote(0, size);
  });
}

BOOST_AUTO_TEST_CASE(a_receive_in_a_freed_region_is_never_filled, *needs(Need::soft_device)) {
  for (const std::size_t size : {std::size_t{8}, 256 * kKiB}) {
    Pair pair;
    const Buffer target = pair.right.buffer(size);
    ok(pair.b.receive(target.all(), 1));
    ok(dat_lmr_free(target.lmr));
    ok(pair.a.send(pair.left.patterned(size, 1).all(), 2));
    check(next_event(pair.b.receives).dto().status != DAT_DTO_SUCCESS);
    check(next_event(pair.a.requests).dto().status != DAT_DTO_SUCCESS);
    check(untouched(target.bytes()));
  }
}

// A small message may have been copied when it was posted. Otherwise it must fail.
BOOST_AUTO_TEST_CASE(a_send_that_waits_never_reads_a_freed_region, *needs(Need::waiting_sends)) {
  Pair pair;
  const Buffer source = pair.left.patterned(32, 1);
  const Buffer target = pair.right.buffer(32);
  ok(pair.a.send(source.all(), 1));
  ok(dat_lmr_free(source.lmr));
  fill(source.bytes(), 2);
  ok(pair.b.receive(target.all(), 2));
  const bool sent = next_event(pair.a.requests).dto().status == DAT_DTO_SUCCESS;
  equal(next_event(pair.b.receives).dto().status == DAT_DTO_SUCCESS, sent);
  check(sent ? holds(target.bytes(), 1) : untouched(target.bytes()));
}

BOOST_AUTO_TEST_CASE(no_write_lands_after_the_region_is_freed, *needs(Need::soft_device)) {
  for (unsigned round = 0; round < 6; ++round) {
    Pair pair;
    const std::size_t size = round % 3 == 0 ? 2 * kKiB : kMiB;
    void* allocated = nullptr;
    ok(dapple_mem_alloc(pair.right.ia, size, &allocated));
    const Buffer target = pair.right.register_memory(
        round < 3 ? pair.right.memory(size) : Bytes(static_cast<std::uint8_t*>(allocated), size));
    const Buffer source = pair.left.patterned(size, round);
    std::jthread writer([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && pair.a.write(source.all(), target.remote(), 1) == 0) {
        if (next_event(pair.a.requests).dto().status != DAT_DTO_SUCCESS) return;
      }
    });
    eventually([&] { return peek(target.data[size - 1]) != 0; });
    ok(dat_lmr_free(target.lmr));
    clear(target.bytes());
    expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
    check(untouched(target.bytes()));
  }
}

BOOST_AUTO_TEST_CASE(allocated_memory_is_zeroed_aligned_and_reachable) {
  Pair pair;
  constexpr std::size_t kSize = 300'000;
  void* memory = nullptr;
  fails(dapple_mem_alloc(pair.right.ia, kSize, nullptr), DAT_INVALID_PARAMETER);
  check(dapple_mem_alloc(pair.right.ia, 0, &memory) != DAT_SUCCESS);
  fails(dapple_mem_alloc(pair.right.ia, DAT_VLEN{1} << 60, &memory), DAT_INSUFFICIENT_RESOURCES);
  ok(dapple_mem_alloc(pair.right.ia, kSize, &memory));
  const Bytes bytes(static_cast<std::uint8_t*>(memory), kSize);
  equal(reinterpret_cast<std::uintptr_t>(memory) % 4096, 0);
  check(untouched(bytes));

  const Buffer target = pair.right.register_memory(bytes.subspan(100, 200'000));
  expect_usable(pair, target);
  check(untouched(bytes.first(100)) && untouched(bytes.subspan(200'100)));
  const Buffer copy = pair.left.buffer(target.size);
  ok(pair.a.read(copy.all(), target.remote(), 1));
  expect_success(pair.a.requests, 1);
  check(holds(copy.bytes(), 5));

  fails(dapple_mem_free(pair.right.ia, memory), DAT_INVALID_STATE);
  ok(dat_lmr_free(target.lmr));
  fails(dapple_mem_free(pair.left.ia, memory), DAT_INVALID_PARAMETER);
  ok(dapple_mem_free(pair.right.ia, memory));
  fails(dapple_mem_free(pair.right.ia, memory), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(allocated_memory_is_guarded_by_its_region) {
  expect_refusal([&](Node& owner, Bytes, std::size_t size, Access) {
    void* memory = nullptr;
    ok(dapple_mem_alloc(owner.ia, 2 * size, &memory));
    return owner.register_memory({static_cast<std::uint8_t*>(memory), size - 1}).remote(0, size);
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
