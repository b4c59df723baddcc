// An EP: its queue pair, attributes, state and watermarks. What differs between the two service
// types is in a Service, which dat_ep_modify can replace: see ep_rc.hpp and ep_ud.hpp.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/cache_lines.hpp"
#include "core/counters.hpp"
#include "core/ep_service.hpp"
#include "core/ep_setup.hpp"
#include "core/locked_queue_pair.hpp"
#include "core/object.hpp"
#include "core/status_file.hpp"

namespace dapple::core {

class ConnectionRequest;
class RcService;
class UdService;

// Who has an endpoint set aside for a connection that is yet to be accepted.
enum class Claim : std::uint8_t { none, service_point, request, provider };

class alignas(kCacheLine) Endpoint final : public Object, private device::QueuePairObserver {
 public:
  static constexpr Kind kKind = Kind::ep;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_EP;

  Endpoint(Adapter& adapter, const EndpointSetup& setup);
  ~Endpoint() override;

  // One of the two is null. Each is defined in its service's header.
  [[nodiscard]] inline RcService* rc() const noexcept;
  [[nodiscard]] inline UdService* ud() const noexcept;
  [[nodiscard]] bool is_datagram() const noexcept { return datagram_; }

  [[nodiscard]] cm::QpType type() const noexcept { return setup_.type(); }
  [[nodiscard]] const ProtectionZone* zone() const noexcept { return setup_.zone.get(); }
  [[nodiscard]] const Srq* shared_queue() const noexcept { return setup_.shared_queue.get(); }
  [[nodiscard]] bool waits_for_solicited() const noexcept {
    return (bits(setup_.attributes.recv_completion_flags) & DAT_COMPLETION_SOLICITED_WAIT_FLAG) !=
           0;
  }

  // As in stock, a post's unsignalled flag is ignored unless the endpoint was made for it.
  [[nodiscard]] bool allows_unsignalled() const noexcept {
    return (bits(setup_.attributes.request_completion_flags) & DAT_COMPLETION_UNSIGNALLED_FLAG) !=
           0;
  }

  // As the consumer sees it: a claim hides the state of the connection.
  [[nodiscard]] DAT_EP_STATE state() const noexcept;
  [[nodiscard]] bool connected() const noexcept { return state_ == DAT_EP_STATE_CONNECTED; }
  // The error for a call that the present state forbids.
  [[nodiscard]] DAT_RETURN wrong_state() const noexcept;
  // The error for a UD call on an RC endpoint.
  [[nodiscard]] DAT_RETURN not_datagram() const noexcept;
  [[nodiscard]] Claim claim() const noexcept { return claim_; }
  void set_claim(Claim claim) noexcept {
    const DomainGuard guard(domain());
    claim_ = claim;
  }
  // Throws unless the endpoint could start a connection.
  void require_free() const;

  [[nodiscard]] DAT_EP_PARAM query();
  void modify(DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& parameters);
  void reset();
  // Waits for whatever the end of the queue pair needs of the peer, while the data path runs.
  void await_peer() noexcept;
  [[nodiscard]] std::uint32_t pending_requests() noexcept;
  [[nodiscard]] std::uint32_t pending_receives() noexcept { return service_->pending_receives(); }
  void set_watermarks(DAT_COUNT soft, DAT_COUNT hard);
  void on_shared_receive() noexcept;
  [[nodiscard]] EndpointCounters& counters() noexcept { return fast_.counters; }
  [[nodiscard]] const device::LinkReport& link() const noexcept { return link_; }
  // False if there is nothing to show. It needs only the control lock.
  bool describe(status::EndpointRecord& record, status::Probes& probes) const noexcept;

  void connect(const Address& peer, cm::Service service, DAT_TIMEOUT timeout,
               cm::PrivateData private_data);
  // Connects to the service that `model` is connected to.
  void connect_like(const Endpoint& model, DAT_TIMEOUT timeout, cm::PrivateData private_data);
  void accept(ConnectionRequest& request, cm::PrivateData private_data);

  DAT_RETURN post_receive(const Segment* segments, std::uint32_t segment_count,
                          std::uint64_t cookie) noexcept;
  // Sends unregistered bytes, with no completion. `address` is for UD only.
  DAT_RETURN inject(const void* data, std::uint32_t size, const DAT_IB_ADDR_HANDLE* address,
                    const std::uint32_t* immediate) noexcept;

 private:
  friend class RcService;
  friend class UdService;

  [[nodiscard]] std::unique_ptr<Service> make_service(const EndpointSetup& setup);
  // Brings the EVDs and the SRQ into one domain, and gives it. Null if there is nothing to put
  // there.
  [[nodiscard]] Domain* tie(const EndpointSetup& setup);
  [[nodiscard]] std::unique_ptr<device::QueuePair> make_queue_pair(const EndpointSetup& setup,
                                                                   Domain* domain);
  void adopt(const EndpointSetup& setup, Domain* domain) noexcept;
  void on_domain_changed() noexcept override { fast_.lock = &lock(); }

  // The device may call these from a poll, so the service hears of them in run_deferred.
  void on_down(bool orderly) noexcept override;
  void on_drained() noexcept override;
  void run_deferred() noexcept override;

  void count_controlled_streams(int change) noexcept;
  // Empties the region caches, since a hit in one stands for a check of the state.
  void set_state(DAT_EP_STATE state) noexcept;
  // Keeps, for `dapple status`, the event that ends a connection or the attempt at one.
  void note_ending(DAT_EVENT_NUMBER number) noexcept;

  [[nodiscard]] bool has_watermark() const noexcept {
    return soft_watermark_ != DAT_WATERMARK_INFINITE || hard_watermark_ != DAT_WATERMARK_INFINITE;
  }
  void update_watch() noexcept;
  void set_watched(bool watched) noexcept;
  [[nodiscard]] std::uint32_t unreaped_receives() const noexcept;
  void check_watermarks() noexcept;
  void note_held_receives(std::uint32_t held) noexcept;
  void apply_watermarks(std::uint32_t held) noexcept;

  [[nodiscard]] std::unique_ptr<Connection> prepare_connection(cm::Role role);
  void begin_connection(std::unique_ptr<Connection> connection) noexcept;
  void post_connection_event(Connection& connection, DAT_EVENT_NUMBER number,
                             bool with_private_data,
                             const DAT_IB_EXTENSION_EVENT_DATA& extension = {}) noexcept;

  // Gives a checked request to the device, and counts it.
  DAT_RETURN submit(const device::Request& request, DAT_EP_COUNTERS counter) noexcept {
    const DAT_RETURN status = queue_pair_->post(request);
    if (status == kSuccess) fast_.count(counter, request.length);
    return status;
  }

  std::unique_ptr<Service> service_;
  std::unique_ptr<device::QueuePair> queue_pair_;  // null without a zone
  LockedQueuePair for_manager_{*this, queue_pair_};
  FastPath fast_;
  DAT_EP_STATE state_ = DAT_EP_STATE_UNCONNECTED;
  bool datagram_ = false;
  Claim claim_ = Claim::none;
  EndpointSetup setup_;

  std::shared_ptr<PrivateBuffer> private_data_;  // of the last connection event
  Address remote_address_;
  cm::Service remote_service_;
  DAT_PORT_QUAL local_qualifier_ = 0;
  device::LinkReport link_;
  DAT_EVENT_NUMBER ending_{};
  StatusFile::Entry status_;

  DAT_COUNT soft_watermark_ = DAT_WATERMARK_INFINITE;
  DAT_COUNT hard_watermark_ = DAT_WATERMARK_INFINITE;
  bool watched_ = false;  // the receive EVD shows us each completion from the SRQ
  bool prompt_ = false;
  std::uint32_t backlog_ = 0;  // as counted in the domain's Progress

  // For run_deferred.
  std::optional<bool> down_orderly_;
  bool drained_ = false;
  std::uint32_t most_held_receives_ = 0;
};

}  // namespace dapple::core
