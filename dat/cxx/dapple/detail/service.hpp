// Ties adapters to the execution contexts that use them.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/execution_context.hpp>
#include <concepts>
#include <dapple/detail/engine_group.hpp>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace dapple::detail {

inline constexpr const char* kDefaultAdapter = "dapple";

template <class Context>
concept ExecutionContext = std::derived_from<Context, asio::execution_context>;

template <class Executor>
concept IoExecutor = asio::execution::is_executor<Executor>::value &&
    std::convertible_to<Executor, asio::any_io_executor>;

// Holds a context's default adapter, and tells the adapters that use the context when it ends.
class Service : public asio::execution_context::service {
 public:
  using key_type = Service;
  static inline asio::execution_context::id id;

  explicit Service(asio::execution_context& context) : service(context) {}

  static Service& of(const asio::any_io_executor& executor) {
    return asio::use_service<Service>(context_of(executor));
  }

  void watch(const std::shared_ptr<EngineGroup>& group) {
    const std::lock_guard lock(mutex_);
    std::erase_if(groups_, [&](const std::weak_ptr<EngineGroup>& entry) {
      return entry.expired() || (!entry.owner_before(group) && !group.owner_before(entry));
    });
    groups_.push_back(group);
  }

  std::shared_ptr<EngineGroup> default_group(const asio::any_io_executor& executor) {
    const std::lock_guard lock(mutex_);
    if (!default_) {
      default_ = std::make_shared<EngineGroup>(executor, kDefaultAdapter);
      groups_.push_back(default_);
    }
    return default_;
  }

 private:
  // No other thread may be using a context that is being destroyed.
  void shutdown() override {
    for (const std::weak_ptr<EngineGroup>& entry : std::exchange(groups_, {})) {
      if (const std::shared_ptr<EngineGroup> group = entry.lock()) group->shut_down(context());
    }
    default_.reset();
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<EngineGroup>> groups_;
  std::shared_ptr<EngineGroup> default_;
};

}  // namespace dapple::detail
