#include "device/soft/rc/queue_pair.hpp"

#include "base/log.hpp"
#include "device/soft/memory.hpp"
#include "device/soft/tcp/link.hpp"

namespace dapple::device::soft {

RcQueuePair::RcQueuePair(Context& context, const QueuePairSpec& spec, std::uint32_t zone)
    : context_(context),
      observer_(*spec.observer),
      number_(context),
      requester_(spec, SoftCompletionQueue::sink_of(spec.request_queue)),
      responder_(context.keys, spec, SoftCompletionQueue::sink_of(spec.receive_queue), zone,
                 number_.value()),
      read_depth_in_(spec.read_depth_in),
      read_depth_out_(spec.read_depth_out) {
  if (responder_.is_xrc()) responder_.xrc_domain().add_user(*this);
}

RcQueuePair::~RcQueuePair() {
  offered_.reset();
  link_.reset();
  responder_.release_reserved();
  if (responder_.receiver().shares()) responder_.fail_receive(DAT_DTO_ERR_FLUSHED);
}

cm::QpInfo RcQueuePair::info() const {
  cm::QpInfo info =
      context_.info(responder_.is_xrc() ? cm::QpType::xrc : cm::QpType::rc, number_.value());
  info.read_depth = read_depth_in_;
  ShmAddress shm_address = context_.shm_address();
  shm_address.features = ShmAddress::kCredits | ShmAddress::kSaysFarewell;
  shm_address.pid = static_cast<std::uint32_t>(context_.segment.pid());
  negotiation_.describe(shm_address);
  shm_address.store(info);
  return info;
}

void RcQueuePair::to_rtr(const cm::Path& path) {
  peer_address_ = path.remote_address;
  const ShmAddress shm_address = ShmAddress::of(path.remote);
  peer_node_ = std::bit_cast<std::array<std::uint64_t, 2>>(path.remote.gid)[1];
  peer_pid_ = shm_address.pid;
  peer_features_ = shm_address.features;
  if (std::optional<ShmNegotiation::Shared> shared = negotiation_.begin(path)) {
    offered_ = std::make_unique<ShmLink>(parts(), std::move(shared->peer),
                                         std::move(shared->channel), path.remote.qpn);
  }
}

void RcQueuePair::to_rts(const cm::Path& path) {
  if (path.role == cm::Role::acceptor && !std::exchange(accepting_, true)) {
    context_.keys.watch(*this);
  }
}

// Requests that wait for the link have not begun, so none is using the memory.
void RcQueuePair::on_revoked(std::uint32_t key) noexcept { requester_.revoke(key, false, false); }

void RcQueuePair::end_accept() noexcept {
  accepting_ = false;
  KeyUser::unlink();
}

void RcQueuePair::on_ready(std::uint32_t word) {
  if (!negotiation_.conclude(word)) {
    offered_.reset();
  } else if (!offered_ || !offered_->peer_has_joined()) {
    throw Error(failure(DAT_INVALID_ADDRESS),
                "the peer claims shared memory that it has not joined");
  }
}

void RcQueuePair::adopt_socket(int descriptor) {
  Descriptor socket(descriptor);
  end_accept();
  log(Topic::ep, "the connection with ", dapple::to_string(peer_address_), " uses ",
      offered_ ? "shared memory: " : "TCP: ", negotiation_.why());
  kind_ = offered_ ? DAPPLE_LINK_SHM : DAPPLE_LINK_TCP;
  if (offered_) {
    offered_->start(std::move(socket));
    link_ = std::move(offered_);
  } else {
    link_ = std::make_unique<TcpLink>(parts(), std::move(socket), peer_address_,
                                      (peer_features_ & ShmAddress::kCredits) != 0);
  }
  if (requester_.has_unsent()) link_->on_queued();
}

std::unique_ptr<cm::AddressHandle> RcQueuePair::create_address_handle(const cm::QpInfo& /*remote*/,
                                                                      const Address& /*address*/) {
  throw Error(failure(DAT_INVALID_PARAMETER), "an RC endpoint has no address handles");
}

DAT_RETURN RcQueuePair::post(const Request& request) noexcept {
  return link_ ? link_->post(request) : post_unlinked(request);
}

[[gnu::hot]] DAT_RETURN RcQueuePair::post_send_fast(std::uint32_t length, const Segment& source,
                                                    std::uint64_t cookie,
                                                    std::uint32_t flags) noexcept {
  return link_ ? link_->post_send_fast(length, source, cookie, flags)
               : QueuePair::post_send_fast(length, source, cookie, flags);
}

[[gnu::hot]] DAT_RETURN RcQueuePair::post_receive_fast(std::uint32_t /*length*/,
                                                       const Segment& buffer,
                                                       std::uint64_t cookie) noexcept {
  return post_receive(&buffer, 1, cookie);
}

[[gnu::hot]] DAT_RETURN RcQueuePair::post_write_fast(const Segment& source,
                                                     const DAT_RMR_TRIPLET& target,
                                                     std::uint64_t cookie,
                                                     std::uint32_t flags) noexcept {
  return link_ ? link_->post_write_fast(source, target, cookie, flags)
               : QueuePair::post_write_fast(source, target, cookie, flags);
}

// An acceptor's requests wait here until the ready message starts the link.
DAT_RETURN RcQueuePair::post_unlinked(const Request& request) noexcept {
  if (!down_ && !accepting_) return failure(DAT_INVALID_STATE, DAT_INVALID_STATE_EP_NOTREADY);
  if (requester_.full()) return kQueueFull;
  if (!requester_.push(request)) return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  if (down_) requester_.flush(0, DAT_DTO_ERR_FLUSHED);
  return DAT_SUCCESS;
}

DAT_RETURN RcQueuePair::post_receive(const Segment* segments, std::uint32_t count,
                                     std::uint64_t cookie) noexcept {
  Receiver& receiver = responder_.receiver();
  if (!down_) [[likely]] {
    return receiver.queue().post_receive(segments, count, cookie);
  }
  receiver.fail(cookie, DAT_DTO_ERR_FLUSHED);
  return DAT_SUCCESS;
}

DAT_RETURN RcQueuePair::post_bind(const Bind& bind, std::uint32_t& key) noexcept {
  if (!link_ && !down_) return failure(DAT_INVALID_STATE, DAT_INVALID_STATE_EP_NOTREADY);
  if (link_ && !link_->make_room()) return kQueueFull;
  auto& window = static_cast<SoftWindow&>(*bind.window);
  key = 0;
  try {
    if (!down_) key = window.bind(bind, number_.value());
    // Taking the old key from under our peer ends the connection, and a flushed bind grants
    // nothing.
    if (down_ && key != 0) key = window.bind({}, number_.value());
  } catch (const std::exception& error) {
    log(Topic::error, "binding an RMR: ", error.what());
    return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
  }
  requester_.push_bind(bind, window.owner());
  if (down_) {
    requester_.flush(0, DAT_DTO_ERR_FLUSHED);
  } else {
    link_->on_queued();
  }
  return DAT_SUCCESS;
}

void RcQueuePair::drain() noexcept {
  if (link_ && !down_) {
    link_->drain();
  } else {
    observer_.on_drained();
  }
}

void RcQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  end_accept();
  if (link_) {
    link_->shut_down();
  } else if (offered_) {
    offered_->shut_down();
  } else {
    requester_.flush(0, DAT_DTO_ERR_FLUSHED);
    responder_.flush();
  }
}

void RcQueuePair::on_link_down(const Fault& fault) noexcept {
  down_ = true;
  fault_ = fault.cause;
  if (fault.cause != nullptr && log_enabled(Topic::warning)) {
    try {
      log(Topic::warning, "the connection with ", dapple::to_string(peer_address_), " port ",
          peer_address_.port(), " broke: ", fault.cause);
    } catch (const std::bad_alloc&) {
      log_line(Topic::warning, fault.cause);
    }
  }
  if (fault.unannounced != nullptr) report_death(fault.unannounced);
  observer_.on_down(fault.cause == nullptr);
}

void RcQueuePair::report_death(const char* how) noexcept {
  if ((peer_features_ & ShmAddress::kSaysFarewell) == 0) return;
  auto& reported = context_.device.reported_dead;
  if (reported[peer_node_ % reported.size()].exchange(peer_node_) == peer_node_) return;
  try {
    log(Topic::warning, "process ", peer_pid_, " at ", dapple::to_string(peer_address_),
        " went away ", how);
  } catch (const std::bad_alloc&) {
    log_line(Topic::warning, "a peer went away");
  }
}

void RcQueuePair::add_probes(status::Probes& probes) const noexcept {
  requester_.add_probes(probes);
  // An XRC connection has no one queue, and may outlive any.
  if (!responder_.is_xrc()) responder_.receiver().queue().add_probes(probes);
  if (link_) link_->add_probes(probes);
}

std::uint32_t RcQueuePair::pending_requests() noexcept {
  if (link_ && !down_) link_->refresh();
  return requester_.outstanding();
}

std::uint32_t RcQueuePair::pending_receives() noexcept {
  Receiver& receiver = responder_.receiver();
  if (receiver.shares()) return responder_.holds_receive() ? 1 : 0;
  return receiver.queue().posted();
}

}  // namespace dapple::device::soft
