// The life of one reliable connection, which Connection and Stream have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dapple/detail/engine_group.hpp>
#include <dapple/endpoint.hpp>
#include <deque>
#include <span>
#include <string>
#include <utility>

namespace dapple::detail {

class Link : public Channel {
 public:
  using Channel::Channel;

  [[nodiscard]] bool fresh() const noexcept { return phase_ == Phase::fresh && !closed(); }
  // Nothing ties it to its engine yet.
  [[nodiscard]] bool unused() const noexcept { return fresh() && ep() == nullptr; }
  [[nodiscard]] bool spent() const noexcept { return phase_ == Phase::ended || closed(); }
  [[nodiscard]] bool was_established() const noexcept { return was_established_; }
  [[nodiscard]] bool is_open() const noexcept {
    return !closed() && (was_established_ || phase_ == Phase::connecting);
  }
  [[nodiscard]] const Endpoint& remote_endpoint() const noexcept { return remote_; }

  // The step of a connect.
  Progress connect(const Endpoint& peer, std::span<const std::byte> data, bool& started,
                   error_code& error) {
    if (!std::exchange(started, true)) {
      if (!fresh()) {
        error = asio::error::already_connected;
      } else if (data.size() > hub_.device.max_private_data()) {
        error = asio::error::message_size;
      } else {
        error = connect_endpoint(peer, greeting(data));
      }
      if (error) return Progress::done;
      remote_ = peer;
      phase_ = Phase::connecting;
    }
    if (phase_ == Phase::connecting) return Progress::waiting;
    if (!was_established_) error = ending_;
    return Progress::done;
  }

  // Answers the request either way, and returns whether it was accepted.
  bool accept(DAT_CR_HANDLE request, std::span<const std::byte> data, error_code& error) {
    DAT_CR_PARAM parameters{};
    const bool welcome = dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters) == DAT_SUCCESS &&
                         meet(private_data(parameters.private_data, parameters.private_data_size));
    if (welcome) error = attempt([&] { data = greeting(data); });
    if (!welcome || error) {
      reject(request);
      return false;
    }
    remote_ = {to_address(parameters.remote_ia_address_ptr), parameters.remote_port_qual};
    if (const error_code failure = accept_request(request, data)) {
      // A requester on another fabric is no fault of this side's.
      if (failure != errc::address_not_available) error = failure;
      return false;
    }
    phase_ = Phase::connecting;
    accepted_ = true;
    return true;
  }

  void on_connection(const DAT_EVENT& event) override {
    if (phase_ == Phase::ended) return;
    if (event.event_number == DAT_CONNECTION_EVENT_PEER_REJECTED) on_rejected(private_data(event));
    if (event.event_number != DAT_CONNECTION_EVENT_ESTABLISHED) return end(from_ending(event));
    if (!accepted_ && !meet(private_data(event))) {
      disconnect();
      return end(errc::make_error_code(errc::protocol_error));
    }
    phase_ = Phase::established;
    was_established_ = true;
  }

 protected:
  enum class Phase : std::uint8_t { fresh, connecting, established, ended };

  // Gets ready for the peer, and gives the private data to send it in place of the user's.
  virtual std::span<const std::byte> greeting(std::span<const std::byte> data) = 0;
  // Takes the peer's private data, and returns whether to go on with this peer.
  virtual bool meet(std::span<const std::byte> data) = 0;
  virtual void on_rejected(std::span<const std::byte> /*data*/) {}

  void on_close() override {
    disconnect();
    retire();
  }

  void disconnect() noexcept {
    if (phase_ == Phase::connecting || phase_ == Phase::established) {
      dat_ep_disconnect(ep(), DAT_CLOSE_ABRUPT_FLAG);
    }
  }

  Phase phase_ = Phase::fresh;
  error_code ending_;

 private:
  void end(const error_code& reason) noexcept {
    phase_ = Phase::ended;
    ending_ = reason;
  }

  Endpoint remote_;
  bool accepted_ = false;
  bool was_established_ = false;
};

struct ConnectStep {
  static bool can_withdraw() noexcept { return false; }

  Progress operator()(Link& link, error_code& error, Nothing& /*result*/) {
    return link.connect(peer, data, started, error);
  }

  Endpoint peer;
  std::span<const std::byte> data;
  bool started = false;
};

inline std::string connect_action(const Endpoint& peer) { return "connect to " + to_string(peer); }

// Holds connection requests until they are wanted.
class Listening : public Channel {
 public:
  static constexpr bool kListens = true;

  // Its engine is the adapter's first, under whose lock it may take another's.
  Listening(Hub& hub, Engine& engine) : Channel(hub), engine_(engine) {}
  using Channel::start_listening;

  void on_request(DAT_CR_HANDLE request) override { requests_.push_back(request); }

  [[nodiscard]] bool has_request() const noexcept { return !requests_.empty(); }

  DAT_CR_HANDLE next_request() noexcept {
    DAT_CR_HANDLE request = requests_.front();
    requests_.pop_front();
    return request;
  }

 protected:
  void on_close() override {
    while (!requests_.empty()) reject(next_request());
    retire();
  }

  Engine& engine_;

 private:
  std::deque<DAT_CR_HANDLE> requests_;
};

}  // namespace dapple::detail
