// Adapter, and the ways of naming one to a constructor.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <dapple/detail/service.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace dapple {
namespace detail {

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
  [[nodiscard]] DAT_IA_HANDLE native_handle() const { return group()->device().ia(); }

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
