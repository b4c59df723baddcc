#include "device/soft/shm/segment_exchange.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <csignal>

#include "base/cancel_state.hpp"
#include "base/log.hpp"

namespace dapple::device::soft {
namespace {

constexpr int kHandoverBacklog = 4096;
constexpr int kHandoverBatch = 64;  // consumers get the lock between batches
constexpr std::size_t kMostSilent = 64;

AbstractName writer_name(std::int32_t token) {
  return {AbstractName::Kind::writer, static_cast<std::uint32_t>(token)};
}

}  // namespace

SegmentExchange::SegmentExchange(ShmSegment& own, Random& random, const cm::JobKey* key,
                                 bool listens)
    : own_(own), random_(random), key_(key) {
  if (!listens) return;
  epoll_ = Descriptor::checked(::epoll_create1(EPOLL_CLOEXEC), "creating an epoll set");
  listen();
}

void SegmentExchange::listen() {
  Descriptor socket = open_handover_socket();
  if (segment_socket_name(own_.id()).bind(socket.get()) != 0 ||
      ::listen(socket.get(), kHandoverBacklog) != 0) {
    throw system_failure("listening for peers in other containers", errno);
  }
  watch(socket.get());
  listener_ = std::move(socket);
}

void SegmentExchange::watch(int socket) const {
  epoll_event event{EPOLLIN, {}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) != 0) {
    throw system_failure("watching a descriptor", errno);
  }
}

std::uint64_t SegmentExchange::key_check(const cm::Gid& id) const {
  if (key_ == nullptr) return 0;
  const cm::Tag tag = key_->begin(cm::TagUse::address).add_bytes_of(id).finish();
  return std::bit_cast<std::array<Little64, 4>>(tag)[0];
}

template <typename Make>
std::shared_ptr<PeerSegment> SegmentExchange::find(const cm::Gid& id, Make make) {
  const std::lock_guard guard(segments_mutex_);
  return segments_.find(id, make);
}

std::shared_ptr<PeerSegment> SegmentExchange::open(const cm::QpInfo& remote) {
  return find(remote.gid, [&]() -> std::shared_ptr<PeerSegment> {
    const ShmAddress address = ShmAddress::of(remote);
    const pid_t pid = own_.identity().pid_of(address);
    if (pid == 0) return nullptr;
    try {
      return std::make_shared<PeerSegment>(remote.gid, pid,
                                           static_cast<int>(address.segment_number));
    } catch (const NoSharedMemory&) {
      throw;
    } catch (const Error& error) {
      if (ran_out(error)) throw;
      log(Topic::device, "a peer's shared memory cannot be opened through /proc: ", error.what());
      return nullptr;
    }
  });
}

bool SegmentExchange::is_mutual(const PeerSegment& peer) const {
  return peer.proc_pid() != 0 && peer.layout().privileges == own_.identity().privileges;
}

HandoverSocket SegmentExchange::connect(const cm::QpInfo& remote) const {
  std::optional<HandoverSocket> socket = HandoverSocket::connect(remote.gid, key_);
  if (!socket) {
    const Fallback cause = why_unreachable(remote);
    // An address, unlike a handshake, may be older than its adapter's end.
    const bool may_be_gone = remote.type == cm::QpType::ud && cause != Fallback::other_host;
    throw NoSharedMemory(cause, may_be_gone ? "; or else it has exited" : "");
  }
  // The answer's descriptors cannot be turned down later, so their room is checked now.
  check_not_scarce(socket->descriptor());
  return std::move(*socket);
}

Fallback SegmentExchange::why_unreachable(const cm::QpInfo& remote) const {
  const ProcessIdentity& here = own_.identity();
  const ShmAddress there = ShmAddress::of(remote);
  if (here.host == 0 || there.host == 0) return Fallback::out_of_sight;
  if (here.host != there.host) return Fallback::other_host;
  const bool known = here.pid_namespace != 0 && there.pid_namespace != 0;
  return known && here.pid_of(there) == 0 ? Fallback::other_namespaces : Fallback::out_of_sight;
}

HandoverHeader SegmentExchange::header(HandoverHeader::Kind kind, const cm::Gid& to) const {
  return {own_.shm_address(), own_.id(), to, kind};
}

int SegmentExchange::lifeline() {
  if (!lifeline_) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_failure("creating a pipe", errno);
    lifeline_ = Descriptor(ends[0]);
    lifeline_holder_ = Descriptor(ends[1]);
  }
  return lifeline_.get();
}

void SegmentExchange::ask(const HandoverSocket& socket, const cm::Gid& to) const {
  socket.send(header(HandoverHeader::Kind::ask, to), {});
}

void SegmentExchange::offer(const HandoverSocket& socket, const cm::Gid& to, const Channel& channel,
                            std::uint64_t nonce, bool asks) {
  HandoverHeader message =
      header(asks ? HandoverHeader::Kind::offer_and_ask : HandoverHeader::Kind::offer, to);
  message.sender.channel_nonce = nonce;
  socket.send(message, {own_.descriptor(), lifeline(), channel.number()});
}

void SegmentExchange::grant(const HandoverSocket& socket, const cm::Gid& to) {
  socket.send(header(HandoverHeader::Kind::grant, to), {own_.descriptor(), lifeline()});
}

std::shared_ptr<PeerSegment> SegmentExchange::adopt(Handover& handover) {
  const HandoverHeader& header = handover.header;
  return find(header.from, [&] {
    return std::make_shared<PeerSegment>(header.from, own_.identity().pid_of(header.sender),
                                         std::move(handover.descriptors[Handover::kSegment]),
                                         std::move(handover.descriptors[Handover::kLifeline]));
  });
}

std::shared_ptr<PeerSegment> SegmentExchange::take_grant(const HandoverSocket& socket,
                                                         const cm::Gid& from) {
  std::optional<Handover> answer = socket.receive(own_.id());
  if (!answer) return nullptr;
  if (answer->header.kind != HandoverHeader::Kind::grant || answer->header.from != from) {
    throw Error(failure(DAT_INVALID_ADDRESS), "another adapter answered in the peer's place");
  }
  return adopt(*answer);
}

void SegmentExchange::expect(OfferSlot& slot) noexcept {
  slots_.insert(slot);
  try {
    // A shortage of descriptors may have closed the socket.
    if (epoll_ && !listener_) listen();
  } catch (const std::exception& error) {
    log_refusal(error);
  }
}

void SegmentExchange::serve() noexcept {
  std::erase_if(silent_, [this](const HandoverSocket& socket) { return answer(socket); });
  for (int count = 0; count < kHandoverBatch && accept_one(); ++count) {
  }
}

void SegmentExchange::collect(const OfferSlot& slot) noexcept {
  std::erase_if(silent_, [this](const HandoverSocket& socket) { return answer(socket); });
  for (int count = 0; count <= kHandoverBacklog && !slot.contents && accept_one(); ++count) {
  }
}

// Returns whether more may be waiting.
bool SegmentExchange::accept_one() noexcept {
  if (!listener_) return false;
  const int accepted = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  const int error = accepted < 0 ? errno : 0;
  if (error == EAGAIN) return false;
  try {
    if (error != 0) {
      // Only closing the socket turns away those who wait. They then fall back, and we do not spin.
      listener_ = {};
      listen();
      throw system_failure("accepting a Unix connection", error);
    }
    HandoverSocket socket(Descriptor(accepted), key_);
    if (answer(socket)) return true;
    watch(socket.descriptor());
    if (silent_.size() == kMostSilent) silent_.erase(silent_.begin());
    silent_.push_back(std::move(socket));
  } catch (const std::exception& refusal) {
    log_refusal(refusal);
  }
  return error == 0;
}

// Returns whether the connection is done with.
bool SegmentExchange::answer(const HandoverSocket& socket) noexcept {
  try {
    std::optional<Handover> message = socket.receive(own_.id());
    if (!message) return false;
    if (message->header.kind == HandoverHeader::Kind::ask) {
      grant(socket, message->header.from);
    } else if (message->header.kind != HandoverHeader::Kind::grant) {
      take_offer(socket, *message);
    }
  } catch (const std::exception& refusal) {
    log_refusal(refusal);
  }
  return true;
}

void SegmentExchange::take_offer(const HandoverSocket& socket, Handover& offer) {
  const auto slot = slots_.find(offer.header.sender.channel_nonce);
  if (slot == slots_.end()) return;  // the connect has been given up
  slot->contents = std::make_unique<OfferSlot::Contents>();
  OfferSlot::Contents& contents = *slot->contents;
  contents.from = offer.header.from;
  try {
    check_not_scarce(offer.descriptors[Handover::kLifeline].get());
    contents.segment = adopt(offer);
    Channel channel = Channel::join(std::move(offer.descriptors[Handover::kChannel]));
    // We join only if the acceptor has what it needs, since it cannot fall back after that.
    if (offer.header.kind == HandoverHeader::Kind::offer_and_ask) grant(socket, contents.from);
    contents.channel.emplace(std::move(channel));
  } catch (const std::exception&) {
    contents.segment.reset();
    contents.failure = std::current_exception();
  }
}

void SegmentExchange::log_refusal(const std::exception& error) noexcept {
  const auto* ours = dynamic_cast<const Error*>(&error);
  // Another user's adapter connects just to learn that it is another user's.
  const Topic topic = ours == nullptr || ran_out(*ours) ? Topic::warning : Topic::device;
  if (log_enabled(topic) && refusals_.admit()) {
    log(topic, "sharing no memory with a process that asked: ", error.what());
  }
}

// The token names a socket that lasts as long as we do. It is negative, so it is no process id.
std::int32_t SegmentExchange::writer_token() {
  constexpr int kAttempts = 8;
  if (writer_socket_) return writer_token_;
  Descriptor socket = Descriptor::checked(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0),
                                          "creating a Unix socket");
  ::shutdown(socket.get(), SHUT_RD);
  int error = EADDRINUSE;
  for (int attempt = 0; attempt < kAttempts && error == EADDRINUSE; ++attempt) {
    writer_token_ = static_cast<std::int32_t>(random_.next() | 1U << 31);
    error = writer_name(writer_token_).bind(socket.get());
  }
  if (error != 0) throw system_failure("naming a Unix socket", error);
  writer_socket_ = std::move(socket);
  return writer_token_;
}

bool is_writer_gone(std::int32_t writer) noexcept {
  if (writer > 0) return ::kill(writer, 0) != 0 && errno == ESRCH;
  // A poll can get here.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const Descriptor probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return probe && writer_name(writer).connect(probe.get()) == ECONNREFUSED;
}

}  // namespace dapple::device::soft
