#include "cm/rdma/rdma_manager.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

#include "cm/socket/ports.hpp"
#include "cm/socket/socket.hpp"

namespace dapple::cm {
namespace {

constexpr std::size_t kEventBatch = 128;  // consumers get the lock between batches

std::uint64_t number_of(const rdma_cm_id& id) {
  return reinterpret_cast<std::uintptr_t>(id.context);
}

}  // namespace

RdmaManager::RdmaManager(RdmaOptions options, Sink& sink)
    : options_(std::move(options)), sink_(sink), events_(kEventBatch) {
  if (const std::string cause = options_.load_librdmacm(); !cause.empty()) {
    throw Error(failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED),
                "cm=rdma needs librdmacm (" + cause + "); install it");
  }
  channel_ = create_event_channel();
  require_own_address();
  thread_.emplace("dapple-cm", [this] { run(); });
}

RdmaManager::~RdmaManager() {
  stopping_ = true;
  bell_.ring();
  thread_.reset();
}

// rdma_cm picks the device by address, and a queue pair's number means nothing on another.
void RdmaManager::require_own_address() const {
  const auto id = make_id(0);
  Address local = options_.local_address;
  if (rdma_bind_addr(id.get(), &local.any) == 0 && id->verbs != nullptr &&
      options_.device == id->verbs->device->name && id->port_num == options_.port) {
    return;
  }
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "cm=rdma needs an IP address of " + options_.device + " port " +
                  std::to_string(options_.port) + ", and " + to_string(local) +
                  " is not one; name that port's interface, as in \"ib0 0 cm=rdma\"");
}

void RdmaManager::run() noexcept {
  for (sleep(Clock::time_point::max()); !stopping_;) {
    std::unique_lock guard(sink_);
    bell_.clear();
    collect_calls();
    read_events();
    while (!events_.empty()) {
      Event event = std::move(events_.front());
      events_.pop_front();
      dispatch(event);
    }
    offer_to_resumed();
    ring_alarms();
    const auto next = alarms_.empty() ? Clock::time_point::max() : alarms_.begin()->alarm;
    guard.unlock();
    if (!stopping_) sleep(next);
  }
}

void RdmaManager::sleep(Clock::time_point until) const noexcept {
  using std::chrono::milliseconds;
  int timeout = -1;
  if (until != Clock::time_point::max()) {
    const auto left = std::chrono::ceil<milliseconds>(until - Clock::now());
    timeout = static_cast<int>(std::clamp<milliseconds::rep>(left.count(), 0, INT32_MAX));
  }
  std::array<pollfd, 2> watched{{{channel_->fd, POLLIN, 0}, {bell_.descriptor(), POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), timeout);
}

void RdmaManager::read_events() noexcept {
  rdma_cm_event* raw = nullptr;
  while (!events_.full() && rdma_get_cm_event(channel_.get(), &raw) == 0) {
    Event event;
    event.type = raw->event;
    event.status = raw->status;
    event.terms = raw->param.conn;
    if (const auto* data = static_cast<const std::byte*>(event.terms.private_data)) {
      event.private_data.assign(data, data + event.terms.private_data_len);
    }
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      event.listener = ListenerId{number_of(*raw->listen_id)};
      event.id.reset(raw->id);
      raw->id->context = reinterpret_cast<void*>(++last_number_);
    }
    event.connection = ConnectionId{number_of(*raw->id)};
    rdma_ack_cm_event(raw);
    events_.push_back(std::move(event));
  }
}

void RdmaManager::dispatch(Event& event) noexcept {
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return;
  guarded(event.connection, [&] {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return on_request(event);
    Connection* connection = find(event.connection);
    if (connection == nullptr) return;
    if (connection->state == State::disconnecting) {
      // catch_up leaves this event behind, and it is no answer to the disconnect.
      if (event.type != RDMA_CM_EVENT_ESTABLISHED) discard(*connection);
      return;
    }
    if (connection->state == State::established) return on_established_event(*connection, event);
    if (connection->path.role == Role::requester) return on_requester_event(*connection, event);
    on_acceptor_event(*connection, event);
  });
}

// The kernel works on several connections at once, so one's end can overtake another's start.
void RdmaManager::catch_up() noexcept {
  read_events();
  if (events_.empty()) return;
  bell_.ring();
  // NOLINTNEXTLINE(modernize-loop-convert): the sink may come back here, and add events
  for (std::size_t index = 0; index < events_.size(); ++index) {
    Event& event = events_[index];
    const Connection* connection = find(event.connection);
    // Once it is established, the manager's thread will pass over this event.
    if (event.type == RDMA_CM_EVENT_ESTABLISHED && connection != nullptr &&
        connection->state == State::accepted) {
      dispatch(event);
    }
  }
}

RdmaManager::Connection* RdmaManager::find(ConnectionId number) noexcept {
  const auto found = connections_.find(number);
  return found == connections_.end() ? nullptr : &found->second;
}

CmOwned<rdma_cm_id> RdmaManager::make_id(std::uint64_t number) const {
  auto id = create_id(*channel_, reinterpret_cast<void*>(number));
  std::uint8_t service = options_.type_of_service;
  if (service != 0 && rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service,
                                      sizeof service) != 0) {
    throw system_failure("applying DAPL_CM_TOS", errno);
  }
  return id;
}

void RdmaManager::set_alarm(Connection& connection, Clock::time_point when) noexcept {
  connection.cancel_alarm();
  if (when == Clock::time_point::max()) return;
  connection.alarm = when;
  alarms_.insert(connection);
  if (&*alarms_.begin() == &connection) bell_.ring();
}

void RdmaManager::ring_alarms() noexcept {
  const Clock::time_point now = Clock::now();
  while (!alarms_.empty() && alarms_.begin()->alarm <= now) {
    Connection& connection = *alarms_.begin();
    connection.cancel_alarm();
    guarded(connection.number, [&] {
      if (connection.path.role == Role::requester) return on_requester_alarm(connection);
      finish(connection, {.cause = "refused, because the EVD stayed full"});
    });
  }
}

rdma_conn_param RdmaManager::offer_of(QueuePair& queue_pair, PrivateData private_data) const {
  const Held held(queue_pair);
  const QpInfo info = queue_pair.info();
  rdma_conn_param offer{};
  offer.private_data = private_data.data();
  offer.private_data_len = static_cast<std::uint8_t>(private_data.size());
  offer.responder_resources = info.read_depth;
  offer.initiator_depth = queue_pair.read_depth_limit();
  offer.flow_control = 1;
  offer.retry_count = options_.ack_retry;
  offer.rnr_retry_count = options_.rnr_retry;
  offer.srq = held->has_shared_queue() ? 1 : 0;
  offer.qp_num = info.qpn;
  return offer;
}

// InfiniBand and RoCE. INIT comes again, since the route decides the partition.
void RdmaManager::bring_up(Connection& connection) {
  const Held held(*connection.queue_pair);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr change{};
    change.qp_state = state;
    int mask = 0;
    if (rdma_init_qp_attr(connection.id.get(), &change, &mask) != 0) {
      throw answer_failure("asking rdma_cm for the path");
    }
    held->change_state(change, mask, connection.path);
  }
}

// The kernel refuses each of these steps once the peer has given up.
std::system_error RdmaManager::answer_failure(const char* action) {
  const int error = errno;
  if (error != EINVAL && error != ECONNRESET && error != EPIPE)
    return socket_failure(error, action);
  return {std::make_error_code(std::errc::not_connected), "the peer has left"};
}

void RdmaManager::establish(Connection& connection, PrivateData private_data) {
  const Held until_reported(*connection.queue_pair);
  if (options_.iwarp) connection.queue_pair->to_rts(connection.path);
  connection.state = State::established;
  connection.cancel_alarm();
  log_outcome(connection, {.cause = "established", .topic = Topic::cm});
  Established established;
  established.connection = connection.number;
  established.path = connection.path;
  established.local_port = ntohs(rdma_get_src_port(connection.id.get()));
  // The sink may close the connection, and so free what the span points at.
  const Bytes kept(private_data.begin(), private_data.end());
  established.private_data = {kept.data(), kept.size()};
  sink_.on_established(std::move(established));
}

void RdmaManager::on_established_event(Connection& connection, const Event& event) {
  if (event.type == RDMA_CM_EVENT_ESTABLISHED) return;
  if (event.type != RDMA_CM_EVENT_DISCONNECTED) {
    return finish(connection, {.ending = Ending::broken, .cause = rdma_event_str(event.type)});
  }
  finish(connection,
         {.ending = Ending::disconnected, .cause = "the peer disconnected", .topic = Topic::cm});
}

void RdmaManager::close(ConnectionId connection) noexcept {
  Connection* found = find(connection);
  if (found == nullptr || found->state == State::disconnecting) return;
  if (found->state == State::established && rdma_disconnect(found->id.get()) == 0 &&
      !options_.iwarp) {
    found->state = State::disconnecting;
    found->queue_pair = nullptr;
  } else {
    discard(*found);
  }
}

void RdmaManager::finish(Connection& connection, const Outcome& outcome) noexcept {
  log_outcome(connection, outcome);
  const Ended ended{connection.number, outcome.ending, outcome.answered, outcome.private_data};
  const bool known_to_sink = connection.state != State::queued;
  discard(connection);
  if (known_to_sink) sink_.on_ended(ended);
}

// As an identifier is destroyed, the kernel sends whatever reject or reply the peer is owed.
void RdmaManager::discard(Connection& connection) noexcept {
  if (options_.iwarp &&
      (connection.state == State::connecting || connection.state == State::accepted)) {
    try {
      auto id = std::make_unique<AbandonedId>(std::move(connection.id), std::move(connection.call));
      Held(*connection.queue_pair)->outlive(std::move(id));
    } catch (const std::exception& error) {
      log(Topic::cm, "waiting here for the peer's answer: ", error.what());
    }
  }
  const ConnectionId number = connection.number;
  connections_.erase(number);
}

void RdmaManager::log_outcome(const Connection& connection, const Outcome& outcome) noexcept {
  if (!log_enabled(outcome.topic)) return;
  try {
    const Address& peer = connection.path.remote_address;
    const int error = outcome.error_number;
    log(outcome.topic, "connection ", connection.path.role == Role::requester ? "to " : "from ",
        to_string(peer), " rdma_cm port ", peer.port(), " for ", to_string(connection.service),
        ": ", outcome.cause, error == 0 ? "" : " (" + std::generic_category().message(error) + ")");
  } catch (const std::exception&) {
    log(outcome.topic, outcome.cause);
  }
}

}  // namespace dapple::cm
