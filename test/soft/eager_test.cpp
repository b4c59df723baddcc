// Small RDMA operations that pass through the ring, and are recalled if nobody picks them up.
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <thread>

#include "soft/rig.hpp"
#include "support/skips.hpp"

using namespace rig;

namespace {

// The initiator leaves every eager write unattended, so that a test decides who runs next.
struct EagerPeers {
  static constexpr std::uint32_t kSize = 256 * 1024;

  Tuned tuned{{.eager_rdma = true}};
  Host target_host{false, kSize};
  Host host{false, kSize};
  Pair target{target_host};
  Pair initiator{host};
  soft::Channel channel = *connect(target, initiator);

  // The target polls until it says so, and then makes no call unless the test does.
  void let_target_poll() {
    BOOST_REQUIRE(poll_until({&target_host}, [this] {
      if (channel.theirs().polling != 0) return true;
      initiator.post(Opcode::read, host.segment(kSize - 1, 1), target_host.segment(0, 1));
      return false;
    }));
    host.completions.all.clear();
  }
  // The source is at the same offset.
  DAT_RETURN write(std::uint32_t offset, std::uint32_t size, int value, std::uint32_t flags = 0) {
    std::memset(host.data() + offset, value, size);
    const Segment there = target_host.segment(offset, size);
    return initiator->post_write_fast(host.segment(offset, size),
                                      {there.virtual_address, size, there.lmr_context}, 0, flags);
  }
  [[nodiscard]] bool holds(std::uint32_t offset, std::uint32_t size, int value) const {
    const std::byte* start = target_host.data() + offset;
    return std::count(start, start + size, static_cast<std::byte>(value)) == size;
  }
  [[nodiscard]] bool succeeded(std::size_t count) const {
    const std::vector<Completion>& all = host.completions.all;
    return all.size() == count &&
           std::ranges::all_of(all, [](const Completion& one) { return one.status == 0; });
  }
};

constexpr int kBlank = static_cast<int>(kUntouched);

auto with_rseq() {
  return dapple::test::skip_unless(soft::can_place_eager_writes,
                                   "this process has no restartable sequences");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(eager, EagerPeers, *with_rseq())

BOOST_AUTO_TEST_CASE(a_poll_places_a_write_of_any_size_and_alignment_exactly) {
  for (const std::uint32_t size :
       {1U, 2U, 7U, 8U, 9U, 32U, 33U, 47U, 100U, 1024U, 1040U, 4096U, 4352U}) {
    for (const std::uint32_t offset : {64U, 65U, 66U, 68U}) {
      BOOST_TEST_CONTEXT(size << " bytes at " << offset) {
        let_target_poll();
        std::memset(target_host.data(), kBlank, kSize);
        std::generate_n(host.data(), size,
                        [next = 0]() mutable { return std::byte(++next % 199); });
        initiator.post(Opcode::write, host.segment(0, size), target_host.segment(offset, size));
        // A long record that has to wait for the ring to grow goes directly.
        if (size <= 1040) BOOST_TEST((target_host.untouched() && succeeded(0)));
        BOOST_REQUIRE(poll_until({&target_host}, [&] { return !target_host.untouched(); }));
        BOOST_TEST(std::memcmp(target_host.data() + offset, host.data(), size) == 0);
        BOOST_TEST((holds(0, offset, kBlank) && holds(offset + size, 64, kBlank)));
        BOOST_TEST(poll_until({&host}, [this] { return succeeded(1); }));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_write_that_is_not_picked_up_lands_once_by_the_writers_polls) {
  let_target_poll();
  write(0, 64, 1);
  write(32, 64, 2);
  BOOST_TEST(target_host.untouched());
  BOOST_REQUIRE(poll_until({}, [this] {
    host.poll();
    return succeeded(2);
  }));
  BOOST_TEST((holds(0, 32, 1) && holds(32, 64, 2)));

  std::memset(target_host.data(), kBlank, 96);
  target.receive(200, 0);
  initiator.post(Opcode::send, host.segment(0, 0));
  BOOST_REQUIRE(poll_until({&target_host, &host}, [this] { return succeeded(3); }));
  BOOST_TEST(target_host.untouched());
}

BOOST_AUTO_TEST_CASE(a_write_lands_though_neither_side_makes_another_call) {
  pollfd control{host.worker->control_descriptor(), POLLIN, 0};
  let_target_poll();
  write(0, 8, 1, DAT_COMPLETION_SUPPRESS_FLAG);
  BOOST_TEST(target_host.untouched());
  BOOST_REQUIRE(::poll(&control, 1, 20'000) == 1);
  host.worker->service_control();
  BOOST_TEST(holds(0, 8, 1));
}

BOOST_AUTO_TEST_CASE(a_writer_does_not_sleep_on_a_write) {
  let_target_poll();
  write(0, 8, 1);
  host.worker->arm();
  BOOST_TEST((holds(0, 8, 1) && succeeded(1)));
}

BOOST_AUTO_TEST_CASE(a_long_write_or_a_read_behind_it_needs_no_target_and_keeps_its_place) {
  let_target_poll();
  write(0, 8, 1);
  write(4, 100'000, 2);
  BOOST_TEST((holds(0, 4, 1) && holds(4, 100'000, 2) && succeeded(2)));
  write(0, 8, 3);
  initiator.post(Opcode::read, host.segment(200'000, 8), target_host.segment(0, 8));
  BOOST_TEST((host.data()[200'007] == std::byte{3} && succeeded(4)));
}

BOOST_AUTO_TEST_CASE(a_write_behind_a_send_waits_for_it) {
  let_target_poll();
  write(0, 8, 1);
  initiator.post(Opcode::send, host.segment(0, 0));
  write(8, 8, 2);
  BOOST_REQUIRE(poll_until({&host}, [this] { return succeeded(1); }));
  for (int i = 0; i < 1000; ++i) target_host.poll();
  BOOST_TEST((holds(0, 8, 1) && holds(8, 8, kBlank)));
  target.receive(100, 0);
  BOOST_TEST(poll_until({&target_host, &host}, [this] { return succeeded(3); }));
  BOOST_TEST(holds(8, 8, 2));
}

BOOST_AUTO_TEST_CASE(a_poll_gives_a_completion_before_it_places_the_answer) {
  let_target_poll();
  BOOST_REQUIRE(poll_until({&host}, [this] {
    if (channel.ours().polling != 0) return true;
    target.post(Opcode::read, target_host.segment(kSize - 1, 1), host.segment(0, 1));
    return false;
  }));
  write(0, 8, 1);
  BOOST_REQUIRE(poll_until({&target_host}, [this] { return holds(0, 8, 1); }));
  target.post(Opcode::write, target_host.segment(0, 8), host.segment(64, 8));
  // Whether the answer had landed when the completion was added.
  host.completions.on_each = [this] { BOOST_TEST((host.data()[71] == kUntouched)); };
  BOOST_TEST(poll_until({&host}, [this] { return succeeded(1); }));
  BOOST_TEST(poll_until({&host}, [this] { return host.data()[71] == std::byte{1}; }));
}

BOOST_AUTO_TEST_CASE(suppressed_writes_never_fill_the_queue_or_the_ring) {
  for (const std::uint32_t size : {8U, 4352U}) {
    let_target_poll();
    for (int i = 1; i <= 5000; ++i) {
      BOOST_REQUIRE(write(0, size, i % 100, DAT_COMPLETION_SUPPRESS_FLAG) == DAT_SUCCESS);
    }
    write(0, size, 101);
    BOOST_TEST(poll_until({&host}, [&] { return succeeded(1); }));
    BOOST_TEST(holds(0, size, 101));
  }
}

BOOST_AUTO_TEST_CASE(an_abrupt_disconnect_lets_it_land_first) {
  let_target_poll();
  write(0, 8, 1);
  initiator->shut_down();
  BOOST_TEST((holds(0, 8, 1) && succeeded(1)));
}

BOOST_AUTO_TEST_CASE(a_write_in_the_ring_never_lands_once_its_region_is_freed) {
  for (const bool target_first : {false, true}) {
    EagerPeers p;
    p.let_target_poll();
    p.write(0, 8, 1);
    p.write(8, 8, 2);
    p.target_host.region.reset();
    Pair& first = target_first ? p.target : p.initiator;
    BOOST_REQUIRE(poll_until({&first.host}, [&] { return first.down_orderly.has_value(); }));
    BOOST_REQUIRE(poll_until({&p.host, &p.target_host},
                             [&] { return p.initiator.down_orderly && p.target.down_orderly; }));
    BOOST_TEST(p.target_host.untouched());
    BOOST_REQUIRE(p.host.completions.all.size() == 2U);
    BOOST_TEST(p.host.completions.all[0].status == DAT_DTO_ERR_REMOTE_ACCESS);
    BOOST_TEST(p.host.completions.all[1].status == DAT_DTO_ERR_FLUSHED);
  }
}

BOOST_AUTO_TEST_CASE(a_send_behind_a_write_that_fails_in_a_recall_is_not_delivered) {
  let_target_poll();
  target->post_receive(nullptr, 0, 0);
  write(0, 8, 1);
  initiator.post(Opcode::send, host.segment(0, 0));
  target_host.region.reset();
  BOOST_REQUIRE(poll_until({&host}, [this] { return initiator.down_orderly.has_value(); }));
  BOOST_REQUIRE(poll_until({&target_host}, [this] { return target.down_orderly.has_value(); }));
  BOOST_REQUIRE(host.completions.all.size() == 2U);
  BOOST_TEST(host.completions.all[0].status == DAT_DTO_ERR_REMOTE_ACCESS);
  BOOST_TEST(host.completions.all[1].status == DAT_DTO_ERR_FLUSHED);
  BOOST_REQUIRE(target_host.completions.all.size() == 1U);
  BOOST_TEST(target_host.completions.all[0].status == DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(polls_complete_a_resting_links_write_that_found_the_target_in_mid_copy) {
  const Tuned plain({});
  let_target_poll();
  // A link asks for this when it is trimmed, long after its last poll.
  BOOST_REQUIRE(poll_until({&host}, [this] { return channel.ours().wants_acks != 0; }));
  channel.theirs().claim.word = static_cast<std::uint32_t>(::gettid());
  write(0, 8, 1);
  BOOST_TEST((target_host.untouched() && succeeded(0)));
  channel.theirs().claim.word = 0;
  BOOST_TEST(poll_until({}, [this] {
    host.poll();
    return succeeded(1) && holds(0, 8, 1);
  }));
}

BOOST_AUTO_TEST_CASE(a_write_that_a_running_target_has_claimed_is_left_to_it) {
  let_target_poll();
  write(0, 8, 1);
  // This thread is running, so it might be in the middle of the copy.
  channel.theirs().claim.word = static_cast<std::uint32_t>(::gettid());
  host.worker->arm();
  BOOST_TEST((target_host.untouched() && succeeded(0)));
  channel.theirs().claim.word = 0;
  BOOST_TEST(poll_until({&host}, [this] { return succeeded(1) && holds(0, 8, 1); }));
}

BOOST_AUTO_TEST_CASE(the_target_leaves_a_write_alone_during_a_recall) {
  let_target_poll();
  write(0, 8, 1);
  channel.ours().recall = 1;
  for (int i = 0; i < 100; ++i) target_host.poll();
  BOOST_TEST(target_host.untouched());
  channel.ours().recall = 0;
  host.worker->arm();
  BOOST_TEST(poll_until({&target_host, &host}, [this] { return succeeded(1) && holds(0, 8, 1); }));
}

// A fault in the middle of the copy lets the test look, and sends the thread to the abort handler.
BOOST_AUTO_TEST_CASE(the_last_byte_lands_last_and_an_interrupted_copy_starts_again) {
  constexpr std::size_t kPage = 4096;
  static std::byte* pages = nullptr;
  const pid_t child = ::fork();
  if (child == 0) {
    pages = static_cast<std::byte*>(
        ::mmap(nullptr, 3 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ::mprotect(pages + kPage, kPage, PROT_NONE);
    static_cast<void>(::signal(SIGSEGV, [](int) {
      if (pages[2 * kPage + 7] != std::byte{}) ::_exit(2);
      ::mprotect(pages + kPage, kPage, PROT_READ | PROT_WRITE);
    }));
    soft::Claim claim{};
    const soft::RecallWord recall{};
    soft::EagerPlacer placer(claim, recall, ::getpid());
    const std::vector source(2 * kPage + 8, std::byte{1});
    int tries = 1;
    for (; tries < 1000; ++tries) {
      placer.look();
      if (placer.place(pages, source.data(), 2 * kPage + 8)) break;
      if (claim.word != 0) ::_exit(3);
    }
    const bool whole = std::equal(source.begin(), source.end(), pages);
    ::_exit(tries > 1 && whole && claim.word == std::uint64_t{1} << 32 ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  BOOST_TEST(status == 0);
}

BOOST_AUTO_TEST_CASE(a_read_gets_its_data_whether_the_target_answers_in_time_or_late) {
  let_target_poll();
  std::memset(target_host.data(), 5, 1000);
  initiator.post(Opcode::read, host.segment(0, 1000), target_host.segment(0, 1000));
  BOOST_TEST((succeeded(1) && std::memcmp(host.data(), target_host.data(), 1000) == 0));

  // The late answer goes into the ring, and no further.
  std::memset(target_host.data(), 6, 1000);
  const std::byte* ring = channel.outbound();
  BOOST_TEST(poll_until({&target_host, &host}, [&] {
    return std::count(ring, ring + soft::Ring::kQuietSize, std::byte{6}) >= 1000;
  }));
  BOOST_TEST((succeeded(1) && host.data()[999] == std::byte{5}));

  const std::jthread poller([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) target_host.poll();
  });
  for (std::uint32_t size = 1; size <= 1000; ++size) {
    std::memset(host.data(), 0, size + 1);
    initiator.post(Opcode::read, host.segment(0, size), target_host.segment(0, size));
    BOOST_REQUIRE(std::count(host.data(), host.data() + size + 1, std::byte{6}) == size);
  }
}

BOOST_AUTO_TEST_CASE(a_target_that_sleeps_is_not_woken) {
  BOOST_REQUIRE(target_host.worker->arm());
  for (int i = 0; i < 100; ++i) write(0, 8, i);
  pollfd data{target_host.worker->data_descriptor(), POLLIN, 0};
  BOOST_TEST((holds(0, 8, 99) && succeeded(100) && ::poll(&data, 1, 0) == 0));
}

BOOST_AUTO_TEST_CASE(by_default_the_first_writes_are_not_left_alone) {
  const Tuned plain({});
  let_target_poll();
  write(0, 8, 1);
  BOOST_TEST((holds(0, 8, 1) && succeeded(1)));
  BOOST_TEST(channel.ours().recall == 2U);
}

BOOST_AUTO_TEST_SUITE_END()
