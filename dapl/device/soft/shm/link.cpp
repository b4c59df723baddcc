// The start, rest and end of a shared-memory link.
#include "device/soft/shm/link.hpp"

#include <sys/socket.h>

#include "base/silence.hpp"
#include "device/soft/rc/socket_end.hpp"

namespace dapple::device::soft {

ShmLink::ShmLink(const LinkParts& parts, std::shared_ptr<ShmPeer> peer, Channel channel,
                 std::uint32_t peer_qpn)
    : Link(parts),
      peer_(std::move(peer)),
      channel_(std::move(channel)),
      ours_(channel_.ours()),
      theirs_(channel_.theirs()),
      writer_(channel_.outbound(), theirs_.consumed),
      reader_(channel_.inbound()),
      peer_bell_address_(peer_qpn),
      placer_(ours_.claim, theirs_.recall, context_.segment.pid()),
      recaller_(theirs_.claim, ours_.recall, peer_->pid()),
      memory_(context_, *peer_, channel_, peer_qpn),
      rendezvous_(memory_, ours_.offer),
      helper_(memory_, theirs_.offer) {
  lacks_receive_ = &ours_.lacks_receive;
  ours_.can_attach.store(peer_->attachable() ? 1 : 0);
  context_.keys.enrol(QueuePairNumber::index_of(responder_.qpn()), *this);
  ours_.zone.store(responder_.zone());
}

ShmLink::~ShmLink() {
  if (!state().closed()) close({});
  memory_.await_departure(true);
  context_.keys.withdraw(QueuePairNumber::index_of(responder_.qpn()), *this);
}

void ShmLink::add_probes(status::Probes& probes) const noexcept {
  Link::add_probes(probes);
  probes.add(status::Figure::awaits_receive, theirs_.lacks_receive);
}

void ShmLink::start(Descriptor socket) {
  Poller& poller = context_.poller;
  channel_.close_descriptor();
  memory_.set_peer_zone(theirs_.zone.load());
  socket_ = std::move(socket);
  // The peer is on this host, so nothing that befalls the network says anything about it.
  const int off = 0;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off);
  clear_user_timeout(socket_.get());
  poller.watch_end(socket_.get(), *this);
  poller.enrol(QueuePairNumber::index_of(responder_.qpn()), *this);
  peer_->add_death_listener(*this);
  if (!responder_.receiver().shares()) follow_watcher(true);
  rest();
  if (peer_->known_dead()) note_peer_end();
  if (peer_end_ || reader_.has_news()) {
    poller.rouse(*this);
  } else {
    poller.poll_again_later(*this);
  }
}

bool ShmLink::advance_requests() noexcept {
  const std::uint32_t before = requester_.outstanding();
  collect_acks();
  bool worked = requester_.outstanding() != before;
  if (has_frames_due() || requester_.has_unsent()) worked |= transmit();
  if (requester_.has_rendezvous() && !state().failed() && peer_->attachable() &&
      helper_.copy_chunk(requester_)) {
    notify();
    worked = true;
  }
  return worked;
}

void ShmLink::rest() noexcept {
  if (state().closed()) return;
  ours_.polling.store(0, std::memory_order_relaxed);
  polls_until_steady_ = kSteadyPolls;
  stir();
  await_pickup(0);
  if (requester_.eager() != 0) context_.poller.wake(*this);
  report_progress();
  expire_reservations();
  if (admission().rnr() && requester_.has_unacknowledged()) {
    collect_acks();
    if (requester_.has_unacknowledged()) pause_if_rnr();
  }
  const bool waiting = requester_.awaits_ack() || has_frames_due() || state().draining() ||
                       receiving_frame() || !admission().open();
  ours_.wants_acks.store(waiting ? 1 : 0, std::memory_order_relaxed);
  raise_flag(ours_.resting, rests_);
  // The socket usually tells first, but not once its address has left the interface.
  if (theirs_.ending.load() != 0) note_peer_end();
}

void ShmLink::trim() noexcept {
  // A ring that is not empty yet gets another chance when the peer reads it.
  if (!state().closed()) ours_.wants_acks.store(1);
  writer_.trim();
}

void ShmLink::on_descriptor_ready() noexcept {
  std::byte byte{};
  const ssize_t size = ::recv(socket_.get(), &byte, 1, MSG_DONTWAIT);
  on_peer_end(size < 0 && errno != EAGAIN ? errno : 0);
}

void ShmLink::on_peer_died() noexcept {
  on_peer_end(0);
  if (state().closed()) channel_.release_rings();
}

void ShmLink::on_peer_end(int socket_error) noexcept {
  if (state().closed()) return;
  note_peer_end(socket_error);
  progress();
}

void ShmLink::note_peer_end(int socket_error) noexcept {
  peer_end_ = peer_end_.value_or(socket_error);
  stir();
}

// What the peer finished before it went still counts. The ring bounds the work.
void ShmLink::finish_after_peer() noexcept {
  const auto take_all = [this] {
    constexpr unsigned kMostRecords = Ring::kCapacity / kCacheLine;
    unsigned rounds = 0;
    while (rounds < kMostRecords && !state().failed() && take_records(1) != 0) ++rounds;
  };
  take_all();
  // Answers to our requests may lie behind a send that has no receive, or whose payload is gone.
  if (admission().rnr()) {
    pause_if_rnr();
  } else if (!state().failed() && admission().open() && receiving_frame() &&
             frame().header.has(Header::kRendezvous)) {
    ask_again();
  }
  take_all();
  collect_acks();
  collect_claims();
  const std::uint32_t ending = theirs_.ending.load();
  // An acceptor that leaves in the handshake closes its socket before it marks the channel.
  const bool died = ending == 0 && (peer_->known_dead() || peer_->vanished());
  fail((ending & ChannelEnd::kFailed) != 0 ? Fault::reported(ending & ChannelEnd::kStatusMask)
                                           : socket_fault(*peer_end_, !died));
}

void ShmLink::close(const Fault& fault) noexcept {
  // This keeps posts off the fast paths. But a channel that the handshake did not choose leaves the
  // requester to a TCP link.
  if (socket_) requester_.pause();
  ours_.polling.store(0, std::memory_order_relaxed);
  ours_.done.store(responder_.done(), std::memory_order_release);
  ours_.ending.store(fault.cause == nullptr
                         ? ChannelEnd::kClosed
                         : ChannelEnd::kFailed | static_cast<std::uint32_t>(fault.for_peer),
                     std::memory_order_seq_cst);
  memory_.await_departure(false);
  if (!socket_) return;
  // Their sends have succeeded, so these receives must not be flushed.
  if (state().closed()) take_all_placed();
  if (observing_) responder_.receiver().queue().set_listener(nullptr);
  if (!peer_end_) notify();
  context_.poller.withdraw(QueuePairNumber::index_of(responder_.qpn()));
  context_.poller.unwatch_end(socket_.get());
  end_socket(std::move(socket_), peer_end_.has_value());
}

}  // namespace dapple::device::soft
