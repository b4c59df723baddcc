#include "cm/rdma/probes.hpp"

#include <poll.h>

#include <algorithm>

#include "cm/rdma/handles.hpp"
#include "cm/rdma/protocol.hpp"
#include "cm/socket/ports.hpp"
#include "cm/socket/socket.hpp"

namespace dapple::cm {
namespace {

using Clock = std::chrono::steady_clock;

// Gives the events, or none if the probe is over.
int await_descriptor(int descriptor, short events, Clock::time_point deadline,
                     const std::atomic<bool>& cancelled) {
  constexpr std::chrono::milliseconds kSlice{20};
  pollfd watched{descriptor, events, 0};
  while (!cancelled) {
    const auto left = std::chrono::floor<std::chrono::milliseconds>(deadline - Clock::now());
    const auto slice = std::clamp(left, std::chrono::milliseconds::zero(), kSlice);
    if (::poll(&watched, 1, static_cast<int>(slice.count())) > 0) return watched.revents;
    if (slice.count() == 0) break;
  }
  return 0;
}

// Nothing is sent, so no provider tells its consumer of a request. The connection is kept for
// `stay`, and is not made if there is no time for that.
bool takes_tcp(const RdmaOptions& options, const ProbeTarget& target, std::uint16_t port,
               Clock::duration stay, const std::atomic<bool>& cancelled) {
  const Clock::time_point latest = target.deadline - stay;
  if (cancelled || Clock::now() >= latest) return false;
  const Address peer = connect_address(target.peer, options.local_address).with_port(port);
  Socket socket = Socket::open(peer.family());
  if (socket.start_connect(options.local_address, peer) != 0 ||
      await_descriptor(socket.descriptor(), POLLOUT, latest, cancelled) != POLLOUT) {
    return false;
  }
  // If the kernel picks the very port that nobody listens on, TCP connects the socket to itself.
  if (const Address local = socket.local_address();
      local.port() == port && same_host(local, peer)) {
    return false;
  }
  await_descriptor(socket.descriptor(), POLLIN, std::min(Clock::now() + stay, target.deadline),
                   cancelled);
  return true;
}

// InfiniBand has no question short of a request. Dapple's listeners know this one and refuse it. To
// libdaplofa's consumer it is a request with no private data, from a requester that then gives up.
bool takes_ib_request(const RdmaOptions& options, const ProbeTarget& target, std::uint16_t port,
                      const std::atomic<bool>& cancelled) {
  constexpr int kResolveMilliseconds = 1000;
  if (!options.load_librdmacm().empty()) return false;
  const auto channel = create_event_channel();
  const auto id = create_id(*channel, nullptr);
  int status = 0;
  const auto next_event = [&] {
    rdma_cm_event* event = nullptr;
    if (await_descriptor(channel->fd, POLLIN, target.deadline, cancelled) == 0 ||
        rdma_get_cm_event(channel.get(), &event) != 0) {
      return RDMA_CM_EVENT_UNREACHABLE;
    }
    const rdma_cm_event_type type = event->event;
    status = event->status;
    rdma_ack_cm_event(event);
    return type;
  };

  Address peer = connect_address(target.peer, options.local_address).with_port(port);
  rdma_conn_param request = ofa::kProbe;
  // A peer takes a number that it is connected to as a sign that that connection is stale. This one
  // is not in use, provided that the request leaves by our own device.
  request.qp_num = target.qpn;
  if (rdma_resolve_addr(id.get(), nullptr, &peer.any, kResolveMilliseconds) != 0 ||
      next_event() != RDMA_CM_EVENT_ADDR_RESOLVED || options.device != id->verbs->device->name ||
      rdma_resolve_route(id.get(), kResolveMilliseconds) != 0 ||
      next_event() != RDMA_CM_EVENT_ROUTE_RESOLVED || cancelled ||
      Clock::now() >= target.deadline || rdma_connect(id.get(), &request) != 0) {
    return false;
  }
  const rdma_cm_event_type answer = next_event();
  return answer == RDMA_CM_EVENT_CONNECT_RESPONSE ||
         (answer == RDMA_CM_EVENT_REJECTED && status == ofa::kConsumerDefined);
}

}  // namespace

std::string probe_for_sockets(const RdmaOptions& options, const ProbeTarget& target,
                              const std::atomic<bool>& cancelled) {
  const std::uint16_t port = ports_of(target.service).first;
  if (!takes_tcp(options, target, port, {}, cancelled)) return {};
  return "may use the socket protocol, since something there listens on TCP port " +
         std::to_string(port) +
         "; if that is Dapple or libdaploscm, remove cm=rdma from this adapter's device string, "
         "or add it to the peer's";
}

std::string probe_for_rdma_cm(const RdmaOptions& options, const ProbeTarget& target,
                              const std::atomic<bool>& cancelled) {
  // Soft-iWARP closes a listener if a connection ends before the driver has taken it.
  constexpr std::chrono::milliseconds kStay{500};
  const std::uint16_t port = ofa::port_of(target.service);
  const bool found = options.iwarp ? takes_tcp(options, target, port, kStay, cancelled)
                                   : takes_ib_request(options, target, port, cancelled);
  if (!found) return {};
  return std::string("may use the rdma_cm protocol, since something there listens on ") +
         (options.iwarp ? "TCP" : "rdma_cm") + " port " + std::to_string(port) +
         "; if that is libdaplofa, or Dapple with cm=rdma, add cm=rdma to this adapter's device "
         "string, as in \"" +
         options.device + " " + std::to_string(options.port) + " cm=rdma\"";
}

}  // namespace dapple::cm
