// The peers that a DatagramSocket keeps the way to.
#pragma once

#include <cstddef>
#include <dapple/detail/datagram_state.hpp>
#include <dapple/detail/handle.hpp>
#include <dapple/endpoint.hpp>
#include <dapple/error.hpp>
#include <dapple/peer.hpp>
#include <dapple/timeout.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dapple {

class AddressTable {
  using State = detail::DatagramState;

 public:
  // Enters a peer from its DatagramSocket::address, with no handshake. The peer is not told.
  Peer insert(const DatagramAddress& address, OnError on_error = {}) {
    return insert_now(address, on_error, "insert an address");
  }

  // Keeps the sender of a datagram, which otherwise can be answered only while it is remembered.
  Peer insert(const Peer& sender, OnError on_error = {}) {
    return insert_now(sender, on_error, "insert a sender");
  }

  // Enters a peer that listens, by a handshake that also enters this socket in the peer's table.
  // Any number run at once. One that is cancelled or times out enters nobody.
  Peer insert(const Endpoint& endpoint, Timeout timeout, OnError on_error = {}) {
    return handle_.run<Peer>(detail::Lane::control, detail::InsertStep{endpoint}, on_error,
                             ("insert the peer at " + to_string(endpoint)).c_str(), timeout);
  }
  Peer insert(const Endpoint& endpoint, OnError on_error = {}) {
    return insert(endpoint, Timeout::never(), on_error);
  }
  // void(error_code, Peer)
  template <class Token = detail::DefaultToken>
  auto async_insert(const Endpoint& endpoint, Token&& token = {}) {
    return handle_.async_run<Peer>(detail::Lane::control, detail::InsertStep{endpoint},
                                   std::forward<Token>(token));
  }

  // Gives the next peer that has entered itself by a handshake, and has not been removed since.
  Peer wait_for_join(Timeout timeout, OnError on_error = {}) {
    return handle_.run<Peer>(detail::Lane::control, detail::JoinStep{}, on_error,
                             "wait for a peer to join", timeout);
  }
  Peer wait_for_join(OnError on_error = {}) { return wait_for_join(Timeout::never(), on_error); }
  // void(error_code, Peer)
  template <class Token = detail::DefaultToken>
  auto async_wait_for_join(Token&& token = {}) {
    return handle_.async_run<Peer>(detail::Lane::control, detail::JoinStep{},
                                   std::forward<Token>(token));
  }

  // Once the table has this many peers, others' handshakes succeed but do not enter them.
  void set_limit(std::size_t limit) {
    handle_.locked([&](State& state) { state.set_limit(limit); });
  }

  // Returns whether the peer was there.
  bool remove(const Peer& peer) {
    return handle_.locked([&](State& state) { return state.remove(peer); });
  }

  [[nodiscard]] bool contains(const Peer& peer) const {
    return handle_.locked([&](const State& state) { return state.contains(peer); });
  }

  // Gives nothing for an unknown peer, one entered as a sender, or one written in plain DAT that
  // came by a handshake.
  [[nodiscard]] std::optional<DatagramAddress> lookup(const Peer& peer) const {
    return handle_.locked([&](const State& state) { return state.lookup(peer); });
  }

  // The IP address of the peer's adapter. Gives nothing for an unknown peer.
  [[nodiscard]] std::optional<boost::asio::ip::address> host(const Peer& peer) const {
    return handle_.locked([&](const State& state) { return state.host(peer); });
  }

  // These two answer waiting handshakes first.
  [[nodiscard]] std::size_t size() const { return handle_.polled(&State::size); }
  [[nodiscard]] std::vector<Peer> list() const { return handle_.polled(&State::list); }

 private:
  friend class DatagramSocket;

  AddressTable() = default;
  AddressTable(AddressTable&&) noexcept = default;
  AddressTable& operator=(AddressTable&&) noexcept = default;
  ~AddressTable() = default;

  template <class Name>
  Peer insert_now(const Name& name, OnError on_error, const char* action) {
    return handle_.set_up([&](State& state) {
      boost::system::error_code error;
      const Peer peer = state.insert(name, error);
      on_error.report(error, action);
      return peer;
    });
  }

  detail::Handle<State> handle_;
};

}  // namespace dapple
