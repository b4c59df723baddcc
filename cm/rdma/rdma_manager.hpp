// The manager on rdma_cm. rdma_manager.cpp has its thread and what both roles share, active.cpp the
// requester's part and passive.cpp the acceptor's.
//
//   requester:  resolving --> connecting --------------------+
//                   ^             | nobody listens           +--> established --> disconnecting
//                   +-- pausing <-+                          |
//   acceptor:   queued --> offered --> accepted -------------+
//
// The sink may call back into the manager, so nothing found before a call to the sink is used after
// it. Identifiers carry a number as their context, so the events of a forgotten one find nothing.
#pragma once

#include <boost/circular_buffer.hpp>
#include <boost/container/static_vector.hpp>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/log.hpp"
#include "cm/rdma/open.hpp"
#include "cm/rdma/protocol.hpp"
#include "cm/rdma/queue_pair.hpp"

namespace dapple::cm {

class RdmaManager final : public Manager {
 public:
  RdmaManager(RdmaOptions options, Sink& sink);
  RdmaManager(const RdmaManager&) = delete;
  RdmaManager& operator=(const RdmaManager&) = delete;
  ~RdmaManager() override;

  [[nodiscard]] std::size_t max_private_data() const override { return ofa::kMaxPrivateData; }
  ListenerId listen(Service service) override;
  void stop_listening(ListenerId listener) noexcept override;
  void resume(ListenerId listener) noexcept override;
  ConnectionId connect(QueuePair& queue_pair, const Address& peer, Service service,
                       PrivateData private_data,
                       std::optional<std::chrono::microseconds> timeout) override;
  void accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) override;
  void reject(ConnectionId request, PrivateData private_data) override;
  void close(ConnectionId connection) noexcept override;
  void catch_up() noexcept override;

 private:
  using Clock = std::chrono::steady_clock;
  using Bytes = boost::container::static_vector<std::byte, kMaxPrivateData>;
  using Unlinks = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
  using Uncounted = boost::intrusive::constant_time_size<false>;

  enum class State : std::uint8_t {
    resolving,
    connecting,
    pausing,
    queued,
    offered,
    accepted,
    established,
    disconnecting,  // the sink has forgotten it, and the kernel repeats the request until answered
  };

  // A copy, since an identifier cannot be destroyed while one of its events is out.
  struct Event {
    rdma_cm_event_type type = RDMA_CM_EVENT_TIMEWAIT_EXIT;
    int status = 0;
    ConnectionId connection = ConnectionId::none;
    rdma_conn_param terms{};  // its pointer is not valid
    Bytes private_data;
    ListenerId listener = ListenerId::none;  // these two are a request's
    CmOwned<rdma_cm_id> id;

    [[nodiscard]] PrivateData data() const { return {private_data.data(), private_data.size()}; }
  };

  struct Outcome {
    Ending ending = Ending::refused;
    std::string_view cause;
    int error_number = 0;
    Topic topic = Topic::warning;
    bool answered = false;
    PrivateData private_data = {};
  };

  // It is in the timers, and in a listener's queue or the list of calls.
  struct Connection : boost::intrusive::set_base_hook<Unlinks>,
                      boost::intrusive::list_base_hook<Unlinks> {
    ConnectionId number = ConnectionId::none;
    State state = State::resolving;
    Service service;
    Path path;
    Bytes request_data;
    rdma_conn_param request{};  // an acceptor's, as its event gave it
    QueuePair* queue_pair = nullptr;
    CmOwned<rdma_cm_id> id;
    std::unique_ptr<ConnectCall> call;
    Clock::time_point alarm;
    Clock::time_point began;
    Clock::time_point expiry;  // of the consumer's timeout
    Clock::duration pause{};
    bool was_refused = false;  // some attempt found nobody listening

    [[nodiscard]] PrivateData data() const { return {request_data.data(), request_data.size()}; }
    void leave_list() { list_base_hook::unlink(); }
    void cancel_alarm() { set_base_hook::unlink(); }
    bool operator<(const Connection& other) const { return alarm < other.alarm; }
  };
  using ConnectionList = boost::intrusive::list<Connection, Uncounted>;

  struct Listener {
    Service service;
    CmOwned<rdma_cm_id> id;
    ConnectionList queued;
  };

  // Keeps posts and polls out of a queue pair.
  class Held {
   public:
    explicit Held(QueuePair& queue_pair) : queue_pair_(queue_pair) { queue_pair.hold_data_path(); }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() { queue_pair_.release_data_path(); }
    RdmaQueuePair* operator->() const { return queue_pair_.for_rdma_cm(); }

   private:
    QueuePair& queue_pair_;
  };

  // rdma_manager.cpp
  void require_own_address() const;
  void run() noexcept;
  void sleep(Clock::time_point until) const noexcept;
  void read_events() noexcept;
  void dispatch(Event& event) noexcept;
  template <typename Step>
  void guarded(ConnectionId number, Step step) noexcept;
  Connection* find(ConnectionId number) noexcept;
  [[nodiscard]] CmOwned<rdma_cm_id> make_id(std::uint64_t number) const;
  void set_alarm(Connection& connection, Clock::time_point when) noexcept;
  void ring_alarms() noexcept;
  [[nodiscard]] rdma_conn_param offer_of(QueuePair& queue_pair, PrivateData private_data) const;
  static void bring_up(Connection& connection);
  static std::system_error answer_failure(const char* action);
  void establish(Connection& connection, PrivateData private_data);
  void on_established_event(Connection& connection, const Event& event);
  void finish(Connection& connection, const Outcome& outcome) noexcept;
  void discard(Connection& connection) noexcept;
  static void log_outcome(const Connection& connection, const Outcome& outcome) noexcept;

  // active.cpp
  void resolve(Connection& connection);
  void on_requester_event(Connection& connection, const Event& event);
  void send_request(Connection& connection);
  void collect_calls() noexcept;
  void on_connect_failed(Connection& connection, int error);
  void on_accepted(Connection& connection, const Event& event);
  void on_rejected(Connection& connection, const Event& event);
  void retry(Connection& connection, Clock::duration limit, const Outcome& otherwise);
  void on_requester_alarm(Connection& connection);

  // passive.cpp
  void on_request(Event& event);
  void offer_queued(ListenerId id) noexcept;
  void offer_to_resumed() noexcept;
  void on_acceptor_event(Connection& connection, const Event& event);
  Connection& unanswered(ConnectionId request);

  RdmaOptions options_;
  Sink& sink_;
  Doorbell bell_;
  CmOwned<rdma_event_channel> channel_;
  std::uint64_t last_number_ = 0;
  boost::circular_buffer<Event> events_;  // read, and not yet acted on
  boost::intrusive::multiset<Connection, Uncounted> alarms_;
  ConnectionList in_call_;
  std::map<ListenerId, Listener> listeners_;
  std::unordered_map<ConnectionId, Connection> connections_;
  bool any_resumed_ = false;
  std::atomic<bool> stopping_{false};
  std::optional<Thread> thread_;
};

// Runs a step on the manager's thread. Whatever it throws ends that one connection.
template <typename Step>
void RdmaManager::guarded(ConnectionId number, Step step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    Connection* connection = find(number);
    if (connection == nullptr) return log(Topic::error, "refused a request: ", error.what());
    finish(*connection,
           {.ending = Ending::local_error, .cause = error.what(), .topic = Topic::error});
  }
}

}  // namespace dapple::cm
