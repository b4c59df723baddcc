#include "fixture.hpp"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include <cstdarg>
#include <filesystem>
#include <thread>

namespace dapple::cm::test {
namespace {

bool own_network = false;
thread_local Node* locked_node = nullptr;

struct LogToSyslog {
  LogToSyslog() {
    ::setenv("DAPL_DBG_TYPE", "0xb", 1);
    ::setenv("DAPL_DBG_DEST", "2", 1);
    configure_log();
  }
};
BOOST_TEST_GLOBAL_FIXTURE(LogToSyslog);

void record_syslog(int priority, const char* format, va_list arguments) {
  std::array<char, 4096> buffer{};
  std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
  const std::string_view line = buffer.data();
  const Topic lesser = priority == LOG_WARNING ? Topic::warning : Topic::cm;
  if (locked_node == nullptr) return;
  locked_node->record(priority == LOG_ERR ? Topic::error : lesser, line.substr(line.find(' ') + 1));
}

struct PrivateNetwork {
  PrivateNetwork() {
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);

    own_network = ::unshare(CLONE_NEWNET) == 0 || ::unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
    if (!own_network) return;
    const int control = ::socket(AF_INET, SOCK_DGRAM, 0);
    ifreq request{.ifr_ifrn = {"lo"}};
    request.ifr_flags = IFF_UP;
    if (::ioctl(control, SIOCSIFFLAGS, &request) != 0) throw std::runtime_error("lo stays down");
    ::close(control);
  }
};
BOOST_TEST_GLOBAL_FIXTURE(PrivateNetwork);

void set_flag(int descriptor, int level, int name) {
  const int on = 1;
  ::setsockopt(descriptor, level, name, &on, sizeof on);
}

}  // namespace

// The linker sends the logger's calls here: the second, if the build is fortified.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" void __wrap_syslog(int priority, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record_syslog(priority, format, arguments);
  va_end(arguments);
}

extern "C" void __wrap___syslog_chk(int priority, int /*flag*/, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record_syslog(priority, format, arguments);
  va_end(arguments);
}
// NOLINTEND(bugprone-reserved-identifier)

bool has_own_network() { return own_network; }

boost::unit_test::decorator::precondition needs_own_network() {
  return dapple::test::skip_unless(has_own_network, "it needs a network namespace");
}

boost::unit_test::decorator::precondition needs_socket_filters() {
  return dapple::test::skip_unless(
      [] { return RawSocket(::socket(AF_INET, SOCK_STREAM, 0)).fall_silent(); },
      "it needs permission to filter a socket");
}

Address address_of(const std::string& host) {
  Address address;
  const bool is_v6 = contains(host, ":");
  address.any.sa_family = is_v6 ? AF_INET6 : AF_INET;
  void* field = is_v6 ? static_cast<void*>(&address.v6.sin6_addr) : &address.v4.sin_addr;
  if (::inet_pton(address.family(), host.c_str(), field) != 1) throw std::invalid_argument(host);
  return address;
}

Qualifier free_qualifier() {
  static Qualifier next = 10'000 + static_cast<Qualifier>(::getpid() % 20) * 1000;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const RawSocket probe(::socket(AF_INET, SOCK_STREAM, 0));
    const Address address = loopback().with_port(port_of(++next));
    if (::bind(probe.descriptor(), &address.any, address.size()) == 0) return next;
  }
  throw std::runtime_error("no free port");
}

std::size_t open_descriptors() {
  const std::filesystem::directory_iterator entries("/proc/self/fd");
  return static_cast<std::size_t>(std::distance(begin(entries), end(entries)));
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

Node::Node(const Limits& limits, const Options& options) {
  manager = make_socket_manager(options, *this, limits);
}

Node::~Node() {
  // A policy may still be running, and using the manager.
  admit_with(nullptr);
  if (manager) call([this](Manager& /*cm*/) { return std::move(manager); }).reset();
  BOOST_TEST(calls_inside_methods_ == 0);
}

ListenerId Node::listen(Qualifier qualifier, bool is_port) {
  return call([&](Manager& cm) { return cm.listen({qualifier, is_port}); });
}

ConnectionId Node::connect(QueuePair& queue_pair, Qualifier qualifier, const std::string& data,
                           Timeout timeout) {
  return call(
      [&](Manager& cm) { return cm.connect(queue_pair, peer, {qualifier}, bytes(data), timeout); });
}

void Node::accept(ConnectionId request, QueuePair& queue_pair, const std::string& data) {
  call([&](Manager& cm) { cm.accept(request, queue_pair, bytes(data)); });
}

void Node::reject(ConnectionId request, const std::string& data) {
  call([&](Manager& cm) { cm.reject(request, bytes(data)); });
}

void Node::close(ConnectionId connection) {
  call([&](Manager& cm) { cm.close(connection); });
}

void Node::admit_with(std::function<Admission(const Request&)> policy) {
  const std::lock_guard guard(mutex_);
  policy_ = std::move(policy);
}

Event Node::any() {
  std::unique_lock guard(mutex_);
  if (!changed_.wait_for(guard, kPatience, [this] { return !events_.empty(); })) {
    BOOST_FAIL("no event came; the log says:\n" << lines_[Topic::error] << lines_[Topic::warning]);
  }
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

Event Node::next(Event::Kind kind) {
  Event event = any();
  if (event.kind != kind) {
    BOOST_FAIL("event " << static_cast<int>(event.kind) << " came instead of "
                        << static_cast<int>(kind) << "; the log says:\n"
                        << logged(Topic::error) << logged(Topic::warning));
  }
  return event;
}

Event Node::ended(Ending reason) {
  Event event = next(Event::Kind::ended);
  BOOST_TEST(event.ended.reason == reason);
  return event;
}

bool Node::stays_quiet(std::chrono::milliseconds time) {
  std::unique_lock guard(mutex_);
  return !changed_.wait_for(guard, time, [this] { return !events_.empty(); });
}

std::string Node::logged(Topic topic) {
  const std::lock_guard guard(mutex_);
  return lines_[topic];
}

Admission Node::on_request(const Request& request) noexcept {
  const Admission admission = policy_ ? policy_(request) : Admission::taken;
  if (admission == Admission::taken) {
    push({Event::Kind::request, request.connection, text(request.private_data), request, {}, {}});
  }
  return admission;
}

void Node::on_established(Established established) noexcept {
  push({Event::Kind::established,
        established.connection,
        text(established.private_data),
        {},
        std::move(established),
        {}});
}

void Node::on_ended(const Ended& ended) noexcept {
  if (ended.reason == Ending::disconnected && manager) manager->catch_up();
  push({Event::Kind::ended, ended.connection, text(ended.private_data), {}, {}, ended});
}

void Node::lock() noexcept {
  mutex_.lock();
  locked_node = this;
}

void Node::unlock() noexcept {
  locked_node = nullptr;
  mutex_.unlock();
}

void Node::record(Topic topic, std::string_view line) {
  if (topic != Topic::cm || keeps_traces) lines_[topic].append(line).append("\n");
}

void Node::push(Event event) {
  calls_inside_methods_ += inside_method_ ? 1 : 0;
  events_.push_back(std::move(event));
  changed_.notify_all();
}

RawSocket::RawSocket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "test socket");
}

RawSocket RawSocket::listening(std::uint16_t port) {
  RawSocket socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  set_flag(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR);
  set_flag(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY);
  const Address address = loopback().with_port(port);
  BOOST_REQUIRE(::bind(socket.descriptor_, &address.any, address.size()) == 0);
  BOOST_REQUIRE(::listen(socket.descriptor_, 128) == 0);
  return socket;
}

RawSocket RawSocket::connected(std::uint16_t port) {
  RawSocket socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  set_flag(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY);
  const Address address = loopback().with_port(port);
  BOOST_REQUIRE(::connect(socket.descriptor_, &address.any, address.size()) == 0);
  return socket;
}

RawSocket RawSocket::accept() const {
  BOOST_REQUIRE(is_readable(kPatience));
  return RawSocket(::accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
}

void RawSocket::send(const std::string& data) const {
  BOOST_REQUIRE(::send(descriptor_, data.data(), data.size(), MSG_NOSIGNAL) ==
                static_cast<ssize_t>(data.size()));
}

std::string RawSocket::receive(std::size_t size) const {
  std::string data(size, '\0');
  std::size_t have = 0;
  while (have < size) {
    BOOST_REQUIRE_MESSAGE(is_readable(kPatience), "the manager neither sent more nor closed");
    const ssize_t count = ::recv(descriptor_, &data[have], size - have, 0);
    if (count <= 0) break;
    have += static_cast<std::size_t>(count);
  }
  return data.substr(0, have);
}

bool RawSocket::is_readable(std::chrono::milliseconds wait) const {
  pollfd entry{descriptor_, POLLIN, 0};
  return ::poll(&entry, 1, static_cast<int>(wait.count())) == 1;
}

std::uint16_t RawSocket::local_port() const {
  Address address;
  socklen_t size = sizeof address;
  ::getsockname(descriptor_, &address.any, &size);
  return address.port();
}

bool RawSocket::fall_silent() const {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &drop};
  return ::setsockopt(descriptor_, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0;
}

void RawSocket::close() {
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

void RawSocket::reset() {
  const linger at_once{1, 0};
  ::setsockopt(descriptor_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close();
}

Pair::Ids Pair::establish() {
  const ConnectionId outgoing = client.connect(client_qp, qualifier);
  const ConnectionId incoming = server.request().connection;
  server.accept(incoming, server_qp);
  BOOST_REQUIRE(client.established().connection == outgoing);
  BOOST_REQUIRE(server.established().connection == incoming);
  return {outgoing, incoming};
}

}  // namespace dapple::cm::test
