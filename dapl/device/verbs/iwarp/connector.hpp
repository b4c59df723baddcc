// Has rdma_cm connect iWARP queue pairs whose owners have already agreed to, over the socket.
//
// The acceptor listens on a port that the kernel picks, only while it expects somebody, and knows
// each requester by a random token.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "device/verbs/cm_handles.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

class IwarpConnection;

class IwarpConnector final : private Readable {
 public:
  explicit IwarpConnector(Port& port) : port_(port) {}

  [[nodiscard]] const LocalAddress& local() const { return local_; }

 private:
  friend class IwarpConnection;

  void on_readable() noexcept override;
  void on_request(CmOwned<rdma_cm_id> id, std::uint64_t token) noexcept;
  CmOwned<rdma_cm_id> create_id(void* context);
  // Gives the token, and leaves a listener.
  std::uint64_t expect(IwarpConnection& connection);
  void stop_expecting(std::uint64_t token) noexcept;
  void listen();

  Port& port_;
  LocalAddress local_ = port_.location().traffic.value_or(port_.location().adapter);
  CmOwned<rdma_event_channel> channel_;
  CmOwned<rdma_cm_id> listener_;
  std::unordered_map<std::uint64_t, IwarpConnection*> expected_;
};

class IwarpConnection {
 public:
  // It may be called from inside any device call, so it only takes note.
  class Listener {
   public:
    virtual void on_attached() noexcept = 0;
    virtual void on_connection_lost() noexcept = 0;

   protected:
    ~Listener() = default;
  };

  struct Terms {
    std::uint32_t queue_pair = 0;
    std::uint8_t reads_served = 0;
    std::uint8_t reads_issued = 0;
    bool shared_receives = false;
  };

  IwarpConnection(IwarpConnector& connector, Listener& listener)
      : connector_(connector), listener_(listener) {}
  IwarpConnection(const IwarpConnection&) = delete;
  IwarpConnection& operator=(const IwarpConnection&) = delete;
  ~IwarpConnection() { release(); }

  // Waits for the requester, who needs token() and port().
  void expect(const Terms& terms);
  [[nodiscard]] std::uint64_t token() const { return token_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }

  void connect(const Terms& terms, const Address& peer, std::uint64_t token);

  // While this is true the kernel is at work on the queue pair, which must be left alone.
  [[nodiscard]] bool awaits_reply() const { return state_ == State::connecting; }
  // Why the connection could not be made; empty if it was.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // Goes no further, and calls the listener no more.
  void cancel() noexcept;
  // Lets go of the queue pair, so that it can be destroyed.
  void release() noexcept;

 private:
  friend class IwarpConnector;
  enum class State : std::uint8_t { idle, expecting, resolving, connecting, attached, over };

  void resolve();
  void accept(CmOwned<rdma_cm_id> id) noexcept;
  void on_event(rdma_cm_event_type event, int status) noexcept;
  void send_request();
  void fail(std::string_view cause) noexcept;
  [[nodiscard]] rdma_conn_param parameters() const;

  IwarpConnector& connector_;
  Listener& listener_;
  CmOwned<rdma_cm_id> id_;
  Terms terms_;
  Address peer_;
  std::uint64_t token_ = 0;
  std::uint16_t port_ = 0;
  State state_ = State::idle;
  bool cancelled_ = false;
  int attempts_ = 0;
  std::string problem_;
};

}  // namespace dapple::device::verbs
