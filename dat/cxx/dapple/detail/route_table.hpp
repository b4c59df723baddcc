// Finds the way to destinations that are named by an IP address: groups, and endpoints.
//
// An endpoint is resolved much as ARP resolves a neighbour. The first datagram waits for a
// handshake. While the peer answers, nothing more is done. While it does not, the handshake is
// repeated in the background, less and less often, and so finds a server that has started again.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <dapple/detail/peer_table.hpp>
#include <map>
#include <optional>
#include <utility>

namespace dapple::detail {

class RouteTable : public PeerTable {
 public:
  using PeerTable::PeerTable;

  error_code join(const Group& group) {
    return change_membership(dapple_ud_join, group, Errc::already_member);
  }
  error_code leave(const Group& group) {
    return change_membership(dapple_ud_leave, group, Errc::not_member);
  }

 protected:
  using Clock = std::chrono::steady_clock;

  // Gives no peer if the endpoint cannot be reached. `awaited` starts as 0 for each datagram.
  Progress resolve(const Endpoint& endpoint, Handshake& awaited, std::optional<Peer>& peer,
                   error_code& error) {
    Route& route = route_to(endpoint);
    collect(route);
    if (Entry* entry = route.peer ? entry_of(*route.peer) : nullptr) {
      keep_fresh(endpoint, route, *entry);
      peer = route.peer;
      return Progress::done;
    }
    if (awaited == 0) {
      if (route.handshake == 0 && (!route.failure || Clock::now() >= route.due)) {
        route.handshake = begin_insert(endpoint, kResolveTimeout, error);
      }
      // Only one datagram is kept waiting by a host that does not answer at all.
      if (route.failure && route.failure != asio::error::connection_refused) return Progress::done;
      awaited = route.handshake;
    }
    return awaited != 0 && awaited == route.handshake ? Progress::waiting : Progress::done;
  }

  void note_sender(const Peer& sender) {
    if (routes_.empty()) return;
    if (Entry* entry = entry_of(sender)) entry->heard = true;
  }

  // The handle lasts until the next call.
  const DAT_IB_ADDR_HANDLE* handle_of(const Group& group, error_code& error) {
    const Key key = key_of(group);
    if (const auto found = groups_.find(key); found != groups_.end()) return &found->second;
    if (groups_.size() == kMostKept) forget_a_group();
    const sockaddr_storage address = to_sockaddr(group.address(), group.port());
    DAT_IB_ADDR_HANDLE handle{};
    error = from_dat(
        dapple_ud_group_address(ep(), reinterpret_cast<const sockaddr*>(&address), &handle));
    return error ? nullptr : &groups_.emplace(key, handle).first->second;
  }

 private:
  using Key = std::pair<asio::ip::address, Qualifier>;

  static constexpr Clock::duration kLeastSilence = std::chrono::milliseconds(100);
  static constexpr Clock::duration kMostSilence = std::chrono::seconds(5);
  static constexpr DAT_TIMEOUT kResolveTimeout = 2'000'000;
  static constexpr std::size_t kMostKept = 4096;

  struct Route {
    std::optional<Peer> peer;
    Handshake handshake = 0;
    Clock::duration silence = kLeastSilence;  // that is borne before the next handshake
    Clock::time_point due;
    error_code failure;  // of the last handshake, if there was no peer before it
  };

  static Key key_of(const Endpoint& endpoint) { return {endpoint.address(), endpoint.qualifier()}; }

  template <class Call>
  error_code change_membership(Call call, const Group& group, Errc wrong_state) {
    if (closed()) return asio::error::bad_descriptor;
    const sockaddr_storage address = to_sockaddr(group.address(), group.port());
    const DAT_RETURN status = call(ep(), reinterpret_cast<const sockaddr*>(&address));
    return DAT_GET_TYPE(status) == DAT_INVALID_STATE ? wrong_state : from_dat(status);
  }

  Route& route_to(const Endpoint& endpoint) {
    const auto [found, is_new] = routes_.try_emplace(key_of(endpoint));
    if (is_new && routes_.size() > kMostKept) {
      const auto victim = found == routes_.begin() ? std::prev(routes_.end()) : routes_.begin();
      cancel_insert(victim->second.handshake);
      routes_.erase(victim);
    }
    return found->second;
  }

  void collect(Route& route) {
    error_code error;
    Peer peer;
    if (route.handshake == 0 || collect_insert(route.handshake, error, peer) != Progress::done) {
      return;
    }
    route.handshake = 0;
    route.failure = route.peer ? error_code() : error;
    // A socket listens until it closes, so the old one is gone. A stopped one would time out.
    if (route.peer && (error ? error == asio::error::connection_refused : peer != route.peer)) {
      remove(*std::exchange(route.peer, std::nullopt));
    }
    route.silence = route.peer ? std::min(2 * route.silence, kMostSilence) : kLeastSilence;
    route.due = Clock::now() + route.silence;
    if (!error) route.peer = peer;
  }

  void keep_fresh(const Endpoint& endpoint, Route& route, Entry& entry) {
    const Clock::time_point now = Clock::now();
    if (std::exchange(entry.heard, false)) {
      route.silence = kLeastSilence;
    } else if (now >= route.due && route.handshake == 0) {
      error_code ignored;  // the peer that we have may yet be right
      route.handshake = begin_insert(endpoint, kResolveTimeout, ignored);
    } else {
      return;
    }
    route.due = now + route.silence;
  }

  void forget_a_group() {
    dat_ib_ud_ah_free(ep(), &groups_.begin()->second);
    groups_.erase(groups_.begin());
  }

  void on_close() final {
    routes_.clear();
    while (!groups_.empty()) forget_a_group();
    PeerTable::on_close();
  }

  std::map<Key, Route> routes_;
  std::map<Key, DAT_IB_ADDR_HANDLE> groups_;
};

}  // namespace dapple::detail
