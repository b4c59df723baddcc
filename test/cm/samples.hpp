// Messages written out from the specification, with no use of the codec, and a queue pair that
// records what is done to it.
#pragma once

#include <boost/test/unit_test.hpp>
#include <cstddef>
#include <initializer_list>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cm/manager.hpp"

namespace dapple::cm {

// So that a failed comparison prints its values.
template <typename Enum>
requires std::is_enum_v<Enum> std::ostream& operator<<(std::ostream& out, Enum value) {
  return out << static_cast<std::uint64_t>(value);
}

}  // namespace dapple::cm

namespace dapple::cm::test {

// Byte strings are std::string, which Boost.Test can compare and print.
inline PrivateData bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string text(PrivateData data) {
  return data.empty() ? "" : std::string(reinterpret_cast<const char*>(data.data()), data.size());
}
inline bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

inline std::string from_hex(std::string_view digits) {
  std::string result;
  for (std::size_t at = 0; at < digits.size(); ++at) {
    if (digits[at] == ' ') continue;
    result += static_cast<char>(std::stoi(std::string(digits.substr(at++, 2)), nullptr, 16));
  }
  return result;
}

inline std::string patched(std::string message, std::size_t offset, std::string_view digits) {
  const std::string patch = from_hex(digits);
  return message.replace(offset, patch.size(), patch);
}

// `size` bytes in which a shift or a cut shows.
inline std::string pattern(std::size_t size) {
  std::string result;
  for (std::size_t at = 0; at < size; ++at) result += static_cast<char>(at * 7 + 1);
  return result;
}

enum Op : char { kRequest = 1, kAccept = 2, kConsumerReject = 3, kProviderReject = 4 };

// From an RC queue pair 0x112233 with LID 0x0708, MTU 1024 and read depth 4, that claims to be at
// 192.0.2.9.
inline std::string stock_message(Op operation, const std::string& data = "", char version = 9) {
  std::string message(version < 8 ? 150 : 148, '\0');
  message[1] = version;
  message[3] = operation;
  message[16] = static_cast<char>(data.size() >> 8);
  message[17] = static_cast<char>(data.size());
  message = patched(message, 28, "04 000000 03 0000000000 0708 00112233");
  message = patched(message, 44, "fe800000000000000000000000000009 000000 02");
  return patched(message, 64, "0200 3039 c0000209") + data;
}

// The same from a version 10 verbs peer, with PSN 0xabcdef and Q_Key 0x01020304.
inline std::string dapple_message(Op operation, Qualifier qualifier, const std::string& data = "") {
  std::string message = patched(stock_message(operation, data, 10), 12, "00abcdef");
  for (int at = 0; at < 8; ++at) message[11 - at] = static_cast<char>(qualifier >> (8 * at));
  return patched(message, 18, "01 00 01020304");
}

inline const std::string kStockReady = from_hex("0009 0005");
inline const std::string kDisconnectBytes = from_hex("0000 dead");

struct RecordedHandle : AddressHandle {
  explicit RecordedHandle(const QpInfo& peer) : remote(peer) {}
  QpInfo remote;
};

struct RecordingQueuePair : QueuePair {
  explicit RecordingQueuePair(std::uint32_t qpn = 77, QpType type = QpType::rc)
      : own{.type = type, .qpn = qpn, .lid = 5, .mtu = 5, .read_depth = 16} {}

  [[nodiscard]] QpInfo info() const override { return own; }
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return 8; }
  void to_init() override { record("init"); }
  void to_rtr(const Path& agreed) override {
    path = agreed;
    record("rtr");
  }
  void to_rts(const Path& agreed) override {
    if (agreed.role == Role::acceptor) own.device_data[31] = kAnswerMark;
    record("rts");
  }
  std::unique_ptr<AddressHandle> create_address_handle(const QpInfo& remote,
                                                       const Address& /*address*/) override {
    record("handle");
    return std::make_unique<RecordedHandle>(remote);
  }
  [[nodiscard]] std::uint32_t ready_word() const override { return 0xfeed0000 + own.qpn; }
  void on_ready(std::uint32_t word) override {
    word_received = word;
    record("ready");
  }
  [[nodiscard]] bool wants_socket() const override { return adopts; }
  void adopt_socket(int descriptor) override {
    adopted = descriptor;
    record("adopt");
  }

  void record(const std::string& step) {
    if (step == fails_at) throw std::runtime_error("the device broke at " + step);
    steps += (steps.empty() ? "" : " ") + step;
  }

  static constexpr std::uint8_t kAnswerMark = 0xa5;
  QpInfo own;
  Path path;
  std::string steps;
  std::string fails_at;
  std::uint32_t word_received = 0;
  bool adopts = false;
  int adopted = -1;
};

// The error code that `action` throws, or 0.
template <typename Action>
int error_of(Action action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return error.code().value();
  }
  return 0;
}

}  // namespace dapple::cm::test
