// The manager's thread: Boost.Asio waits there for descriptors and deadlines, and each event is
// handled under the sink's lock. Asio stays behind this header, to be compiled only once.
#pragma once

#include <boost/intrusive/set.hpp>
#include <chrono>
#include <cstdint>
#include <memory>

#include "cm/manager.hpp"

namespace dapple::cm {

using Clock = std::chrono::steady_clock;
using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

// Whom an event is for.
struct Token {
  enum class Kind : std::uint8_t { connection, listener, port };
  Kind kind = Kind::connection;
  std::uint64_t id = 0;
};

// A deadline. Destroying it cancels it.
struct Timer : boost::intrusive::set_base_hook<AutoUnlink> {
  Clock::time_point when;
  Token token;

  void cancel() noexcept { unlink(); }
  friend bool operator<(const Timer& left, const Timer& right) { return left.when < right.when; }
};

// A descriptor's place in the reactor. It must be cancelled before the descriptor is closed.
class Watch {
 public:
  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { cancel(); }

  void cancel() noexcept;

 private:
  friend class Reactor;
  struct State;
  std::shared_ptr<State> state_;
};

enum class Interest : std::uint8_t { read, write };

// Callers hold the sink's lock, except for start() and stop().
class Reactor {
 public:
  class Client {
   public:
    // May be spurious. `error` is the errno value of a wait that itself failed.
    virtual void on_readiness(Token token, int error) noexcept = 0;
    virtual void on_timer(Token token) noexcept = 0;

   protected:
    ~Client() = default;
  };

  Reactor(Sink& sink, Client& client);
  ~Reactor();

  void start();
  // No event is delivered once this returns.
  void stop() noexcept;

  // Asks for one on_readiness, unless one is already asked for.
  void wait(Watch& watch, int descriptor, Interest interest, Token token);
  // Asks for one on_timer, in place of what the timer was set to.
  void set(Timer& timer, Clock::time_point when, Token token) noexcept;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace dapple::cm
