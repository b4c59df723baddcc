// What is behind StreamAcceptor. Like TCP it completes some handshakes ahead of accept, so that a
// slow peer holds up nobody behind it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <dapple/detail/link.hpp>
#include <dapple/detail/stream_state.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace dapple::detail {

class AcceptorState final : public Listening {
 public:
  using Listening::Listening;

  void on_request(DAT_CR_HANDLE request) override {
    Listening::on_request(request);
    fill_backlog();
  }

  // Gives a connected stream, or an error, or neither while there is nothing to accept.
  std::shared_ptr<StreamState> take(error_code& error) {
    fill_backlog();
    const auto ready = std::find_if(backlog_.begin(), backlog_.end(),
                                    [](const auto& stream) { return stream->was_established(); });
    if (ready == backlog_.end()) {
      error = std::exchange(failure_, {});
      return nullptr;
    }
    std::shared_ptr<StreamState> stream = std::move(*ready);
    backlog_.erase(ready);
    return stream;
  }

 private:
  static constexpr std::size_t kBacklog = 32;

  void on_close() override {
    for (const auto& stream : std::exchange(backlog_, {})) stream->close();
    Listening::on_close();
  }

  void fill_backlog() {
    std::erase_if(backlog_, [](const auto& stream) {
      if (stream->was_established() || !stream->spent()) return false;
      stream->close();
      return true;
    });
    while (has_request() && backlog_.size() < kBacklog) {
      auto stream = hub_.make<StreamState>();
      error_code error;
      if (stream->accept(next_request(), {}, error)) {
        stream->acceptor = weak_from_this();
        backlog_.push_back(std::move(stream));
      } else {
        stream->close();
        if (error) failure_ = error;
      }
    }
  }

  std::vector<std::shared_ptr<StreamState>> backlog_;
  error_code failure_;  // why this side had to turn a request away
};

}  // namespace dapple::detail
