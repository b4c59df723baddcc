// What is behind StreamAcceptor. Like TCP it completes some handshakes ahead of accept, so that a
// slow peer holds up nobody behind it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <dapple/detail/link.hpp>
#include <dapple/detail/stream_state.hpp>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace dapple::detail {

class AcceptorState final : public Listening {
 public:
  struct Accepted {
    Engine* engine = nullptr;
    std::shared_ptr<StreamState> stream;
  };

  using Listening::Listening;

  void on_request(DAT_CR_HANDLE request) override {
    Listening::on_request(request);
    fill_backlog();
  }

  // Gives a connected stream, or an error, or neither while there is nothing to accept.
  Accepted take(std::thread::id caller, error_code& error) {
    caller_ = caller;
    fill_backlog();
    const auto ready = std::ranges::find_if(backlog_, [this](const Accepted& entry) {
      const Engine::NestedLock lock(engine_, *entry.engine);
      return entry.stream->was_established();
    });
    if (ready == backlog_.end()) {
      error = std::exchange(failure_, {});
      return {};
    }
    Accepted accepted = std::move(*ready);
    backlog_.erase(ready);
    return accepted;
  }

 private:
  static constexpr std::size_t kBacklog = 32;

  void on_close() override {
    for (const Accepted& entry : std::exchange(backlog_, {})) {
      const Engine::NestedLock lock(engine_, *entry.engine);
      entry.stream->after_handshake = {};
      entry.stream->close();
    }
    Listening::on_close();
  }

  void fill_backlog() {
    std::erase_if(backlog_, [this](const Accepted& entry) {
      const Engine::NestedLock lock(engine_, *entry.engine);
      if (entry.stream->was_established() || !entry.stream->spent()) return false;
      entry.stream->close();
      return true;
    });
    while (has_request() && backlog_.size() < kBacklog) answer_request();
  }

  void answer_request() {
    Engine& engine = EngineGroup::of(engine_).pick(caller_);
    const Engine::NestedLock lock(engine_, engine);
    auto stream = engine.hub().make<StreamState>();
    error_code error;
    if (!stream->accept(next_request(), {}, error)) {
      stream->close();
      if (error) failure_ = error;
      return;
    }
    if (&engine == &engine_) {
      stream->after_handshake = [this] { advance(); };
    } else {
      stream->after_handshake = [&first = engine_] { first.wake_listeners(); };
      engine_.sweeper().hurry();
    }
    backlog_.push_back({&engine, std::move(stream)});
  }

  std::thread::id caller_ = std::this_thread::get_id();  // the last to accept; new streams are its
  std::vector<Accepted> backlog_;
  error_code failure_;  // why this side had to turn a request away
};

}  // namespace dapple::detail
