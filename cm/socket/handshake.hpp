// One side of one handshake, as a state machine with no socket and no clock. Its driver reads into
// input_space(), calls received(), sends take_output(), and looks at stage().
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/hang_up.hpp"
#include "base/log.hpp"
#include "cm/manager.hpp"
#include "cm/socket/key_proof.hpp"
#include "cm/socket/wire.hpp"

namespace dapple::cm {

enum class Stage : std::uint8_t {
  unsent,              // requester: there is no byte stream yet
  awaiting_challenge,  // requester with a job key
  awaiting_reply,      // requester
  awaiting_request,    // acceptor; with a job key, a hello comes first
  awaiting_proof,      // acceptor with a job key: the request that answers its challenge
  awaiting_answer,     // acceptor: the consumer's turn
  awaiting_ready,      // acceptor
  established,
  ended,
};

// Why a connection ended. It owns no memory, so that running out of memory can be reported.
struct Failure {
  Ending ending = Ending::refused;
  Topic topic = Topic::warning;
  std::string_view cause{};
  int error_number = 0;
  bool answered = false;
  bool peer_done = false;    // the peer needs no further byte from us
  bool wrong_place = false;  // the service is not at this port now: another attempt may find it
  bool by_stranger = false;  // anybody can cause this, so the log is rate-limited
};

// What a queue pair throws passes through. The driver then calls abandon().
class Handshake {
 public:
  // The acceptor's side. A key must outlive the handshake.
  Handshake(DeviceKind kind, const Address& peer, const JobKey* key = nullptr);
  // The requester's side. It takes an RC queue pair to INIT.
  Handshake(DeviceKind kind, QueuePair& queue_pair, Service service, PrivateData private_data,
            std::uint32_t random, const JobKey* key = nullptr);

  // Requester: a new byte stream joins these two addresses, so its first message is the output.
  void start(const Address& local, const Address& peer);
  // Requester: forgets the attempt so far.
  void restart() noexcept;

  // Never empty before the end, and never reaches past a ready message.
  [[nodiscard]] std::span<std::byte> input_space();
  void received(std::size_t count);
  // The stream ended: in order if `error_number` is 0.
  void stream_ended(int error_number) noexcept;
  [[nodiscard]] wire::Bytes take_output() noexcept;

  // Acceptor, in awaiting_answer. The checks throw std::system_error and change nothing.
  void check_reject(PrivateData private_data) const;
  void check_accept(const QueuePair& queue_pair, PrivateData private_data) const;
  void accept(QueuePair& queue_pair, PrivateData private_data, const Address& local,
              std::uint32_t random);
  void reject(PrivateData private_data) noexcept;
  void refuse(wire::Reason reason) noexcept;

  // Ends it from any stage. An unanswered request is refused with `reason`.
  void abandon(const Failure& failure, wire::Reason reason = wire::Reason::local_failure) noexcept;

  [[nodiscard]] Stage stage() const { return stage_; }
  [[nodiscard]] const Failure& failure() const { return failure_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const wire::Header& peer_header() const { return peer_; }
  [[nodiscard]] PrivateData peer_data() const { return PrivateData(data_).first(peer_data_size_); }
  [[nodiscard]] QueuePair* queue_pair() const { return queue_pair_; }
  [[nodiscard]] bool is_mid_message() const { return input_size_ != 0; }
  // Established requester: bytes followed the accept, which means that the peer has disconnected.
  [[nodiscard]] bool peer_has_left() const { return peer_has_left_; }
  std::unique_ptr<AddressHandle> take_address_handle() { return std::move(address_handle_); }

 private:
  [[nodiscard]] wire::Bytes input() const { return wire::Bytes(input_).first(input_size_); }
  [[nodiscard]] std::size_t tag_size() const { return proof_ ? kTagSize : 0; }
  void set_output(wire::Bytes message) noexcept;
  void write_request();
  void read_request();
  void read_surplus();
  void read_ready();
  void read_reply();
  void read_accept();
  void remember(const wire::Header& header, PrivateData private_data);
  void negotiate(const QpInfo& local);
  void bring_up(QpType type);
  void send_reject(wire::Operation operation, wire::Reason reason, PrivateData data) noexcept;
  void end(const Failure& failure) noexcept;

  // handshake_key.cpp
  void read_hello();
  void refuse_keyless();
  void read_challenge();
  bool admit(const wire::Decoded& message);
  bool is_proven(std::size_t size) noexcept;
  void end_unproven() noexcept;

  Stage stage_;
  DeviceKind kind_;
  bool peer_has_left_ = false;
  QueuePair* queue_pair_ = nullptr;
  wire::Header request_;  // requester
  wire::Header peer_;
  Path path_;
  Failure failure_;
  std::unique_ptr<KeyProof> proof_;  // null without a job key
  std::unique_ptr<AddressHandle> address_handle_;

  // The requester's own private data, until a final reply brings the peer's.
  std::array<std::byte, kMaxPrivateData> data_{};
  std::size_t own_data_size_ = 0;
  std::size_t peer_data_size_ = 0;
  std::size_t surplus_allowed_ = 0;  // bytes that may yet trail the request
  std::size_t input_size_ = 0;
  std::size_t output_size_ = 0;
  wire::Buffer input_{};
  wire::Buffer output_{};
};

}  // namespace dapple::cm
