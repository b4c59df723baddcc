// A queue pair on iWARP.
//
// The ordinary handshake agrees on the connection, so qualifiers, private data, timeouts and events
// are those of every other device. rdma_cm then connects the queue pair, while early requests wait.
// When that connection ends, iWARP does not say why; the two sides tell each other on the socket.
#pragma once

#include <chrono>
#include <optional>

#include "device/verbs/iwarp/connector.hpp"
#include "device/verbs/iwarp/note_socket.hpp"
#include "device/verbs/iwarp/request_queue.hpp"
#include "device/verbs/iwarp/shared_queue.hpp"
#include "device/verbs/queue_pair.hpp"

namespace dapple::device::verbs {

class IwarpQueuePair final : public QueuePairBase,
                             private IwarpConnection::Listener,
                             private NoteSocket::Listener,
                             private CreditAccount {
 public:
  IwarpQueuePair(Domain& domain, IwarpConnector& connector, const QueuePairSpec& spec);
  ~IwarpQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  void to_init() override;
  void to_rtr(const cm::Path& path) override;
  void to_rts(const cm::Path& /*path*/) override {}
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& remote_address) override;
  [[nodiscard]] bool wants_socket() const override { return true; }
  void adopt_socket(int descriptor) override;

  DAT_RETURN post(const Request& request) noexcept override { return requests_.post(request); }
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& /*bind*/, std::uint32_t& /*key*/) noexcept override {
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }

  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;

 private:
  // What became of the peer.
  enum class Verdict : std::uint8_t { none, closed, failed, silent };

  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;
  void after_receive() noexcept override;
  void on_async_event(ibv_event_type event) noexcept override;
  void on_attached() noexcept override;
  void on_connection_lost() noexcept override { on_work_failed(); }
  void on_note(const Note& note) noexcept override;
  void on_socket_closed(bool orderly) noexcept override;
  void send_grant(std::uint32_t total) noexcept override { socket_.send(NoteKind::grant, total); }
  void send_recall() noexcept override { socket_.send(NoteKind::recall); }
  void evict() noexcept override;
  void attend() noexcept override;

  [[nodiscard]] IwarpSharedQueue& srq() const { return static_cast<IwarpSharedQueue&>(*shared_); }
  [[nodiscard]] std::uint8_t reads_served() const;
  void open_step() noexcept;
  void await_verdict() noexcept;
  void linger() noexcept;
  void stop_hardware() noexcept;
  void say_farewell() noexcept;

  IwarpConnector& connector_;
  NoteSocket socket_;
  IwarpRequestQueue requests_;
  IwarpConnection connection_;
  IwarpConnection::Terms terms_;
  Address peer_address_;
  std::uint64_t peer_token_ = 0;
  cm::Role role_ = cm::Role::requester;
  std::uint32_t messages_received_ = 0;
  std::optional<std::uint32_t> peer_messages_received_;
  std::optional<std::chrono::steady_clock::time_point> verdict_deadline_;
  Verdict verdict_ = Verdict::none;
  bool adopted_ = false;
  bool attached_ = false;
  bool peer_ready_ = false;
  bool told_ready_ = false;
  bool peer_at_fault_ = false;
  bool draining_ = false;
  bool stopped_ = false;
  bool said_farewell_ = false;
};

}  // namespace dapple::device::verbs
