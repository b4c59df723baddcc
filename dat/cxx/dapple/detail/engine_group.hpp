// What is behind an Adapter: the device, and the engines among which its objects are divided.
//
// An endpoint cannot change its EVD, so an object's engine is chosen before it connects. A thread
// keeps its objects in one engine, where one poll serves them all, until another thread uses one of
// them. Then it evidently hands them out, and its next go elsewhere. So a program with one thread
// has one engine.
//
// Listeners and acceptors are all in the first engine, whose lock is taken before any other's.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <dapple/detail/engine.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <utility>

namespace dapple::detail {

[[noreturn]] inline void throw_unusable() {
  fail(asio::error::bad_descriptor, "use an empty object, or one whose context is gone");
}

class EngineGroup final : public Sweeper {
 public:
  EngineGroup(const asio::any_io_executor& executor, std::string name)
      : device_(open(std::move(name))),
        executor_(asio::prefer(executor, asio::execution::outstanding_work.untracked)) {
    const CauseTrap trap(device_.ia());
    add_engine();
  }

  // Closing the IA would cut off what closed streams have still to deliver.
  ~EngineGroup() {
    const Clock::time_point deadline = Clock::now() + kLingerTime;
    for (const auto& engine : engines()) engine->linger_until(deadline);
  }

  static EngineGroup& of(const Engine& engine) noexcept {
    return static_cast<EngineGroup&>(engine.sweeper());
  }

  [[nodiscard]] std::shared_ptr<EngineGroup> share() { return {shared_from_this(), this}; }
  [[nodiscard]] const Device& device() const noexcept { return device_; }
  [[nodiscard]] RegionIndex& buffers() noexcept { return buffers_; }

  [[nodiscard]] asio::any_io_executor executor() {
    const std::lock_guard lock(mutex_);
    if (!executor_) throw_unusable();
    return executor_;
  }

  // The engine for a new listener or acceptor.
  Engine& first() {
    const std::lock_guard lock(mutex_);
    if (engines_[0]->vacant()) engines_[0]->claim(std::this_thread::get_id());
    return *engines_[0];
  }

  // The engine for any other new object of a thread.
  Engine& pick(std::thread::id thread) {
    const std::lock_guard lock(mutex_);
    if (!executor_) throw_unusable();
    for (const auto& engine : engines()) {
      if (engine->owner() == thread) return *engine;
    }
    Engine& engine = least_used();
    engine.claim(thread);
    return engine;
  }

  // Lets go of all that refers to a context that is being destroyed.
  void shut_down(asio::execution_context& context) {
    {
      const std::lock_guard lock(mutex_);
      if (executor_ && &context_of(executor_) == &context) executor_ = {};
    }
    for (const auto& engine : engines()) engine->shut_down(context);
  }

 private:
  static constexpr std::chrono::seconds kLingerTime{10};

  static Device open(std::string name) {
    const CauseTrap trap(nullptr);
    return Device(std::move(name));
  }

  [[nodiscard]] std::span<const std::unique_ptr<Engine>> engines() const noexcept {
    return {engines_.data(), count_.load()};
  }

  Engine& least_used() {
    for (const auto& engine : engines()) {
      if (engine->vacant()) return *engine;
    }
    // An engine takes descriptors. Without them, sharing one is only slower.
    if (count_ < kMostEngines && !attempt([this] { add_engine(); })) return *engines().back();
    return **std::ranges::min_element(engines(), {}, &Engine::load);
  }

  void add_engine() {
    const std::size_t index = count_;
    engines_[index] = std::make_unique<Engine>(*this, executor_, device_, buffers_, index);
    if (++count_ != 2) return;
    enable();
    engines_[0]->wake();  // its waiters have no timeout yet
  }

  bool sweep() override {
    bool found = false;
    for (const auto& engine : engines()) found |= engine->attend();
    return found;
  }

  Device device_;
  RegionIndex buffers_;
  std::mutex mutex_;  // for the executor, and for choosing and adding engines
  asio::any_io_executor executor_;
  std::array<std::unique_ptr<Engine>, kMostEngines> engines_;
  std::atomic<std::size_t> count_{0};
};

}  // namespace dapple::detail
