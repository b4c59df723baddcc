#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/address_handle.hpp"
#include "core/cm_router.hpp"
#include "core/counters.hpp"
#include "core/evd.hpp"
#include "core/memory.hpp"
#include "core/object.hpp"
#include "core/srq.hpp"

namespace dapple::core {

class ConnectionRequest;
class Endpoint;

inline constexpr std::uint32_t kAllCompletionFlags = 0x3F;

// Who has an endpoint set aside for a connection that is yet to be accepted.
enum class Claim : std::uint8_t { none, service_point, request, provider };

// One handshake of an endpoint and, on RC, the connection that follows. It holds from the start
// the memory that its events will need.
class Connection final : public CmId, public Link<Connection> {
 public:
  Connection(Endpoint& endpoint, cm::Role role);

 private:
  friend class Endpoint;

  void on_established(cm::Established established) noexcept override;
  void on_ended(const cm::Ended& ended) noexcept override;

  Endpoint& endpoint_;
  const cm::Role role_;
  std::shared_ptr<PrivateBuffer> private_data_ = std::make_shared<PrivateBuffer>();
  Notices spare_;
};

// An EP. Its life is in endpoint.cpp, its connections in endpoint_connect.cpp, and its data path in
// endpoint_post.cpp.
class Endpoint final : public Object, private device::QueuePairObserver {
 public:
  static constexpr Kind kKind = Kind::ep;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_EP;

  struct Setup {
    Use<ProtectionZone> zone;
    Use<Evd> receives;
    Use<Evd> requests;
    EventTarget events;
    Use<SharedQueue> shared_queue;
    DAT_EP_ATTR attributes{};

    // Takes the zone and the EVDs that the mask names.
    void set_handles(const Adapter& adapter, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& from);
  };
  static Setup default_setup(const Adapter& adapter, cm::QpType type);

  Endpoint(Adapter& adapter, const Setup& setup);
  ~Endpoint() override;

  [[nodiscard]] const ProtectionZone* zone() const noexcept { return setup_.zone.get(); }
  [[nodiscard]] const SharedQueue* shared_queue() const noexcept {
    return setup_.shared_queue.get();
  }
  [[nodiscard]] bool is_datagram() const noexcept { return datagram_; }
  [[nodiscard]] bool connected() const noexcept { return phase_ == Phase::connected; }
  [[nodiscard]] bool waits_for_solicited() const noexcept {
    return (bits(setup_.attributes.recv_completion_flags) & DAT_COMPLETION_SOLICITED_WAIT_FLAG) !=
           0;
  }
  [[nodiscard]] DAT_EP_STATE state() const noexcept;
  // The error for a call that the present state forbids.
  [[nodiscard]] DAT_RETURN wrong_state() const noexcept;
  // The error for a UD call on an RC endpoint.
  [[nodiscard]] DAT_RETURN not_datagram() const noexcept;
  [[nodiscard]] Claim claim() const noexcept { return claim_; }
  void set_claim(Claim claim) noexcept { claim_ = claim; }
  // Refuses unless the endpoint could start a connection.
  void require_free() const;

  [[nodiscard]] DAT_EP_PARAM query();
  void modify(DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& parameters);
  void reset();
  [[nodiscard]] std::uint32_t pending_requests() noexcept;
  [[nodiscard]] std::uint32_t pending_receives() noexcept;
  void set_watermarks(DAT_COUNT soft, DAT_COUNT hard);
  void on_shared_receive() noexcept;

  [[nodiscard]] EndpointCounters& counters() noexcept { return fast_.counters; }

  void connect(const Address& peer, cm::Service service, DAT_TIMEOUT timeout,
               cm::PrivateData private_data);
  void connect_like(const Endpoint& model, DAT_TIMEOUT timeout, cm::PrivateData private_data);
  void accept(ConnectionRequest& request, cm::PrivateData private_data);
  void disconnect(bool graceful);

  [[nodiscard]] DAPPLE_UD_ADDRESS export_address() const;
  [[nodiscard]] DAT_IB_ADDR_HANDLE import_address(const DAPPLE_UD_ADDRESS& encoded);
  // Null unless the consumer's handle is live and of this endpoint's zone.
  [[nodiscard]] AddressHandle* find_destination(const DAT_IB_ADDR_HANDLE* address) const noexcept;

  // In a request, the caller sets the opcode, flags, segments, cookie and any operands.
  DAT_RETURN post_send(device::Request& request) noexcept;
  DAT_RETURN post_datagram(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept;
  DAT_RETURN post_write(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN post_read(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN post_atomic(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN inject(const void* data, std::uint32_t size, const DAT_IB_ADDR_HANDLE* address,
                    const std::uint32_t* immediate) noexcept;
  DAT_RETURN post_bind(const device::Bind& bind, std::uint32_t& key) noexcept;
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t segment_count,
                          std::uint64_t cookie) noexcept;

  // Finishes a datagram to the last peer from the last region, which is then fit to submit. False
  // for any other.
  [[nodiscard]] bool address_again(device::Request& request,
                                   const DAT_IB_ADDR_HANDLE* address) const noexcept {
    std::uint64_t length = 0;
    if (request.segment_count != 1 || request.segments == nullptr ||
        !datagram_sources_.covers(*request.segments, length) || length > mtu_ ||
        request.flags > kAllCompletionFlags || address == nullptr ||
        address->ah != last_destination_) {
      return false;
    }
    const auto* destination = live<AddressHandle>(last_destination_);
    if (destination == nullptr || destination->zone() != zone()) return false;
    request.length = static_cast<std::uint32_t>(length);
    request.destination = &destination->device();
    request.remote_key = address->qpn;
    return true;
  }
  DAT_RETURN submit(const device::Request& request, DAT_EP_COUNTERS counter) noexcept {
    const DAT_RETURN status = queue_pair_->post(request);
    if (status == kSuccess) fast_.count(counter, request.length);
    return status;
  }

 private:
  friend class Connection;

  // A UD endpoint is only ever unconnected, connected (once it has met a peer) or disconnected.
  enum class Phase : std::uint8_t {
    unconnected,
    connecting,
    accepting,
    connected,
    draining,
    disconnected
  };

  struct HeldReceive {
    std::uint64_t cookie;
    std::uint32_t segment_count;
  };

  void on_down(bool orderly) noexcept override;
  void on_drained() noexcept override;

  [[nodiscard]] std::unique_ptr<device::QueuePair> make_queue_pair(const Setup& setup);
  void adopt(const Setup& setup) noexcept;
  void count_streams(int change) noexcept;
  void set_phase(Phase phase) noexcept;
  void update_watch() noexcept;
  [[nodiscard]] bool has_watermark() const noexcept {
    return soft_watermark_ != DAT_WATERMARK_INFINITE || hard_watermark_ != DAT_WATERMARK_INFINITE;
  }
  [[nodiscard]] std::uint32_t unreaped_receives() const noexcept;
  void check_watermarks() noexcept;
  void apply_watermarks(std::uint32_t held) noexcept;

  std::unique_ptr<Connection> prepare_connection(cm::Role role);
  void abandon_preparation() noexcept;
  void begin(std::unique_ptr<Connection> connection) noexcept;
  void on_established(Connection& connection, cm::Established established) noexcept;
  void on_ended(Connection& connection, const cm::Ended& ended) noexcept;
  void on_datagram_peer(Connection& connection, cm::Established established) noexcept;
  void start_draining() noexcept;
  // Reports a disconnect once the ready messages that came before it have been read.
  void finish_in_order() noexcept;
  void fail_handshake(Connection& connection, const cm::Ended& ended) noexcept;
  // The one way in which an RC connection, or the attempt at one, ends.
  void finish(DAT_EVENT_NUMBER number, bool with_private_data = false) noexcept;
  void announce(Connection& connection, DAT_EVENT_NUMBER number, bool with_private_data,
                const DAT_IB_EXTENSION_EVENT_DATA& extension = {}) noexcept;
  void drop_connections() noexcept;

  [[nodiscard]] bool holds_receives() const noexcept {
    return !datagram_ && phase_ == Phase::unconnected;
  }
  DAT_RETURN hold_receive(const Segment* segments, std::uint32_t segment_count,
                          std::uint64_t cookie) noexcept;
  void hand_over_receives();
  // Fails each held receive that is beyond the first `keep`, or whose memory is no longer valid.
  void fail_held_receives(std::size_t keep) noexcept;
  [[nodiscard]] DAT_RETURN check_request_state() const noexcept;
  DAT_RETURN check_request(device::Request& request, Direction direction,
                           std::uint32_t max_segments) noexcept;
  DAT_RETURN address_datagram(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept;

  std::unique_ptr<device::QueuePair> queue_pair_;  // null without a zone
  FastPath fast_;
  RegionCache read_buffers_;
  RegionCache datagram_sources_;
  DAT_HANDLE last_destination_ = nullptr;  // set before that cache is first filled
  std::uint32_t mtu_ = 0;
  Phase phase_ = Phase::unconnected;
  bool datagram_ = false;
  Claim claim_ = Claim::none;
  std::uint32_t max_send_segments_ = 1;
  std::uint32_t max_rdma_segments_ = 1;
  std::uint32_t max_receive_segments_ = 1;
  Setup setup_;

  // Receives of an RC endpoint that has not begun to connect.
  std::vector<HeldReceive> held_receives_;
  std::vector<Segment> held_segments_;

  List<Connection> connections_;  // owned; RC has at most one
  std::shared_ptr<PrivateBuffer> private_data_;
  // How the queue pair went down while an accept was still to be confirmed.
  std::optional<DAT_EVENT_NUMBER> early_end_;
  bool leaves_when_established_ = false;  // a graceful disconnect is waiting for that
  Address remote_address_;
  cm::Service remote_service_;
  DAT_PORT_QUAL local_qualifier_ = 0;
  std::optional<DAT_COUNT> agreed_reads_out_;  // the attributes keep what the consumer asked for

  DAT_COUNT soft_watermark_ = DAT_WATERMARK_INFINITE;
  DAT_COUNT hard_watermark_ = DAT_WATERMARK_INFINITE;
  bool watched_ = false;
  bool prompt_ = false;
};

}  // namespace dapple::core
