// Owns one channel for a public class, and runs steps on it as blocking or asynchronous calls.
//
// A step is called as `Progress step(State&, error_code&, Result&)`. It may also have Operation's
// can_withdraw() and withdraw(State&), and set_cancellable() to learn that it can be ended alone.
#pragma once

#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/recycling_allocator.hpp>
#include <dapple/adapter.hpp>
#include <dapple/timeout.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <type_traits>
#include <utility>

namespace dapple::detail {

template <class Result>
using Signature =
    std::conditional_t<std::is_same_v<Result, Nothing>, void(error_code), void(error_code, Result)>;

template <class Step>
void note_cancellable(Step& step) noexcept {
  if constexpr (requires { step.set_cancellable(); }) step.set_cancellable();
}

template <class State, class Result, class Step>
class Stepper : public Operation {
 public:
  Stepper(State& state, Step step) : state_(state), step_(std::move(step)) {}
  Progress step() final { return step_(state_, error, result); }

  [[nodiscard]] bool can_withdraw() const noexcept final {
    if constexpr (requires { step_.can_withdraw(); }) return step_.can_withdraw();
    return true;
  }
  void withdraw() noexcept final {
    if constexpr (requires { step_.withdraw(state_); }) step_.withdraw(state_);
  }

  Result result{};

 protected:
  ~Stepper() = default;

 private:
  State& state_;
  Step step_;
};

template <class State, class Result, class Step>
class BlockingOperation final : public Stepper<State, Result, Step> {
 public:
  using Stepper<State, Result, Step>::Stepper;
};

template <class Handler, class Result>
struct Completion {
  using allocator_type = asio::associated_allocator_t<Handler>;
  [[nodiscard]] allocator_type get_allocator() const noexcept {
    return asio::get_associated_allocator(handler);
  }

  void operator()() {
    if constexpr (std::is_same_v<Result, Nothing>) {
      std::move(handler)(std::as_const(error));
    } else {
      std::move(handler)(std::as_const(error), std::move(result));
    }
  }

  Handler handler;
  error_code error;
  Result result;
};

template <class State, class Result, class Step, class Handler>
class AsyncOperation final : public Stepper<State, Result, Step> {
 public:
  AsyncOperation(State& state, Step step, Handler handler)
      : Stepper<State, Result, Step>(state, std::move(step)),
        handler_(std::move(handler)),
        work_(asio::get_associated_executor(handler_, state.executor)) {}

  static AsyncOperation& make(State& state, Step step, Handler handler) {
    Allocator allocator = allocator_of(handler);
    AsyncOperation* memory = Traits::allocate(allocator, 1);
    try {
      return *new (memory) AsyncOperation(state, std::move(step), std::move(handler));
    } catch (...) {
      Traits::deallocate(allocator, memory, 1);
      throw;
    }
  }

  // The memory is given back first, so that the handler can use it for its next operation.
  void deliver(Delivery delivery) override {
    Completion<Handler, Result> completion{std::move(handler_), this->error,
                                           std::move(this->result)};
    const Work work(std::move(work_));
    Allocator allocator = allocator_of(completion.handler);
    this->~AsyncOperation();
    Traits::deallocate(allocator, this, 1);
    if (delivery == Delivery::post) {
      asio::post(work.get_executor(), std::move(completion));
    } else if (delivery == Delivery::dispatch) {
      asio::dispatch(work.get_executor(), std::move(completion));
    }
  }

 private:
  using Work =
      asio::executor_work_guard<asio::associated_executor_t<Handler, asio::any_io_executor>>;
  using Recycler = asio::recycling_allocator<void>;
  using Associated = asio::associated_allocator_t<Handler>;
  // std::allocator means that the handler chose none.
  static constexpr bool kRecycle = std::is_same_v<Associated, std::allocator<void>>;
  using Allocator = typename std::allocator_traits<
      std::conditional_t<kRecycle, Recycler, Associated>>::template rebind_alloc<AsyncOperation>;
  using Traits = std::allocator_traits<Allocator>;

  static Allocator allocator_of(const Handler& handler) {
    if constexpr (kRecycle) {
      return {};
    } else {
      return Allocator(asio::get_associated_allocator(handler));
    }
  }

  Handler handler_;
  Work work_;
};

// It may be called long after the operation, the channel or the adapter is gone.
struct Canceller {
  void operator()(asio::cancellation_type type) const {
    const std::shared_ptr<Engine> live = engine.lock();
    if (!live || type == asio::cancellation_type::none) return;
    const Engine::Lock lock(*live);
    if (const ChannelPointer target = channel.lock()) target->cancel(id, type);
  }

  std::weak_ptr<Engine> engine;
  std::weak_ptr<Channel> channel;
  std::uint64_t id = 0;
};

template <class State, class Result>
struct Initiation {
  using executor_type = asio::any_io_executor;
  [[nodiscard]] executor_type get_executor() const noexcept { return state->executor; }

  template <class Handler, class Step>
  void operator()(Handler&& handler, Step step) const {
    if (!state->executor) throw_unusable();
    auto slot = asio::get_associated_cancellation_slot(handler);
    Canceller* canceller = nullptr;
    if (slot.is_connected()) {
      canceller = &slot.template emplace<Canceller>(Canceller{engine, state});
      note_cancellable(step);
    }
    auto& operation = AsyncOperation<State, Result, Step, std::decay_t<Handler>>::make(
        *state, std::move(step), std::forward<Handler>(handler));
    const Engine::Lock lock(*engine);
    operation.id = engine->next_id();
    if (canceller != nullptr) canceller->id = operation.id;
    engine->start(*state, lane, operation);
  }

  // Shared, because a deferred operation may be started after its object is gone.
  std::shared_ptr<Engine> engine;
  std::shared_ptr<State> state;
  Lane lane;
};

template <class State>
class Handle {
 public:
  Handle() = default;
  explicit Handle(const AdapterRef& adapter) : Handle(*adapter.group_, adapter.executor_) {}

  Handle(EngineGroup& group, const asio::any_io_executor& executor)
      : Handle(State::kListens ? group.first() : group.pick(std::this_thread::get_id()), executor) {
  }

  Handle(Engine& engine, const asio::any_io_executor& executor) : engine_(engine.share()) {
    if (!executor) throw_unusable();
    Service::of(executor).watch(EngineGroup::of(engine).share());
    const Engine::Lock lock(engine);
    if (!engine.executor()) throw_unusable();
    if constexpr (State::kListens) {
      attach(engine.hub().template make<State>(engine), executor);
    } else {
      attach(engine.hub().template make<State>(), executor);
    }
  }

  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&& other) noexcept {
    Handle old(std::move(other));
    engine_.swap(old.engine_);
    state_.swap(old.state_);
    return *this;
  }

  ~Handle() {
    if (!state_) return;
    const Engine::Lock lock(*engine_);
    state_->release();
  }

  explicit operator bool() const noexcept { return state_ != nullptr; }

  [[nodiscard]] const std::shared_ptr<Engine>& engine() const {
    if (!state_) throw_unusable();
    return engine_;
  }

  // To be used under the lock.
  [[nodiscard]] const std::shared_ptr<State>& state() const {
    if (!state_) throw_unusable();
    return state_;
  }

  [[nodiscard]] asio::any_io_executor executor() const noexcept {
    return state_ ? state_->executor : asio::any_io_executor();
  }

  [[nodiscard]] EngineGroup& group() const { return EngineGroup::of(*engine()); }

  // Takes over a channel that nobody else uses. The lock of any that it had must be held.
  void adopt(Engine& engine, std::shared_ptr<State> state, const asio::any_io_executor& executor) {
    engine_ = engine.share();
    const std::shared_ptr<State> old = state_;
    attach(std::move(state), executor);
    if (old) old->release();
  }

  // Starts again with a fresh channel, in the calling thread's engine, if this one has ended or if
  // it is in another engine and nothing holds it there.
  void prepare_to_connect() {
    const bool renew = locked([this](const State& state) {
      // The hub has the other reference, unless a deferred operation has one too.
      return state.spent() || (state.unused() && state_.use_count() == 2 &&
                               engine_->owner() != std::this_thread::get_id());
    });
    if (renew) *this = Handle(group(), executor());
  }

  // The result is a copy, made before the lock is let go.
  template <class Action>
  auto locked(Action&& action) const {
    const Engine::Lock lock(*engine());
    return std::invoke(std::forward<Action>(action), *state_);
  }

  // locked(), for an answer that depends on events that nobody may have been waiting for.
  template <class Action>
  auto polled(Action&& action) const {
    group().sweep_if_due();
    const Engine::Lock lock(*engine_);
    engine_->poll();
    return std::invoke(std::forward<Action>(action), *state_);
  }

  // locked(), for an action whose failures the provider can explain.
  template <class Action>
  auto set_up(Action&& action) const {
    const CauseTrap trap(group().device().ia());
    return locked(std::forward<Action>(action));
  }

  void close() const {
    if (state_) locked([](State& state) { state.close(); });
  }

  void cancel() const {
    if (state_) locked([](State& state) { state.cancel(); });
  }

  template <class Result, class Step>
  Result run(Lane lane, Step step, OnError on_error, const char* action,
             Timeout timeout = Timeout::never()) const {
    const Timeout::Clock::time_point deadline = timeout.deadline();
    if (deadline != Timeout::Clock::time_point::max()) note_cancellable(step);
    std::optional<CauseTrap> trap;
    if (State::kListens || lane == Lane::control) trap.emplace(group().device().ia());
    BlockingOperation<State, Result, Step> operation(*state(), std::move(step));
    {
      const Engine::Lock lock(*engine_);
      engine_->start(*state_, lane, operation);
      try {
        engine_->wait(operation, deadline);
        if (!operation.finished) state_->expire(operation);
      } catch (...) {
        if (!operation.finished) state_->abandon(operation);
        throw;
      }
    }
    on_error.report(operation.error, action);
    return std::move(operation.result);
  }

  template <class Result, class Step, class Token>
  auto async_run(Lane lane, Step step, Token&& token) const {
    return asio::async_initiate<Token, Signature<Result>>(
        Initiation<State, Result>{engine(), state_, lane}, token, std::move(step));
  }

 private:
  void attach(std::shared_ptr<State> state, const asio::any_io_executor& executor) {
    state->executor = executor;
    state_ = std::move(state);
    engine_->track(state_);
  }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<State> state_;
};

template <class Token, class... Result>
concept TokenFor = asio::completion_token_for<Token, void(error_code, Result...)>;

// As in Asio, the token may be left out where the executor has a default one.
using DefaultToken = asio::default_completion_token_t<asio::any_io_executor>;

}  // namespace dapple::detail
