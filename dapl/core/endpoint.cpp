#include "core/endpoint.hpp"

#include <algorithm>
#include <tuple>

#include "base/log.hpp"
#include "core/adapter.hpp"

namespace dapple::core {
namespace {

constexpr DAT_COUNT kDefaultDepth = 16;
constexpr DAT_COUNT kDefaultSegments = 4;
constexpr DAT_COUNT kDefaultReadDepth = 4;

constexpr DAT_EP_PARAM_MASK kHandleFields = DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
                                            DAT_EP_FIELD_REQUEST_EVD_HANDLE |
                                            DAT_EP_FIELD_CONNECT_EVD_HANDLE;

bool is_ud(const DAT_EP_ATTR& attributes) {
  return bits(attributes.service_type) == DAT_IB_SERVICE_TYPE_UD;
}

std::uint32_t at_least_one(DAT_COUNT count) {
  return static_cast<std::uint32_t>(std::max(count, 1));
}

// Programs declare no RDMA segments and then use as many as they send with.
std::uint32_t request_segments(const DAT_EP_ATTR& attributes) {
  return at_least_one(std::max(
      {attributes.max_request_iov, attributes.max_rdma_read_iov, attributes.max_rdma_write_iov}));
}

Endpoint::Setup checked_setup(const Adapter& adapter, Endpoint::Setup setup, unsigned position) {
  const device::Attributes& limits = adapter.limits();
  DAT_EP_ATTR& wanted = setup.attributes;
  const DAT_RETURN invalid = bad_argument(position);
  require(bits(wanted.service_type) == DAT_SERVICE_TYPE_RC || is_ud(wanted), invalid);
  if (is_ud(wanted) && !limits.datagrams) {
    throw Error(kUnsupported, "the device " + limits.name + " has no UD service");
  }
  if (is_ud(wanted) && wanted.max_message_size > limits.mtu) {
    throw Error(invalid, "max_message_size is " + std::to_string(wanted.max_message_size) +
                             ", and a datagram holds at most " + std::to_string(limits.mtu));
  }
  require(bits(wanted.qos) == DAT_QOS_BEST_EFFORT, kUnsupported);
  require(((bits(wanted.recv_completion_flags) | bits(wanted.request_completion_flags)) &
           ~kAllCompletionFlags) == 0,
          invalid);
  check_limit("max_request_dtos", wanted.max_request_dtos, limits.max_queue_depth, position);
  check_limit("max_request_iov", wanted.max_request_iov, adapter.max_segments(), position);
  if (setup.shared_queue) {
    require(&setup.shared_queue->zone() == setup.zone.get(), bad_argument(2));
  } else {
    check_limit("max_recv_dtos", wanted.max_recv_dtos, limits.max_queue_depth, position);
    check_limit("max_recv_iov", wanted.max_recv_iov, adapter.max_segments(), position);
  }
  require(wanted.max_rdma_read_in >= 0 && wanted.max_rdma_read_out >= 0, invalid);
  wanted.max_rdma_read_in = std::min({wanted.max_rdma_read_in, limits.max_read_depth_in, 255});
  wanted.max_rdma_read_out = std::min({wanted.max_rdma_read_out, limits.max_read_depth_out, 255});
  wanted.max_rdma_read_iov = std::clamp(wanted.max_rdma_read_iov, 0, adapter.max_segments());
  wanted.max_rdma_write_iov = std::clamp(wanted.max_rdma_write_iov, 0, adapter.max_segments());
  // There are no named attributes, and the consumer's pointers must not be kept.
  wanted.ep_transport_specific_count = wanted.ep_provider_specific_count = 0;
  wanted.ep_transport_specific = wanted.ep_provider_specific = nullptr;
  return setup;
}

void copy_attributes(DAT_EP_PARAM_MASK mask, const DAT_EP_ATTR& from, DAT_EP_ATTR& to) {
  const auto copy = [&](DAT_EP_PARAM_MASK field, auto member) {
    if ((mask & field) != 0) std::memcpy(&(to.*member), &(from.*member), sizeof(to.*member));
  };
  copy(DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE, &DAT_EP_ATTR::service_type);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, &DAT_EP_ATTR::max_message_size);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, &DAT_EP_ATTR::max_rdma_size);
  copy(DAT_EP_FIELD_EP_ATTR_QOS, &DAT_EP_ATTR::qos);
  copy(DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, &DAT_EP_ATTR::recv_completion_flags);
  copy(DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS, &DAT_EP_ATTR::request_completion_flags);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &DAT_EP_ATTR::max_recv_dtos);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &DAT_EP_ATTR::max_request_dtos);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV, &DAT_EP_ATTR::max_recv_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV, &DAT_EP_ATTR::max_request_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN, &DAT_EP_ATTR::max_rdma_read_in);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT, &DAT_EP_ATTR::max_rdma_read_out);
  copy(DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW, &DAT_EP_ATTR::srq_soft_hw);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV, &DAT_EP_ATTR::max_rdma_read_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV, &DAT_EP_ATTR::max_rdma_write_iov);
}

bool same_queue_pair(const Endpoint::Setup& a, const Endpoint::Setup& b) {
  const auto shape = [](const Endpoint::Setup& setup) {
    const DAT_EP_ATTR& sizes = setup.attributes;
    return std::tuple(setup.zone.get(), setup.receives.get(), setup.requests.get(), is_ud(sizes),
                      sizes.max_recv_dtos, sizes.max_request_dtos, sizes.max_recv_iov,
                      request_segments(sizes), sizes.max_rdma_read_in, sizes.max_rdma_read_out);
  };
  return shape(a) == shape(b);
}

// Programs clear the whole structure, so zero there means no watermark.
DAT_COUNT watermark_in(const Endpoint::Setup& setup) {
  const DAT_COUNT mark = setup.attributes.srq_soft_hw;
  return setup.shared_queue && mark > 0 ? mark : DAT_WATERMARK_INFINITE;
}

}  // namespace

void Endpoint::Setup::set_handles(const Adapter& adapter, DAT_EP_PARAM_MASK mask,
                                  const DAT_EP_PARAM& from) {
  const auto evd = [&](DAT_EVD_HANDLE handle, std::uint32_t flags, DAT_RETURN_SUBTYPE bad) {
    auto* found = adapter.get_unless_null<Evd>(handle, bad);
    require(found == nullptr || found->takes(flags), bad_handle(bad));
    return Use(found);
  };
  if ((mask & DAT_EP_FIELD_PZ_HANDLE) != 0) {
    zone = Use(adapter.get_unless_null<ProtectionZone>(from.pz_handle));
  }
  if ((mask & DAT_EP_FIELD_RECV_EVD_HANDLE) != 0) {
    receives = evd(from.recv_evd_handle, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV);
  }
  if ((mask & DAT_EP_FIELD_REQUEST_EVD_HANDLE) != 0) {
    requests = evd(from.request_evd_handle, Evd::kCompletionFlags, DAT_INVALID_HANDLE_EVD_REQUEST);
  }
  if ((mask & DAT_EP_FIELD_CONNECT_EVD_HANDLE) != 0) {
    events = EventTarget(adapter, from.connect_evd_handle, DAT_EVD_CONNECTION_FLAG,
                         DAT_INVALID_HANDLE_EVD_CONN);
  }
}

Endpoint::Setup Endpoint::default_setup(const Adapter& adapter, cm::QpType type) {
  const device::Attributes& limits = adapter.limits();
  Setup setup;
  DAT_EP_ATTR& attributes = setup.attributes;
  attributes.max_message_size = attributes.max_rdma_size = limits.max_message_size;
  if (type == cm::QpType::ud) {
    attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    attributes.max_message_size = limits.mtu;
  }
  attributes.max_recv_dtos = attributes.max_request_dtos =
      std::min(kDefaultDepth, limits.max_queue_depth);
  attributes.max_recv_iov = attributes.max_request_iov = attributes.max_rdma_read_iov =
      attributes.max_rdma_write_iov = std::min(kDefaultSegments, adapter.max_segments());
  attributes.max_rdma_read_in = attributes.max_rdma_read_out = kDefaultReadDepth;
  attributes.srq_soft_hw = DAT_HW_DEFAULT;
  return setup;
}

Endpoint::Endpoint(Adapter& adapter, const Setup& setup) : Object(adapter, kKind) {
  const Setup checked = checked_setup(adapter, setup, setup.shared_queue ? 7 : 6);
  queue_pair_ = make_queue_pair(checked);
  soft_watermark_ = watermark_in(checked);
  adopt(checked);
  fast_.lock = &lock();
  slot().fast_path = &fast_;
  remote_address_.any.sa_family = adapter.limits().address.any.sa_family;
}

Endpoint::~Endpoint() {
  soft_watermark_ = hard_watermark_ = DAT_WATERMARK_INFINITE;
  drop_connections();
  fail_held_receives(0);
  const bool started = phase_ != Phase::unconnected;
  set_phase(Phase::disconnected);
  // Datagrams that were posted must still leave.
  if (started && !datagram_) queue_pair_->shut_down();
  queue_pair_.reset();
  count_streams(-1);
}

std::unique_ptr<device::QueuePair> Endpoint::make_queue_pair(const Setup& setup) {
  if (!setup.zone) return nullptr;
  const DAT_EP_ATTR& attributes = setup.attributes;
  const auto queue_of = [this](const Use<Evd>& evd) {
    return evd ? evd->queue() : &adapter().discarding_queue();
  };
  const bool shared = static_cast<bool>(setup.shared_queue);
  auto queue_pair = setup.zone->device().create_queue_pair(
      {.type = is_ud(attributes) ? cm::QpType::ud : cm::QpType::rc,
       .owner = handle(),
       .observer = this,
       .received = &fast_.counters[DCNT_EP_RECV],
       .request_queue = queue_of(setup.requests),
       .receive_queue = queue_of(setup.receives),
       .shared_queue = shared ? &setup.shared_queue->device() : nullptr,
       .max_requests = at_least_one(attributes.max_request_dtos),
       .max_receives = shared ? 1 : at_least_one(attributes.max_recv_dtos),
       .max_request_segments = request_segments(attributes),
       .max_receive_segments = shared ? 1 : at_least_one(attributes.max_recv_iov),
       .read_depth_in = static_cast<std::uint8_t>(attributes.max_rdma_read_in),
       .read_depth_out = static_cast<std::uint8_t>(attributes.max_rdma_read_out)});
  if (is_ud(attributes)) cm::bring_up_datagram(*queue_pair);
  return queue_pair;
}

void Endpoint::adopt(const Setup& setup) noexcept {
  if (std::exchange(watched_, false)) setup_.receives->count_watched_stream(-1);
  count_streams(-1);
  setup_ = setup;
  count_streams(1);
  datagram_ = is_ud(setup.attributes);
  mtu_ = adapter().limits().mtu;
  max_send_segments_ = at_least_one(setup.attributes.max_request_iov);
  max_rdma_segments_ = request_segments(setup.attributes);
  max_receive_segments_ = at_least_one(setup.attributes.max_recv_iov);
  set_phase(phase_);
}

void Endpoint::count_streams(int change) noexcept {
  constexpr std::uint32_t kUnsignalled = DAT_COMPLETION_UNSIGNALLED_FLAG;
  const DAT_EP_ATTR& attributes = setup_.attributes;
  if (setup_.receives &&
      (waits_for_solicited() || (bits(attributes.recv_completion_flags) & kUnsignalled) != 0)) {
    setup_.receives->count_controlled_stream(change);
  }
  if (setup_.requests && (bits(attributes.request_completion_flags) & kUnsignalled) != 0) {
    setup_.requests->count_controlled_stream(change);
  }
}

void Endpoint::set_phase(Phase phase) noexcept {
  adapter().cm_router().count_accepts(int{phase == Phase::accepting} -
                                      int{phase_ == Phase::accepting});
  phase_ = phase;
  fast_.queue_pair = queue_pair_.get();
  for (RegionCache* cache :
       {&fast_.sources, &fast_.receive_buffers, &read_buffers_, &datagram_sources_}) {
    cache->clear();
  }
  update_watch();
}

DAT_EP_STATE Endpoint::state() const noexcept {
  switch (claim_) {
    case Claim::service_point: return DAT_EP_STATE_RESERVED;
    case Claim::request: return DAT_EP_STATE_PASSIVE_CONNECTION_PENDING;
    case Claim::provider: return DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING;
    case Claim::none: break;
  }
  switch (phase_) {
    case Phase::unconnected: return DAT_EP_STATE_UNCONNECTED;
    case Phase::connecting: return DAT_EP_STATE_ACTIVE_CONNECTION_PENDING;
    case Phase::accepting: return DAT_EP_STATE_COMPLETION_PENDING;
    case Phase::connected: return DAT_EP_STATE_CONNECTED;
    case Phase::draining: return DAT_EP_STATE_DISCONNECT_PENDING;
    case Phase::disconnected: break;
  }
  return DAT_EP_STATE_DISCONNECTED;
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

void Endpoint::require_free() const {
  require(claim_ == Claim::none && (phase_ == Phase::unconnected || (datagram_ && connected())),
          wrong_state());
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
  result.ep_attr.max_rdma_read_out = agreed_reads_out_.value_or(result.ep_attr.max_rdma_read_out);
  return result;
}

void Endpoint::modify(DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& parameters) {
  require((mask & ~(kHandleFields | DAT_EP_FIELD_EP_ATTR_ALL)) == 0, bad_argument(2));
  require(phase_ == Phase::unconnected && connections_.empty(), wrong_state());
  require(
      (mask & DAT_EP_FIELD_PZ_HANDLE) == 0 || claim_ == Claim::none || claim_ == Claim::provider,
      wrong_state());
  Setup wanted = setup_;
  wanted.set_handles(adapter(), mask, parameters);
  copy_attributes(mask, parameters.ep_attr, wanted.attributes);
  wanted = checked_setup(adapter(), wanted, 3);

  const DAT_EP_ATTR& attributes = wanted.attributes;
  const bool fits = std::all_of(held_receives_.begin(), held_receives_.end(), [&](auto receive) {
    return receive.segment_count <= at_least_one(attributes.max_recv_iov);
  });
  const bool keeps_flags =
      bits(attributes.recv_completion_flags) == bits(setup_.attributes.recv_completion_flags);
  require(
      held_receives_.empty() || (fits && keeps_flags && !is_ud(attributes) &&
                                 held_receives_.size() <= at_least_one(attributes.max_recv_dtos)),
      bad_state(DAT_INVALID_STATE_EP_NOTREADY));

  if (!same_queue_pair(setup_, wanted)) {
    auto replacement = make_queue_pair(wanted);
    if (datagram_ && queue_pair_) queue_pair_->shut_down();
    queue_pair_ = std::move(replacement);
  }
  if ((mask & DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW) != 0) soft_watermark_ = watermark_in(wanted);
  adopt(wanted);
  fail_held_receives(held_receives_.size());
}

void Endpoint::reset() {
  if (claim_ == Claim::none && phase_ == Phase::unconnected) return;
  require(phase_ == Phase::disconnected, wrong_state());
  queue_pair_ = make_queue_pair(setup_);
  private_data_.reset();
  remote_address_ = {};
  remote_address_.any.sa_family = adapter().limits().address.any.sa_family;
  remote_service_ = {};
  local_qualifier_ = 0;
  agreed_reads_out_.reset();
  set_phase(Phase::unconnected);
}

std::uint32_t Endpoint::pending_requests() noexcept {
  return queue_pair_ ? queue_pair_->pending_requests() : 0;
}

std::uint32_t Endpoint::pending_receives() noexcept {
  if (holds_receives()) return static_cast<std::uint32_t>(held_receives_.size());
  return queue_pair_ ? queue_pair_->pending_receives() : 0;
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

void Endpoint::update_watch() noexcept {
  const bool watched = has_watermark() && setup_.shared_queue && setup_.receives;
  if (std::exchange(watched_, watched) != watched) {
    setup_.receives->count_watched_stream(watched ? 1 : -1);
  }
  // Both depend on completions that the consumer has no reason to poll for.
  adapter().progress().set_prompt(prompt_, watched || phase_ == Phase::draining);
}

void Endpoint::on_shared_receive() noexcept {
  if (!watched_) return;
  // The device is in the middle of a delivery, so the check, which may end the connection, waits.
  const std::uint32_t held = unreaped_receives();
  if (held <= std::min(static_cast<std::uint32_t>(soft_watermark_),
                       static_cast<std::uint32_t>(hard_watermark_)))
    return;
  adapter().progress().defer_on<Endpoint>(handle(),
                                          [held](Endpoint& self) { self.apply_watermarks(held); });
}

std::uint32_t Endpoint::unreaped_receives() const noexcept {
  return setup_.receives->count_completions([this](const device::Completion& completion) {
    return completion.owner == handle() && (completion.flags & device::Completion::kShared) != 0;
  });
}

void Endpoint::check_watermarks() noexcept {
  if (!has_watermark()) return;
  const std::uint32_t pending = pending_receives();
  apply_watermarks(pending + (watched_ ? unreaped_receives() : 0));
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
    finish(DAT_CONNECTION_EVENT_BROKEN);
  }
}

}  // namespace dapple::core
