// A UD endpoint's address table, and the handshakes that fill it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/detail/channel.hpp>
#include <dapple/peer.hpp>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dapple::detail {

// The provider's number for a handshake, or 0.
using Handshake = DAT_UINT64;

class PeerTable : public Channel {
 public:
  using Channel::Channel;

  [[nodiscard]] const DatagramAddress& address() const noexcept { return greeting_.address; }
  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] bool contains(const Peer& peer) const { return entries_.contains(peer); }
  void set_limit(std::size_t limit) noexcept { limit_ = limit; }

  [[nodiscard]] std::vector<Peer> list() const {
    std::vector<Peer> peers;
    peers.reserve(entries_.size());
    for (const auto& entry : entries_) peers.push_back(entry.first);
    std::ranges::sort(peers);
    return peers;
  }

  [[nodiscard]] std::optional<DatagramAddress> lookup(const Peer& peer) const {
    const auto found = entries_.find(peer);
    return found == entries_.end() ? std::nullopt : found->second.address;
  }

  [[nodiscard]] std::optional<asio::ip::address> host(const Peer& peer) const {
    const auto found = entries_.find(peer);
    if (found == entries_.end()) return std::nullopt;
    return to_address(reinterpret_cast<const sockaddr*>(&found->second.handle.ia_addr));
  }

  Peer insert(const DatagramAddress& address, error_code& error) {
    DAT_IB_ADDR_HANDLE handle{};
    error = import_address(address, handle);
    return error ? Peer() : store(handle, address, Origin::program, error);
  }

  Peer insert(const Peer& sender, error_code& error) {
    if (const auto found = entries_.find(sender); found != entries_.end()) {
      found->second.provisional = false;
      return sender;
    }
    DAT_IB_ADDR_HANDLE handle{};
    error = address_sender(sender, handle);
    return error ? Peer() : store(handle, std::nullopt, Origin::program, error);
  }

  // An insert by handshake is begun, and then either collected or cancelled.
  Handshake begin_insert(const Endpoint& endpoint, DAT_TIMEOUT timeout, error_code& error) {
    error = connect_endpoint(endpoint, greeting(), timeout);
    if (error) return 0;
    const Handshake handshake = last_handshake();
    inserts_.emplace(handshake, Insert());
    return handshake;
  }

  Progress collect_insert(Handshake handshake, error_code& error, Peer& peer) {
    const Insert insert = inserts_.at(handshake);
    if (!insert.ended) return Progress::waiting;
    inserts_.erase(handshake);
    error = insert.error;
    peer = insert.peer;
    return Progress::done;
  }

  void cancel_insert(Handshake handshake) noexcept {
    if (inserts_.erase(handshake) != 0) dapple_ud_cancel_handshake(ep(), handshake);
  }

  Progress take_join(error_code& error, Peer& peer) {
    if (!listening()) {
      error = Errc::not_listening;
    } else if (joins_.empty()) {
      return Progress::waiting;
    } else {
      peer = joins_.front();
      entries_.at(peer).join.reset();
      joins_.pop_front();
    }
    return Progress::done;
  }

  bool remove(const Peer& peer) {
    const auto found = entries_.find(peer);
    if (found == entries_.end()) return false;
    dat_ib_ud_ah_free(ep(), &found->second.handle);
    if (const auto join = found->second.join) joins_.erase(*join);
    entries_.erase(found);
    recent_ = nullptr;
    return true;
  }

  Endpoint listen(Qualifier qualifier) {
    if (closed()) fail(asio::error::bad_descriptor, "listen");
    if (listening()) fail(asio::error::already_open, "listen a second time");
    start_listening(qualifier);
    return local_endpoint();
  }

  [[nodiscard]] bool takes_datagrams() const noexcept final { return true; }

  // The peer's first datagram may overtake the end of the handshake. So that it is known by then,
  // the peer is entered now, from the address in its request.
  void on_request(DAT_CR_HANDLE request) final {
    DAT_CR_PARAM parameters{};
    if (dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters) != DAT_SUCCESS) return reject(request);
    const std::optional<DatagramAddress> address =
        address_in(private_data(parameters.private_data, parameters.private_data_size));
    if (accept_request(request, address ? greeting() : std::span<const std::byte>())) return;
    const Handshake handshake = last_handshake();
    DAT_IB_ADDR_HANDLE handle{};
    if (handshake == 0 || !address || size() >= limit_ || import_address(*address, handle)) return;
    error_code error;  // the handshake will bring a handle too
    const Peer peer = store(handle, address, Origin::request, error);
    if (!error) accepts_.emplace(handshake, peer);
  }

  void on_connection(const DAT_EVENT& event) final {
    DAT_IB_EXTENSION_EVENT_DATA data = extension_of(event);
    const Handshake handshake = data.context.as_64;
    const auto insert = inserts_.find(handshake);
    const auto accepted = accepts_.extract(handshake);
    if (static_cast<int>(event.event_number) != DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED) {
      if (insert != inserts_.end()) insert->second = {true, {}, from_ending(event)};
      if (accepted) remove_if_provisional(accepted.mapped());
      return;
    }
    const bool ours = data.type == DAT_IB_UD_REMOTE_AH;
    if (closed() || (ours && insert == inserts_.end())) {  // cancelled with its event on the way
      dat_ib_ud_ah_free(ep(), &data.remote_ah);
      return;
    }
    error_code error;
    const Peer peer = store(data.remote_ah, address_in(private_data(event)),
                            ours ? Origin::program : Origin::join, error);
    dat_ib_ud_cm_free(ep(), data.context);
    if (ours) insert->second = {true, peer, error};
  }

 protected:
  struct Entry {
    DAT_IB_ADDR_HANDLE handle{};
    std::optional<DatagramAddress> address;  // none unless it came through this API
    bool provisional = true;                 // only an unfinished handshake speaks for it
    bool has_joined = false;
    std::optional<std::list<Peer>::iterator> join;  // until it is reported
    bool heard = false;                             // see RouteTable
  };

  // To be called once the endpoint exists.
  void export_address() {
    DAPPLE_UD_ADDRESS exported;
    check(dapple_ud_export_address(ep(), &exported), "export the address");
    std::memcpy(greeting_.address.data(), &exported, sizeof exported);
  }

  [[nodiscard]] bool expects_handshakes() const noexcept {
    return listening() || !inserts_.empty();
  }

  Entry* entry_of(const Peer& peer) {
    if (recent_ == nullptr || recent_->first != peer) {
      const auto found = entries_.find(peer);
      if (found == entries_.end()) return nullptr;
      recent_ = &*found;
    }
    return &recent_->second;
  }

  error_code address_sender(const Peer& sender, DAT_IB_ADDR_HANDLE& handle) {
    if (closed()) return asio::error::bad_descriptor;
    return from_reply(dapple_ud_sender_address(ep(), &sender.native_handle(), &handle));
  }

  static error_code from_reply(DAT_RETURN status) noexcept {
    return DAT_GET_TYPE(status) == DAT_INVALID_ADDRESS ? Errc::unknown_peer : from_dat(status);
  }

  void on_close() override {
    while (!inserts_.empty()) cancel_insert(inserts_.begin()->first);
    while (!entries_.empty()) remove(Peer(entries_.begin()->first));
    retire();
  }

 private:
  enum class Origin : std::uint8_t { program, request, join };

  struct Insert {
    bool ended = false;
    Peer peer;
    error_code error;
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

  [[nodiscard]] Handshake last_handshake() const noexcept {
    Handshake handshake = 0;
    dapple_ud_last_handshake(ep(), &handshake);
    return handshake;
  }

  error_code import_address(const DatagramAddress& address, DAT_IB_ADDR_HANDLE& handle) {
    if (closed()) return asio::error::bad_descriptor;
    DAPPLE_UD_ADDRESS exported;
    std::memcpy(&exported, address.data(), sizeof exported);
    return from_dat(dapple_ud_import_address(ep(), &exported, &handle));
  }

  // The newer handle wins: a peer that has started again may have its old identity but a new key.
  Peer store(DAT_IB_ADDR_HANDLE handle, const std::optional<DatagramAddress>& address,
             Origin origin, error_code& error) {
    DAPPLE_UD_ID id{};
    error = from_dat(dapple_ud_peer_id(ep(), &handle, &id));
    const Peer peer(id);
    if (error || (origin != Origin::program && size() >= limit_ && !contains(peer))) {
      dat_ib_ud_ah_free(ep(), &handle);
      return {};
    }
    const auto [found, is_new] = entries_.try_emplace(peer);
    Entry& entry = found->second;
    if (!is_new) dat_ib_ud_ah_free(ep(), &entry.handle);
    entry.handle = handle;
    entry.address = address;
    if (origin != Origin::request) entry.provisional = false;
    if (origin == Origin::join && !std::exchange(entry.has_joined, true)) {
      entry.join = joins_.insert(joins_.end(), peer);
    }
    return peer;
  }

  void remove_if_provisional(const Peer& peer) {
    const Entry* entry = entry_of(peer);
    if (entry != nullptr && entry->provisional) remove(peer);
  }

  std::unordered_map<Peer, Entry> entries_;
  std::pair<const Peer, Entry>* recent_ = nullptr;  // saves the hashing while one peer is busy
  std::size_t limit_ = 65'536;
  std::list<Peer> joins_;
  Greeting greeting_;
  std::unordered_map<Handshake, Insert> inserts_;
  std::unordered_map<Handshake, Peer> accepts_;
};

struct InsertStep {
  void withdraw(PeerTable& table) const noexcept { table.cancel_insert(handshake); }

  Progress operator()(PeerTable& table, error_code& error, Peer& peer) {
    if (handshake == 0) handshake = table.begin_insert(endpoint, kHandshakeTimeout, error);
    return error ? Progress::done : table.collect_insert(handshake, error, peer);
  }

  Endpoint endpoint;
  Handshake handshake = 0;
};

struct JoinStep {
  Progress operator()(PeerTable& table, error_code& error, Peer& peer) const {
    return table.take_join(error, peer);
  }
};

}  // namespace dapple::detail
