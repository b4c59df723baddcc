#include "core/srq.hpp"

#include <algorithm>

#include "core/ep.hpp"
#include "core/ia.hpp"

namespace dapple::core {

Srq::Srq(ProtectionZone& zone, const DAT_SRQ_ATTR& attributes)
    : Srq(zone, nullptr, nullptr, attributes) {}

Srq::Srq(XrcDomain& xrc, Evd& evd, const DAT_SRQ_ATTR& attributes)
    : Srq(xrc.zone(), &xrc, &evd, attributes) {}

Srq::Srq(ProtectionZone& zone, XrcDomain* xrc, Evd* evd, const DAT_SRQ_ATTR& attributes)
    : Object(zone, kKind), zone_(&zone), xrc_(xrc), evd_(evd), attributes_(attributes) {
  const device::Attributes& limits = adapter().limits();
  require(limits.max_shared_queues != 0, kUnsupported);
  require(attributes.max_recv_dtos > 0, bad_argument(3));
  require(attributes.low_watermark >= 0 && attributes.low_watermark <= attributes.max_recv_dtos,
          bad_argument(3));
  check_limit("max_recv_dtos", attributes.max_recv_dtos, limits.max_shared_depth, 3);
  check_limit("max_recv_iov", attributes.max_recv_iov, adapter().max_segments(), 3);
  attributes_.max_recv_iov = std::max(attributes.max_recv_iov, 1);
  Domains& domains = adapter().domains();
  Domain& chosen = xrc_ ? domains.tie({xrc_->domain(), evd_->domain()}) : domains.tie({});
  const DomainGuard guard(&chosen);
  join(chosen);
  try {
    create_queue(chosen);
    if (attributes.low_watermark != 0) set_low_watermark(attributes.low_watermark);
    if (xrc_) xrc_->add_evd(*evd_);
  } catch (const std::exception&) {
    retire();
    queue_.reset();
    throw;
  }
}

Srq::~Srq() {
  queue_.reset();
  if (xrc_) xrc_->remove_evd(*evd_);
}

void Srq::create_queue(Domain& chosen) {
  const auto depth = static_cast<std::uint32_t>(attributes_.max_recv_dtos);
  const auto segments = static_cast<std::uint32_t>(attributes_.max_recv_iov);
  if (!xrc_) {
    queue_ = zone_->device().create_shared_queue(chosen.worker(), depth, segments, *this);
    return;
  }
  xrc_->enter_domain(chosen);
  evd_->enter_domain(chosen);
  queue_ = xrc_->device().create_queue(chosen.worker(), *evd_->queue(), depth, segments, *this);
}

DAT_RETURN Srq::post_receive(const Segment* segments, std::uint32_t count,
                             std::uint64_t cookie) noexcept {
  if (count != 1 || segments == nullptr || !cache_.covers(*segments)) {
    if (count > static_cast<std::uint32_t>(attributes_.max_recv_iov)) return bad_argument(2);
    std::uint64_t length = 0;
    const DAT_RETURN status =
        adapter().memory().check(*this, *zone_, segments, count, Direction::write, &cache_, length);
    if (status != kSuccess) return status;
  }
  return queue_->post_receive(segments, count, cookie);
}

void Srq::resize(DAT_COUNT depth) {
  require(depth > 0, bad_argument(2));
  check_limit("the depth", depth, adapter().limits().max_shared_depth, 2);
  require(depth >= outstanding() && depth >= attributes_.low_watermark,
          bad_state(DAT_INVALID_STATE_SRQ_IN_USE));
  queue_->resize(static_cast<std::uint32_t>(depth));
  attributes_.max_recv_dtos = depth;
}

void Srq::set_low_watermark(DAT_COUNT count) {
  require(count >= 0 && count <= attributes_.max_recv_dtos, bad_argument(2));
  const auto mark = static_cast<std::uint32_t>(count);
  // An adapter would only notice at the next receive.
  const bool already_low = queue_->posted() < mark;
  armed_ = mark != 0;
  queue_->set_low_watermark(already_low ? 0 : mark);
  attributes_.low_watermark = count;
  if (already_low) on_low_watermark();
}

void Srq::on_low_watermark() noexcept {
  if (std::exchange(armed_, false)) defer();
}

void Srq::run_deferred() noexcept {
  adapter().post_async(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, handle(),
                       DAT_SRQ_LOW_WATERMARK_EVENT);
}

DAT_COUNT Srq::outstanding() const {
  const auto is_ours = [this](const device::Completion& completion) {
    if ((completion.flags & device::Completion::kShared) == 0) return false;
    if ((completion.flags & device::Completion::kXrc) != 0) {
      return is_xrc() && completion.queue_number == queue_->number();
    }
    const auto* endpoint = live_in_domain<Endpoint>(completion.owner);
    return endpoint != nullptr && endpoint->shared_queue() == this;
  };
  std::uint32_t count = queue_->posted();
  for (const Object& evd : adapter().objects(Kind::evd)) {
    if (&evd.lock() != &lock()) continue;
    count += static_cast<const Evd&>(evd).count_completions(is_ours);
  }
  return static_cast<DAT_COUNT>(count);
}

DAT_SRQ_PARAM Srq::query() const {
  domain()->poll_all();
  DAT_SRQ_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  result.srq_state = DAT_SRQ_STATE_OPERATIONAL;
  result.pz_handle = zone_.handle();
  result.max_recv_dtos = attributes_.max_recv_dtos;
  result.max_recv_iov = attributes_.max_recv_iov;
  result.low_watermark = attributes_.low_watermark;
  result.available_dto_count = static_cast<DAT_COUNT>(queue_->posted());
  result.outstanding_dto_count = outstanding();
  return result;
}

}  // namespace dapple::core
