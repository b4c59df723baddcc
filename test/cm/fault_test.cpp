// Fails the Nth allocation or system call of two managers, for every N, through start-up, listen,
// connect, accept and disconnect.
#include <sys/epoll.h>
#include <unistd.h>

#include <thread>

#include "fixture.hpp"

namespace {

std::atomic<long> calls_left = -1;

bool fails_now() {
  if (calls_left < 0 || calls_left-- != 0) return false;
  errno = ENOMEM;
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define FAILABLE(result, name, on_failure, parameters, arguments) \
  extern "C" result __real_##name parameters;                     \
  extern "C" result __wrap_##name parameters {                    \
    return fails_now() ? on_failure : __real_##name arguments;    \
  }

FAILABLE(void*, _Znwm, throw std::bad_alloc(), (std::size_t a), (a))
FAILABLE(int, socket, -1, (int a, int b, int c), (a, b, c))
FAILABLE(int, setsockopt, -1, (int a, int b, int c, const void* d, socklen_t e), (a, b, c, d, e))
FAILABLE(int, getsockname, -1, (int a, sockaddr* b, socklen_t* c), (a, b, c))
FAILABLE(int, bind, -1, (int a, const sockaddr* b, socklen_t c), (a, b, c))
FAILABLE(int, listen, -1, (int a, int b), (a, b))
FAILABLE(int, accept4, -1, (int a, sockaddr* b, socklen_t* c, int d), (a, b, c, d))
FAILABLE(int, connect, -1, (int a, const sockaddr* b, socklen_t c), (a, b, c))
FAILABLE(ssize_t, send, -1, (int a, const void* b, std::size_t c, int d), (a, b, c, d))
FAILABLE(ssize_t, recv, -1, (int a, void* b, std::size_t c, int d), (a, b, c, d))
FAILABLE(int, ioctl, -1, (int a, unsigned long b, void* c), (a, b, c))

// Only adding a descriptor takes memory in the kernel.
extern "C" int __real_epoll_ctl(int, int, int, epoll_event*);
extern "C" int __wrap_epoll_ctl(int set, int operation, int descriptor, epoll_event* event) {
  if (operation == EPOLL_CTL_ADD && fails_now()) return -1;
  return __real_epoll_ctl(set, operation, descriptor, event);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

namespace dapple::cm::test {
namespace {

// A sink and queue pair that never allocate for themselves. It accepts every request.
class Side final : public Sink, public QueuePair {
 public:
  explicit Side(QpType type) : type_(type) {}
  ~Side() override { manager.reset(); }

  void start() { manager = make_socket_manager({loopback()}, *this); }
  // Whether no connection that this side has heard of is in mid-handshake.
  bool is_settled() { return pending == 0; }
  bool is_idle() { return pending == 0 && live == 0; }

  void lock() noexcept override { mutex_.lock(); }
  void unlock() noexcept override { mutex_.unlock(); }
  Admission on_request(const Request& request) noexcept override {
    try {
      manager->accept(request.connection, *this, {});
      ++pending;
    } catch (const std::exception&) {
      // The request has been refused.
    }
    return Admission::taken;
  }
  void on_established(Established event) noexcept override {
    ++established;
    if (!event.address_handle) ++live;
    --pending;
  }
  void on_ended(const Ended& ended) noexcept override {
    --(ended.reason == Ending::disconnected || ended.reason == Ending::broken ? live : pending);
  }

  [[nodiscard]] QpInfo info() const override { return {.type = type_}; }
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return 0; }
  void to_init() override {}
  void to_rtr(const Path& /*path*/) override {}
  void to_rts(const Path& /*path*/) override {}
  std::unique_ptr<AddressHandle> create_address_handle(const QpInfo& /*remote*/,
                                                       const Address& /*address*/) override {
    return std::make_unique<AddressHandle>();
  }

  std::unique_ptr<Manager> manager;
  std::atomic<int> pending = 0;
  std::atomic<int> live = 0;
  std::atomic<int> established = 0;

 private:
  std::mutex mutex_;
  QpType type_;
};

template <typename Condition>
void require_soon(Condition condition) {
  for (auto waited = 0ms; !condition(); ++waited) {
    if (waited > kPatience) {
      calls_left = -1;
      BOOST_FAIL("a connection neither came up nor ended");
    }
    std::this_thread::sleep_for(1ms);
  }
}

// Repeats a call that a fault made throw. There is only one fault, so the second must work.
template <typename Action>
auto insist(Action action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
  } catch (const std::runtime_error&) {
  }
  return action();
}

int lowest_free_descriptor() {
  const int descriptor = ::dup(STDERR_FILENO);
  ::close(descriptor);
  return descriptor;
}

// The client starts first, so that a retry, and with it the timer, is on the path.
void run_cycle(Side& server, Side& client, Qualifier qualifier, ListenerId& listener) {
  const int free_before = lowest_free_descriptor();
  bool again = false;
  const ConnectionId id = insist([&] {
    const std::lock_guard guard(client);
    if (std::exchange(again, true)) {
      BOOST_TEST(lowest_free_descriptor() == free_before, "a connect that failed kept its socket");
    }
    const ConnectionId made = client.manager->connect(client, loopback(), {qualifier}, {}, {});
    ++client.pending;
    return made;
  });
  if (listener == ListenerId::none) {
    listener = insist([&] {
      const std::lock_guard guard(server);
      return server.manager->listen({qualifier});
    });
  }
  require_soon([&] { return client.is_settled() && server.is_settled(); });
  {
    const std::lock_guard guard(client);
    client.manager->close(id);
    client.live = 0;
  }
  require_soon([&] { return server.is_idle(); });
}

}  // namespace

BOOST_AUTO_TEST_CASE(any_one_failure_ends_at_most_one_connection) {
  const Qualifier qualifier = free_qualifier();
  const std::size_t descriptors = open_descriptors();
  for (const QpType type : {QpType::rc, QpType::ud}) {
    long nth = 0;
    // The threads interleave differently each time, so stop only after several runs with no fault.
    for (int clean_runs = 0; clean_runs < 5; ++nth) {
      BOOST_TEST_CONTEXT("failing call " << nth) {
        Side server(type);
        Side client(type);
        ListenerId listener = ListenerId::none;
        calls_left = nth;
        insist([&] { server.start(); });
        insist([&] { client.start(); });
        run_cycle(server, client, qualifier, listener);
        clean_runs += calls_left.exchange(-1) >= 0 ? 1 : 0;

        const int before = client.established;
        run_cycle(server, client, qualifier, listener);
        BOOST_TEST(client.established == before + 1);
      }
      BOOST_REQUIRE(open_descriptors() == descriptors);
    }
    BOOST_TEST_MESSAGE("calls made to fail: " << nth);
    BOOST_TEST(nth > 50);
  }
}

}  // namespace dapple::cm::test
