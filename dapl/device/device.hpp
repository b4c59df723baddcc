// The one interface between the provider's core and its devices.
//
// Devices have no thread. Set-up calls throw Error. Objects are destroyed before those that they
// were made from. Core holds these locks for them:
//
//   Worker, CompletionQueue, and the data path of
//   a QueuePair or SharedQueue                       the worker's
//   making, connecting and destroying those; binds   the control lock, and the worker's
//   everything else                                  the control lock
//
// A queue pair may feed the queues of another worker. The two workers then share one lock.
#pragma once

#include <dapple/extensions.h>
#include <dapple/link.h>
#include <dat2/udat.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/cache_lines.hpp"
#include "cm/manager.hpp"
#include "device/completion.hpp"
#include "device/settings.hpp"
#include "status/probes.hpp"

namespace dapple::device {

// Laid out like ibv_sge, so a consumer's list reaches the adapter as it is.
using Segment = DAT_LMR_TRIPLET;

// The most workers that a device is asked for.
inline constexpr unsigned kMaxWorkers = 8;

enum class Transport : std::uint8_t { soft, infiniband, roce, iwarp };
const char* transport_name(Transport transport) noexcept;

inline constexpr std::uint32_t kDatagramHeaderSize = 40;

struct Attributes {
  Transport transport = Transport::soft;
  std::string name;  // "soft", "rxe0"
  std::string vendor;
  std::uint8_t port = 1;
  std::string port_state = "ACTIVE";
  Address address;  // the adapter's, with port 0
  std::uint64_t node_guid = 0;
  cm::Gid gid{};
  std::uint32_t hardware_version = 0;
  std::uint32_t firmware_major = 0;
  std::uint32_t firmware_minor = 0;

  std::uint32_t mtu = 0;  // bytes: the largest UD payload
  std::uint32_t max_message_size = 0;
  std::uint64_t max_region_size = 0;
  std::uint32_t max_inject = 0;
  int max_queue_pairs = 0;
  int max_queue_depth = 0;
  int max_segments = 0;
  int max_read_depth_in = 0;
  int max_read_depth_out = 0;
  int max_completion_queues = 0;
  int max_completions = 0;
  int max_zones = 0;
  int max_regions = 0;
  int max_windows = 0;        // 0: none
  int max_shared_queues = 0;  // 0: none
  int max_shared_depth = 0;

  bool atomics = false;
  bool datagrams = false;
  bool replies = false;    // QueuePair::address_of_sender works
  bool multicast = false;  // join, leave and address_of_group work
  bool xrc = false;
  bool rdma_cm = false;  // connections are made as libdaplofa makes them
  // True if there is no immediate data, a send that finds no receive breaks the connection, and
  // sends and writes complete as they leave.
  bool plain_iwarp = false;
  // True if posted work moves only inside poll(), arm() and service().
  bool needs_progress = false;
  // True if all UD queue pairs must have the same worker.
  bool datagrams_share_worker = false;
};

struct Access {
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;
  bool remote_atomic = false;
};

// Once the destructor returns nothing touches the memory, even for work that is still posted.
class Region {
 public:
  virtual ~Region() = default;
  [[nodiscard]] virtual std::uint32_t local_key() const = 0;
  [[nodiscard]] virtual std::uint32_t remote_key() const = 0;
};

enum class WindowScope : std::uint8_t { zone, queue_pair };

// The destructor revokes the window's key.
class Window {
 public:
  virtual ~Window() = default;
  // Comes before the consumer hears that a peer has invalidated the key.
  virtual void on_invalidated() noexcept {}
};

struct Bind {
  Window* window = nullptr;
  Region* region = nullptr;  // null unbinds
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  Access access;
  std::uint64_t cookie = 0;
  std::uint32_t flags = 0;
};

class AddressHandle : public cm::AddressHandle {
 public:
  // What Completion::sender_node is for this peer's datagrams.
  [[nodiscard]] virtual cm::Gid node() const = 0;
};

// A UD endpoint, as the completions of its datagrams name it.
struct SenderId {
  cm::Gid node;
  std::uint32_t qpn;

  bool operator==(const SenderId&) const = default;
};
// Senders choose their own ids, so `seed` should be one that they cannot guess.
struct SenderIdHash {
  std::size_t operator()(const SenderId& id) const noexcept;
  std::uint64_t seed = 0;
};
// A device can answer at least this many of the senders that it heard from last.
inline constexpr std::size_t kRememberedSenders = 4096;

// The QP number in a request for a multicast group.
inline constexpr std::uint32_t kGroupQpn = 0xff'ffff;

// A new handle, and its peer's IP address: zeros where the device does not know that.
struct FoundAddress {
  std::unique_ptr<AddressHandle> handle;
  Address address;
};

// The errors of QueuePair::join and leave.
[[noreturn]] void throw_already_joined(const Address& group);
[[noreturn]] void throw_not_joined(const Address& group);

// Every count is DAPPLE_NOT_COUNTED.
DAPPLE_UD_DROPS uncounted_drops() noexcept;

// Request::flags holds DAT_COMPLETION_FLAGS and these. With the first, a send or write has one
// segment, which is unregistered, at most max_inject long, and copied before the post returns.
inline constexpr std::uint32_t kInlineFlag = 0x0800'0000;
// Comes with the first and the suppress flag. There is no completion even for a failure.
inline constexpr std::uint32_t kInjectFlag = 0x8000'0000;
inline constexpr std::uint32_t kMaxInline = 256;  // no device's max_inject is larger

// Core has checked the local segments' keys, bounds, rights and count. The list is not kept.
// A request with the suppress flag completes only if it fails, and a flush counts as failing.
// Fields that the opcode does not use are left unset.
struct Request {
  Opcode opcode;
  std::uint32_t flags;
  const Segment* segments;
  std::uint32_t segment_count;
  std::uint32_t length;  // of all segments
  std::uint64_t cookie;
  std::uint64_t remote_address;
  // Or the key to invalidate. In a send on UD it is the peer's QP number, and on XRC its queue's.
  std::uint32_t remote_key;
  std::uint32_t immediate;
  std::uint64_t operand;  // to add, or to compare with
  std::uint64_t swap;
  AddressHandle* destination;  // UD only; it may be destroyed as soon as the post returns
};

// A reply that needs no handle has no destination. Its addressee is in the atomics' fields.
inline void set_addressee(Request& reply, const SenderId& sender) {
  reply.destination = nullptr;
  reply.remote_key = sender.qpn;
  std::memcpy(&reply.operand, sender.node.data(), sizeof reply.operand);
  std::memcpy(&reply.swap, &sender.node[sizeof reply.operand], sizeof reply.swap);
}

inline SenderId addressee_of(const Request& reply) {
  SenderId sender{{}, reply.remote_key};
  std::memcpy(sender.node.data(), &reply.operand, sizeof reply.operand);
  std::memcpy(&sender.node[sizeof reply.operand], &reply.swap, sizeof reply.swap);
  return sender;
}

inline Request plain_send(const Segment& source, std::uint64_t cookie, std::uint32_t flags) {
  return {Opcode::send, flags, &source, 1, source.segment_length, cookie, 0, 0, 0, 0, 0, nullptr};
}

inline Request plain_write(const Segment& source, const DAT_RMR_TRIPLET& target,
                           std::uint64_t cookie, std::uint32_t flags) {
  return {Opcode::write,
          flags,
          &source,
          1,
          source.segment_length,
          cookie,
          target.virtual_address,
          target.rmr_context,
          0,
          0,
          0,
          nullptr};
}

// What a full queue returns.
inline constexpr DAT_RETURN kQueueFull =
    DAT_CLASS_ERROR | DAT_RETURN{DAT_INSUFFICIENT_RESOURCES} | DAT_RETURN{DAT_RESOURCE_TEP};

// Observers are called from inside any device call, under the worker's lock, so they must not
// destroy device objects. Core only takes note, and acts later under the control lock.
class SharedQueueObserver {
 public:
  virtual void on_low_watermark() noexcept = 0;

 protected:
  ~SharedQueueObserver() = default;
};

class alignas(kCacheLine) SharedQueue {
 public:
  virtual ~SharedQueue() = default;
  virtual DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                                  std::uint64_t cookie) noexcept = 0;
  // Receives posted and not yet completed.
  [[nodiscard]] virtual std::uint32_t posted() const noexcept = 0;
  virtual void resize(std::uint32_t depth) = 0;
  // Fires once, when fewer than `count` are posted. Zero disarms it.
  virtual void set_low_watermark(std::uint32_t count) = 0;
  // What peers call a queue of an XRC domain. It never changes.
  [[nodiscard]] virtual std::uint32_t number() const noexcept { return 0; }
};

class QueuePairObserver {
 public:
  // The queue pair shut itself down, and has flushed its work. `orderly` if the peer merely closed
  // or died; otherwise work failed, or the peer broke the protocol or fell silent.
  virtual void on_down(bool orderly) noexcept = 0;
  // The answer to drain().
  virtual void on_drained() noexcept = 0;

 protected:
  ~QueuePairObserver() = default;
};

// What carries a connection. The texts last as long as the queue pair.
struct LinkReport {
  DAPPLE_LINK_KIND kind = DAPPLE_LINK_NONE;
  std::string_view why;
  const char* fault = nullptr;  // what broke it, if that is known
};

// Receives may be posted from INIT on, and requests once the connection is established or, by the
// acceptor, from RTS on. After shut_down, posts succeed and are flushed. The destructor
// adds no completion, except for receives already taken from a shared queue. UD sends that were
// posted before it still leave.
class alignas(kCacheLine) QueuePair : public cm::QueuePair {
 public:
  virtual DAT_RETURN post(const Request& request) noexcept = 0;
  virtual DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                                  std::uint64_t cookie) noexcept = 0;

  // The commonest posts, of one segment: a plain RC send or write, and a receive. The arguments are
  // in the registers that the consumer put them in.
  virtual DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source,
                                    std::uint64_t cookie, std::uint32_t flags) noexcept;
  virtual DAT_RETURN post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                                     std::uint64_t cookie, std::uint32_t flags) noexcept;
  virtual DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                                       std::uint64_t cookie) noexcept;

  // UD only, down to path_payload. The handles are like create_address_handle's.
  //
  // Posts in order until one fails, and gives that one's error. The default calls post().
  virtual DAT_RETURN post_batch(std::span<const Request> requests, std::size_t& posted) noexcept;
  // If so, post_batch takes a reply from set_addressee, until the worker is next polled or
  // unlocked.
  [[nodiscard]] virtual bool answers_without_handle(const SenderId& /*sender*/) const noexcept {
    return false;
  }
  // Throws DAT_INVALID_ADDRESS for a sender that it has not heard from, or has forgotten.
  virtual FoundAddress address_of_sender(const SenderId& sender);
  // Core has checked that the group is an IP multicast address, and given it a port. join throws
  // DAT_INVALID_STATE for a member, and leave for any other. The destructor leaves every group.
  virtual std::unique_ptr<AddressHandle> address_of_group(const Address& group);
  virtual void join(const Address& group);
  virtual void leave(const Address& group);
  [[nodiscard]] virtual DAPPLE_UD_DROPS drops() noexcept { return uncounted_drops(); }
  // The largest payload that needs no IP fragments. Core lowers it to the MTU.
  [[nodiscard]] virtual std::uint32_t path_payload(const AddressHandle& /*destination*/) {
    return UINT32_MAX;
  }

  // Replaces the window's earlier binding, if any, and gives its new key.
  virtual DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept = 0;

  // Comes just before the consumer hears of an RC connection.
  virtual void on_established() noexcept {}
  // Tells the observer now of any work that has failed, which it would otherwise hear of soon.
  virtual void report_failure() noexcept {}
  // For when the peer has disconnected. True if that news may have overtaken acknowledgements. The
  // queue pair then waits a moment for them, and answers with an orderly on_down.
  [[nodiscard]] virtual bool await_last_acks() noexcept { return false; }
  // Asks for on_drained once every request so far has finished, which may be at once.
  virtual void drain() noexcept = 0;
  // Each starts what shut_down, or the destructor, would otherwise wait for a peer over, and is
  // true once no such wait is left. Core repeats the call, and frees the worker's lock in between.
  // The queue pair is of no further use.
  [[nodiscard]] virtual bool ready_to_shut_down() noexcept { return true; }
  [[nodiscard]] virtual bool ready_to_destroy() noexcept { return true; }
  // Delivers what has finished, then flushes the rest in order, all before it returns.
  // It does not call the observer, and a second call does nothing.
  virtual void shut_down() noexcept = 0;

  [[nodiscard]] virtual std::uint32_t pending_requests() noexcept = 0;
  // With a shared queue: receives that this queue pair has taken and not yet completed.
  [[nodiscard]] virtual std::uint32_t pending_receives() noexcept = 0;

  // For `dapple status`. The first needs the worker's lock. The second needs only the control lock,
  // so it takes the addresses of what the data path writes, and reads none of it.
  [[nodiscard]] virtual LinkReport link() const noexcept { return {}; }
  virtual void add_probes(status::Probes& /*probes*/) const noexcept {}
};

enum class Polled : std::uint8_t {
  plain,  // the next completion went to the caller, and not to the sink
  fully,
  partly,  // poll() may find more
};

// The device's side of one CompletionSink. It holds whatever its queue pairs can have outstanding.
class CompletionQueue {
 public:
  virtual ~CompletionQueue() = default;
  // Does pending work without blocking. It may add to any sink, not only this queue's.
  virtual void poll() noexcept = 0;
  // poll(), for a consumer that is dequeuing from an empty sink. Going round the sink halves the
  // cost of a completion on verbs.
  virtual Polled poll_one(PlainCompletion& completion) noexcept = 0;
};

class Worker;

// Shared queues that belong to no queue pair: each send to one of the domain's queue pairs names a
// queue. All those queues and queue pairs have one worker.
//
// An XRC queue pair takes sends, plain or with immediate data, and plain writes, reads and atomics.
// None is fenced. A send to an unknown queue fails with DAT_DTO_ERR_REMOTE_RESPONDER.
class XrcDomain {
 public:
  virtual ~XrcDomain() = default;
  // The queue may be destroyed while connections are using it.
  virtual std::unique_ptr<SharedQueue> create_queue(Worker& worker, CompletionQueue& completions,
                                                    std::uint32_t depth, std::uint32_t max_segments,
                                                    SharedQueueObserver& observer) = 0;
};

struct QueuePairSpec {
  Worker* worker = nullptr;  // never null
  cm::QpType type = cm::QpType::rc;
  DAT_HANDLE owner = nullptr;
  QueuePairObserver* observer = nullptr;
  CompletionQueue* request_queue = nullptr;  // never null
  CompletionQueue* receive_queue = nullptr;  // never null
  SharedQueue* shared_queue = nullptr;
  XrcDomain* xrc_domain = nullptr;  // for that type, which adds nothing to receive_queue
  std::uint32_t max_requests = 1;   // these four are at least 1
  std::uint32_t max_receives = 1;
  std::uint32_t max_request_segments = 1;
  std::uint32_t max_receive_segments = 1;
  std::uint8_t read_depth_in = 0;
  std::uint8_t read_depth_out = 0;
};

class ProtectionZone {
 public:
  virtual ~ProtectionZone() = default;
  virtual std::unique_ptr<Region> register_memory(void* address, std::size_t length,
                                                  Access access) = 0;
  virtual std::unique_ptr<Window> create_window(WindowScope scope, DAT_HANDLE owner) = 0;
  virtual std::unique_ptr<SharedQueue> create_shared_queue(Worker& worker, std::uint32_t depth,
                                                           std::uint32_t max_segments,
                                                           SharedQueueObserver& observer) = 0;
  // Only if the attributes say so.
  virtual std::unique_ptr<XrcDomain> create_xrc_domain() = 0;
  // The queue pair starts in RESET; to_init does nothing the second time.
  virtual std::unique_ptr<QueuePair> create_queue_pair(const QueuePairSpec& spec) = 0;
};

// Memory from Device::allocate.
class Allocation {
 public:
  virtual ~Allocation() = default;
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;
};

enum class DeviceEvent : std::uint8_t { port_down, port_up, address_changed, fatal };

class DeviceHost {
 public:
  virtual void on_device_event(DeviceEvent event) noexcept = 0;

  // Runs something slow without the control lock. Only register_memory, allocate and the
  // destructors of what they make may do this; other calls can then run in the meantime.
  template <typename Slow>
  decltype(auto) unlocked(Slow slow) {
    drop_control_lock();
    const auto retake = [](DeviceHost* host) { host->retake_control_lock(); };
    const std::unique_ptr<DeviceHost, decltype(retake)> guard(this, retake);
    return slow();
  }

 protected:
  ~DeviceHost() = default;
  virtual void drop_control_lock() noexcept = 0;
  virtual void retake_control_lock() noexcept = 0;
};

// Lets the holder of the control lock reach into a worker. It may hold the worker's lock already.
class WorkerLock {
 public:
  virtual void lock() noexcept = 0;
  virtual void unlock() noexcept = 0;
  // For assertions.
  [[nodiscard]] virtual bool is_held() const noexcept = 0;

  // Lets the data path run during something slow, however often the caller has taken this lock.
  template <typename Slow>
  decltype(auto) unlocked(Slow slow) {
    const auto retake = [nesting = drop()](WorkerLock* lock) { lock->restore(nesting); };
    const std::unique_ptr<WorkerLock, decltype(retake)> guard(this, retake);
    return slow();
  }

 protected:
  ~WorkerLock() = default;
  [[nodiscard]] virtual int drop() noexcept = 0;
  virtual void restore(int nesting) noexcept = 0;
};

// What Worker::service did that bears on who should do it next time.
enum class Served : std::uint8_t {
  ordinary,
  one_sided,  // a peer's write, read or atomic, for which the consumer has no reason to poll
  late,       // such operations have been waiting through pauses in the consumer's polls
};

// The device's side of a progress domain. On the data path it writes nothing that another reads.
class Worker {
 public:
  virtual ~Worker() = default;

  virtual std::unique_ptr<CompletionQueue> create_completion_queue(CompletionSink& sink) = 0;
  // Polls every queue.
  virtual void poll() noexcept = 0;

  // Timers, and the ends of connections. Whenever this is readable, somebody must call
  // service_control soon.
  [[nodiscard]] virtual int control_descriptor() const = 0;
  virtual void service_control() noexcept = 0;

  // To sleep: arm(), and if that returns true, and has not itself delivered what was wanted, wait
  // for data_descriptor to be readable; then service(). Arming lasts until the next service(),
  // which may be called at any time, and polls everything. While unarmed, peers make no system
  // call to wake us, and the descriptor means nothing.
  [[nodiscard]] virtual int data_descriptor() const = 0;
  virtual bool arm() noexcept = 0;
  virtual Served service() noexcept = 0;

  // Whether that many datagrams would all still be there, however long nobody served the worker.
  [[nodiscard]] virtual bool keeps_datagrams(std::uint64_t /*count*/) const noexcept {
    return false;
  }
  // While it is unattended, it may be long before anybody polls or arms the worker. It must make
  // the control descriptor readable for anything that cannot wait.
  virtual void set_unattended(bool /*unattended*/) noexcept {}
  // Whether the calls that follow come from the domain's thread, while nobody waits for an event.
  virtual void stand_in(bool /*standing_in*/) noexcept {}
  // The consumer's last pause between polls was only a wait for a processor.
  virtual void note_starved() noexcept {}
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const Attributes& attributes() const = 0;
  virtual std::unique_ptr<cm::Manager> create_connection_manager(cm::Sink& sink) = 0;
  virtual std::unique_ptr<ProtectionZone> create_zone() = 0;
  virtual std::unique_ptr<Allocation> allocate(std::size_t size) = 0;
  // No other worker has this index, which is below kMaxWorkers. The lock is not to be used yet.
  virtual std::unique_ptr<Worker> create_worker(unsigned index, WorkerLock& lock) = 0;

  // The adapter's thread calls these first and last.
  virtual void on_thread_started() noexcept {}
  virtual void on_thread_ending() noexcept {}

  // The same as a worker's, for the events of the whole device. -1 if it has none.
  [[nodiscard]] virtual int control_descriptor() const { return -1; }
  virtual void service_control() noexcept {}
};

// Finds the device that the settings name and opens it.
std::unique_ptr<Device> open_device(const Settings& settings, DeviceHost& host);

}  // namespace dapple::device
