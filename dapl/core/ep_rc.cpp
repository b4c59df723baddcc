#include "core/ep_rc.hpp"

#include "base/assert.hpp"
#include "core/ia.hpp"

namespace dapple::core {

std::unique_ptr<Connection> RcService::prepare(cm::Role role) {
  const EndpointSetup& setup = endpoint_.setup_;
  // One event at each end of the connection's life, and with an SRQ an asynchronous one.
  auto connection =
      std::make_unique<Connection>(endpoint_, *this, role, setup.shares_receives() ? 3 : 2);
  auto& queue_pair = endpoint_.queue_pair_;
  if (!queue_pair) queue_pair = endpoint_.make_queue_pair(setup, endpoint_.domain());
  try {
    queue_pair->to_init();
    early_receives_.fail_invalid(endpoint_, setup);
    early_receives_.post_to(*queue_pair);
  } catch (const std::exception&) {
    abandon();
    throw;
  }
  return connection;
}

// The early receives are still here, and the next attempt gives them to a new queue pair.
void RcService::abandon() noexcept { endpoint_.queue_pair_.reset(); }

void RcService::begin(std::unique_ptr<Connection> connection) noexcept {
  DAPPLE_ASSERT(connection_ == nullptr && can_connect());
  connection_ = std::move(connection);
  early_receives_.clear();
  reads_out_.reset();
  set_state(is_acceptor() ? DAT_EP_STATE_COMPLETION_PENDING
                          : DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
}

void RcService::on_established(Connection& connection, cm::Established established) noexcept {
  DAPPLE_ASSERT(&connection == connection_.get() && !is_established());
  connection.note_success(endpoint_.adapter(), established);
  if (connection.is_requester()) endpoint_.local_qualifier_ = established.local_port;
  reads_out_ = established.path.read_depth_out;
  endpoint_.queue_pair_->on_established();
  endpoint_.link_ = endpoint_.queue_pair_->link();
  set_state(DAT_EP_STATE_CONNECTED);
  endpoint_.post_connection_event(connection, DAT_CONNECTION_EVENT_ESTABLISHED,
                                  connection.is_requester());
  if (delayed_end_) {
    finish(*delayed_end_);
  } else if (std::exchange(drains_when_established_, false)) {
    start_draining();
  } else {
    endpoint_.check_watermarks();
  }
}

void RcService::on_ended(Connection& connection, const cm::Ended& ended) noexcept {
  if (!is_established()) {
    connection.note_failure(endpoint_.adapter(), ended);
    finish(connection.failure_event(ended.reason), true);
  } else if (ended.reason == cm::Ending::disconnected && !has_failed()) {
    if (!endpoint_.queue_pair_->await_last_acks()) on_down(true);
  } else {
    finish(DAT_CONNECTION_EVENT_BROKEN);
  }
}

// Work that fails here ends the peer's side too, and its hang-up can overtake the device's report.
bool RcService::has_failed() noexcept {
  endpoint_.queue_pair_->report_failure();
  return !endpoint_.down_orderly_.value_or(true);
}

void RcService::disconnect(bool graceful) {
  if (state() == DAT_EP_STATE_DISCONNECTED) return;
  require(state() != DAT_EP_STATE_UNCONNECTED, endpoint_.wrong_state());
  if (graceful && is_draining()) return;
  if (!is_draining()) endpoint_.adapter().count(DCNT_IA_CM_DREQ_TX);
  if (graceful && endpoint_.connected()) {
    start_draining();
  } else if (graceful && is_accepting() && endpoint_.pending_requests() != 0) {
    drains_when_established_ = true;
  } else {
    finish(DAT_CONNECTION_EVENT_DISCONNECTED);
  }
}

void RcService::start_draining() noexcept {
  set_state(DAT_EP_STATE_DISCONNECT_PENDING);
  endpoint_.queue_pair_->drain();
}

void RcService::on_drained() noexcept {
  if (is_draining()) finish(DAT_CONNECTION_EVENT_DISCONNECTED);
}

void RcService::on_down(bool orderly) noexcept {
  if (state() == DAT_EP_STATE_DISCONNECTED) return;
  Adapter& adapter = endpoint_.adapter();
  if (state() == DAT_EP_STATE_UNCONNECTED) {
    early_receives_.flush(endpoint_, endpoint_.setup_);
  } else if (state() == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING) {
    finish(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  } else if (is_accepting()) {
    // The peer may have connected, sent and left before the manager read its ready message.
    delayed_end_ = orderly ? DAT_CONNECTION_EVENT_DISCONNECTED : DAT_CONNECTION_EVENT_BROKEN;
  } else if (!orderly) {
    finish(DAT_CONNECTION_EVENT_BROKEN);
  } else {
    adapter.count(DCNT_IA_CM_DREQ_RX);
    delayed_end_ = DAT_CONNECTION_EVENT_DISCONNECTED;
    finish_after_accepts();
  }
}

// A client may connect many endpoints and then close the first. Its server expects every
// ESTABLISHED before that DISCONNECTED, but the ready messages are on other sockets, and may not
// have been read yet. This is the one place that keeps that order, for every device.
void RcService::finish_after_accepts() noexcept {
  endpoint_.adapter().cm_router().manager().catch_up();
  if (delayed_end_ && is_established()) finish(*delayed_end_);
}

void RcService::finish(DAT_EVENT_NUMBER number, bool with_private_data) noexcept {
  DAPPLE_ASSERT(connection_ != nullptr);
  while (!endpoint_.queue_pair_->ready_to_shut_down()) endpoint_.domain()->pause();
  const std::unique_ptr<Connection> connection = std::move(connection_);
  const bool was_established = is_established();
  endpoint_.note_ending(number);
  set_state(DAT_EP_STATE_DISCONNECTED);
  delayed_end_.reset();
  drains_when_established_ = false;
  connection->hang_up();
  endpoint_.queue_pair_->shut_down();
  endpoint_.post_connection_event(*connection, number, with_private_data);
  if (!was_established) return;
  ++endpoint_.counters()[DCNT_EP_DISCONNECT];
  // This tells the consumer that the endpoint holds no more of the SRQ's buffers.
  if (endpoint_.setup_.shares_receives()) {
    endpoint_.adapter().post_async(DAT_ASYNC_ERROR_EP_BROKEN, endpoint_.handle(),
                                   DAT_EP_OTHER_ERROR, &connection->spare_events());
  }
}

std::uint32_t RcService::pending_receives() noexcept {
  if (const EarlyReceives* early = early_receives()) return early->size();
  return endpoint_.queue_pair_->pending_receives();
}

void RcService::close() noexcept {
  connection_.reset();
  early_receives_.flush(endpoint_, endpoint_.setup_);
  const bool has_begun = state() != DAT_EP_STATE_UNCONNECTED;
  set_state(DAT_EP_STATE_DISCONNECTED);
  if (has_begun) endpoint_.queue_pair_->shut_down();
}

}  // namespace dapple::core
