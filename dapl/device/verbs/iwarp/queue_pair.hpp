// A queue pair on iWARP.
//
// The ordinary handshake agrees on the connection, so qualifiers, private data, timeouts and events
// are those of every other device. rdma_cm then connects the queue pair, while early requests wait.
// When that connection ends, iWARP does not say why; the two sides tell each other on the socket.
#pragma once

#include <chrono>
#include <optional>

#include "device/verbs/iwarp/connector.hpp"
#include "device/verbs/iwarp/control_socket.hpp"
#include "device/verbs/iwarp/request_queue.hpp"
#include "device/verbs/iwarp/shared_queue.hpp"
#include "device/verbs/queue_pair.hpp"

namespace dapple::device::verbs {

class IwarpQueuePair final : public QueuePairBase,
                             private IwarpConnection::Observer,
                             private ControlSocket::Observer,
                             private CreditAccount {
 public:
  IwarpQueuePair(ProtectionDomain& pd, IwarpConnector& connector, const QueuePairSpec& spec);
  ~IwarpQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  void to_init() override { initialise_for_iwarp(); }
  void to_rtr(const cm::Path& path) override;
  void to_rts(const cm::Path& /*path*/) override {}
  [[nodiscard]] bool wants_socket() const override { return true; }
  void adopt_socket(int descriptor) override;

  DAT_RETURN post(const Request& request) noexcept override { return requests_.post(request); }
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& /*bind*/, std::uint32_t& /*key*/) noexcept override {
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }

  void drain() noexcept override;
  [[nodiscard]] bool ready_to_shut_down() noexcept override;
  [[nodiscard]] bool ready_to_destroy() noexcept override { return connection_.try_cancel(); }
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 private:
  // How the peer says that the connection ended.
  enum class PeerEnd : std::uint8_t { unknown, closed, failed, silent };

  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;
  void after_receive() noexcept override;
  void on_async_event(ibv_event_type event) noexcept override;
  void on_attached() noexcept override;
  void on_connection_lost() noexcept override { on_work_failed(); }
  bool ask_for_listener() noexcept override;
  void on_control(const ControlMessage& message) noexcept override;
  void on_socket_closed(bool orderly) noexcept override;
  void send_grant(std::uint32_t total) noexcept override {
    socket_.send(ControlKind::grant, total);
  }
  void send_recall() noexcept override { socket_.send(ControlKind::recall); }
  void on_unresponsive() noexcept override;
  void attend() noexcept override;

  [[nodiscard]] IwarpSharedQueue& srq() const { return static_cast<IwarpSharedQueue&>(*shared_); }
  [[nodiscard]] std::uint8_t reads_served() const;
  void warn_of_peer(const char* news) const noexcept;
  void open_step() noexcept;
  void await_peer_end() noexcept;
  void stop_hardware() noexcept;
  void announce_end() noexcept;
  [[nodiscard]] bool peer_refused_request() const;

  IwarpConnector& connector_;
  ControlSocket socket_;
  IwarpRequestQueue requests_;
  IwarpConnection connection_;
  IwarpConnection::Terms terms_;
  Address peer_address_;
  std::uint64_t peer_token_ = 0;
  cm::Role role_ = cm::Role::requester;
  std::uint32_t messages_received_ = 0;
  std::optional<std::uint32_t> peer_messages_received_;
  std::optional<std::chrono::steady_clock::time_point> peer_end_deadline_;
  std::optional<std::chrono::steady_clock::time_point> linger_deadline_;
  PeerEnd peer_end_ = PeerEnd::unknown;
  bool adopted_ = false;
  bool attached_ = false;
  bool peer_ready_ = false;
  bool told_ready_ = false;
  bool peer_listens_again_ = false;
  bool refused_request_ = false;       // the adapter refused one of the peer's
  bool failed_read_response_ = false;  // it refused a read, or could not send the answer
  bool not_peers_read_ = false;        // the peer sent ControlMessage::kNotMyRead
  bool draining_ = false;
  bool stopped_ = false;
  bool announced_end_ = false;
};

}  // namespace dapple::device::verbs
