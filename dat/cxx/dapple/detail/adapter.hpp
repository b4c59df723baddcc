// Adapter, and the ways of naming one to a constructor.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/io_context.hpp>
#include <concepts>
#include <dapple/detail/engine_group.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dapple {
namespace detail {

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

template <class State>
class Handle;

}  // namespace detail

// An open DAT adapter. It stays open until the last object made from it is gone.
class Adapter {
 public:
  using executor_type = boost::asio::any_io_executor;

  explicit Adapter(const executor_type& executor, std::string name = detail::kDefaultAdapter)
      : group_(std::make_shared<detail::EngineGroup>(executor, std::move(name))) {
    detail::Service::of(executor).watch(group_);
  }

  template <detail::ExecutionContext Context>
  explicit Adapter(Context& context, std::string name = detail::kDefaultAdapter)
      : Adapter(context.get_executor(), std::move(name)) {}

  Adapter(Adapter&&) noexcept = default;
  Adapter& operator=(Adapter&&) noexcept = default;
  ~Adapter() = default;

  [[nodiscard]] executor_type get_executor() const { return group()->executor(); }
  [[nodiscard]] boost::asio::ip::address address() const { return group()->device().address(); }

  // A named provider attribute, such as DAT_IB_ATTR_UD. It is empty if there is no such attribute.
  [[nodiscard]] std::string attribute(std::string_view name) const {
    return group()->device().attribute(name);
  }

 private:
  friend class AdapterRef;

  [[nodiscard]] const std::shared_ptr<detail::EngineGroup>& group() const {
    if (!group_) detail::throw_unusable();
    return group_;
  }

  std::shared_ptr<detail::EngineGroup> group_;
};

// The first parameter of every constructor: the adapter to use, and the executor on which handlers
// run unless they have their own. A context or an executor alone means that context's default
// adapter, which is opened on first use.
// NOLINTBEGIN(google-explicit-constructor)
class AdapterRef {
 public:
  AdapterRef(const Adapter& adapter) : group_(adapter.group()), executor_(adapter.get_executor()) {}

  AdapterRef(const Adapter& adapter, boost::asio::any_io_executor executor)
      : group_(adapter.group()), executor_(std::move(executor)) {}

  template <detail::IoExecutor Executor>
  AdapterRef(const Executor& executor)
      : group_(detail::Service::of(executor).default_group(executor)), executor_(executor) {}

  template <detail::ExecutionContext Context>
  AdapterRef(Context& context) : AdapterRef(context.get_executor()) {}

 private:
  friend class Buffer;
  template <class State>
  friend class detail::Handle;

  std::shared_ptr<detail::EngineGroup> group_;
  boost::asio::any_io_executor executor_;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace dapple
