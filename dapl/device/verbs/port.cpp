#include "device/verbs/port.hpp"

#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <sstream>

#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

constexpr std::uint16_t kPartitionBits = 0x7fff;  // the top bit is the kind of membership

// Work that the hardware has no room for waits in our own queues, so these hold on every device.
constexpr int kDeepestQueue = 1 << 16;
constexpr int kMostCompletions = 1 << 20;

ibv_device_attr query_limits(ibv_context& context) {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(&context, &limits)) {
    throw system_failure(std::string("querying ") + context.device->name, error);
  }
  return limits;
}

// A driver that rejects one mapping offset can make no queue past some seventy. An unused queue,
// made first, covers that offset.
Owned<ibv_cq> make_placeholder(ibv_context& context, const Quirks& quirks) {
  constexpr int kEntries = 1 << 15;
  if (!quirks.rejects_mapping_offset) return nullptr;
  return own(ibv_create_cq(&context, kEntries, nullptr, nullptr, 0), "creating a completion queue");
}

std::string hexadecimal(unsigned value) {
  std::ostringstream text;
  text << "0x" << std::hex << value;
  return text.str();
}

const char* port_state_name(ibv_port_state state) {
  constexpr std::array kNames{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "DEFER"};
  return kNames[static_cast<std::size_t>(state) < kNames.size() ? state : 0];
}

}  // namespace

Port::Port(const Settings& settings, DeviceHost& host)
    : settings_(settings),
      host_(host),
      location_(locate(settings)),
      limits_(query_limits(context())),
      quirks_(quirks_of(context().device->name, limits_, settings.quirks)),
      placeholder_(make_placeholder(context(), quirks_)) {
  attributes_.name = context().device->name;
  attributes_.transport = traits().transport;
  attributes_.port = location_.port;
  attributes_.address = location_.adapter.address;
  const Features features = probe_features(context(), limits_, traits());
  if (!features.connections) {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED),
                attributes_.name + " has no RC queue pairs; use another device, or \"soft\"");
  }
  read_state();
  describe_device(features);
  if (settings_.rdma_cm) {
    attributes_.rdma_cm = true;
    attributes_.plain_iwarp = traits().runs_over_tcp;
    // The protocol has RC alone.
    attributes_.datagrams = attributes_.replies = attributes_.multicast = attributes_.xrc = false;
  }
  static_cast<void>(pkey_index());
  reactor_.watch(context().async_fd, *this);
  log(Topic::device, attributes_.name, " port ", +location_.port, " is ", attributes_.port_state,
      ", MTU ", attributes_.mtu, ", address ", to_string(attributes_.address), " on ",
      location_.adapter.interface);
}

void Port::read_state() {
  if (const int error = ibv_query_port(&context(), location_.port, &state_)) {
    throw system_failure("querying a port of " + attributes_.name, error);
  }
  attributes_.port_state = port_state_name(state_.state);
  pkey_index_ = find_pkey();

  GidWish wish{.index = settings_.gid_index, .address = {}};
  if (location_.traffic) {
    wish.address = to_gid(location_.traffic->address);
    wish.interface = location_.traffic->index;
  }
  const std::optional<GidEntry> before = gids_.best();
  gids_ = GidTable(read_gids(context(), location_.port), wish);
  const std::optional<GidEntry>& best = gids_.best();
  for (VerbsWorker& worker : workers_) worker.lock().lock();
  attributes_.mtu = 128U << mtu_code();
  attributes_.gid = best ? best->gid : cm::Gid{};
  for (VerbsWorker& worker : workers_) worker.lock().unlock();
  if (best != before && !traits().runs_over_tcp) {
    log(Topic::device, attributes_.name, " port ", +location_.port, " uses GID ",
        best ? describe(*best) : "none");
  }
}

void Port::describe_device(const Features& features) {
  Attributes& out = attributes_;
  out.vendor = hexadecimal(limits_.vendor_id);
  out.node_guid = be64toh(limits_.node_guid);
  out.hardware_version = limits_.hw_ver;
  char* rest = nullptr;
  out.firmware_major = static_cast<std::uint32_t>(std::strtoul(limits_.fw_ver, &rest, 10));
  if (*rest == '.') {
    out.firmware_minor = static_cast<std::uint32_t>(std::strtoul(rest + 1, nullptr, 10));
  }

  out.max_message_size = std::min(state_.max_msg_sz - header_size(), 1U << 31);
  out.max_region_size = limits_.max_mr_size;
  out.max_inject = std::clamp(settings_.max_inline, 128U, kMaxInline);
  out.max_queue_pairs = limits_.max_qp;
  const auto depth = static_cast<std::uint32_t>(std::max(limits_.max_qp_wr, kDeepestQueue));
  out.max_queue_depth =
      static_cast<int>(std::min(depth, settings_.max_queue_depth.value_or(depth)));
  out.max_read_depth_in = std::min(limits_.max_qp_rd_atom, 255);
  out.max_read_depth_out = std::min(limits_.max_qp_init_rd_atom, 255);
  out.max_completion_queues = limits_.max_cq;
  out.max_completions = std::max(limits_.max_cqe, kMostCompletions);
  out.max_zones = limits_.max_pd;
  out.max_regions = limits_.max_mr;
  out.max_windows = features.windows ? limits_.max_mw : 0;
  out.datagrams = out.replies = features.datagrams;
  out.multicast = out.datagrams && (traits().runs_over_tcp || limits_.max_mcast_grp > 0);
  out.datagrams_share_worker = traits().runs_over_tcp;  // which has the UDP socket
  out.xrc = features.xrc;

  out.max_segments = limits_.max_sge;
  if (features.shared_queues) {
    out.max_shared_queues = limits_.max_srq;
    out.max_shared_depth = std::max(limits_.max_srq_wr, kDeepestQueue);
    out.max_segments = std::min(out.max_segments, limits_.max_srq_sge);
  }
  if (traits().runs_over_tcp) {
    // One goes to any frame header. Reads are split, so their own limit does not matter.
    out.max_segments = std::min(out.max_segments - static_cast<int>(header_segments()),
                                static_cast<int>(kMaxSegmentsWithHeader));
    return;
  }
  if (limits_.max_sge_rd > 0) out.max_segments = std::min(out.max_segments, limits_.max_sge_rd);
  out.atomics = limits_.atomic_cap != IBV_ATOMIC_NONE;
}

std::uint8_t Port::mtu_code() const {
  const std::uint32_t active = 128U << std::clamp(state_.active_mtu, IBV_MTU_256, IBV_MTU_4096);
  const std::uint32_t bytes = std::clamp(settings_.mtu.value_or(active), 256U, active);
  return static_cast<std::uint8_t>(std::bit_width(bytes) - 8);
}

std::uint16_t Port::wanted_pkey() const {
  return settings_.pkey != 0 ? settings_.pkey : location_.pkey;
}

std::optional<std::uint16_t> Port::find_pkey() const {
  const std::uint16_t wanted = wanted_pkey();
  const bool is_default = (wanted & kPartitionBits) == kPartitionBits;
  if (wanted == 0 || (traits().runs_over_tcp && is_default)) return 0;
  std::optional<std::uint16_t> found;
  for (std::uint16_t index = 0; index < state_.pkey_tbl_len; ++index) {
    __be16 value = 0;
    if (ibv_query_pkey(&context(), location_.port, index, &value) != 0 || value == 0) continue;
    if (be16toh(value) == wanted) return index;
    if (!found && ((be16toh(value) ^ wanted) & kPartitionBits) == 0) found = index;
  }
  return found;
}

std::uint16_t Port::pkey_index() const {
  if (pkey_index_) return *pkey_index_;
  const bool asked = settings_.pkey != 0;
  throw Error(failure(DAT_INVALID_PARAMETER),
              (asked ? "DAPL_IB_PKEY=" : settings_.device + "'s partition ") +
                  hexadecimal(wanted_pkey()) + " is not in the P_Key table of " + attributes_.name +
                  " port " + std::to_string(location_.port) + (asked ? "; unset it, or" : ";") +
                  " have the port added to that partition");
}

std::uint32_t Port::largest_work_queue() const {
  return static_cast<std::uint32_t>(std::min(limits_.max_qp_wr, limits_.max_cqe));
}

void Port::require_same_fabric(const cm::QpInfo& remote) const {
  constexpr std::array kNames{"stock DAPL on InfiniBand or RoCE", "InfiniBand", "RoCE", "iWARP"};
  const Fabric ours = traits().fabric;
  const std::uint8_t theirs = remote.device_data[0];
  if (Fabric{theirs} == ours) return;
  if (Fabric{theirs} == Fabric::unstated && !traits().runs_over_tcp) return;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              attributes_.name + " is " + kNames.at(static_cast<std::size_t>(ours)) +
                  " but the peer uses " + (theirs < kNames.size() ? kNames.at(theirs) : "another") +
                  "; open adapters of one kind on both sides");
}

// A LID means nothing outside its subnet, so packets for another go to a router. Only the subnet
// manager knows its LID, and we do not ask that.
std::uint16_t Port::next_hop(const Route& route, std::uint16_t lid) const {
  const bool multicast = route.destination[0] == 0xff;
  if (traits().addressed_by_ip || multicast || same_subnet(route.source.gid, route.destination)) {
    return lid;
  }
  if (settings_.router_lid != 0) return settings_.router_lid;
  warn_once("a peer of " + attributes_.name +
            " is in another InfiniBand subnet; if a router joins the two, set DAPL_IB_ROUTER_LID");
  return lid;
}

ibv_ah_attr Port::path_for(const Route& route, std::uint16_t lid) const {
  ibv_ah_attr path{};
  path.dlid = next_hop(route, lid);
  path.sl = settings_.service_level;
  path.port_num = location_.port;
  if (traits().addressed_by_ip || settings_.global_routing ||
      (state_.flags & IBV_QPF_GRH_REQUIRED) != 0 ||
      !same_subnet(route.source.gid, route.destination)) {
    path.is_global = 1;
    std::copy(route.destination.begin(), route.destination.end(), path.grh.dgid.raw);
    path.grh.sgid_index = static_cast<std::uint8_t>(route.source.index);
    path.grh.hop_limit = settings_.hop_limit;
    path.grh.traffic_class = settings_.traffic_class;
  }
  return path;
}

Owned<ibv_qp> Port::create_queue_pair(ibv_pd& pd, ibv_qp_init_attr& request) {
  constexpr std::array<std::uint32_t, 8> kSteps{512, 256, 128, 96, 80, 48, 16, 0};
  const ibv_qp_cap asked = request.cap;
  const std::uint32_t wanted = settings_.max_inline;
  std::uint32_t& known = inline_by_segments_.try_emplace(asked.max_send_sge, wanted).first->second;
  for (std::uint32_t size = known;;) {
    request.cap = asked;
    request.cap.max_inline_data = size;
    Owned<ibv_qp> queue_pair(ibv_create_qp(&pd, &request));
    const int error = errno;
    if (queue_pair) {
      known = size;
      request.cap.max_inline_data = std::min(request.cap.max_inline_data, wanted);
      return queue_pair;
    }
    if (size == 0) {
      throw system_failure("creating a queue pair for " + std::to_string(asked.max_send_wr) +
                               " requests and " + std::to_string(asked.max_recv_wr) +
                               " receives on " + attributes_.name,
                           error, DAT_RESOURCE_TEP);
    }
    size = *std::find_if(kSteps.begin(), kSteps.end(), [&](auto step) { return step < size; });
  }
}

void Port::read_events() noexcept {
  const std::lock_guard guard(reading_events_);
  ibv_async_event event{};
  while (ibv_get_async_event(&context(), &event) == 0) {
    dispatch(event);
    ibv_ack_async_event(&event);
  }
  if (errno == EIO) removed_ = true;
}

void Port::on_readable() noexcept {
  read_events();
  mailbox_.deliver();
  if (!removed_) return;
  // Its descriptor would be readable for ever.
  reactor_.forget(context().async_fd);
  die(IBV_EVENT_DEVICE_FATAL);
}

// A dead device need not flush anything, nor say a word about any one queue pair.
void Port::die(ibv_event_type cause) noexcept {
  constexpr std::chrono::milliseconds kFlushAllowance{100};
  if (dead_) return;
  // When only a queue has failed, the hardware is still working on the others.
  if (cause != IBV_EVENT_DEVICE_FATAL)
    flush_by_ = std::chrono::steady_clock::now() + kFlushAllowance;
  dead_ = true;
  reactor_.soon(*this);
  for (EventTarget& queue_pair : queue_pairs_) queue_pair.post_event(cause);
}

std::chrono::milliseconds Port::time_left_to_flush() const {
  const auto left = flush_by_ - std::chrono::steady_clock::now();
  return std::max(std::chrono::ceil<std::chrono::milliseconds>(left), {});
}

void Port::require_alive() const {
  if (!dead_) return;
  throw Error(
      failure(DAT_INTERNAL_ERROR),
      attributes_.name + " has failed or been removed; close the adapter and open it again");
}

void Port::dispatch(const ibv_async_event& event) noexcept {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      static_cast<EventTarget*>(event.element.qp->qp_context)->post_event(event.event_type);
      break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      static_cast<EventTarget*>(event.element.srq->srq_context)->post_event(event.event_type);
      break;
    case IBV_EVENT_SRQ_ERR:
      if (quirks_.srq_error_means_empty) break;
      [[fallthrough]];
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      log(Topic::error, attributes_.name, " reports: ", ibv_event_type_str(event.event_type));
      own_events_.post_event(event.event_type);
      break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
      if (event.element.port_num == location_.port) own_events_.post_event(event.event_type);
      break;
    default: break;
  }
}

void Port::on_own_event(ibv_event_type event) noexcept {
  if (event == IBV_EVENT_SRQ_ERR && quirks_.srq_error_means_qp_fault) {
    // The event does not say which, so each looks at its own state.
    for (EventTarget& queue_pair : queue_pairs_) queue_pair.post_event(event);
    return;
  }
  if (event == IBV_EVENT_CQ_ERR || event == IBV_EVENT_SRQ_ERR || event == IBV_EVENT_DEVICE_FATAL) {
    die(event);
    return;
  }
  went_down_ |= event == IBV_EVENT_PORT_ERR;
  reactor_.soon(*this);
}

// Drivers repeat their events, so core hears only of real differences.
void Port::attend() noexcept {
  if (dead_) {
    if (!std::exchange(reported_dead_, true)) host_.on_device_event(DeviceEvent::fatal);
    return;
  }
  try {
    bool active = state_.state == IBV_PORT_ACTIVE;
    const auto addresses = std::tuple(state_.lid, gids_.entries(), pkey_index_);
    read_state();
    const bool active_now = state_.state == IBV_PORT_ACTIVE;
    if ((std::exchange(went_down_, false) || !active_now) && active) {
      active = false;
      log(Topic::warning, attributes_.name, " port ", +location_.port, " went down");
      host_.on_device_event(DeviceEvent::port_down);
    }
    if (active_now && !active) host_.on_device_event(DeviceEvent::port_up);
    if (addresses != std::tie(state_.lid, gids_.entries(), pkey_index_)) {
      host_.on_device_event(DeviceEvent::address_changed);
    }
  } catch (const std::exception& error) {
    log(Topic::error, "after a change of the port: ", error.what());
  }
}

}  // namespace dapple::device::verbs
