#include "core/ep.hpp"

#include <algorithm>
#include <system_error>

#include "base/log.hpp"
#include "core/cr.hpp"
#include "core/ep_rc.hpp"
#include "core/ep_ud.hpp"
#include "core/ia.hpp"

namespace dapple::core {

Endpoint::Endpoint(Adapter& adapter, const EndpointSetup& setup)
    : Object(adapter, kKind), status_(adapter.status_file(), *this) {
  const EndpointSetup checked = setup.checked(adapter, setup.xrc ? 4 : setup.shared_queue ? 7 : 6);
  service_ = make_service(checked);
  Domain* const chosen = tie(checked);
  const DomainGuard guard(chosen);
  queue_pair_ = make_queue_pair(checked, chosen);
  soft_watermark_ = checked.soft_watermark();
  adopt(checked, chosen);
  slot().fast_path = &fast_;
  remote_address_.any.sa_family = adapter.limits().address.any.sa_family;
}

Endpoint::~Endpoint() {
  soft_watermark_ = hard_watermark_ = DAT_WATERMARK_INFINITE;
  service_->close();
  queue_pair_.reset();
  if (backlog_ != 0) domain()->progress().set_backlog(backlog_, 0);
  count_controlled_streams(-1);
}

std::unique_ptr<Service> Endpoint::make_service(const EndpointSetup& setup) {
  if (setup.is_datagram()) return std::make_unique<UdService>(*this);
  return std::make_unique<RcService>(*this, setup.type());
}

Domain* Endpoint::tie(const EndpointSetup& setup) {
  Domains& domains = adapter().domains();
  const auto domain_of = [](const auto& object) { return object ? object->domain() : nullptr; };
  const bool joins_datagrams = setup.is_datagram() && adapter().limits().datagrams_share_worker;
  if (!setup.receives && !setup.requests && !setup.shares_receives() && !joins_datagrams &&
      (domain() != nullptr || !setup.zone)) {
    return domain();
  }
  Domain& chosen = domains.tie({joins_datagrams ? domains.datagram_domain() : nullptr,
                                domain_of(setup.xrc), domain_of(setup.shared_queue),
                                domain_of(setup.receives), domain_of(setup.requests)});
  if (joins_datagrams) domains.datagram_domain() = &chosen;
  const DomainGuard guard(&chosen);
  setup.visit_receive_evds([&](auto& evds) { evds.enter_domain(chosen); });
  if (setup.requests) setup.requests->enter_domain(chosen);
  return &chosen;
}

std::unique_ptr<device::QueuePair> Endpoint::make_queue_pair(const EndpointSetup& setup,
                                                             Domain* domain) {
  if (!setup.zone) return nullptr;
  DAPPLE_ASSERT(domain->is_held());
  const auto queue_of = [domain](const Use<Evd>& evd) {
    return evd ? evd->queue() : &domain->discarding_queue();
  };
  const bool shared = setup.shares_receives();
  auto queue_pair = setup.zone->device().create_queue_pair(
      {.worker = &domain->worker(),
       .type = setup.type(),
       .owner = handle(),
       .observer = this,
       .request_queue = queue_of(setup.requests),
       .receive_queue = queue_of(setup.receives),
       .shared_queue = setup.shared_queue ? &setup.shared_queue->device() : nullptr,
       .xrc_domain = setup.xrc ? &setup.xrc->device() : nullptr,
       .max_requests = setup.max_requests(),
       .max_receives = shared ? 1 : setup.max_receives(),
       .max_request_segments = setup.max_rdma_segments(),
       .max_receive_segments = shared ? 1 : setup.max_receive_segments(),
       .read_depth_in = static_cast<std::uint8_t>(setup.attributes.max_rdma_read_in),
       .read_depth_out = static_cast<std::uint8_t>(setup.attributes.max_rdma_read_out)});
  if (setup.is_datagram()) cm::bring_up_datagram(*queue_pair);
  return queue_pair;
}

void Endpoint::on_down(bool orderly) noexcept {
  DAPPLE_ASSERT(lock().is_mine());
  down_orderly_ = down_orderly_.value_or(orderly);
  defer();
}

void Endpoint::on_drained() noexcept {
  DAPPLE_ASSERT(lock().is_mine());
  if (down_orderly_) return;
  drained_ = true;
  defer();
}

void Endpoint::run_deferred() noexcept {
  apply_watermarks(std::exchange(most_held_receives_, 0));
  if (std::exchange(drained_, false)) service_->on_drained();
  if (const auto orderly = std::exchange(down_orderly_, std::nullopt)) service_->on_down(*orderly);
}

void Endpoint::adopt(const EndpointSetup& setup, Domain* new_domain) noexcept {
  if (new_domain != domain()) {
    if (prompt_) domain()->progress().set_prompt(prompt_, false);
    if (backlog_ != 0) domain()->progress().set_backlog(backlog_, 0);
    join(*new_domain);
  }
  set_watched(false);
  count_controlled_streams(-1);
  setup_ = setup;
  count_controlled_streams(1);
  datagram_ = setup.is_datagram();
  if (domain() != nullptr) {
    const bool waits = datagram_ && !setup.shared_queue;
    domain()->progress().set_backlog(backlog_,
                                     waits ? setup.max_receives() : Progress::kCannotWait);
  }
  set_state(state_);
}

void Endpoint::count_controlled_streams(int change) noexcept {
  constexpr std::uint32_t kUnsignalled = DAT_COMPLETION_UNSIGNALLED_FLAG;
  const DAT_EP_ATTR& attributes = setup_.attributes;
  if (waits_for_solicited() || (bits(attributes.recv_completion_flags) & kUnsignalled) != 0) {
    setup_.visit_receive_evds([change](auto& evds) { evds.count_controlled_stream(change); });
  }
  if (setup_.requests && allows_unsignalled()) {
    setup_.requests->count_controlled_stream(change);
  }
}

void Endpoint::set_state(DAT_EP_STATE state) noexcept {
  DAPPLE_ASSERT(control_lock().is_mine() && lock().is_mine());
  state_ = state;
  fast_.queue_pair = queue_pair_.get();
  fast_.sources.clear();
  fast_.receive_buffers.clear();
  service_->clear_caches();
  update_watch();
  status_.publish();
}

DAT_EP_STATE Endpoint::state() const noexcept {
  switch (claim_) {
    case Claim::service_point: return DAT_EP_STATE_RESERVED;
    case Claim::request: return DAT_EP_STATE_PASSIVE_CONNECTION_PENDING;
    case Claim::provider: return DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING;
    case Claim::none: break;
  }
  return state_;
}

DAT_RETURN Endpoint::wrong_state() const noexcept {
  switch (state()) {
    case DAT_EP_STATE_UNCONNECTED: return bad_state(DAT_INVALID_STATE_EP_UNCONNECTED);
    case DAT_EP_STATE_RESERVED: return bad_state(DAT_INVALID_STATE_EP_RESERVED);
    case DAT_EP_STATE_PASSIVE_CONNECTION_PENDING:
      return bad_state(DAT_INVALID_STATE_EP_PASSCONNPENDING);
    case DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING:
      return bad_state(DAT_INVALID_STATE_EP_TENTCONNPENDING);
    case DAT_EP_STATE_ACTIVE_CONNECTION_PENDING:
      return bad_state(DAT_INVALID_STATE_EP_ACTCONNPENDING);
    case DAT_EP_STATE_COMPLETION_PENDING: return bad_state(DAT_INVALID_STATE_EP_COMPLPENDING);
    case DAT_EP_STATE_CONNECTED: return bad_state(DAT_INVALID_STATE_EP_CONNECTED);
    case DAT_EP_STATE_DISCONNECT_PENDING: return bad_state(DAT_INVALID_STATE_EP_DISCPENDING);
    default: return bad_state(DAT_INVALID_STATE_EP_DISCONNECTED);
  }
}

DAT_RETURN Endpoint::not_datagram() const noexcept {
  return adapter().limits().datagrams ? bad_handle(DAT_INVALID_HANDLE_EP) : kUnsupported;
}

void Endpoint::require_free() const {
  require(claim_ == Claim::none && service_->can_connect(), wrong_state());
}

DAT_EP_PARAM Endpoint::query() {
  DAT_EP_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  result.ep_state = state();
  result.comm = {adapter().limits().address.family(), SOCK_STREAM, IPPROTO_TCP};
  result.local_ia_address_ptr = adapter().address_for_consumer();
  result.local_port_qual = local_qualifier_;
  result.remote_ia_address_ptr = &remote_address_.any;
  result.remote_port_qual = remote_service_.qualifier;
  result.pz_handle = setup_.zone.handle();
  result.recv_evd_handle = setup_.receives.handle();
  result.request_evd_handle = setup_.requests.handle();
  result.connect_evd_handle = setup_.events.handle();
  result.srq_handle = setup_.shared_queue.handle();
  result.ep_attr = setup_.attributes;
  if (rc() != nullptr && state_ != DAT_EP_STATE_UNCONNECTED) {
    DAT_COUNT& reads = result.ep_attr.max_rdma_read_out;
    reads = rc()->reads_out().value_or(reads);
  }
  return result;
}

void Endpoint::modify(DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& parameters) {
  constexpr DAT_EP_PARAM_MASK kModifiable =
      DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
      DAT_EP_FIELD_CONNECT_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_ALL;
  require((mask & ~kModifiable) == 0, bad_argument(2));
  require(state_ == DAT_EP_STATE_UNCONNECTED && !service_->is_busy(), wrong_state());
  require(
      (mask & DAT_EP_FIELD_PZ_HANDLE) == 0 || claim_ == Claim::none || claim_ == Claim::provider,
      wrong_state());
  EndpointSetup wanted = setup_;
  wanted.set_handles(adapter(), mask, parameters);
  wanted.set_attributes(mask, parameters.ep_attr);
  wanted = wanted.checked(adapter(), 3);

  if (rc() != nullptr && pending_receives() != 0) {
    const bool keeps_flags = bits(wanted.attributes.recv_completion_flags) ==
                             bits(setup_.attributes.recv_completion_flags);
    require(keeps_flags && !wanted.is_datagram() && rc()->early_receives()->fit(wanted),
            bad_state(DAT_INVALID_STATE_EP_NOTREADY));
  }

  Domain* const chosen = tie(wanted);
  const DomainGuard guard(chosen);
  if (!setup_.needs_same_queue_pair(wanted)) {
    auto service = wanted.is_datagram() == datagram_ ? nullptr : make_service(wanted);
    auto queue_pair = make_queue_pair(wanted, chosen);
    if (datagram_ && queue_pair_) queue_pair_->shut_down();
    queue_pair_ = std::move(queue_pair);
    if (service) service_ = std::move(service);
  }
  if ((mask & DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW) != 0) soft_watermark_ = wanted.soft_watermark();
  adopt(wanted, chosen);
  if (rc() != nullptr) rc()->early_receives()->fail_invalid(*this, setup_);
}

void Endpoint::await_peer() noexcept {
  if (!queue_pair_) return;
  while (!queue_pair_->ready_to_shut_down() || !queue_pair_->ready_to_destroy()) domain()->pause();
}

void Endpoint::reset() {
  if (state() == DAT_EP_STATE_UNCONNECTED) return;
  require(state_ == DAT_EP_STATE_DISCONNECTED, wrong_state());
  await_peer();
  queue_pair_ = make_queue_pair(setup_, domain());
  link_ = {};
  ending_ = {};
  private_data_.reset();
  remote_address_ = {};
  remote_address_.any.sa_family = adapter().limits().address.any.sa_family;
  remote_service_ = {};
  local_qualifier_ = 0;
  set_state(DAT_EP_STATE_UNCONNECTED);
}

std::uint32_t Endpoint::pending_requests() noexcept {
  return queue_pair_ ? queue_pair_->pending_requests() : 0;
}

std::unique_ptr<Connection> Endpoint::prepare_connection(cm::Role role) {
  require(zone() != nullptr, bad_state(DAT_INVALID_STATE_EP_PZ));
  require(setup_.events.handle() != nullptr, bad_state(DAT_INVALID_STATE_EP_EVD_CONNECT));
  return service_->prepare(role);
}

void Endpoint::begin_connection(std::unique_ptr<Connection> connection) noexcept {
  ++fast_.counters[DCNT_EP_CONNECT];
  adapter().count(connection->is_requester() ? DCNT_IA_CM_REQ_TX : DCNT_IA_CM_REP_TX);
  service_->begin(std::move(connection));
}

void Endpoint::connect(const Address& peer, cm::Service service, DAT_TIMEOUT timeout,
                       cm::PrivateData private_data) {
  require_free();
  std::optional<std::chrono::microseconds> limit;
  if (timeout != DAT_TIMEOUT_INFINITE) limit.emplace(timeout);
  auto connection = prepare_connection(cm::Role::requester);
  try {
    connection->attach(
        adapter().cm_router().manager().connect(for_manager_, peer, service, private_data, limit));
  } catch (const std::exception&) {
    service_->abandon();
    throw;
  }
  remote_address_ = peer;
  remote_service_ = service;
  begin_connection(std::move(connection));
}

void Endpoint::connect_like(const Endpoint& model, DAT_TIMEOUT timeout,
                            cm::PrivateData private_data) {
  require(model.connected(), model.wrong_state());
  if (model.rc() != nullptr && model.rc()->is_acceptor()) {
    throw Error(bad_argument(2), "the endpoint accepted its connection with " +
                                     dapple::to_string(model.remote_address_) +
                                     ", so it knows no qualifier there to connect to");
  }
  connect(model.remote_address_, model.remote_service_, timeout, private_data);
}

void Endpoint::accept(ConnectionRequest& request, cm::PrivateData private_data) {
  const DomainGuard guard(domain());
  run_deferred();
  if (request.type() != type()) {
    throw Error(bad_argument(2), "the request from " + dapple::to_string(request.remote_address()) +
                                     " is for " + cm::name_of(request.type()) +
                                     ", and the endpoint is " + cm::name_of(type()));
  }
  require(state_ != DAT_EP_STATE_DISCONNECTED, wrong_state());
  auto connection = prepare_connection(cm::Role::acceptor);
  try {
    if (request.id() != cm::ConnectionId::none) {
      adapter().cm_router().manager().accept(request.id(), for_manager_, private_data);
    }
  } catch (const std::exception& error) {
    request.hang_up();
    const auto* cause = dynamic_cast<const std::system_error*>(&error);
    if (cause == nullptr || cause->code() != std::errc::not_connected) {
      service_->abandon();
      throw;
    }
  }
  remote_address_ = request.remote_address();
  remote_service_ = {remote_address_.port(), true};
  local_qualifier_ = request.qualifier();
  Connection& accepted = *connection;
  accepted.take_over(request);
  begin_connection(std::move(connection));
  if (accepted.id() == cm::ConnectionId::none) {
    accepted.on_ended({.reason = cm::Ending::accept_failed, .private_data = {}});
  }
}

void Endpoint::post_connection_event(Connection& connection, DAT_EVENT_NUMBER number,
                                     bool with_private_data,
                                     const DAT_IB_EXTENSION_EVENT_DATA& extension) noexcept {
  private_data_ = connection.private_data();
  QueuedEvent queued;
  queued.private_data = private_data_;
  queued.event.event_number = number;
  queued.event.event_data.connect_event_data = {
      handle(), with_private_data ? private_data_->size : 0, private_data_->bytes.data()};
  set_extension(queued.event, extension);
  setup_.events.post(adapter(), queued, &connection.spare_events());
}

DAT_RETURN Endpoint::post_receive(const Segment* segments, std::uint32_t segment_count,
                                  std::uint64_t cookie) noexcept {
  if (setup_.shares_receives()) return bad_state(DAT_INVALID_STATE_SRQ_IN_USE);
  if (!setup_.zone) return bad_state(DAT_INVALID_STATE_EP_PZ);
  if (segment_count > setup_.max_receive_segments()) return bad_argument(2);
  EarlyReceives* early = rc() == nullptr ? nullptr : rc()->early_receives();
  RegionCache* cache = early != nullptr || has_watermark() ? nullptr : &fast_.receive_buffers;
  std::uint64_t length = 0;
  DAT_RETURN status = adapter().memory().check(*this, *setup_.zone, segments, segment_count,
                                               Direction::write, cache, length);
  if (status != kSuccess) return status;
  if (early == nullptr) {
    status = queue_pair_->post_receive(segments, segment_count, cookie);
  } else if (early->size() < setup_.max_receives()) {
    status = early->add(segments, segment_count, cookie);
  } else {
    status = device::kQueueFull;
  }
  if (status == kSuccess) fast_.count(DCNT_EP_POST_RECV, length);
  check_watermarks();
  return status;
}

DAT_RETURN Endpoint::inject(const void* data, std::uint32_t size, const DAT_IB_ADDR_HANDLE* address,
                            const std::uint32_t* immediate) noexcept {
  const device::Attributes& limits = adapter().limits();
  if (limits.max_inject == 0 || setup_.xrc) return kUnsupported;
  const Segment segment{reinterpret_cast<std::uintptr_t>(data), size, 0};
  device::Request request{};
  request.opcode = immediate == nullptr ? device::Opcode::send : device::Opcode::send_immediate;
  request.flags = device::kInlineFlag | device::kInjectFlag | DAT_COMPLETION_SUPPRESS_FLAG;
  request.segments = &segment;
  request.segment_count = 1;
  request.length = size;
  if (immediate != nullptr) request.immediate = *immediate;

  if (!datagram_ && address != nullptr) return bad_argument(4);
  const DAT_RETURN status =
      datagram_ ? ud()->set_destination(request, address) : rc()->check_request_state();
  if (status != kSuccess) return status;
  if (size > limits.max_inject || (datagram_ && size > limits.mtu))
    return failure(DAT_LENGTH_ERROR);
  if (data == nullptr && size != 0) return bad_argument(2);
  return submit(request, datagram_ ? DCNT_EP_POST_SEND_UD : DCNT_EP_POST_SEND);
}

void Endpoint::set_watermarks(DAT_COUNT soft, DAT_COUNT hard) {
  require(soft >= 0 || soft == DAT_WATERMARK_INFINITE, bad_argument(2));
  require(hard >= 0 || hard == DAT_WATERMARK_INFINITE, bad_argument(3));
  setup_.attributes.srq_soft_hw = soft_watermark_ = soft;
  hard_watermark_ = hard;
  fast_.receive_buffers.clear();
  update_watch();
  check_watermarks();
}

void Endpoint::set_watched(bool watched) noexcept {
  if (std::exchange(watched_, watched) == watched) return;
  setup_.visit_receive_evds([watched](auto& evds) { evds.count_watched_stream(watched ? 1 : -1); });
}

void Endpoint::update_watch() noexcept {
  set_watched(has_watermark() && (setup_.xrc || (setup_.shared_queue && setup_.receives)));
  if (domain() == nullptr) return;
  // Both depend on completions that the consumer has no reason to poll for.
  domain()->progress().set_prompt(prompt_, watched_ || state_ == DAT_EP_STATE_DISCONNECT_PENDING);
}

void Endpoint::on_shared_receive() noexcept {
  if (watched_) note_held_receives(unreaped_receives());
}

void Endpoint::note_held_receives(std::uint32_t held) noexcept {
  if (held <= std::min(static_cast<std::uint32_t>(soft_watermark_),
                       static_cast<std::uint32_t>(hard_watermark_))) {
    return;
  }
  most_held_receives_ = std::max(most_held_receives_, held);
  defer();
}

std::uint32_t Endpoint::unreaped_receives() const noexcept {
  const auto is_ours = [this](const device::Completion& completion) {
    return completion.owner == handle() && (completion.flags & device::Completion::kShared) != 0;
  };
  std::uint32_t count = 0;
  setup_.visit_receive_evds([&](const auto& evds) { count += evds.count_completions(is_ours); });
  return count;
}

void Endpoint::check_watermarks() noexcept {
  if (!has_watermark()) return;
  const std::uint32_t pending = pending_receives();
  note_held_receives(pending + (watched_ ? unreaped_receives() : 0));
}

void Endpoint::apply_watermarks(std::uint32_t held) noexcept {
  // As an unsigned number, DAT_WATERMARK_INFINITE is never exceeded.
  if (held > static_cast<std::uint32_t>(soft_watermark_)) {
    soft_watermark_ = DAT_WATERMARK_INFINITE;
    update_watch();
    adapter().post_async(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, handle(),
                         DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
  }
  if (held > static_cast<std::uint32_t>(hard_watermark_) && connected() && !datagram_) {
    log(Topic::ep, "breaking a connection that holds ", held, " receives: its hard watermark is ",
        hard_watermark_);
    rc()->break_connection();
  }
}

}  // namespace dapple::core
