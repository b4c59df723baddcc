// The shared-memory link: what it costs, and what a peer can and cannot do to it.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <random>
#include <thread>

#include "soft/rig.hpp"

using namespace rig;
using namespace std::chrono_literals;

namespace {

struct Peers {
  explicit Peers(std::uint32_t size = 256 * 1024, bool from_allocator = false)
      : near_host(false, size, from_allocator), far_host(false, size) {}

  Host near_host;
  Host far_host;
  Pair near{near_host};
  Pair far{far_host};
  soft::Channel channel = *connect(near, far);

  bool until(const std::function<bool()>& condition) {
    return poll_until({&near_host, &far_host}, condition);
  }
};

// From here on, in this process, each of the calls has the given seccomp result.
void filter_calls(const std::vector<std::uint32_t>& calls, std::uint32_t result) {
  std::vector<sock_filter> program{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const std::uint32_t call : calls) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, result));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    ::_exit(2);
  }
}

// The wait status of a child that exits with 0 if `body` is true of a new pair of peers.
int status_in_child(const std::function<bool(Peers&)>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    Peers peers;
    ::_exit(body(peers) ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

boost::test_tools::assertion_result without_sanitizer(boost::unit_test::test_unit_id /*test*/) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  boost::test_tools::assertion_result result(false);
  result.message() << "the sanitizer makes system calls of its own";
  return result;
#else
  return true;
#endif
}

boost::test_tools::assertion_result as_root(boost::unit_test::test_unit_id /*test*/) {
  boost::test_tools::assertion_result result(::geteuid() == 0);
  result.message() << "only root can give a file to another user";
  return result;
}

bool is_readable(int descriptor) {
  pollfd watched{descriptor, POLLIN, 0};
  return ::poll(&watched, 1, 0) == 1;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(channel)

BOOST_AUTO_TEST_CASE(small_messages_make_no_system_call,
                     *boost::unit_test::precondition(without_sanitizer)) {
  BOOST_TEST(status_in_child([](Peers& n) {
               filter_calls(
                   {SYS_read, SYS_write, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_epoll_pwait,
                    SYS_timerfd_settime, SYS_process_vm_readv, SYS_process_vm_writev},
                   SECCOMP_RET_KILL_PROCESS);
               for (std::size_t count = 1; count <= 2000; ++count) {
                 n.near.receive(0, 8);
                 n.far.post(Opcode::send, n.far_host.segment(0, 8));
                 n.near_host.poll();
                 n.far_host.poll();
               }
               return n.near_host.completions.all.size() == 2000;
             }) == 0);
}

BOOST_AUTO_TEST_CASE(large_transfers_move_to_the_ring_when_attach_is_forbidden_later) {
  for (const Opcode opcode : {Opcode::send, Opcode::write, Opcode::read}) {
    BOOST_TEST(
        status_in_child([opcode](Peers& n) {
          filter_calls({SYS_process_vm_readv, SYS_process_vm_writev}, SECCOMP_RET_ERRNO | EPERM);
          constexpr std::uint32_t kSize = 200'000;
          std::memset((opcode == Opcode::read ? n.near_host : n.far_host).data(), 7, kSize);
          n.near.receive(0, kSize);
          n.far.post(opcode, n.far_host.segment(0, kSize), n.near_host.segment(0, kSize));
          return n.until([&] { return !n.far_host.completions.all.empty(); }) &&
                 n.far_host.completions.all[0].status == DAT_DTO_SUCCESS &&
                 std::memcmp(n.near_host.data(), n.far_host.data(), kSize) == 0;
        }) == 0);
  }
}

BOOST_FIXTURE_TEST_CASE(a_short_burst_arrives_with_no_more_help_from_its_sender, Peers) {
  constexpr std::uint32_t kSize = 100'000;
  for (int i = 0; i < 8; ++i) {
    near.receive(0, kSize);
    far.post(Opcode::send, far_host.segment(0, kSize));
  }
  BOOST_TEST(poll_until({&near_host}, [this] { return near_host.completions.all.size() == 8; }));
}

BOOST_FIXTURE_TEST_CASE(a_sleeper_is_woken_by_a_message_and_only_then, Peers) {
  near.receive(0, 8);
  BOOST_REQUIRE(near_host.worker->arm());
  BOOST_TEST(!is_readable(near_host.worker->data_descriptor()));
  far.post(Opcode::send, far_host.segment(0, 8));
  BOOST_TEST(is_readable(near_host.worker->data_descriptor()));
  near_host.worker->service();
  BOOST_TEST(near_host.completions.all.size() == 1U);
}

BOOST_FIXTURE_TEST_CASE(an_acknowledgement_wakes_only_a_sender_that_needs_it, Peers) {
  BOOST_REQUIRE(far_host.worker->arm());
  for (const std::uint32_t flags : {+DAT_COMPLETION_SUPPRESS_FLAG, +DAT_COMPLETION_DEFAULT_FLAG}) {
    near.receive(0, 8);
    far->post_send_fast(8, far_host.segment(0, 8), 0, flags);
    near_host.poll();
    BOOST_TEST(is_readable(far_host.worker->data_descriptor()) == (flags == 0));
  }
  BOOST_TEST(near_host.completions.all.size() == 2U);
}

BOOST_FIXTURE_TEST_CASE(a_drain_that_begins_during_a_sleep_still_ends, Peers) {
  far->post_send_fast(8, far_host.segment(0, 8), 0, DAT_COMPLETION_SUPPRESS_FLAG);
  BOOST_REQUIRE(far_host.worker->arm());
  far->drain();
  BOOST_REQUIRE(is_readable(far_host.worker->data_descriptor()));
  far_host.worker->service();
  BOOST_REQUIRE(far_host.worker->arm() && !far.drained);
  near.receive(0, 8);
  near_host.poll();
  BOOST_REQUIRE(is_readable(far_host.worker->data_descriptor()));
  far_host.worker->service();
  BOOST_TEST(far.drained);
}

BOOST_FIXTURE_TEST_CASE(a_message_whose_sender_missed_the_flag_is_still_found, Peers) {
  near.receive(0, 8);
  BOOST_REQUIRE(near_host.worker->arm());
  channel.theirs().resting = 0;
  far.post(Opcode::send, far_host.segment(0, 8));
  BOOST_REQUIRE(!is_readable(near_host.worker->data_descriptor()));
  pollfd control{near_host.worker->control_descriptor(), POLLIN, 0};
  BOOST_REQUIRE(::poll(&control, 1, 20'000) == 1);
  near_host.worker->service_control();
  BOOST_TEST(near_host.completions.all.size() == 1U);
}

BOOST_AUTO_TEST_CASE(no_write_lands_after_its_region_is_freed) {
  constexpr std::uint32_t kSize = 1024 * 1024;
  for (int round = 0; round < 20; ++round) {
    Peers n(kSize, round % 2 == 1);
    std::memset(n.far_host.data(), 7, kSize);
    const Segment target = n.near_host.segment(0, kSize);
    std::atomic<int> writes = 0;
    std::thread writer([&] {
      for (; !n.far.down_orderly; ++writes) {
        n.far.post(Opcode::write, n.far_host.segment(0, kSize), target);
      }
    });
    while (writes < 3) std::this_thread::yield();
    n.near_host.region.reset();
    // From the end, to meet a copy that is still going.
    std::memset(n.near_host.data() + kSize - 64, static_cast<int>(kUntouched), 64);
    std::memset(n.near_host.data(), static_cast<int>(kUntouched), kSize - 64);
    writer.join();
    BOOST_TEST(n.near_host.untouched());
    BOOST_TEST(n.far_host.completions.all.back().status == DAT_DTO_ERR_REMOTE_ACCESS);
  }
}

BOOST_FIXTURE_TEST_CASE(a_visit_by_a_thread_that_is_gone_is_cancelled_not_awaited, Peers) {
  pid_t gone = 0;
  std::thread([&gone] { gone = ::gettid(); }).join();
  soft::AccessHazard& visit = channel.ours().hazard;
  // A real access, so that the connection is watched.
  far.post(Opcode::write, far_host.segment(0, 8), near_host.segment(0, 8));
  visit.vectors[0] = {near_host.data(), 8};
  visit.state = std::uint64_t{static_cast<std::uint32_t>(gone)}
                    << soft::AccessHazard::kThreadShift |
                near_host.key;
  const auto start = std::chrono::steady_clock::now();
  near_host.region.reset();
  // The alternative is the whole of the peer timeout.
  BOOST_TEST((std::chrono::steady_clock::now() - start < 2s));
  BOOST_TEST(visit.vectors[0].iov_len == 0U);
  visit.state = 0;
}

// A thread that ends unannounced is what the kernel sees of an exec, and the socket stays silent.
BOOST_FIXTURE_TEST_CASE(nothing_is_written_to_a_process_id_that_has_changed_hands, Peers) {
  std::thread([this] { near_host.device->on_thread_started(); }).join();
  far_host.data()[0] = std::byte{1};
  far.post(Opcode::write, far_host.segment(0, 8), near_host.segment(0, 8));
  BOOST_TEST(near_host.untouched());
  BOOST_REQUIRE(poll_until({&far_host}, [this] { return far.down_orderly.has_value(); }));
  BOOST_TEST(far_host.completions.all.at(0).status == DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(long_copies_are_exact_at_every_distance_within_a_page) {
  const Tuned tuned({.split_aliased_copies = true});
  constexpr std::uint32_t kPage = 4096;
  std::vector<std::byte> memory(std::size_t{8} * kPage);
  std::byte* source = memory.data();
  std::generate_n(source, 3 * kPage, [next = 0]() mutable { return std::byte(++next % 251 + 1); });
  for (const std::uint32_t distance : {0U, 1U, 16U, 31U, 32U}) {
    for (const std::uint32_t size : {2048U, 2049U, 4096U, 10'000U}) {
      std::byte* target = source + std::size_t{4} * kPage + distance;
      std::fill(target, memory.data() + memory.size(), std::byte{});
      soft::copy_long(target, source, size);
      BOOST_TEST((std::memcmp(target, source, size) == 0 && target[size] == std::byte{}));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_neighbour_that_closes_in_mid_frame_has_disconnected) {
  constexpr std::uint32_t kSize = 4 * soft::Ring::kCapacity;
  Peers n(kSize);
  n.channel.theirs().can_attach = 0;
  n.far_host.data()[0] = std::byte{1};
  n.near.receive(0, kSize);
  n.far.post(Opcode::send, n.far_host.segment(0, kSize));
  n.far->shut_down();
  BOOST_REQUIRE(n.until([&] { return n.near.down_orderly.has_value(); }));
  BOOST_TEST(*n.near.down_orderly);
  BOOST_TEST((n.near_host.data()[0] == std::byte{1}));
  BOOST_REQUIRE(n.near_host.completions.all.size() == 1U);
  BOOST_TEST(n.near_host.completions.all[0].status == DAT_DTO_ERR_FLUSHED);
}

// A page that was not reserved would raise SIGBUS at its first use.
BOOST_AUTO_TEST_CASE(shared_memory_that_cannot_be_had_is_refused_or_done_without,
                     *boost::unit_test::precondition(without_sanitizer)) {
  BOOST_TEST(status_in_child([](Peers& n) {
               filter_calls({SYS_fallocate}, SECCOMP_RET_ERRNO | ENOSPC);
               try {
                 n.near_host.device->allocate(4096);
                 return false;
               } catch (const dapple::Error& error) {
                 return DAT_GET_TYPE(error.code()) == DAT_INSUFFICIENT_RESOURCES;
               }
             }) == 0);
  BOOST_TEST(status_in_child([](Peers& n) {
               constexpr std::uint32_t kSize = 200'000;
               constexpr std::uint32_t kQuiet = soft::Ring::kQuietSize;
               filter_calls({SYS_madvise}, SECCOMP_RET_ERRNO | ENOMEM);
               n.channel.theirs().can_attach = 0;
               std::memset(n.far_host.data(), 7, kSize);
               n.near.receive(0, kSize);
               n.far.post(Opcode::send, n.far_host.segment(0, kSize));
               const std::byte* ring = n.channel.outbound();
               return n.until([&] { return !n.near_host.completions.all.empty(); }) &&
                      std::memcmp(n.near_host.data(), n.far_host.data(), kSize) == 0 &&
                      std::all_of(ring + kQuiet, ring + soft::Ring::kCapacity,
                                  [](std::byte byte) { return byte == std::byte{}; });
             }) == 0);
}

BOOST_AUTO_TEST_CASE(a_corrupt_ring_breaks_its_own_connection_only) {
  std::mt19937 random(5);
  for (int round = 0; round < 100; ++round) {
    Peers n(4096);
    Pair other_near(n.near_host);
    Pair other_far(n.far_host);
    connect(other_near, other_far);
    n.near.receive(0, 64);
    std::byte* ring = n.channel.outbound();
    std::generate_n(ring, 256, [&random] { return static_cast<std::byte>(random()); });
    const std::uint64_t size = round % 2 == 0 ? random() % 200 : random();
    soft::Ring::word_at(ring) = size << 32 | soft::Ring::kFirstNumber;

    BOOST_REQUIRE(n.until([&] { return n.near.down_orderly && n.far.down_orderly; }));
    BOOST_TEST(!*n.near.down_orderly);
    BOOST_TEST(n.near_host.untouched());
    n.far_host.data()[0] = std::byte{1};
    other_near.receive(0, 1);
    other_far.post(Opcode::send, n.far_host.segment(0, 1));
    BOOST_TEST(n.until([&] { return n.near_host.data()[0] == std::byte{1}; }));
  }
}

BOOST_FIXTURE_TEST_CASE(an_acknowledgement_of_nothing_breaks_the_connection, Peers) {
  near.post(Opcode::send, near_host.segment(0, 8));
  channel.ours().done = 2;
  BOOST_REQUIRE(poll_until({&near_host}, [this] { return near.down_orderly.has_value(); }));
  BOOST_TEST(near_host.completions.all.at(0).status == DAT_DTO_ERR_BAD_RESPONSE);
}

BOOST_AUTO_TEST_CASE(only_the_named_shared_file_is_opened) {
  const Descriptor file = soft::create_shared_file("one", 4096);
  BOOST_CHECK_NO_THROW(soft::open_shared_file(::getpid(), file.get(), "one", 4096));
  BOOST_CHECK_THROW(soft::open_shared_file(::getpid(), file.get(), "two", 4096), dapple::Error);
  BOOST_CHECK_THROW(soft::open_shared_file(::getpid(), file.get(), "one", 8192), dapple::Error);
  BOOST_TEST(::ftruncate(file.get(), 0) == -1);
  struct stat status {};
  BOOST_REQUIRE(::fstat(file.get(), &status) == 0);
  BOOST_TEST((status.st_mode & (S_IRWXG | S_IRWXO)) == 0U);
}

BOOST_AUTO_TEST_CASE(another_users_shared_file_is_refused_even_to_root,
                     *boost::unit_test::precondition(as_root)) {
  const Descriptor file = soft::create_shared_file("one", 4096);
  BOOST_REQUIRE(::fchown(file.get(), 65'534, 65'534) == 0);
  BOOST_CHECK_THROW(soft::open_shared_file(::getpid(), file.get(), "one", 4096), dapple::Error);
}

BOOST_AUTO_TEST_SUITE_END()
