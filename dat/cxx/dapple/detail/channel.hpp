// The state behind each I/O object, and the operations that wait on it.
//
// An operation is a step that is tried until it is done: once when it reaches the front of its
// lane, and again after each event of its channel. Everything here runs under the Engine's lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/cancellation_type.hpp>
#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>
#include <dapple/detail/device.hpp>
#include <dapple/detail/region_index.hpp>
#include <memory>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dapple::detail {

// Operations in one lane finish in order, but for those in `control` and `routed`, which wait for
// handshakes, and are all tried each time.
// A posted one is in the adapter's hands, and comes first because finishing makes room for those
// behind it.
enum class Lane : std::uint8_t { posted_input, posted_output, control, routed, input, output };
inline constexpr std::size_t kLanes = 6;

constexpr bool is_ordered(Lane lane) noexcept {
  return lane != Lane::control && lane != Lane::routed;
}

inline constexpr DAT_TIMEOUT kHandshakeTimeout = 30'000'000;

enum class Progress : std::uint8_t { waiting, posted, done };

// The Result of an operation that gives only an error code.
struct Nothing {};

enum class Delivery : std::uint8_t { discard, post, dispatch };

class Operation : public boost::intrusive::list_base_hook<> {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  virtual Progress step() = 0;
  // Whether it can be ended early, with the channel left open; and what that takes.
  [[nodiscard]] virtual bool can_withdraw() const noexcept = 0;
  virtual void withdraw() noexcept = 0;
  // Frees an asynchronous operation, and disposes of its handler. The lock is not held.
  virtual void deliver(Delivery /*delivery*/) {}

  error_code error;
  std::uint64_t id = 0;  // 0 for a blocking call
  bool finished = false;

 protected:
  ~Operation() = default;
};

using Operations = boost::intrusive::list<Operation, boost::intrusive::constant_time_size<false>>;

// Turns a failure to set something up into the outcome of the operation that needed it.
template <class Action>
error_code attempt(Action&& action) {
  try {
    std::forward<Action>(action)();
    return {};
  } catch (const boost::system::system_error& failure) {
    return failure.code();
  } catch (const std::bad_alloc&) {
    return asio::error::no_memory;
  }
}

inline void reject(DAT_CR_HANDLE request) noexcept { dat_cr_reject(request, 0, nullptr); }

class Channel;
using ChannelPointer = std::shared_ptr<Channel>;

// What the channels of one Engine share, and what they leave for it to do.
struct Hub {
  Hub(const Device& open, RegionIndex& regions, std::size_t position)
      : device(open),
        buffers(regions),
        index(position),
        cno(device.create_cno(descriptor)),
        events(device.create_evd(
            std::min(4096, device.limits().max_evd_qlen),
            DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CR_FLAG | DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG,
            cno.get())) {
    check(dat_evd_disable(evd()), "disable an event dispatcher");
  }

  [[nodiscard]] DAT_EVD_HANDLE evd() const noexcept { return events.get(); }

  const Device& device;
  RegionIndex& buffers;
  std::size_t index;       // among the adapter's engines
  DAT_FD descriptor = -1;  // of the CNO
  Cno cno;
  Evd events;  // of every kind

  std::unordered_map<DAT_EP_HANDLE, Channel*> endpoints;
  std::unordered_map<Qualifier, Channel*> listeners;
  std::unordered_map<Channel*, ChannelPointer> channels;  // all that are not yet disposed of
  std::atomic<std::size_t> load{0};  // their number, for those who do not hold the lock

  Operations finished;                  // asynchronous, with handlers to post
  std::vector<ChannelPointer> stalled;  // to be tried again, though no event will say so
  std::vector<ChannelPointer> retired;  // to be disposed of
  std::size_t pending = 0;              // asynchronous operations in lanes
  std::size_t lingering = 0;            // closed streams whose last bytes are still on their way
  std::uint64_t completed = 0;          // operations so far
  bool unblocked = false;               // a blocking call has finished

  template <class State, class... Arguments>
  std::shared_ptr<State> make(Arguments&&... arguments) {
    auto state = std::make_shared<State>(*this, std::forward<Arguments>(arguments)...);
    channels.emplace(state.get(), state);
    ++load;
    return state;
  }
};

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  static constexpr bool kListens = false;

  explicit Channel(Hub& hub) : hub_(hub) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  virtual void on_transfer(const DAT_EVENT& /*event*/) {}
  virtual void on_connection(const DAT_EVENT& /*event*/) {}
  virtual void on_request(DAT_CR_HANDLE /*request*/) {}
  [[nodiscard]] virtual bool takes_datagrams() const noexcept { return false; }

  [[nodiscard]] bool closed() const noexcept { return closed_; }
  [[nodiscard]] const Endpoint& local_endpoint() const noexcept { return local_; }
  [[nodiscard]] std::uint16_t tcp_port() const noexcept { return tcp_port_; }
  [[nodiscard]] DAT_EP_HANDLE native_handle() const noexcept { return closed_ ? nullptr : ep(); }

  void close() {
    if (std::exchange(closed_, true)) return;
    stop_listening();
    on_close();
    abort(asio::error::operation_aborted);
  }

  // The owner is gone, so nothing more will be started.
  void release() {
    close();
    executor = {};
  }

  void start(Lane lane, Operation& operation) {
    if (operation.id != 0) ++hub_.pending;
    if (closed_) return finish(operation, asio::error::bad_descriptor);
    Operations& queue = lanes_[static_cast<std::size_t>(lane)];
    queue.push_back(operation);
    ++waiting_;
    if (!is_ordered(lane) || &queue.front() == &operation) try_step(lane, operation);
  }

  void advance() {
    for (std::size_t lane = 0; lane < kLanes && waiting_ != 0; ++lane) {
      advance(static_cast<Lane>(lane));
    }
  }

  // Takes a waiting operation out. One that cannot be withdrawn is ended by closing the channel,
  // which only a terminal cancellation allows.
  void cancel(std::uint64_t id, asio::cancellation_type type) {
    const auto [queue, operation] = find([id](const Operation& each) { return each.id == id; });
    if (operation == nullptr) return;
    if (operation->can_withdraw()) {
      withdraw(*queue, *operation, asio::error::operation_aborted);
      advance();
    } else if ((type & asio::cancellation_type::terminal) != asio::cancellation_type::none) {
      close();
    }
  }

  void cancel() {
    if (find([](const Operation& each) { return !each.can_withdraw(); }).second != nullptr) {
      return close();
    }
    for (Operations& queue : lanes_) {
      while (!queue.empty()) withdraw(queue, queue.front(), asio::error::operation_aborted);
    }
  }

  // For a blocking call whose time is up. Only those that can be withdrawn have a limit.
  void expire(Operation& operation) {
    withdraw(queue_of(operation), operation, asio::error::timed_out);
    advance();
  }

  // For a blocking call that an exception or pthread_cancel is ending. The adapter may still have
  // its memory, so the channel closes.
  void abandon(Operation& operation) {
    take(queue_of(operation), operation, asio::error::operation_aborted);
    close();
  }

  // Frees what the channel holds of the adapter, and gives the handle that its endpoint had.
  DAT_EP_HANDLE dispose() noexcept {
    DAT_EP_HANDLE freed = ep();
    ep_.reset();
    hub_.endpoints.erase(freed);
    free_memory();
    return freed;
  }

  asio::any_io_executor executor;  // empty once its context or the owner is gone

 protected:
  // It must lead to retire(), now or after an event.
  virtual void on_close() { retire(); }
  virtual void free_memory() noexcept {}

  void retire() { hub_.retired.push_back(shared_from_this()); }
  void stall() { hub_.stalled.push_back(shared_from_this()); }

  void abort(const error_code& error) {
    for (Operations& queue : lanes_) {
      while (!queue.empty()) take(queue, queue.front(), error);
    }
  }

  void create_endpoint(const DAT_EP_ATTR& attributes) {
    ep_ = hub_.device.create_endpoint(attributes, hub_.evd(), hub_.evd());
    hub_.endpoints.emplace(ep(), this);
  }

  error_code connect_endpoint(const Endpoint& peer, std::span<const std::byte> data,
                              DAT_TIMEOUT timeout = kHandshakeTimeout) {
    sockaddr_storage address = to_sockaddr(peer.address());
    return from_dat(dat_ep_connect(ep(), reinterpret_cast<DAT_IA_ADDRESS_PTR>(&address),
                                   peer.qualifier(), timeout, count_of(data),
                                   const_cast<std::byte*>(data.data()), DAT_QOS_BEST_EFFORT,
                                   DAT_CONNECT_DEFAULT_FLAG));
  }

  // The request is answered either way.
  error_code accept_request(DAT_CR_HANDLE request, std::span<const std::byte> data) {
    const DAT_RETURN status =
        dat_cr_accept(request, ep(), count_of(data), const_cast<std::byte*>(data.data()));
    if (status != DAT_SUCCESS) reject(request);
    return from_dat(status);
  }

  void start_listening(Qualifier qualifier) {
    psp_ = hub_.device.listen(qualifier, hub_.evd());
    local_ = {hub_.device.address(), qualifier};
    check(dapple_sp_tcp_port(psp_.get(), &tcp_port_), "find the TCP port");
    hub_.listeners.emplace(qualifier, this);
  }

  [[nodiscard]] DAT_EP_HANDLE ep() const noexcept { return ep_.get(); }
  [[nodiscard]] bool listening() const noexcept { return psp_ != nullptr; }

  Hub& hub_;

 private:
  static DAT_COUNT count_of(std::span<const std::byte> data) noexcept {
    return static_cast<DAT_COUNT>(data.size());
  }

  void stop_listening() noexcept {
    if (psp_ == nullptr) return;
    psp_.reset();
    hub_.listeners.erase(local_.qualifier());
  }

  template <class Predicate>
  std::pair<Operations*, Operation*> find(Predicate matches) {
    for (Operations& queue : lanes_) {
      const auto found = std::ranges::find_if(queue, matches);
      if (found != queue.end()) return {&queue, &*found};
    }
    return {};
  }

  Operations& queue_of(const Operation& operation) {
    return *find([&](const Operation& each) { return &each == &operation; }).first;
  }

  void advance(Lane lane) {
    Operations& queue = lanes_[static_cast<std::size_t>(lane)];
    if (!is_ordered(lane)) {
      for (auto next = queue.begin(); next != queue.end();) try_step(lane, *next++);
    } else {
      while (!queue.empty() && try_step(lane, queue.front())) {
      }
    }
  }

  // Returns whether the operation has left the lane.
  bool try_step(Lane lane, Operation& operation) {
    Operations& queue = lanes_[static_cast<std::size_t>(lane)];
    Progress progress = Progress::done;
    if (const error_code failure = attempt([&] { progress = operation.step(); })) {
      operation.error = failure;
    }
    if (progress == Progress::done) {
      take(queue, operation, operation.error);
    } else if (progress == Progress::posted) {
      queue.pop_front();
      const Lane next = lane == Lane::input ? Lane::posted_input : Lane::posted_output;
      Operations& posted = lanes_[static_cast<std::size_t>(next)];
      posted.push_back(operation);
      // A receive may have taken over one that has completed already.
      if (next == Lane::posted_input && &posted.front() == &operation) try_step(next, operation);
    }
    return progress != Progress::waiting;
  }

  void withdraw(Operations& queue, Operation& operation, const error_code& error) {
    operation.withdraw();
    take(queue, operation, error);
  }

  void take(Operations& queue, Operation& operation, const error_code& error) {
    queue.erase(queue.iterator_to(operation));
    --waiting_;
    finish(operation, error);
  }

  void finish(Operation& operation, const error_code& error) {
    operation.error = error;
    operation.finished = true;
    ++hub_.completed;
    if (operation.id == 0) {
      hub_.unblocked = true;
    } else {
      --hub_.pending;
      hub_.finished.push_back(operation);
    }
  }

  std::array<Operations, kLanes> lanes_;
  std::size_t waiting_ = 0;  // in all lanes
  Ep ep_;
  Psp psp_;
  Endpoint local_;
  std::uint16_t tcp_port_ = 0;
  bool closed_ = false;
};

}  // namespace dapple::detail
