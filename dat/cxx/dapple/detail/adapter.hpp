// Adapter, and the ways of naming one to a constructor.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/io_context.hpp>
#include <concepts>
#include <dapple/detail/engine.hpp>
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

  void watch(const std::shared_ptr<Engine>& engine) {
    const std::lock_guard lock(mutex_);
    std::erase_if(engines_, [&](const std::weak_ptr<Engine>& entry) {
      return entry.expired() || (!entry.owner_before(engine) && !engine.owner_before(entry));
    });
    engines_.push_back(engine);
  }

  std::shared_ptr<Engine> default_engine(const asio::any_io_executor& executor) {
    const std::lock_guard lock(mutex_);
    if (!default_) {
      default_ = std::make_shared<Engine>(executor, kDefaultAdapter);
      engines_.push_back(default_);
    }
    return default_;
  }

 private:
  // No other thread may be using a context that is being destroyed.
  void shutdown() override {
    for (const std::weak_ptr<Engine>& entry : std::exchange(engines_, {})) {
      if (const std::shared_ptr<Engine> engine = entry.lock()) engine->shut_down(context());
    }
    default_.reset();
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Engine>> engines_;
  std::shared_ptr<Engine> default_;
};

[[noreturn]] inline void throw_unusable() {
  throw boost::system::system_error(asio::error::bad_descriptor,
                                    "the object was moved from, or its context is gone");
}

inline asio::any_io_executor executor_of(Engine& engine) {
  const Engine::Lock lock(engine);
  if (!engine.executor()) throw_unusable();
  return engine.executor();
}

template <class State>
class Handle;

}  // namespace detail

// An open DAT adapter. It stays open until the last object made from it is gone.
class Adapter {
 public:
  using executor_type = boost::asio::any_io_executor;

  explicit Adapter(const executor_type& executor, std::string name = detail::kDefaultAdapter)
      : engine_(std::make_shared<detail::Engine>(executor, std::move(name))) {
    detail::Service::of(executor).watch(engine_);
  }

  template <detail::ExecutionContext Context>
  explicit Adapter(Context& context, std::string name = detail::kDefaultAdapter)
      : Adapter(context.get_executor(), std::move(name)) {}

  Adapter(Adapter&&) noexcept = default;
  Adapter& operator=(Adapter&&) noexcept = default;
  ~Adapter() = default;

  [[nodiscard]] executor_type get_executor() const { return detail::executor_of(*engine()); }
  [[nodiscard]] boost::asio::ip::address address() const { return engine()->device().address(); }

  // A named provider attribute, such as DAT_IB_ATTR_UD. It is empty if there is no such attribute.
  [[nodiscard]] std::string attribute(std::string_view name) const {
    return std::string(engine()->device().attribute(name));
  }

 private:
  friend class AdapterRef;

  [[nodiscard]] const std::shared_ptr<detail::Engine>& engine() const {
    if (!engine_) detail::throw_unusable();
    return engine_;
  }

  std::shared_ptr<detail::Engine> engine_;
};

// The first parameter of every constructor: the adapter to use, and the executor on which handlers
// run unless they have their own. A context or an executor alone means that context's default
// adapter, which is opened on first use.
// NOLINTBEGIN(google-explicit-constructor)
class AdapterRef {
 public:
  AdapterRef(const Adapter& adapter)
      : engine_(adapter.engine()), executor_(adapter.get_executor()) {}

  AdapterRef(const Adapter& adapter, boost::asio::any_io_executor executor)
      : engine_(adapter.engine()), executor_(std::move(executor)) {}

  template <detail::IoExecutor Executor>
  AdapterRef(const Executor& executor)
      : engine_(detail::Service::of(executor).default_engine(executor)), executor_(executor) {}

  template <detail::ExecutionContext Context>
  AdapterRef(Context& context) : AdapterRef(context.get_executor()) {}

 private:
  friend class Buffer;
  template <class State>
  friend class detail::Handle;

  std::shared_ptr<detail::Engine> engine_;
  boost::asio::any_io_executor executor_;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace dapple
