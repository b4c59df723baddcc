#include <fcntl.h>
#include <sys/resource.h>

#include <array>
#include <climits>
#include <csignal>

#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "base/signals_blocked.hpp"
#include "base/sigpipe_guard.hpp"
#include "helpers.hpp"

namespace dapple::unit {

BOOST_AUTO_TEST_SUITE(diagnostics)

BOOST_AUTO_TEST_CASE(a_diagnostic_is_one_line_of_plain_text) {
  CapturedStderr output;
  log(Topic::error, "\u00E9\u20AC\u009B");
  BOOST_TEST(output.take().ends_with("\u00E9\u20AC\xC2\\x9b\n"));
  log(Topic::error, "peer said ", "a\nb\x1b[2J\x9b%n", ' ', 7);
  const std::string line = output.take();
  BOOST_TEST(line.starts_with("dapple["));
  BOOST_TEST(line.substr(line.find(':')) ==
             ":" + std::to_string(::getpid()) + "]: peer said a\\x0ab\\x1b[2J\\x9b%n 7\n");

  log(Topic::error, std::string(100'000, '\n'));
  const std::string cut = output.take();
  BOOST_TEST(cut.size() <= PIPE_BUF);
  BOOST_TEST(cut.ends_with("\\x0a...\n"));
}

BOOST_AUTO_TEST_CASE(errors_and_warnings_are_on_by_default) {
  configure_log();
  BOOST_TEST(log_enabled(Topic::error));
  BOOST_TEST(log_enabled(Topic::warning));
  BOOST_TEST(!log_enabled(Topic::cm));
}

BOOST_AUTO_TEST_CASE(the_two_masks_combine) {
  const ScopedVariable type("DAPL_DBG_TYPE", "0x8");
  const ScopedVariable level("DAPL_DBG_LEVEL", "020");
  CapturedStderr output;
  log(Topic::error, "hidden");
  BOOST_TEST(output.take() == "");
  log(Topic::cm, "shown");
  check_mentions(output.take(), "shown");
  BOOST_TEST(log_enabled(Topic::ep));
}

BOOST_AUTO_TEST_CASE(stderr_can_be_turned_off) {
  const ScopedVariable targets("DAPL_DBG_DEST", "0");
  CapturedStderr output;
  log(Topic::error, "hidden");
  BOOST_TEST(output.take() == "");
}

BOOST_AUTO_TEST_CASE(a_bad_log_variable_can_still_be_reported) {
  const ScopedVariable type("DAPL_DBG_TYPE", "0");
  const ScopedVariable targets("DAPL_DBG_DEST", "file");
  check_mentions(refusal(DAT_INVALID_PARAMETER, configure_log), "DAPL_DBG_DEST=file");
  BOOST_TEST(log_enabled(Topic::error));
}

BOOST_AUTO_TEST_CASE(low_memory_is_reported_on_request) {
  const ScopedVariable type("DAPL_DBG_TYPE", "0x800000");
  for (const char* percent : {"0", "100"}) {
    const ScopedVariable threshold("DAPL_DBG_SYS_MEM", percent);
    CapturedStderr output;
    log_if_memory_low();
    BOOST_TEST(output.take().empty() == (percent[0] == '0'));
  }
}

BOOST_AUTO_TEST_CASE(a_closed_stderr_raises_no_signal_and_keeps_errno) {
  const auto previous = std::signal(SIGPIPE, SIG_DFL);
  CapturedStderr output;
  output.close_reader();
  errno = EDOM;
  log_line(Topic::error, "nobody reads this");
  const int error_number = errno;
  BOOST_TEST(error_number == EDOM);
  sigset_t blocked;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  BOOST_TEST(sigismember(&blocked, SIGPIPE) == 0);
  std::signal(SIGPIPE, previous);
}

BOOST_AUTO_TEST_CASE(the_sigpipe_guard_keeps_the_programs_own_pending_signal) {
  const SignalsBlocked blocked;
  const auto take_sigpipe = [] {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGPIPE);
    const timespec no_wait{};
    return ::sigtimedwait(&wanted, nullptr, &no_wait) == SIGPIPE;
  };
  for (const bool was_pending : {false, true}) {
    if (was_pending) std::raise(SIGPIPE);
    {
      const SigpipeGuard guard;
      std::raise(SIGPIPE);
    }
    BOOST_TEST(take_sigpipe() == was_pending);
  }
}

BOOST_AUTO_TEST_CASE(a_mask_of_minus_one_sets_every_bit) {
  const ScopedVariable type("DAPL_DBG_TYPE", "-1");
  configure_log();
  BOOST_TEST((log_enabled(Topic::error) && log_enabled(Topic::memory)));
}

BOOST_AUTO_TEST_CASE(running_out_names_the_limit_and_the_remedy) {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  struct Shortage {
    int error_number;
    std::string limit;
    const char* remedy;
  };
  for (const Shortage& shortage :
       {Shortage{EMFILE, "RLIMIT_NOFILE is " + std::to_string(descriptors.rlim_cur), "ulimit -n"},
        {ENFILE, "fs.file-max is ", "raise it"},
        {ENOMEM, "RLIMIT_MEMLOCK is ", "ulimit -l"},
        {ENOSPC, "shared memory", "free memory"},
        {EFBIG, "RLIMIT_FSIZE is ", "ulimit -f"},
        {EAGAIN, "RLIMIT_NPROC is ", "ulimit -u"},
        {ENOBUFS, "net.core.wmem_max", "net.ipv4.tcp_mem"}}) {
    const Error error = system_failure("making it", shortage.error_number, DAT_RESOURCE_TEP);
    BOOST_TEST(error.code() == failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP));
    check_mentions(error.what(), "making it: ");
    check_mentions(error.what(), shortage.limit);
    check_mentions(error.what(), shortage.remedy);
  }
  const Error other = system_failure("making it", EINVAL);
  BOOST_TEST(other.code() == failure(DAT_INTERNAL_ERROR));
  BOOST_TEST(other.what() == std::string("making it: Invalid argument"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::unit
