#include "device/verbs/iwarp/connector.hpp"

#include <sys/random.h>

#include <boost/endian/arithmetic.hpp>
#include <cstring>

#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

// rdma_cm picks ports without asking TCP, which may turn out to be using them.
constexpr int kPortAttempts = 16;
constexpr int kResolveMilliseconds = 5000;

bool is_port_clash(int error) { return error == EADDRINUSE || error == EADDRNOTAVAIL; }

}  // namespace

CmOwned<rdma_cm_id> IwarpConnector::create_id(void* context) {
  if (!channel_) {
    CmOwned<rdma_event_channel> channel(rdma_create_event_channel());
    if (!channel) throw system_failure("opening rdma_cm, which needs the rdma_ucm module", errno);
    // The kernel keeps every listener and connection of a channel for as long as it is open.
    withhold_from_children(channel->fd);
    port_.reactor().watch(channel->fd, *this);
    channel_ = std::move(channel);
  }
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, context, RDMA_PS_TCP) != 0) {
    throw system_failure("creating an rdma_cm identifier", errno);
  }
  return CmOwned<rdma_cm_id>(id);
}

void IwarpConnector::listen() {
  constexpr int kBacklog = 1024;
  for (int attempt = 1; !listener_; ++attempt) {
    auto id = create_id(nullptr);
    Address address = local_.address.with_port(0);
    if (rdma_bind_addr(id.get(), &address.any) == 0 && rdma_listen(id.get(), kBacklog) == 0) {
      listener_ = std::move(id);
    } else if (const int error = errno; !is_port_clash(error) || attempt == kPortAttempts) {
      throw system_failure("listening for iWARP on " + to_string(address), error);
    }
  }
}

std::uint64_t IwarpConnector::expect(IwarpConnection& connection) {
  std::uint64_t token = 0;
  if (::getrandom(&token, sizeof token, 0) < 0) throw system_failure("making a token", errno);
  expected_.emplace(token, &connection);
  try {
    listen();
  } catch (const std::exception&) {
    stop_expecting(token);
    throw;
  }
  return token;
}

// Any port is some qualifier's, so none is kept for longer than it is needed.
void IwarpConnector::stop_expecting(std::uint64_t token) noexcept {
  expected_.erase(token);
  if (expected_.empty()) listener_.reset();
}

void IwarpConnector::on_readable() noexcept {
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
      on_request(CmOwned<rdma_cm_id>(copy.id), token);
    } else if (auto* connection = static_cast<IwarpConnection*>(copy.id->context)) {
      connection->on_event(copy.event, copy.status);
    }
  }
}

void IwarpConnector::on_request(CmOwned<rdma_cm_id> id, std::uint64_t token) noexcept {
  const auto found = expected_.find(token);
  if (found == expected_.end()) {
    log(Topic::cm, "refusing an iWARP connection that nobody is waiting for");
    rdma_reject(id.get(), nullptr, 0);
    return;
  }
  found->second->accept(std::move(id));
  stop_expecting(token);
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
  terms_ = terms;
  token_ = connector_.expect(*this);
  state_ = State::expecting;
  port_ = ntohs(rdma_get_src_port(connector_.listener_.get()));
}

void IwarpConnection::accept(CmOwned<rdma_cm_id> id) noexcept {
  id_ = std::move(id);
  id_->context = this;
  rdma_conn_param answer = parameters();
  if (rdma_accept(id_.get(), &answer) != 0) {
    fail("rdma_accept failed");
    return;
  }
  state_ = State::attached;
  listener_.on_attached();
}

void IwarpConnection::connect(const Terms& terms, const Address& peer, std::uint64_t token) {
  terms_ = terms;
  peer_ = peer;
  token_ = token;
  resolve();
}

void IwarpConnection::resolve() {
  ++attempts_;
  id_ = connector_.create_id(this);
  Address source = connector_.local().address.with_port(0);
  if (rdma_resolve_addr(id_.get(), &source.any, &peer_.any, kResolveMilliseconds) != 0) {
    const int error = errno;
    throw system_failure(
        "finding an iWARP route from " + to_string(source) + " to " + to_string(peer_), error);
  }
  state_ = State::resolving;
}

void IwarpConnection::send_request() {
  const boost::endian::big_uint64_t token = token_;
  rdma_conn_param request = parameters();
  request.private_data = token.data();
  request.private_data_len = sizeof token;
  if (rdma_connect(id_.get(), &request) == 0) {
    state_ = State::connecting;
  } else if (const int error = errno; is_port_clash(error) && attempts_ < kPortAttempts) {
    resolve();
  } else {
    throw system_failure(
        "connecting iWARP to " + to_string(peer_) + " port " + std::to_string(peer_.port()), error);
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
      case RDMA_CM_EVENT_ROUTE_RESOLVED: send_request(); break;
      case RDMA_CM_EVENT_ESTABLISHED:
        if (state_ != State::connecting) break;
        state_ = State::attached;
        listener_.on_attached();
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
  listener_.on_connection_lost();
}

void IwarpConnection::cancel() noexcept {
  cancelled_ = true;
  if (state_ == State::expecting) connector_.stop_expecting(token_);
  if (!awaits_reply()) state_ = State::over;
}

void IwarpConnection::release() noexcept {
  cancel();
  // The kernel would wait for the reply as well, but the peer may be this adapter.
  constexpr std::chrono::seconds kReplyLimit{15};
  wait_until(
      [this] {
        if (awaits_reply()) connector_.on_readable();
        return !awaits_reply();
      },
      kReplyLimit);
  id_.reset();
  state_ = State::over;
}

}  // namespace dapple::device::verbs
