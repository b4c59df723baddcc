// Plays the input as a peer's byte stream to either side of the handshake. The first three bytes
// choose the role, the device, the consumer's answer, the job key and how the stream is cut up.
#include "cm/socket/handshake.hpp"

#include <algorithm>
#include <cassert>
#include <string_view>
#include <system_error>
#include <utility>

namespace {

using namespace dapple::cm;
using dapple::Address;

// Checks the order of transitions and the range of what they are given.
class CheckedQueuePair final : public QueuePair {
 public:
  explicit CheckedQueuePair(QpType type) : type_(type) {}

  [[nodiscard]] QpInfo info() const override { return {.type = type_, .mtu = kMtu}; }
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return kReadDepth; }
  void to_init() override { step(0); }
  void to_rtr(const Path& path) override {
    assert(path.remote.type == type_);
    assert(path.mtu >= 1 && path.mtu <= kMtu && path.read_depth_out <= kReadDepth);
    assert(path.remote.psn <= wire::kPsnMask && path.local_psn <= wire::kPsnMask);
    assert(!path.stock_peer || (path.remote.psn == kStockPsn && path.local_psn == kStockPsn));
    step(1);
  }
  void to_rts(const Path& /*path*/) override { step(2); }
  std::unique_ptr<AddressHandle> create_address_handle(const QpInfo& remote,
                                                       const Address& /*address*/) override {
    assert(type_ == QpType::ud && remote.type == QpType::ud);
    return std::make_unique<AddressHandle>();
  }
  [[nodiscard]] bool is_up() const { return steps_ == 3; }

 private:
  static constexpr std::uint8_t kMtu = 4;
  static constexpr std::uint8_t kReadDepth = 8;

  void step(int expected) {
    assert(type_ != QpType::ud && steps_ == expected);
    ++steps_;
  }

  QpType type_;
  int steps_ = 0;
};

void check_round_trip(wire::Bytes input, wire::Expect expect) {
  const wire::Decoded first = wire::decode(input, expect);
  if (first.status != wire::Status::complete) return;
  assert(first.size <= input.size());
  assert(wire::decode(input.first(first.size - 1), expect).status == wire::Status::incomplete);
  wire::Buffer buffer;
  const wire::Bytes again = wire::encode(first.header, first.private_data, buffer);
  const wire::Decoded second = wire::decode(again, expect);
  assert(second.status == wire::Status::complete && second.size == again.size());
  assert(second.header.version == first.header.version);
  assert(second.header.qp.qpn == first.header.qp.qpn);
  assert(std::equal(first.private_data.begin(), first.private_data.end(),
                    second.private_data.begin(), second.private_data.end()));
}

void answer(Handshake& handshake, QueuePair& queue_pair, PrivateData data, bool accepts) {
  try {
    if (accepts) {
      handshake.check_accept(queue_pair, data);
      handshake.accept(queue_pair, data, {}, ~0U);
    } else {
      handshake.check_reject(data);
      handshake.reject(data);
    }
    assert(handshake.stage() != Stage::awaiting_answer);
  } catch (const std::system_error&) {
    assert(handshake.stage() == Stage::awaiting_answer);
  }
}

// No fuzzer can guess a tag, so a peer that holds the key has them added. Its part of the input is
// messages, each after a 16-bit length whose top bit spoils the tag.
class KeyHolder {
 public:
  KeyHolder(const JobKey& key, Role role) : proof_(key, role) {}

  wire::Bytes next_message(wire::Bytes& script) {
    if (script.size() < 2) return script = {};
    const std::size_t word =
        std::to_integer<std::size_t>(script[0]) << 8 | std::to_integer<std::size_t>(script[1]);
    const std::size_t size = std::min({word & 0x7fff, script.size() - 2, wire::kMaxMessageSize});
    std::copy_n(script.begin() + 2, size, buffer_.begin());
    script = script.subspan(2 + size);
    const std::size_t sealed = proof_.seal(buffer_, size);
    if ((word & 0x8000) != 0) {
      buffer_[size] ^= std::byte{1};
      has_lied = true;
    }
    return wire::Bytes(buffer_).first(sealed);
  }
  void hear(wire::Bytes message) {
    if (message.size() <= kTagSize || !proof_.verify(message, message.size() - kTagSize))
      has_lost_track = true;
  }

  bool has_lied = false;
  bool has_lost_track = false;

 private:
  KeyProof proof_;
  wire::Buffer buffer_{};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 3) return 0;
  const bool is_requester = (data[0] & 1) != 0;
  const DeviceKind kind = (data[0] & 2) != 0 ? DeviceKind::soft : DeviceKind::verbs;
  const QpType type = (data[0] & 4) != 0      ? QpType::ud
                      : (data[0] & 0x80) != 0 ? QpType::xrc
                                              : QpType::rc;
  const bool accepts = (data[0] & 8) == 0;
  const bool has_key = (data[0] & 16) != 0;
  const bool peer_has_key = has_key && (data[0] & 32) != 0;
  const std::size_t piece = data[1] + 1U;
  const std::array<std::byte, kMaxPrivateData> own_bytes{};
  const PrivateData own_data = PrivateData(own_bytes).first(data[2]);
  wire::Bytes stream = std::as_bytes(std::span(data, size)).subspan(3);

  check_round_trip(stream, is_requester ? wire::Expect::reply : wire::Expect::request);

  CheckedQueuePair queue_pair(type);
  static const JobKey job_key(std::as_bytes(std::span(std::string_view("the key of this job"))));
  const JobKey* key = has_key ? &job_key : nullptr;
  Handshake handshake = is_requester ? Handshake(kind, queue_pair, {}, own_data, ~0U, key)
                                     : Handshake(kind, Address{}, key);
  KeyHolder holder(job_key, is_requester ? Role::acceptor : Role::requester);
  wire::Bytes script = peer_has_key ? std::exchange(stream, {}) : wire::Bytes();
  if (is_requester) {
    handshake.start({}, {});
    holder.hear(handshake.take_output());
  }
  const auto is_over = [&handshake] { return handshake.stage() >= Stage::established; };
  while (!is_over()) {
    if (stream.empty()) stream = holder.next_message(script);
    if (stream.empty()) break;
    const std::span<std::byte> space = handshake.input_space();
    assert(!space.empty());
    const std::size_t count = std::min({piece, space.size(), stream.size()});
    std::copy_n(stream.begin(), count, space.begin());
    stream = stream.subspan(count);
    const Stage before = handshake.stage();
    handshake.received(count);
    // A hello can be replayed, but gets no further than the challenge.
    if (has_key && (!peer_has_key || holder.has_lied) && handshake.stage() != before) {
      assert(handshake.stage() == Stage::awaiting_proof || handshake.stage() == Stage::ended);
    }
    assert(handshake.peer_data().size() <= wire::max_private_data(handshake.peer_header().version));
    if (handshake.stage() == Stage::awaiting_answer) {
      answer(handshake, queue_pair, own_data, accepts);
    }
    const wire::Bytes output = handshake.take_output();
    if (output.empty()) continue;
    if (peer_has_key) holder.hear(output);
    if (!is_requester && !(has_key && wire::operation_of(output) > wire::Operation::ready)) {
      assert(wire::decode(output, wire::Expect::reply).size >= wire::kHeaderSize);
    }
  }
  if (!is_over()) handshake.stream_ended(0);
  if (handshake.stage() == Stage::established) {
    assert(!has_key || (!holder.has_lost_track && handshake.peer_header().is_extended()));
    assert(handshake.path().remote.kind == kind && handshake.path().remote.type == type);
    assert(type != QpType::ud ? queue_pair.is_up() : handshake.take_address_handle() != nullptr);
  } else {
    assert(handshake.stage() == Stage::ended && !handshake.failure().cause.empty());
  }
  return 0;
}
