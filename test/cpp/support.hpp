// What the tests of the C++ API share. They open the default adapter, which DAPL_DEVICE chooses.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/test/unit_test.hpp>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <dapple/dapple.hpp>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "support/process.hpp"
#include "support/skips.hpp"

namespace dapple::test {

namespace asio = boost::asio;
namespace errc = boost::system::errc;
using boost::system::error_code;
using namespace std::chrono_literals;

// Checks an error_code against a code or a condition.
#define CHECK_ERROR(code, expected)                                                              \
  do {                                                                                           \
    const boost::system::error_code found_ = (code);                                             \
    BOOST_CHECK_MESSAGE(found_ == (expected), #code " is not " #expected ": " << found_.what()); \
  } while (false)

inline std::size_t setting(const char* name, std::size_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoul(text);
}

inline std::vector<std::byte> random_bytes(std::size_t size, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// For a condition that changes while no context runs.
inline void await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) BOOST_FAIL("it did not happen");
    std::this_thread::sleep_for(1ms);
  }
}

// What a handler was called with. One handler type for all keeps the tests quick to compile.
template <class Value = std::size_t>
struct Outcome {
  struct Handler {
    void operator()(const error_code& code, Value result = {}) const {
      ++outcome->calls;
      outcome->error = code;
      outcome->value = std::move(result);
    }
    Outcome* outcome;
  };

  // Connected to `signal`.
  auto handler() { return asio::bind_cancellation_slot(signal.slot(), Handler{this}); }

  int calls = 0;
  error_code error;
  Value value{};
  asio::cancellation_signal signal;
};

// Two adapters on one context, as two programs would have.
struct TwoAdapters {
  // Runs until no work is left, which also shows that finished operations leave none behind.
  void run() {
    io.restart();
    io.run_for(60s);
    BOOST_REQUIRE_MESSAGE(io.stopped(), "operations are still outstanding");
  }

  void run_until(const std::function<bool()>& done) {
    io.restart();
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (!done() && io.run_one_until(deadline) != 0) {
    }
    BOOST_REQUIRE(done());
  }

  // Long enough for waiting operations to stop spinning and sleep.
  void run_briefly() {
    io.restart();
    io.run_for(50ms);
  }

  [[nodiscard]] bool has(const char* attribute) const {
    return near.attribute(attribute) == "TRUE";
  }

  asio::io_context io;
  Adapter near{io};
  Adapter far{io};
};

// A test's precondition: the adapter has a feature.
struct Needs {
  boost::test_tools::assertion_result operator()(boost::unit_test::test_unit_id /*test*/) const {
    asio::io_context io;
    boost::test_tools::assertion_result result(Adapter(io).attribute(attribute) == "TRUE");
    result.message() << "the adapter lacks " << attribute;
    return result;
  }
  const char* attribute;
};

inline boost::unit_test::decorator::precondition needs_fork() {
  return skip_unless([] { return !kThreadSanitizer; },
                     "ThreadSanitizer cannot follow the threads of a forked child");
}

// A server in a process of its own. Start it before opening any adapter.
class Child {
 public:
  using Announce = std::function<void(const Endpoint&)>;

  explicit Child(const std::function<void(const Announce&)>& serve) {
    int ends[2];
    BOOST_REQUIRE(::pipe(ends) == 0);
    pid_ = ::fork();
    BOOST_REQUIRE(pid_ >= 0);
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      try {
        serve([&](const Endpoint& where) {
          if (::write(ends[1], &where, sizeof where) < 0) ::_exit(1);
        });
      } catch (...) {
        ::_exit(1);
      }
      ::_exit(0);
    }
    ::close(ends[1]);
    const ssize_t size = ::read(ends[0], &endpoint_, sizeof endpoint_);
    ::close(ends[0]);
    BOOST_REQUIRE(size > 0);
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    wait();
  }

  int wait() {
    int status = -1;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

 private:
  pid_t pid_ = 0;
  Endpoint endpoint_;
};

}  // namespace dapple::test
