#include "cm/socket/handshake.hpp"

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace dapple::cm {
namespace {

using wire::Operation;
using wire::Reason;
using wire::Status;

constexpr std::uint8_t kMtu2048 = 4;
constexpr std::uint8_t kMtu4096 = 5;

std::string_view other_kind_text(DeviceKind own) {
  if (own == DeviceKind::soft) {
    return "this adapter is a soft device and the peer's is an RDMA device; use the same kind on "
           "both sides (Dapple with device \"soft\" there, or an RDMA device here, in dat.conf)";
  }
  return "this adapter is an RDMA device and the peer's is a soft device; use the same kind on "
         "both sides (an RDMA device there, or device \"soft\" here, in dat.conf)";
}

// A provider reject, as the side that receives it explains it.
Failure rejected_for(Reason reason, DeviceKind own) {
  Failure failure{.cause =
                      "the peer's provider rejected the request, as stock DAPL does when its "
                      "request EVD is full or its service point is closing",
                  .answered = true,
                  .peer_done = true};
  switch (reason) {
    case Reason::unspecified: break;
    case Reason::no_listener:
      failure.cause = "nobody listens on that qualifier, although another one has its port";
      failure.wrong_place = true;
      break;
    case Reason::declined:
      failure.cause = "the peer's service point is in use or was closed before it answered";
      break;
    case Reason::queue_full:
      failure.cause = "the peer's request EVD stayed full; its program is not taking requests";
      break;
    case Reason::other_device_kind:
      failure.cause = other_kind_text(own);
      failure.topic = Topic::error;
      break;
    case Reason::too_much_data: failure.cause = "the peer takes less private data"; break;
    case Reason::old_version: failure.cause = "the peer needs a newer protocol version"; break;
    case Reason::local_failure:
      failure.cause = "the peer could not set up its side; its log says why";
      break;
    case Reason::needs_key:
      failure.cause = "the peer takes only holders of its job key; set DAPL_JOB_KEY_FILE here too";
      break;
    case Reason::no_xrc:
      failure.cause = "the peer has no XRC: its adapter lacks it, or its Dapple is older";
      failure.topic = Topic::error;
      break;
    default: failure.cause = "the peer's provider rejected the request for a reason unknown here";
  }
  return failure;
}

// A provider reject, as the side that sends it explains it.
Failure refusing_for(Reason reason, DeviceKind own) {
  const auto say = [](Topic topic, std::string_view cause) {
    return Failure{.topic = topic, .cause = cause};
  };
  switch (reason) {
    case Reason::no_listener: return say(Topic::cm, "nobody listens on that qualifier");
    case Reason::queue_full:
      return say(Topic::warning, "refused, because the request EVD stayed full");
    case Reason::other_device_kind: return say(Topic::error, other_kind_text(own));
    case Reason::too_much_data:
      return say(Topic::warning,
                 "refused for too much private data (Dapple may send 256 bytes, stock DAPL 68)");
    case Reason::old_version:
      return say(Topic::warning, "refused for a protocol version below 6; upgrade the peer");
    case Reason::no_xrc: return say(Topic::warning, "refused, because this adapter has no XRC");
    default: return say(Topic::cm, "refused by the service point");
  }
}

Failure stray(std::string_view cause) { return {.topic = Topic::cm, .cause = cause}; }

// Stock closes without a word on a request that it cannot take, so the request is the only clue.
std::string_view unanswered_text(DeviceKind own, QpType type, std::size_t private_data_size) {
  if (type == QpType::xrc) {
    return "the peer closed without a reply; it has exited, or it is stock DAPL, which has no XRC";
  }
  if (own == DeviceKind::soft) {
    return "the peer closed without a reply; it has exited, or it is stock DAPL, which cannot talk "
           "to a soft device (use Dapple with device \"soft\" there, or an RDMA device here)";
  }
  if (private_data_size > kStockMaxPrivateData) {
    return "the peer closed without a reply; it has exited, or it is stock DAPL, which takes at "
           "most 68 bytes of private data";
  }
  return "the peer closed without a reply; it has exited, or could not set up its side";
}

std::string_view unanswered_with_key_text(Stage stage) {
  if (stage == Stage::awaiting_challenge) {
    return "the peer closed without proving the job key; it has no DAPL_JOB_KEY_FILE, is stock "
           "DAPL or an older Dapple, or has exited";
  }
  return "the peer closed without a reply; it has exited, or our proof of the job key came too "
         "late";
}

std::uint8_t agree_mtu(std::uint8_t own, const wire::Header& peer) {
  if (peer.version < wire::kStockVersion) return std::min(own, kMtu2048);
  return peer.qp.mtu >= 1 && peer.qp.mtu <= kMtu4096 ? std::min(own, peer.qp.mtu) : own;
}

// A UD queue pair is already up, with the fixed PSN.
std::uint32_t choose_psn(QpType type, std::uint32_t random) {
  return type != QpType::ud ? random & wire::kPsnMask : kStockPsn;
}

void check_size(PrivateData private_data, std::size_t limit) {
  if (private_data.size() <= limit) return;
  throw std::system_error(
      std::make_error_code(std::errc::message_size),
      std::to_string(private_data.size()) + " bytes of private data, but " +
          (limit < kMaxPrivateData ? "a stock DAPL peer takes at most " : "the limit is ") +
          std::to_string(limit));
}

}  // namespace

Handshake::Handshake(DeviceKind kind, const Address& peer, const JobKey* key)
    : stage_(Stage::awaiting_request), kind_(kind) {
  if (key != nullptr) proof_ = std::make_unique<KeyProof>(*key, Role::acceptor);
  path_.role = Role::acceptor;
  path_.remote_address = peer;
}

Handshake::Handshake(DeviceKind kind, QueuePair& queue_pair, Service service,
                     PrivateData private_data, std::uint32_t random, const JobKey* key)
    : stage_(Stage::unsent),
      kind_(kind),
      queue_pair_(&queue_pair),
      own_data_size_(private_data.size()) {
  check_size(private_data, kMaxPrivateData);
  if (key != nullptr) proof_ = std::make_unique<KeyProof>(*key, Role::requester);
  std::copy(private_data.begin(), private_data.end(), data_.begin());
  if (queue_pair.info().type != QpType::ud) queue_pair.to_init();
  request_.qp = queue_pair.info();
  request_.qp.kind = kind;
  request_.qp.psn = choose_psn(request_.qp.type, random);
  request_.service = service;
}

void Handshake::start(const Address& local, const Address& peer) {
  request_.sender = local;
  path_.remote_address = peer;
  if (!proof_) return write_request();
  proof_->restart();
  set_output(proof_->greet(output_));
  stage_ = Stage::awaiting_challenge;
}

void Handshake::write_request() {
  set_output(wire::encode(request_, PrivateData(data_).first(own_data_size_), output_));
  stage_ = Stage::awaiting_reply;
}

// The message lies at the start of the output buffer.
void Handshake::set_output(wire::Bytes message) noexcept {
  output_size_ = proof_ ? proof_->seal(output_, message.size()) : message.size();
}

void Handshake::restart() noexcept {
  stage_ = Stage::unsent;
  input_size_ = 0;
  output_size_ = 0;
}

std::span<std::byte> Handshake::input_space() {
  const std::size_t limit = stage_ == Stage::awaiting_ready
                                ? wire::ready_size(peer_.version) + tag_size()
                                : input_.size();
  return std::span(input_).subspan(input_size_, limit - input_size_);
}

void Handshake::received(std::size_t count) {
  input_size_ += count;
  switch (stage_) {
    case Stage::awaiting_reply: read_reply(); break;
    case Stage::awaiting_challenge: read_challenge(); break;
    case Stage::awaiting_request: proof_ ? read_hello() : read_request(); break;
    case Stage::awaiting_proof: read_request(); break;
    case Stage::awaiting_answer: read_surplus(); break;
    case Stage::awaiting_ready: read_ready(); break;
    default: input_size_ = 0;
  }
}

void Handshake::stream_ended(int error_number) noexcept {
  Failure failure{.ending = Ending::accept_failed,
                  .cause = "the requester left or fell silent before it confirmed the accept",
                  .error_number = is_hang_up(error_number) ? 0 : error_number,
                  .peer_done = true};
  if (path_.role == Role::acceptor && stage_ < Stage::awaiting_ready) {
    failure.topic = Topic::cm;
    failure.cause = "the peer left before its request was answered";
  } else if (path_.role == Role::requester && is_hang_up(error_number)) {
    failure.ending = Ending::refused;
    failure.cause = is_mid_message() ? "the peer closed in the middle of its reply"
                    : proof_         ? unanswered_with_key_text(stage_)
                                     : unanswered_text(kind_, request_.qp.type, own_data_size_);
  } else if (path_.role == Role::requester) {
    failure.ending = Ending::unreachable;
    failure.cause = "the peer's host fell silent before it replied";
  }
  end(failure);
}

wire::Bytes Handshake::take_output() noexcept {
  return wire::Bytes(output_).first(std::exchange(output_size_, 0));
}

void Handshake::read_request() {
  const wire::Decoded request = wire::decode(input(), wire::Expect::request);
  if (request.status == Status::incomplete || !admit(request)) return;
  if (request.status == Status::foreign) {
    return end(stray(wire::operation_of(input()) == Operation::hello
                         ? "the peer has a job key, and this process has no DAPL_JOB_KEY_FILE"
                         : "not a DAT connection request"));
  }
  peer_ = request.header;
  if (request.status == Status::old_version) return refuse(Reason::old_version);
  if (request.status == Status::too_much_data) return refuse(Reason::too_much_data);

  // Stock's second attempt has a long header but says version 9. Only its size gives it away.
  surplus_allowed_ = peer_.version == wire::kStockVersion ? wire::kLongHeaderExtra : 0;
  const std::size_t surplus = input_size_ - request.size;
  if (surplus > surplus_allowed_) return end(stray("stray bytes follow the request"));
  if (surplus != 0 && surplus < surplus_allowed_) return;
  surplus_allowed_ -= surplus;
  remember(request.header, {request.private_data.data() + surplus, request.private_data.size()});

  if (peer_.qp.kind != kind_) return refuse(Reason::other_device_kind);
  stage_ = Stage::awaiting_answer;
}

void Handshake::read_surplus() {
  if (input_size_ > surplus_allowed_) return stream_ended(0);
  surplus_allowed_ -= std::exchange(input_size_, 0);
}

void Handshake::read_ready() {
  const wire::Ready ready = wire::decode_ready(input(), peer_.version);
  if (ready.status == Status::incomplete) return;
  if (ready.status != Status::complete) {
    return end({.ending = Ending::accept_failed,
                .cause = "the requester sent something else in place of the ready message"});
  }
  const std::size_t size = wire::ready_size(peer_.version);
  if (input_size_ < size + tag_size()) return;
  if (proof_ && !is_proven(size)) return end_unproven();
  if (peer_.is_extended() && peer_.qp.type != QpType::ud) queue_pair_->on_ready(ready.word);
  stage_ = Stage::established;
}

void Handshake::read_reply() {
  const wire::Decoded reply = wire::decode(input(), wire::Expect::reply);
  if (reply.status != Status::incomplete && !admit(reply)) return;
  switch (reply.status) {
    case Status::incomplete: return;
    case Status::foreign:
      return end({.cause = "the program on that port is not a DAT listener", .wrong_place = true});
    case Status::old_version:
      return end({.cause = "the peer's protocol version is below 6; upgrade it", .answered = true});
    case Status::too_much_data:
      return end({.cause = "the peer's reply has too much private data", .answered = true});
    case Status::complete: break;
  }
  if (reply.header.operation == Operation::provider_reject) {
    // A release that knows no XRC sees a strange device kind, and echoes the QP type as RC.
    const bool too_old = request_.qp.type == QpType::xrc && reply.header.qp.type != QpType::xrc &&
                         reply.header.reason == Reason::other_device_kind;
    return end(rejected_for(too_old ? Reason::no_xrc : reply.header.reason, kind_));
  }
  peer_has_left_ = input_size_ > reply.size;
  remember(reply.header, reply.private_data);
  if (reply.header.operation == Operation::accept) return read_accept();
  end({.ending = Ending::peer_rejected,
       .topic = Topic::cm,
       .cause = "rejected by the peer's program",
       .answered = true,
       .peer_done = true});
}

void Handshake::read_accept() {
  const QpType type = request_.qp.type;
  const auto mismatch = [this](std::string_view cause) {
    end({.topic = Topic::error, .cause = cause, .answered = true});
  };
  if (peer_.qp.kind != kind_) return mismatch(other_kind_text(kind_));
  if (peer_.qp.type != type && (type == QpType::xrc || peer_.qp.type == QpType::xrc)) {
    return mismatch("the peer accepted, but only one of the two endpoints is XRC");
  }
  if (peer_.qp.type != type) {
    return mismatch(type == QpType::rc ? "the peer accepted an RC request on a UD endpoint"
                                       : "the peer accepted a UD request on an RC endpoint");
  }
  negotiate(request_.qp);
  bring_up(type);
  const bool has_word = peer_.is_extended() && type != QpType::ud;
  const std::uint16_t version = std::max(peer_.version, wire::kStockVersion);
  set_output(wire::encode_ready(version, has_word ? queue_pair_->ready_word() : 0, output_));
  stage_ = Stage::established;
}

void Handshake::remember(const wire::Header& header, PrivateData private_data) {
  peer_ = header;
  std::copy(private_data.begin(), private_data.end(), data_.begin());
  peer_data_size_ = private_data.size();
  input_size_ = 0;
}

void Handshake::negotiate(const QpInfo& local) {
  const std::uint8_t limit = queue_pair_->read_depth_limit();
  path_.remote = peer_.qp;
  path_.stock_peer = !peer_.is_extended();
  path_.local_psn = path_.stock_peer ? kStockPsn : local.psn;
  path_.mtu = agree_mtu(local.mtu, peer_);
  path_.read_depth_out =
      peer_.version == wire::kOldestVersion ? limit : std::min(limit, peer_.qp.read_depth);
}

void Handshake::bring_up(QpType type) {
  if (type == QpType::ud) {
    address_handle_ = queue_pair_->create_address_handle(path_.remote, path_.remote_address);
    return;
  }
  queue_pair_->to_rtr(path_);
  queue_pair_->to_rts(path_);
}

void Handshake::check_reject(PrivateData private_data) const {
  check_size(private_data, wire::max_private_data(peer_.version));
}

void Handshake::check_accept(const QueuePair& queue_pair, PrivateData private_data) const {
  check_reject(private_data);
  if (queue_pair.info().type == peer_.qp.type) return;
  throw std::system_error(std::make_error_code(std::errc::wrong_protocol_type),
                          std::string("the request is for ") + name_of(peer_.qp.type) +
                              ", and the endpoint is " + name_of(queue_pair.info().type));
}

void Handshake::accept(QueuePair& queue_pair, PrivateData private_data, const Address& local,
                       std::uint32_t random) {
  const QpType type = peer_.qp.type;
  queue_pair_ = &queue_pair;
  if (type != QpType::ud) queue_pair.to_init();
  QpInfo own = queue_pair.info();
  own.psn = choose_psn(type, random);
  negotiate(own);
  bring_up(type);

  wire::Header reply;
  reply.version = std::max(peer_.version, wire::kStockVersion);
  reply.operation = Operation::accept;
  reply.is_long = peer_.is_long;
  reply.qp = queue_pair.info();
  reply.qp.kind = kind_;
  reply.qp.psn = path_.local_psn;
  reply.qp.mtu = path_.mtu;
  reply.sender = local;
  reply.service = peer_.service;
  set_output(wire::encode(reply, private_data, output_));
  stage_ = Stage::awaiting_ready;
}

void Handshake::reject(PrivateData private_data) noexcept {
  send_reject(Operation::consumer_reject, Reason::unspecified, private_data);
  end({.topic = Topic::cm, .cause = "rejected by this program"});
}

void Handshake::refuse(Reason reason) noexcept {
  send_reject(Operation::provider_reject, reason, {});
  end(refusing_for(reason, kind_));
}

void Handshake::abandon(const Failure& failure, Reason reason) noexcept {
  if (stage_ == Stage::awaiting_answer) {
    refuse(reason);
  } else if (stage_ != Stage::ended) {
    output_size_ = 0;
  }
  end(failure);
}

// As stock does, a reject echoes the request: the requester picks its event by the QP type.
void Handshake::send_reject(Operation operation, Reason reason, PrivateData data) noexcept {
  wire::Header reply = peer_;
  reply.operation = operation;
  reply.reason = reason;
  set_output(wire::encode(reply, data, output_));
}

void Handshake::end(const Failure& failure) noexcept {
  stage_ = Stage::ended;
  failure_ = failure;
  address_handle_.reset();
}

}  // namespace dapple::cm
