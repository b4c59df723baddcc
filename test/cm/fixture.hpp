// A manager with a recording sink, and a scripted peer on a plain socket. Where the system allows
// it, the test program runs in a network namespace of its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "base/log.hpp"
#include "cm/socket/limits.hpp"
#include "samples.hpp"
#include "support/skips.hpp"

namespace dapple::cm::test {

using namespace std::chrono_literals;
using Timeout = std::optional<std::chrono::microseconds>;

inline constexpr std::chrono::seconds kPatience{25};

Address address_of(const std::string& host);
inline Address loopback() { return address_of("127.0.0.1"); }
inline std::uint16_t port_of(Qualifier qualifier) {
  return static_cast<std::uint16_t>(qualifier + 1000);
}
// A new one each time, whose port is free and is not an ephemeral one.
Qualifier free_qualifier();
std::size_t open_descriptors();
bool eventually(const std::function<bool()>& condition);
bool has_own_network();
// Decorators that skip a case, and say why.
boost::unit_test::decorator::precondition needs_own_network();
boost::unit_test::decorator::precondition needs_socket_filters();

struct Event {
  enum class Kind : std::uint8_t { request, established, ended };
  Kind kind = Kind::request;
  ConnectionId connection = ConnectionId::none;
  std::string data;
  Request request;
  Established established;
  Ended ended;
};

class Node final : public Sink {
 public:
  explicit Node(const Limits& limits = {}, const Options& options = {loopback()});
  ~Node();

  // Runs `action` under the lock. The sink must hear nothing meanwhile.
  template <typename Action>
  auto call(Action action) {
    const std::lock_guard guard(*this);
    const InsideMethod inside(*this);
    return action(*manager);
  }
  ListenerId listen(Qualifier qualifier, bool is_port = false);
  ConnectionId connect(QueuePair& queue_pair, Qualifier qualifier, const std::string& data = "",
                       Timeout timeout = std::nullopt);
  void accept(ConnectionId request, QueuePair& queue_pair, const std::string& data = "");
  void reject(ConnectionId request, const std::string& data = "");
  void close(ConnectionId connection);
  void admit_with(std::function<Admission(const Request&)> policy);

  Event any();
  // Each waits for the next event, and fails the test if it is of another kind.
  Event request() { return next(Event::Kind::request); }
  Event established() { return next(Event::Kind::established); }
  Event ended(Ending reason);
  bool stays_quiet(std::chrono::milliseconds time = 100ms);
  // All lines so far of this topic.
  std::string logged(Topic topic);

  void lock() noexcept override;
  void unlock() noexcept override;

  // Takes a line that the manager logged while it held this node's lock.
  void record(Topic topic, std::string_view line);

  Address peer = loopback();  // where connect() goes
  std::atomic<bool> keeps_traces = true;
  std::unique_ptr<Manager> manager;

 private:
  struct InsideMethod {
    explicit InsideMethod(Node& owner) : node(owner) { node.inside_method_ = true; }
    ~InsideMethod() { node.inside_method_ = false; }
    Node& node;
  };

  Admission on_request(const Request& request) noexcept override;
  void on_established(Established established) noexcept override;
  void on_ended(const Ended& ended) noexcept override;
  void push(Event event);
  Event next(Event::Kind kind);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_;
  std::map<Topic, std::string> lines_;
  std::function<Admission(const Request&)> policy_;
  bool inside_method_ = false;
  int calls_inside_methods_ = 0;
};

// A blocking TCP socket on 127.0.0.1.
class RawSocket {
 public:
  explicit RawSocket(int descriptor);
  RawSocket(RawSocket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~RawSocket() { close(); }

  static RawSocket listening(std::uint16_t port);
  static RawSocket connected(std::uint16_t port);
  [[nodiscard]] RawSocket accept() const;

  void send(const std::string& data) const;
  // Fewer bytes come only at the end of the stream.
  [[nodiscard]] std::string receive(std::size_t size) const;
  [[nodiscard]] std::string receive_all() const { return receive(4096); }
  [[nodiscard]] bool is_readable(std::chrono::milliseconds wait = 0ms) const;
  [[nodiscard]] std::uint16_t local_port() const;
  [[nodiscard]] int descriptor() const { return descriptor_; }
  // Drops every packet from now on, as a dead host does. False if that is not allowed.
  [[nodiscard]] bool fall_silent() const;
  void close();
  void reset();

 private:
  int descriptor_;
};

// Two managers, one listening.
struct Pair {
  explicit Pair(const Limits& limits = {}) : server(limits), client(limits) {}

  struct Ids {
    ConnectionId client;
    ConnectionId server;
  };
  Ids establish();

  RecordingQueuePair server_qp{1};
  RecordingQueuePair client_qp{2};
  Node server;
  Node client;
  Qualifier qualifier = free_qualifier();
  ListenerId listener = server.listen(qualifier);
};

}  // namespace dapple::cm::test
