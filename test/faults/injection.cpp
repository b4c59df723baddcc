// Fails the Nth allocation or system call, for every N, through open, connect and accept.
#include <unistd.h>
#include <algorithm>
#include <cstring>
#include <iostream>
#include <thread>

#include "faults/injector.h"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(injection)

// One life of a connection, with a message and its echo. It allocates nothing itself, and any step
// may fail.
class Attempt {
 public:
  enum class Outcome : std::uint8_t { delivered, failed, timed_out, hung, corrupt };

  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  explicit Attempt(const DAT_EP_ATTR& attributes) : attributes_(attributes) {}

  Outcome run(std::chrono::seconds timeout) {
    DAT_CONN_QUAL qualifier = 0;
    DAT_PSP_HANDLE psp = nullptr;
    DAT_IA_ATTR adapter{};
    if (!open(client_) || !open(server_) ||
        dat_ia_query(server_.ia, nullptr, DAT_IA_FIELD_ALL, &adapter, 0, nullptr) != 0 ||
        dat_psp_create_any(server_.ia, &qualifier, server_.evd, {}, &psp) != 0 ||
        dat_ep_connect(client_.ep, adapter.ia_address_ptr, qualifier, timeout_of(timeout), 8,
                       greeting_, {}, {}) != 0) {
      return Outcome::failed;
    }
    for (const auto deadline = Clock::now() + kPatience; !settled();) {
      if (Clock::now() > deadline) return Outcome::hung;
      if (!take(client_) && !take(server_)) std::this_thread::sleep_for(100us);
    }
    if (!client_.received) return timed_out_ ? Outcome::timed_out : Outcome::failed;
    return std::memcmp(server_.memory, greeting_, 8) == 0 ? Outcome::delivered : Outcome::corrupt;
  }

  // A close that failed for want of memory may be tried again.
  bool close() const {
    const auto closed = [](const Side& side) {
      return side.ia == nullptr || dat_ia_close(side.ia, DAT_CLOSE_ABRUPT_FLAG) == DAT_SUCCESS ||
             dat_ia_close(side.ia, DAT_CLOSE_ABRUPT_FLAG) == DAT_SUCCESS;
    };
    return closed(client_) && closed(server_);
  }

 private:
  struct Side {
    DAT_IA_HANDLE ia = nullptr;
    DAT_EVD_HANDLE evd = nullptr;
    DAT_EP_HANDLE ep = nullptr;
    DAT_LMR_TRIPLET segment{};
    char memory[8]{};
    bool established = false;
    bool received = false;
    bool ended = false;
  };

  bool open(Side& side) const {
    constexpr auto kFlags =
        static_cast<DAT_EVD_FLAGS>(DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG);
    DAT_HANDLE async = nullptr;
    DAT_HANDLE ia = nullptr;
    DAT_HANDLE pz = nullptr;
    DAT_HANDLE lmr = nullptr;
    if (dat_ia_open(adapter_name(), 8, &async, &ia) != 0) return false;
    side.ia = ia;
    side.segment = {reinterpret_cast<DAT_VADDR>(side.memory), sizeof side.memory, 0};
    return dat_pz_create(ia, &pz) == 0 && dat_evd_create(ia, 16, nullptr, kFlags, &side.evd) == 0 &&
           dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, {side.memory}, sizeof side.memory, pz,
                          DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &side.segment.lmr_context,
                          nullptr, nullptr, nullptr) == 0 &&
           dat_ep_create(ia, pz, side.evd, side.evd, side.evd, &attributes_, &side.ep) == 0 &&
           dat_ep_post_recv(side.ep, 1, &side.segment, as_cookie(1), {}) == 0;
  }

  // Each side that got into the connection has been told how it ended.
  [[nodiscard]] bool settled() const { return client_.ended && (!accepted_ || server_.ended); }

  bool take(Side& side) {
    Event event;
    if (dat_evd_dequeue(side.evd, &event) != DAT_SUCCESS) return false;
    if (event.is(DAT_CONNECTION_REQUEST_EVENT)) {
      DAT_CR_HANDLE request = event.request().cr_handle;
      const bool taken = dat_cr_accept(request, side.ep, 8, greeting_) == DAT_SUCCESS;
      if (!taken) dat_cr_reject(request, 0, nullptr);
      accepted_ = accepted_ || taken;
    } else if (event.is(DAT_CONNECTION_EVENT_ESTABLISHED)) {
      side.established = true;
      if (&side == &client_) std::memcpy(side.memory, greeting_, 8);
      if (&side == &client_ || side.received) send(side);
    } else if (event.is(DAT_DTO_COMPLETION_EVENT)) {
      if (event.cookie() != 1 || event.dto().status != DAT_DTO_SUCCESS) return true;
      side.received = true;
      // On verbs the first message can overtake the acceptor's event.
      if (side.established) &side == &server_ ? send(side) : hang_up(side);
    } else {
      side.ended = true;
      timed_out_ = timed_out_ || event.is(DAT_CONNECTION_EVENT_TIMED_OUT);
    }
    return true;
  }

  static void send(Side& side) {
    if (dat_ep_post_send(side.ep, 1, &side.segment, as_cookie(2), {}) != 0) hang_up(side);
  }

  static void hang_up(const Side& side) {
    if (dat_ep_disconnect(side.ep, {}) != DAT_SUCCESS) dat_ep_disconnect(side.ep, {});
  }

  const DAT_EP_ATTR& attributes_;
  char greeting_[8] = "welcome";
  Side client_;
  Side server_;
  bool accepted_ = false;
  bool timed_out_ = false;
};

constexpr long kMisses = 5;

// Tells the test each N before it tries it, so that a crash can be placed, then 0, and then how
// many calls it failed.
void play_sufferer(const Channel& test) {
  const auto kind = test.hear<InjectedKind>();
  const DAT_EP_ATTR attributes = rc_attributes(4);
  // The dynamic loader's own failures are not ours to test.
  const Node keeps_the_provider_loaded;
  const auto attempt = [&](long nth) {
    Attempt life(attributes);
    injector_arm(nth == 0 ? kInjectNothing : kind, nth);
    const Attempt::Outcome outcome = life.run(nth == 0 ? kPatience : 1s);
    const bool closed = life.close();
    const char* failed = injector_disarm();
    const char* name = failed != nullptr ? failed : "nothing";
    if (outcome == Attempt::Outcome::hung) throw Failure(name + std::string(" failed: a hang"), {});
    require(outcome != Attempt::Outcome::corrupt && closed, name);
    // The short timeout, which ends a request that was lost, may also pass on a busy machine.
    require(failed != nullptr || outcome == Attempt::Outcome::delivered ||
                (nth != 0 && outcome == Attempt::Outcome::timed_out),
            "it failed unprovoked");
    return failed;
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) attempt(0);
  warm_up_librdmacm();

  // Threads race, so the count of calls varies: go on until several in a row hit nothing.
  const std::size_t descriptors = open_descriptors();
  const std::size_t threads = running_threads();
  long hits = 0;
  const long stride = std::max(environment_number("DAPPLE_TEST_STRIDE", 1), 1L);
  for (long nth = environment_number("DAPPLE_TEST_NTH", 1), misses = 0; misses * stride < kMisses;
       nth += stride) {
    test.tell(nth);
    // Caches and tables may grow once. A leak grows them every time.
    const char* failed = nullptr;
    bool grew = true;
    for (int repeat = 0; grew && repeat < 8; ++repeat) {
      const long allocations = injector_live_allocations();
      const std::size_t mappings = memory_mappings();
      failed = attempt(nth);
      grew = injector_live_allocations() > allocations || memory_mappings() > mappings;
    }
    misses = failed == nullptr ? misses + 1 : 0;
    hits += failed != nullptr ? 1 : 0;
    const std::string after = std::string(" after ") + (failed != nullptr ? failed : "nothing");
    require(!grew, "memory leaked" + after);
    require(open_descriptors() == descriptors, "a descriptor leaked" + after);
    eventually([&] { return running_threads() <= threads; });
  }
  test.tell(0L);
  test.tell(hits);
}
const Role kSufferer{"sufferer", play_sufferer};

void fail_each(InjectedKind kind, const char* what, long at_least) {
  Peer sufferer(kSufferer);
  sufferer.tell(kind);
  long last = 0;
  long hits = 0;
  try {
    while (const long nth = sufferer.hear<long>(kPatience + 5s)) last = nth;
    hits = sufferer.hear<long>();
    sufferer.finish();
  } catch (const Failure& failure) {
    throw Failure("with DAPPLE_TEST_NTH=" + std::to_string(last) + ": " + failure.what(), {});
  }
  check(last - kMisses >= at_least && hits > 0, "the injector sees too few calls");
  std::cout << "failed " << hits << ' ' << what << " in turn" << std::endl;
}

BOOST_AUTO_TEST_CASE(any_allocation_may_fail) { fail_each(kInjectAllocation, "allocations", 30); }

BOOST_AUTO_TEST_CASE(any_system_call_may_fail) { fail_each(kInjectSystemCall, "system calls", 30); }

// The messages of the handshake, and iWARP's notes: few enough to try them all under emulation.
BOOST_AUTO_TEST_CASE(any_send_may_fail) { fail_each(kInjectSend, "sends", 3); }

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
