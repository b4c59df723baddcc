// A UD endpoint's address table, and the handshakes that fill it.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <dapple/detail/channel.hpp>
#include <dapple/detail/peer.hpp>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

namespace dapple::detail {

class PeerTable : public Channel {
 public:
  using Channel::Channel;

  [[nodiscard]] const DatagramAddress& address() const noexcept { return greeting_.address; }
  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] bool contains(const Peer& peer) const { return entries_.contains(peer); }

  [[nodiscard]] std::optional<DatagramAddress> lookup(const Peer& peer) const {
    const auto found = entries_.find(peer);
    return found == entries_.end() ? std::nullopt : found->second.address;
  }

  Peer insert(const DatagramAddress& address, error_code& error) {
    DAPPLE_UD_ADDRESS exported;
    std::memcpy(&exported, address.data(), sizeof exported);
    DAT_IB_ADDR_HANDLE handle{};
    error = closed() ? asio::error::bad_descriptor
                     : from_dat(dapple_ud_import_address(ep(), &exported, &handle));
    return error ? Peer() : store(handle, address, error);
  }

  // The step of an insert by handshake. They take turns, since a failure does not say whose it is.
  Progress insert(const Endpoint& endpoint, bool& started, error_code& error, Peer& peer) {
    if (connecting_) return Progress::waiting;
    if (std::exchange(started, true)) {
      error = connect_error_;
      peer = connected_;
      return Progress::done;
    }
    error = connect_endpoint(endpoint, greeting());
    connecting_ = !error;
    return error ? Progress::done : Progress::waiting;
  }

  bool remove(const Peer& peer) {
    const auto found = entries_.find(peer);
    if (found == entries_.end()) return false;
    dat_ib_ud_ah_free(ep(), &found->second.handle);
    entries_.erase(found);
    recent_ = nullptr;
    return true;
  }

  Endpoint listen(Qualifier qualifier) {
    if (closed()) OnError().report(asio::error::bad_descriptor, "listen");
    if (listening()) OnError().report(asio::error::already_open, "listen");
    start_listening(qualifier);
    return local_endpoint();
  }

  [[nodiscard]] bool takes_datagrams() const noexcept final { return true; }

  // The peer's first datagram may overtake the end of the handshake. So that it can be answered,
  // the peer is entered now, from the address in its request.
  void on_request(DAT_CR_HANDLE request) final {
    DAT_CR_PARAM parameters{};
    if (dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters) != DAT_SUCCESS) return reject(request);
    const std::optional<DatagramAddress> address =
        address_in(private_data(parameters.private_data, parameters.private_data_size));
    if (accept_request(request, address ? greeting() : std::span<const std::byte>())) return;
    ++accepting_;
    error_code ignored;  // the handshake will bring a handle too
    if (address) insert(*address, ignored);
  }

  void on_connection(const DAT_EVENT& event) final {
    const auto number = static_cast<int>(event.event_number);
    DAT_IB_EXTENSION_EVENT_DATA data = extension_of(event);
    if (closed()) {
      if (number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED)
        dat_ib_ud_ah_free(ep(), &data.remote_ah);
      return;
    }
    if (number != DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED) {
      return number == DAT_IB_UD_CONNECTION_ERROR_EVENT ? end_accept()
                                                        : settle({}, from_ending(event));
    }
    error_code error;
    const Peer peer = store(data.remote_ah, address_in(private_data(event)), error);
    dat_ib_ud_cm_free(ep(), data.context);
    if (data.type == DAT_IB_UD_REMOTE_AH) return settle(peer, error);
    end_accept();
  }

 protected:
  // To be called once the endpoint exists.
  void export_address() {
    DAPPLE_UD_ADDRESS exported;
    check(dapple_ud_export_address(ep(), &exported), "export the address");
    std::memcpy(greeting_.address.data(), &exported, sizeof exported);
  }

  DAT_IB_ADDR_HANDLE* handle_of(const Peer& peer) {
    if (recent_ == nullptr || recent_->first != peer) {
      const auto found = entries_.find(peer);
      if (found == entries_.end()) return nullptr;
      recent_ = &*found;
    }
    return &recent_->second.handle;
  }

  void on_close() final {
    while (!entries_.empty()) remove(Peer(entries_.begin()->first));
    retire();
  }

 private:
  struct Entry {
    DAT_IB_ADDR_HANDLE handle;
    std::optional<DatagramAddress> address;  // none for a peer that does not use this API
  };

  static constexpr std::array<char, 4> kProtocol{'D', 'U', 'D', '1'};
  struct Greeting {
    std::array<char, 4> protocol = kProtocol;
    DatagramAddress address{};
  };

  [[nodiscard]] std::span<const std::byte> greeting() const noexcept {
    return std::as_bytes(std::span(&greeting_, 1));
  }

  static std::optional<DatagramAddress> address_in(std::span<const std::byte> data) {
    Greeting greeting;
    if (data.size() != sizeof greeting) return std::nullopt;
    std::memcpy(&greeting, data.data(), sizeof greeting);
    if (greeting.protocol != kProtocol) return std::nullopt;
    return greeting.address;
  }

  // The newer handle wins: a peer that has started again may have its old identity but a new key.
  Peer store(DAT_IB_ADDR_HANDLE handle, const std::optional<DatagramAddress>& address,
             error_code& error) {
    DAPPLE_UD_ID id;
    error = from_dat(dapple_ud_peer_id(ep(), &handle, &id));
    if (error) {
      dat_ib_ud_ah_free(ep(), &handle);
      return {};
    }
    const Peer peer(id);
    remove(peer);
    entries_.emplace(peer, Entry{handle, address});
    return peer;
  }

  // Accepts and connects fail with the same event. It is put down to an accept, and the connect is
  // known to have failed when more accepts have ended than began.
  void end_accept() noexcept {
    if (accepting_ == 0) return settle({}, asio::error::connection_aborted);
    --accepting_;
  }

  void settle(const Peer& peer, const error_code& error) noexcept {
    if (!std::exchange(connecting_, false)) return;
    connected_ = peer;
    connect_error_ = error;
  }

  std::unordered_map<Peer, Entry> entries_;
  std::pair<const Peer, Entry>* recent_ = nullptr;  // saves the hashing while one peer is busy
  Greeting greeting_;
  std::size_t accepting_ = 0;
  bool connecting_ = false;
  Peer connected_;
  error_code connect_error_;
};

struct InsertStep {
  Progress operator()(PeerTable& table, error_code& error, Peer& peer) {
    return table.insert(endpoint, started, error, peer);
  }

  Endpoint endpoint;
  bool started = false;
};

}  // namespace dapple::detail
