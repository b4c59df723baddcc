#include "device/verbs/iwarp/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

constexpr std::chrono::milliseconds kLingerLimit{250};

}  // namespace

IwarpQueuePair::IwarpQueuePair(ProtectionDomain& pd, IwarpConnector& connector,
                               const QueuePairSpec& spec)
    : QueuePairBase(pd, spec, IwarpRequestQueue::slots_for(pd.port(), spec)),
      connector_(connector),
      socket_(worker_.reactor(), *this, port_.settings().peer_timeout),
      requests_(*this, socket_, pd, spec),
      connection_(connector, *this) {
  if (shared_ != nullptr) shared_->attach(hardware()->qp_num, *this);
}

IwarpQueuePair::~IwarpQueuePair() {
  requests_.mute();
  receives_.abandon([](std::uint64_t /*cookie*/) {});
  down_ = true;
  stop_hardware();
  announce_end();
  socket_.close();
  connection_.release();
  destroy_hardware();
}

std::uint8_t IwarpQueuePair::reads_served() const {
  const int wanted = read_depth_in_ + int{IwarpRequestQueue::kMostConfirmations};
  return static_cast<std::uint8_t>(std::min(wanted, port_.attributes().max_read_depth_in));
}

cm::QpInfo IwarpQueuePair::info() const {
  IwarpOffer offer;
  offer.shared_receives = shared_ != nullptr ? 1 : 0;
  offer.reads_served = reads_served();
  offer.features = IwarpOffer::kListensAgain;
  offer.port = connection_.port();
  offer.token = connection_.token();
  requests_.describe_credits(offer);
  cm::QpInfo info = basic_info();
  info.gid = to_gid(connector_.local().address);
  info.device_data = std::bit_cast<decltype(info.device_data)>(offer);
  return info;
}

void IwarpQueuePair::to_rtr(const cm::Path& path) {
  port_.require_alive();
  port_.require_same_fabric(path.remote);
  const auto peer = std::bit_cast<IwarpOffer>(path.remote.device_data);
  const int reads = std::clamp<int>(peer.reads_served, 1, port_.attributes().max_read_depth_out);
  terms_ = {hardware()->qp_num, reads_served(), static_cast<std::uint8_t>(reads),
            shared_ != nullptr};
  requests_.set_peer(peer, terms_.reads_issued);
  role_ = path.role;
  remote_address_ = path.remote_address;
  peer_address_ = to_address(path.remote.gid, connector_.local().index).with_port(peer.port);
  peer_token_ = peer.token;
  peer_listens_again_ = (peer.features & IwarpOffer::kListensAgain) != 0;
  if (role_ == cm::Role::acceptor) connection_.expect(terms_);
}

void IwarpQueuePair::adopt_socket(int descriptor) {
  socket_.adopt(Descriptor(descriptor));
  adopted_ = true;
  if (role_ == cm::Role::requester) connection_.connect(terms_, peer_address_, peer_token_);
  open_step();
  if (failed_) attend_soon();
}

// The requester sends first, as MPA demands, but not before the acceptor is attached: Soft-iWARP
// overlooks data that arrives while it is accepting.
void IwarpQueuePair::open_step() noexcept {
  if (!attached_ || !socket_.is_open() || failed_ || down_) return;
  if (peer_ready_) requests_.open();
  const bool acceptor = role_ == cm::Role::acceptor;
  if (!told_ready_ && (acceptor || requests_.heard_peer())) {
    told_ready_ = true;
    socket_.send(acceptor ? ControlKind::accepted : ControlKind::opened);
  }
  if (peer_ready_ && (requests_.advance() || !told_ready_)) attend_later();
}

void IwarpQueuePair::on_attached() noexcept {
  attached_ = could_receive_ = true;
  note_progress();
  open_step();
}

bool IwarpQueuePair::ask_for_listener() noexcept {
  if (peer_listens_again_) socket_.send(ControlKind::listen_again);
  return peer_listens_again_;
}

void IwarpQueuePair::on_control(const ControlMessage& message) noexcept {
  if (peer_end_ != PeerEnd::unknown) return;
  switch (message.kind) {
    case ControlKind::accepted:
    case ControlKind::opened:
      peer_ready_ = true;
      open_step();
      break;
    case ControlKind::ask:
    case ControlKind::give_back:
      if (shared_ == nullptr || stopped_) break;
      if (message.kind == ControlKind::ask) {
        srq().credits().ask(*this, message.value);
      } else {
        srq().credits().give_back(*this, message.value);
      }
      srq().distribute();
      break;
    case ControlKind::grant: requests_.accept_grant(message.value); break;
    case ControlKind::recall: requests_.answer_recall(); break;
    case ControlKind::listen_again:
      if (connection_.listen_again()) socket_.send(ControlKind::listening, connection_.port());
      break;
    case ControlKind::listening:
      connection_.retry_at(static_cast<std::uint16_t>(message.value));
      break;
    case ControlKind::closed:
    case ControlKind::failed:
      peer_messages_received_ = message.value;
      not_peers_read_ = (message.flags & ControlMessage::kNotMyRead) != 0;
      [[fallthrough]];
    default:
      peer_end_ = message.kind == ControlKind::closed ? PeerEnd::closed : PeerEnd::failed;
      attend_soon();
  }
}

void IwarpQueuePair::on_socket_closed(bool orderly) noexcept {
  if (peer_end_ == PeerEnd::unknown) {
    // Until it is ready, the peer may leave through its connection manager, with no message of
    // ours.
    if (orderly && peer_ready_) warn_of_peer("went away without disconnecting");
    peer_end_ = orderly ? PeerEnd::closed : PeerEnd::silent;
  }
  attend_soon();
}

void IwarpQueuePair::on_unresponsive() noexcept {
  warn_of_peer(
      "may be stopped, and holds shared receives that other senders are waiting for; post more to "
      "the SRQ");
}

void IwarpQueuePair::warn_of_peer(const char* news) const noexcept {
  try {
    log(Topic::warning, "the peer at ", to_string(remote_address_), " port ",
        remote_address_.port(), " ", news);
  } catch (const std::bad_alloc&) {
    log(Topic::warning, "a peer ", news);
  }
}

void IwarpQueuePair::on_async_event(ibv_event_type event) noexcept {
  refused_request_ |= event == IBV_EVENT_QP_ACCESS_ERR;
  failed_read_response_ |= event == IBV_EVENT_QP_REQ_ERR;
  QueuePairBase::on_async_event(event);
}

DAT_RETURN IwarpQueuePair::post_receive(const Segment* segments, std::uint32_t count,
                                        std::uint64_t cookie) noexcept {
  const DAT_RETURN code = QueuePairBase::post_receive(segments, count, cookie);
  after_receive();
  return code;
}

void IwarpQueuePair::after_receive() noexcept {
  requests_.publish_receives(static_cast<std::uint32_t>(receives_.submitted()));
}

void IwarpQueuePair::on_receive(const Receive& receive, const ibv_wc& result,
                                const std::byte* header) noexcept {
  const auto* frame = reinterpret_cast<const FrameHeader*>(header);
  Completion completion{};
  completion.cookie = receive.cookie;
  completion.status = receive_status(result.status);
  if (result.status == IBV_WC_SUCCESS &&
      (result.byte_len < sizeof *frame || frame->kind < FrameKind::send ||
       frame->kind > FrameKind::write_immediate)) {
    completion.status = DAT_DTO_ERR_BAD_RESPONSE;
  }
  if (completion.status != DAT_DTO_SUCCESS) {
    refused_request_ |= completion.status != DAT_DTO_ERR_FLUSHED;
    report_receive(completion);
    note_cause("a receive", result.status == IBV_WC_SUCCESS ? IBV_WC_BAD_RESP_ERR : result.status);
    on_work_failed();
    return;
  }
  ++messages_received_;
  if (shared_ != nullptr) srq().credits().spend(*this);
  completion.length = result.byte_len - std::uint32_t{sizeof *frame};
  completion.value = frame->immediate;
  completion.opcode = frame->kind == FrameKind::send ? Opcode::receive : Opcode::receive_immediate;
  if (frame->kind == FrameKind::write_immediate) {
    completion.opcode = Opcode::receive_write_immediate;
    completion.length = frame->written;
  }
  report_receive(completion);
  requests_.update_credits(frame->receives);
}

void IwarpQueuePair::add_probes(status::Probes& probes) const noexcept {
  QueuePairBase::add_probes(probes);
  requests_.add_probes(probes);
}

std::uint32_t IwarpQueuePair::pending_requests() noexcept {
  poll_send_cq();
  return requests_.pending();
}

void IwarpQueuePair::drain() noexcept {
  draining_ = true;
  requests_.report_when_idle();
  attend_soon();
}

void IwarpQueuePair::attend() noexcept {
  if (!down_) poll_send_cq();
  if (!down_ && (failed_ || peer_end_ != PeerEnd::unknown)) {
    await_peer_end();
    return;
  }
  open_step();
  if (draining_ && requests_.pending() == 0) {
    draining_ = false;
    observer_.on_drained();
  } else if (draining_) {
    attend_later();
  }
}

// The connection has ended. Tells the peer what we know, and waits to hear whether its consumer
// closed it or something failed, since that decides the event and the statuses.
void IwarpQueuePair::await_peer_end() noexcept {
  constexpr std::chrono::seconds kPeerEndLimit{5};
  // Until the socket is ours, the connection manager reports how the handshake ends. A requester
  // on a dead device does not wait for that.
  if (!adopted_ && (role_ == cm::Role::acceptor || !port_.is_dead())) return;
  const auto now = std::chrono::steady_clock::now();
  if (!peer_end_deadline_) peer_end_deadline_ = now + kPeerEndLimit;
  if (peer_end_ == PeerEnd::unknown && now < *peer_end_deadline_ && !port_.is_dead()) {
    stop_hardware();
    announce_end();
    attend_later();
    return;
  }
  const bool orderly = peer_end_ == PeerEnd::closed;
  if (!orderly && !connection_.problem().empty()) {
    log(Topic::error, "the iWARP connection with ", to_string(peer_address_),
        " was not made: ", connection_.problem());
  }
  failed_ = !orderly;
  shut_down();
  if (orderly || !connection_.problem().empty()) {
    observer_.on_down(orderly);
  } else {
    report_break();
  }
}

// Closing discards what TCP still holds. A last round trip lets our requests land, and the peer's
// be confirmed.
bool IwarpQueuePair::ready_to_shut_down() noexcept {
  const auto has_ended = [this] { return down_ || failed_ || peer_end_ != PeerEnd::unknown; };
  if (has_ended()) return true;
  const auto now = std::chrono::steady_clock::now();
  if (!linger_deadline_) {
    linger_deadline_ = now + kLingerLimit;
    requests_.freeze();
    requests_.confirm();
  }
  poll_send_cq();
  socket_.on_readable();
  return requests_.is_quiet() || has_ended() || now >= *linger_deadline_;
}

void IwarpQueuePair::stop_hardware() noexcept {
  if (std::exchange(stopped_, true)) return;
  requests_.freeze();
  receives_.freeze();
  connection_.cancel();
  // The peer sends nothing before we have, so a queue pair that is still connecting is harmless.
  if (connection_.awaits_reply()) return;
  enter_error_state();
  wait_until([this] { return receives_flushed(); }, flush_limit());
  poll_send_cq();
  if (shared_ == nullptr) return;
  srq().credits().close(*this);
  srq().distribute();
}

void IwarpQueuePair::announce_end() noexcept {
  if (std::exchange(announced_end_, true)) return;
  if (!peer_end_deadline_ || !failed_) return socket_.send(ControlKind::closed, messages_received_);
  worker_.read_events();
  const bool not_my_read = !requests_.has_reads() || refused_request_ || failed_read_response_;
  socket_.send(ControlKind::failed, messages_received_,
               not_my_read ? ControlMessage::kNotMyRead : 0);
}

// iWARP tells a requester nothing, so it is at fault unless it has seen that the peer was.
// Soft-iWARP raises QP_REQ_ERR for any read response that it cannot send: that may be a bad read,
// or a good one whose sender has just closed the connection over a request of ours.
bool IwarpQueuePair::peer_refused_request() const {
  const bool refused_read = failed_read_response_ && !not_peers_read_;
  return peer_end_ == PeerEnd::failed && !refused_request_ && !refused_read;
}

void IwarpQueuePair::shut_down() noexcept {
  if (down_) return;
  wait_until([this] { return ready_to_shut_down(); }, kLingerLimit);
  down_ = true;
  draining_ = false;
  stop_hardware();
  announce_end();
  socket_.close();
  if (peer_end_ == PeerEnd::failed) worker_.read_events();
  requests_.abandon(peer_messages_received_, peer_refused_request());
  flush_remaining_receives();
}

}  // namespace dapple::device::verbs
