// Seeded random DAT calls from several threads at once, on handles that they share.
#include <array>
#include <atomic>

#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(random_calls)

// Handles stay here after they are freed, so threads also use them while and after that happens.
class Pool {
 public:
  DAT_HANDLE pick(std::mt19937& random) const { return slots_[random() % slots_.size()]; }
  // Gives the handle that was displaced.
  DAT_HANDLE put(std::mt19937& random, DAT_HANDLE handle) {
    return slots_[random() % slots_.size()].exchange(handle);
  }

 private:
  std::array<std::atomic<DAT_HANDLE>, 6> slots_{};
};

struct World {
  Node node;
  Buffer memory = node.buffer(256 * kKiB);
  Listener listener = node.listen(4);
  Pool evds, cnos, eps, srqs, lmrs, rmrs;
  std::atomic<unsigned> established = 0;
  std::atomic<unsigned> completed = 0;
};

class Caller {
 public:
  Caller(World& world, unsigned seed) : world_(world), random_(seed) {}

  void call() {
    const unsigned choice = below(100);
    const DAT_RETURN result = choice < 4    ? create()
                              : choice < 7  ? disturb()
                              : choice < 25 ? connect()
                              : choice < 60 ? post()
                                            : take_event();
    require(!is(result, DAT_INTERNAL_ERROR), describe(result));
  }

 private:
  unsigned below(std::size_t limit) { return static_cast<unsigned>(random_() % limit); }
  DAT_HANDLE any(const Pool& pool) { return pool.pick(random_); }

  DAT_RETURN create() {
    const Node& node = world_.node;
    DAT_HANDLE made = nullptr;
    const auto keep = [&](DAT_RETURN result, Pool& pool, DAT_RETURN (*release)(DAT_HANDLE)) {
      return result == DAT_SUCCESS ? release(pool.put(random_, made)) : result;
    };
    constexpr auto kFlags = static_cast<DAT_EVD_FLAGS>(kTransferEvents | DAT_EVD_CONNECTION_FLAG |
                                                       DAT_EVD_SOFTWARE_FLAG);
    DAT_SRQ_ATTR depth{8, 1, 0};
    const DAT_EP_ATTR attributes = rc_attributes(8);
    DAT_EVD_HANDLE evd = any(world_.evds);
    switch (below(10)) {
      case 0:
        return keep(dat_evd_create(node.ia, 8, nullptr, kFlags, &made), world_.evds, dat_evd_free);
      case 1: return keep(dat_cno_create(node.ia, {}, &made), world_.cnos, dat_cno_free);
      case 2:
        return keep(dat_srq_create(node.ia, node.pz, &depth, &made), world_.srqs, dat_srq_free);
      case 3:
        return keep(create_lmr(node.ia, node.pz, world_.memory.data, 4096, &made), world_.lmrs,
                    dat_lmr_free);
      case 4: return keep(dat_rmr_create(node.pz, &made), world_.rmrs, dat_rmr_free);
      case 5:
        return keep(dat_ep_create_with_srq(node.ia, node.pz, evd, evd, evd, any(world_.srqs),
                                           &attributes, &made),
                    world_.eps, dat_ep_free);
      default:
        return keep(dat_ep_create(node.ia, node.pz, any(world_.evds), evd, evd, &attributes, &made),
                    world_.eps, dat_ep_free);
    }
  }

  DAT_RETURN disturb() {
    DAT_EVD_HANDLE evd = any(world_.evds);
    const Endpoint endpoint{any(world_.eps)};
    const auto count = static_cast<DAT_COUNT>(below(32));
    switch (below(12)) {
      case 0: return dat_evd_free(evd);
      case 1: return dat_cno_free(any(world_.cnos));
      case 2: return dat_ep_free(endpoint.handle);
      case 3: return dat_srq_free(any(world_.srqs));
      case 4: return dat_lmr_free(any(world_.lmrs));
      case 5: return dat_evd_resize(evd, count);
      case 6: return dat_evd_modify_cno(evd, any(world_.cnos));
      case 7: return dat_evd_set_unwaitable(evd), dat_evd_clear_unwaitable(evd);
      case 8: return dat_srq_resize(any(world_.srqs), count);
      case 9: return dat_srq_set_lw(any(world_.srqs), count);
      default: return endpoint.disconnect(static_cast<DAT_CLOSE_FLAGS>(below(2)));
    }
  }

  DAT_RETURN connect() {
    const Endpoint endpoint{any(world_.eps)};
    if (below(20) == 0) return endpoint.connect(world_.listener.contact, "x", below(200'000));
    if (below(2) == 0) return dat_ep_reset(endpoint.handle);
    Event event;
    const DAT_RETURN result = dat_evd_wait(world_.listener.requests, 200, 1, &event, nullptr);
    if (result != DAT_SUCCESS) return result;
    for (int tries = 0; tries < 6; ++tries) {
      if (Endpoint{any(world_.eps)}.accept(event.request().cr_handle) == DAT_SUCCESS) break;
    }
    return dat_cr_reject(event.request().cr_handle, 0, nullptr);
  }

  DAT_RETURN post() {
    const Endpoint endpoint{any(world_.eps)};
    const Buffer& memory = world_.memory;
    const std::size_t half = memory.size / 2;
    const std::size_t size = below(half >> below(16));
    const Segments local = memory.part(0, size);
    const DAT_RMR_TRIPLET remote = memory.remote(half, size);
    DAT_LMR_PARAM region{};
    DAT_RMR_CONTEXT key = 0;
    switch (below(10)) {
      case 0: return endpoint.send(local, 1, below(16));
      case 1: return endpoint.write(local, remote, 1, below(16));
      case 2: return endpoint.read(local, remote, 1, below(16));
      case 3: return endpoint.write_immediate(local, remote, 1, 1, below(16));
      case 4: return endpoint.fetch_add(memory.segment(0, 8), memory.remote(half, 8), 1, 1);
      case 5: return dapple_inject(endpoint.handle, "inject", 6, nullptr, nullptr);
      case 6: return post_shared(any(world_.srqs), memory.part(half, half), 1);
      case 7: {
        DAT_LMR_HANDLE lmr = any(world_.lmrs);
        dat_lmr_query(lmr, DAT_LMR_FIELD_ALL, &region);
        const DAT_LMR_TRIPLET range{region.registered_address, below(2) * 64, region.lmr_context};
        return dat_rmr_bind(any(world_.rmrs), lmr, &range, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
                            endpoint.handle, {}, {}, &key);
      }
      default: return endpoint.receive(memory.part(half, half), 1);
    }
  }

  DAT_RETURN take_event() {
    DAT_EVD_HANDLE evd = any(world_.evds);
    Event event;
    event.event_number = DAT_SOFTWARE_EVENT;
    const unsigned choice = below(20);
    if (choice == 0) return dat_evd_post_se(evd, &event);
    if (choice == 1) return dat_cno_wait(any(world_.cnos), below(300), &evd);
    if (choice == 2) return dat_evd_dequeue(world_.node.async, &event);
    const DAT_RETURN result = choice < 6 ? dat_evd_wait(evd, below(300), 1, &event, nullptr)
                                         : dat_evd_dequeue(evd, &event);
    if (result != DAT_SUCCESS) return result;
    require(event.evd_handle == evd, "an event names another dispatcher");
    if (event.is(DAT_CONNECTION_EVENT_ESTABLISHED)) ++world_.established;
    if (event.is(DAT_DTO_COMPLETION_EVENT) && event.dto().status == DAT_DTO_SUCCESS) {
      ++world_.completed;
    }
    return result;
  }

  World& world_;
  std::mt19937 random_;
};

BOOST_AUTO_TEST_CASE(nothing_crashes_hangs_or_leaks) {
  const auto first = static_cast<unsigned>(environment_number("DAPPLE_TEST_SEED", 0));
  const long calls = environment_number("DAPPLE_TEST_CALLS", 20'000);
  { const Node warm_up; }
  warm_up_librdmacm();
  const std::size_t descriptors = open_descriptors();
  unsigned established = 0;
  unsigned completed = 0;
  for (unsigned seed = first; seed < first + 3; ++seed) {
    const Watchdog watchdog(6 * kPatience + calls * 1s / 1000);
    World world;
    std::vector<std::future<void>> threads;
    for (unsigned thread = 0; thread < 4; ++thread) {
      threads.push_back(std::async(std::launch::async, [&, thread] {
        Caller caller(world, seed * 4 + thread);
        for (long i = 0; i < calls; ++i) caller.call();
      }));
    }
    for (auto& thread : threads) thread.get();
    established += world.established;
    completed += world.completed;

    const Endpoint a = world.node.endpoint();
    const Endpoint b = world.node.endpoint();
    join(a, b, world.node.listen());
    expect_delivery(world.node, a, world.node, b);
  }
  check(established > 0 && completed > 0, "the calls never got as far as moving data");
  equal(open_descriptors(), descriptors);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
