#include "device/verbs/iwarp/connector.hpp"

#include <sys/random.h>

#include <boost/endian/arithmetic.hpp>
#include <cstring>

#include "base/assert.hpp"
#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

// rdma_cm picks ports without asking TCP, which may turn out to be using them.
constexpr int kPortAttempts = 16;
constexpr int kResolveMilliseconds = 5000;
// Longer than MPA waits for a reply.
constexpr std::chrono::seconds kReplyLimit{15};

bool is_port_clash(int error) { return error == EADDRINUSE || error == EADDRNOTAVAIL; }

}  // namespace

// A request that arrives just as its listener is destroyed is never answered: iwcm drops the event.
// Its sender then cannot free its queue pair until MPA gives up, after ten seconds. Hence the wait
// here, and the longer one in the background.
IwarpConnector::~IwarpConnector() {
  constexpr std::chrono::milliseconds kGrace{100};
  wait_until(
      [&] {
        if (!listeners_.empty()) on_readable();
        return !close_abandoned(kGrace);
      },
      kGrace);
}

void IwarpConnector::attend() noexcept {
  constexpr std::chrono::seconds kGrace{1};
  if (close_abandoned(kGrace)) reactor_.later(*this);
}

void IwarpConnector::abandon(rdma_cm_id* listener) noexcept {
  Listener& entry = listeners_.find(listener)->second;
  entry.connection = nullptr;
  entry.abandoned_at = Clock::now();
  reactor_.later(*this);
}

bool IwarpConnector::close_abandoned(Clock::duration age) noexcept {
  const Clock::time_point cutoff = Clock::now() - age;
  bool remain = false;
  std::erase_if(listeners_, [&](const auto& entry) {
    if (entry.second.connection != nullptr) return false;
    remain |= entry.second.abandoned_at > cutoff;
    return entry.second.abandoned_at <= cutoff;
  });
  return remain;
}

CmOwned<rdma_cm_id> IwarpConnector::create_id(void* context) {
  if (!channel_) {
    auto channel = cm::create_event_channel();
    auto bell = std::make_unique<Doorbell>();
    reactor_.watch(bell->descriptor(), *this);
    reactor_.watch(channel->fd, *this);
    call_returned_ = std::move(bell);
    channel_ = std::move(channel);
  }
  return cm::create_id(*channel_, context);
}

rdma_cm_id* IwarpConnector::listen(IwarpConnection& connection) {
  constexpr int kBacklog = 32;  // for the requester, and any strays
  for (int attempt = 1;; ++attempt) {
    auto id = create_id(nullptr);
    rdma_cm_id* listener = id.get();
    Address address = local_.address.with_port(0);
    if (rdma_bind_addr(listener, &address.any) == 0 && rdma_listen(listener, kBacklog) == 0) {
      listeners_.emplace(listener, Listener{std::move(id), connection.token_, &connection, {}});
      return listener;
    }
    if (const int error = errno; !is_port_clash(error) || attempt == kPortAttempts) {
      throw system_failure("listening for iWARP on " + to_string(address), error);
    }
  }
}

void IwarpConnector::on_readable() noexcept {
  call_returned_->clear();
  for (auto next = in_call_.begin(); next != in_call_.end();) {
    IwarpConnection& connection = *next++;
    if (connection.connect_result_ != IwarpConnection::kNoResult) connection.finish_connect_call();
  }
  rdma_cm_event* event = nullptr;
  while (rdma_get_cm_event(channel_.get(), &event) == 0) {
    const rdma_cm_event copy = *event;
    boost::endian::big_uint64_t token = 0;
    const bool request = copy.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    if (request && copy.param.conn.private_data_len >= sizeof token) {
      std::memcpy(token.data(), copy.param.conn.private_data, sizeof token);
    }
    // An identifier cannot be destroyed while one of its events is out.
    rdma_ack_cm_event(event);
    if (request) {
      on_request(copy.listen_id, CmOwned<rdma_cm_id>(copy.id), token);
    } else if (auto* connection = static_cast<IwarpConnection*>(copy.id->context)) {
      connection->on_event(copy.event, copy.status);
    }
  }
}

void IwarpConnector::on_request(rdma_cm_id* listener, CmOwned<rdma_cm_id> id,
                                std::uint64_t token) noexcept {
  const auto found = listeners_.find(listener);
  const bool expected = found != listeners_.end() && found->second.token == token;
  if (expected && found->second.connection != nullptr) {
    found->second.connection->accept(std::move(id));
  } else {
    log(Topic::cm, "refusing an iWARP connection that nobody is waiting for");
    rdma_reject(id.get(), nullptr, 0);
  }
  // Any port is some qualifier's, so none is kept for longer than it is needed.
  if (expected) listeners_.erase(found);
}

rdma_conn_param IwarpConnection::parameters() const {
  rdma_conn_param parameters{};
  parameters.responder_resources = terms_.reads_served;
  parameters.initiator_depth = terms_.reads_issued;
  parameters.srq = terms_.shared_receives ? 1 : 0;
  parameters.qp_num = terms_.queue_pair;
  return parameters;
}

void IwarpConnection::expect(const Terms& terms) {
  DAPPLE_ASSERT(state_ == State::idle);
  terms_ = terms;
  if (::getrandom(&token_, sizeof token_, 0) < 0) throw system_failure("making a token", errno);
  listen();
}

void IwarpConnection::listen() {
  listener_ = connector_.listen(*this);
  port_ = ntohs(rdma_get_src_port(listener_));
  state_ = State::listening;
}

void IwarpConnection::stop_listening() noexcept {
  if (state_ != State::listening) return;
  connector_.listeners_.erase(std::exchange(listener_, nullptr));
  state_ = State::over;
}

bool IwarpConnection::listen_again() noexcept {
  if (state_ != State::listening) return false;
  stop_listening();
  try {
    listen();
  } catch (const std::exception& error) {
    fail(error.what());
  }
  return state_ == State::listening;
}

void IwarpConnection::accept(CmOwned<rdma_cm_id> id) noexcept {
  DAPPLE_ASSERT(state_ == State::listening);
  listener_ = nullptr;
  id_ = std::move(id);
  id_->context = this;
  rdma_conn_param answer = parameters();
  if (rdma_accept(id_.get(), &answer) != 0) {
    fail("rdma_accept failed");
    return;
  }
  state_ = State::attached;
  observer_.on_attached();
}

void IwarpConnection::connect(const Terms& terms, const Address& peer, std::uint64_t token) {
  DAPPLE_ASSERT(state_ == State::idle);
  terms_ = terms;
  peer_ = peer;
  token_ = token;
  resolve();
}

void IwarpConnection::retry_at(std::uint16_t port) noexcept {
  if (state_ != State::awaiting_port) return;
  peer_ = peer_.with_port(port);
  try {
    resolve();
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void IwarpConnection::resolve() {
  id_ = connector_.create_id(this);
  Address source = connector_.local().address.with_port(0);
  if (rdma_resolve_addr(id_.get(), &source.any, &peer_.any, kResolveMilliseconds) != 0) {
    const int error = errno;
    throw system_failure(
        "finding an iWARP route from " + to_string(source) + " to " + to_string(peer_), error);
  }
  state_ = State::resolving;
}

void IwarpConnection::start_connect_call() {
  DAPPLE_ASSERT(state_ == State::resolving && !connect_call_);
  connect_result_ = kNoResult;
  connect_call_.emplace("dapple-connect", [this] {
    const boost::endian::big_uint64_t token = token_;
    rdma_conn_param request = parameters();
    request.private_data = token.data();
    request.private_data_len = sizeof token;
    connect_result_ = rdma_connect(id_.get(), &request) == 0 ? 0 : errno;
    connector_.call_returned_->ring();
  });
  connector_.in_call_.push_back(*this);
  state_ = State::connecting;
}

// SIGSTOP interrupts the kernel's connect, which closes its socket and starts again on SIGCONT. On
// Soft-iWARP that close can take the acceptor's listener with it, so a refusal is not final.
void IwarpConnection::finish_connect_call() noexcept {
  constexpr int kMaxRefusals = 4;
  unlink();
  connect_call_.reset();
  const int error = connect_result_;
  if (error == 0 || state_ != State::connecting) return;
  if (cancelled_) {
    state_ = State::over;
    return;
  }
  try {
    const bool refused = error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
    if (is_port_clash(error) && ++port_clashes_ < kPortAttempts) {
      resolve();
    } else if (refused && ++refusals_ < kMaxRefusals && observer_.ask_for_listener()) {
      log(Topic::cm, "iWARP port ", peer_.port(), " refused; asking the acceptor for another");
      state_ = State::awaiting_port;
    } else {
      throw system_failure(
          "connecting iWARP to " + to_string(peer_) + " port " + std::to_string(peer_.port()),
          error);
    }
  } catch (const std::exception& failure) {
    fail(failure.what());
  }
}

void IwarpConnection::on_event(rdma_cm_event_type event, int status) noexcept {
  if (cancelled_) {
    state_ = State::over;
    return;
  }
  try {
    switch (event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(id_.get(), kResolveMilliseconds) != 0) {
          throw system_failure("finding an iWARP route", errno);
        }
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED: start_connect_call(); break;
      case RDMA_CM_EVENT_ESTABLISHED:
        if (state_ != State::connecting) break;
        state_ = State::attached;
        observer_.on_attached();
        break;
      case RDMA_CM_EVENT_DISCONNECTED: fail(""); break;
      case RDMA_CM_EVENT_ADDR_CHANGE:
      case RDMA_CM_EVENT_TIMEWAIT_EXIT: break;
      default: throw system_failure(rdma_event_str(event), std::abs(status));
    }
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void IwarpConnection::fail(std::string_view cause) noexcept {
  state_ = State::over;
  try {
    if (problem_.empty()) problem_ = cause;
  } catch (const std::bad_alloc&) {
    log(Topic::error, cause);
  }
  observer_.on_connection_lost();
}

void IwarpConnection::cancel() noexcept {
  cancelled_ = true;
  if (listener_ != nullptr) connector_.abandon(std::exchange(listener_, nullptr));
  if (!awaits_reply()) state_ = State::over;
}

// The kernel would wait for the reply as well, but the peer may be this adapter.
bool IwarpConnection::try_cancel() noexcept {
  cancel();
  if (awaits_reply()) connector_.on_readable();
  if (!awaits_reply()) return true;
  const auto now = std::chrono::steady_clock::now();
  if (!reply_deadline_) reply_deadline_ = now + kReplyLimit;
  return now >= *reply_deadline_;
}

void IwarpConnection::release() noexcept {
  wait_until([this] { return try_cancel(); }, kReplyLimit);
  unlink();
  connect_call_.reset();
  id_.reset();
  state_ = State::over;
}

}  // namespace dapple::device::verbs
