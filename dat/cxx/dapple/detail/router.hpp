// Hands an Engine's events to the channels that they belong to.
#pragma once

#include <cstddef>
#include <dapple/detail/channel.hpp>
#include <utility>
#include <vector>

namespace dapple::detail {

class Router {
 public:
  explicit Router(Hub& hub) : hub_(hub) {}

  // Routes one event, if there is one.
  bool poll_one() {
    DAT_EVENT event;
    if (dat_evd_dequeue(hub_.evd(), &event) != DAT_SUCCESS) return false;
    route(event);
    return true;
  }

  // Returns whether it found the EVD empty. The bound keeps a flood from holding the thread.
  bool poll() {
    for (int i = 0; i < 64; ++i) {
      if (!poll_one()) return true;
    }
    return false;
  }

  void route(const DAT_EVENT& event) {
    if (!is_transfer(event)) return route_other(event);
    DAT_EP_HANDLE ep = endpoint_of(event);
    if (ep != recent_ep_) {
      recent_ = channel_of(ep);
      recent_ep_ = recent_ == nullptr ? nullptr : ep;
    }
    if (recent_ == nullptr) return;
    recent_->on_transfer(event);
    recent_->advance();
  }

  void retry_stalled() {
    if (hub_.stalled.empty()) return;
    for (const ChannelPointer& channel : std::exchange(hub_.stalled, {})) channel->advance();
  }

  void advance_listeners() {
    for (const auto& entry : hub_.listeners) entry.second->advance();
  }

  // A provider may reuse the handle of a freed endpoint, so its last events are thrown away before
  // anything runs that could make a new one.
  void dispose_retired() {
    while (!hub_.retired.empty()) {
      const ChannelPointer channel = std::move(hub_.retired.back());
      hub_.retired.pop_back();
      // Address handles in queued events can be freed only through their endpoint.
      while (channel->takes_datagrams() && !poll()) {
      }
      hub_.load -= hub_.channels.erase(channel.get());
      recent_ep_ = nullptr;
      recent_ = nullptr;
      DAT_EP_HANDLE freed = channel->dispose();
      if (freed == nullptr) continue;
      std::vector<DAT_EVENT> others;
      for (DAT_EVENT event; dat_evd_dequeue(hub_.evd(), &event) == DAT_SUCCESS;) {
        if (endpoint_of(event) != freed) others.push_back(event);
      }
      for (const DAT_EVENT& event : others) route(event);
    }
  }

 private:
  static bool is(const DAT_EVENT& event, int plain, int extended) noexcept {
    const auto number = static_cast<int>(event.event_number);
    return number == plain || number == extended;
  }
  static bool is_transfer(const DAT_EVENT& event) noexcept {
    return is(event, DAT_DTO_COMPLETION_EVENT, DAT_IB_DTO_EVENT);
  }
  static bool is_request(const DAT_EVENT& event) noexcept {
    return is(event, DAT_CONNECTION_REQUEST_EVENT, DAT_IB_UD_CONNECTION_REQUEST_EVENT);
  }

  static DAT_EP_HANDLE endpoint_of(const DAT_EVENT& event) noexcept {
    if (is_transfer(event)) return event.event_data.dto_completion_event_data.ep_handle;
    if (is_request(event) || event.event_number == DAT_SOFTWARE_EVENT) return nullptr;
    return event.event_data.connect_event_data.ep_handle;
  }

  [[nodiscard]] Channel* channel_of(DAT_EP_HANDLE ep) const {
    const auto found = hub_.endpoints.find(ep);
    return found == hub_.endpoints.end() ? nullptr : found->second;
  }

  [[gnu::noinline]] void route_other(const DAT_EVENT& event) {
    if (is_request(event)) return route_request(event);
    if (event.event_number == DAT_SOFTWARE_EVENT) {
      if (event.event_data.software_event_data.pointer == &hub_.listeners) advance_listeners();
      return;
    }
    if (Channel* channel = channel_of(endpoint_of(event))) {
      channel->on_connection(event);
      channel->advance();
    }
  }

  void route_request(const DAT_EVENT& event) {
    const DAT_CR_ARRIVAL_EVENT_DATA& request = event.event_data.cr_arrival_event_data;
    const bool datagrams = event.event_number != DAT_CONNECTION_REQUEST_EVENT;
    const auto found = hub_.listeners.find(request.conn_qual);
    if (found == hub_.listeners.end() || found->second->takes_datagrams() != datagrams) {
      return reject(request.cr_handle);
    }
    Channel& listener = *found->second;
    listener.on_request(request.cr_handle);
    listener.advance();
  }

  Hub& hub_;
  DAT_EP_HANDLE recent_ep_ = nullptr;  // saves the look-up while one endpoint is busy
  Channel* recent_ = nullptr;
};

}  // namespace dapple::detail
