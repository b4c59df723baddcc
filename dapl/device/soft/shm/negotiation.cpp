#include "device/soft/shm/negotiation.hpp"

namespace dapple::device::soft {
namespace {

// The ready word is this, or a Fallback in its second byte.
constexpr std::uint32_t kJoined = 1;
constexpr unsigned kFallbackShift = 8;

}  // namespace

ShmNegotiation::ShmNegotiation(Context& context) : context_(context) {
  slot_.nonce = context.random.next64() | 1;
}

void ShmNegotiation::restart() noexcept {
  fallback_.reset();
  detail_.reset();
  passed_ = false;
  slot_.contents.reset();
  if (!context_.tcp_only && !slot_.is_linked()) context_.device.exchange.expect(slot_);
}

void ShmNegotiation::describe(ShmAddress& address) const {
  address.channel_nonce = fallback_ ? 0 : slot_.nonce;
  address.channel_number = fallback_ ? static_cast<std::uint32_t>(*fallback_)
                                     : static_cast<std::uint32_t>(channel_number_);
  if (passed_) address.features |= ShmAddress::kChannelPassed;
}

std::optional<ShmNegotiation::Shared> ShmNegotiation::begin(const cm::Path& path) {
  const ShmAddress theirs = ShmAddress::of(path.remote);
  const bool acceptor = path.role == cm::Role::acceptor;
  std::optional<Fallback> obstacle = context_.obstacle_to(path.remote);
  if (!obstacle && !acceptor && theirs.channel_nonce != slot_.nonce) {
    obstacle = static_cast<Fallback>(theirs.channel_number.value());
  }
  if (!obstacle && !acceptor && (theirs.features & ShmAddress::kChannelPassed) != 0) {
    context_.device.exchange.collect(slot_);
  }
  slot_.unlink();
  std::unique_ptr<OfferSlot::Contents> passed = std::move(slot_.contents);
  if (obstacle) {
    fall_back(*obstacle);
    return std::nullopt;
  }
  try {
    return acceptor ? offer(path.remote) : join(path.remote, std::move(passed));
  } catch (const Error& error) {
    fall_back(error);
    return std::nullopt;
  }
}

ShmNegotiation::Shared ShmNegotiation::offer(const cm::QpInfo& remote) {
  SegmentExchange& exchange = context_.device.exchange;
  slot_.nonce = ShmAddress::of(remote).channel_nonce;
  std::shared_ptr<ShmPeer> peer = context_.peers.find(remote);
  std::optional<HandoverSocket> socket;
  if (peer->is_pending() || !exchange.is_mutual(peer->segment())) {
    try {
      socket = exchange.connect(remote);
    } catch (const NoSharedMemory&) {
      // We could open its descriptors, so it may yet be able to open ours.
      if (peer->proc_pid() == 0) throw;
    }
  }
  Channel channel = Channel::create(slot_.nonce);
  if (socket) exchange.offer(*socket, remote.gid, channel, slot_.nonce, peer->is_pending());
  passed_ = socket.has_value();
  channel_number_ = channel.number();
  offered_.peer = peer;
  if (peer->is_pending()) offered_.socket = std::move(socket);
  return {std::move(peer), std::move(channel)};
}

ShmNegotiation::Shared ShmNegotiation::join(const cm::QpInfo& remote,
                                            std::unique_ptr<OfferSlot::Contents> passed) {
  const ShmAddress theirs = ShmAddress::of(remote);
  if ((theirs.features & ShmAddress::kChannelPassed) != 0) {
    if (!passed || passed->from != remote.gid) {
      // If the two sides see each other differently, a connection from here shows how.
      static_cast<void>(context_.device.exchange.connect(remote));
      throw Error(failure(DAT_INVALID_ADDRESS), "the peer's descriptors were lost or turned away");
    }
    if (!passed->channel) std::rethrow_exception(passed->failure);
    Shared shared{context_.peers.find(remote), std::move(*passed->channel)};
    succeed(*shared.peer);
    return shared;
  }
  std::shared_ptr<ShmPeer> peer = context_.peers.find(remote);
  const pid_t pid = peer->is_pending() ? 0 : peer->pid();
  if (pid == 0) throw NoSharedMemory(Fallback::out_of_sight);
  Channel channel = Channel::join(pid, static_cast<int>(theirs.channel_number), slot_.nonce);
  succeed(*peer);
  return {std::move(peer), std::move(channel)};
}

std::uint32_t ShmNegotiation::ready_word() const {
  return fallback_ ? static_cast<std::uint32_t>(*fallback_) << kFallbackShift : kJoined;
}

bool ShmNegotiation::conclude(std::uint32_t ready_word) {
  const Offered offered = std::exchange(offered_, {});
  if (!offered.peer) return ready_word == kJoined;
  if (ready_word != kJoined) {
    fall_back(static_cast<Fallback>(ready_word >> kFallbackShift));
    return false;
  }
  if (offered.socket && offered.peer->is_pending() && !offered.peer->take_grant(*offered.socket)) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer joined our shared memory, but passed none");
  }
  succeed(*offered.peer);
  return true;
}

void ShmNegotiation::succeed(const ShmPeer& peer) {
  if (peer.attachable()) {
    why_ = "the peer is on this host";
  } else if (peer.pid() == 0) {
    why_ =
        "the peer is on this host; without cross-memory attach, as it is in another PID "
        "namespace or hidden from our /proc";
  } else {
    why_ = "the peer is on this host; without cross-memory attach, which is forbidden";
  }
}

void ShmNegotiation::fall_back(Fallback cause) {
  fallback_ = cause;
  why_ = fallback_text(cause);
  if (context_.device.shm_only) throw shared_memory_required(why_);
}

void ShmNegotiation::fall_back(const Error& error) {
  fallback_ = fallback_for_peer(error);
  detail_ = std::make_unique<std::string>(error.what());
  if (context_.device.shm_only) throw shared_memory_required(*detail_);
  log_no_shared_memory(error);
}

}  // namespace dapple::device::soft
