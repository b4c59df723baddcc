#include "device/verbs/ud/subnet_group.hpp"

#include <endian.h>

#include "base/log.hpp"
#include "device/verbs/rdma_core.hpp"

namespace dapple::device::verbs {

SubnetGroup::SubnetGroup(Port& port, const Address& group, Rejoined on_rejoined)
    : port_(port), group_(group.with_port(0)), on_rejoined_(std::move(on_rejoined)) {
  // An answer takes milliseconds. The kernel gives up on a request after three seconds.
  constexpr std::chrono::seconds kPatience{10};
  if (const std::string problem = rdma_core::load_librdmacm(); !problem.empty()) {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED), "multicast on InfiniBand needs " + problem);
  }
  channel_.reset(rdma_create_event_channel());
  if (!channel_) throw system_failure("opening rdma_cm, which needs the rdma_ucm module", errno);
  withhold_from_children(channel_->fd);
  set_non_blocking(channel_->fd);
  id_ = bind_to_port();

  std::optional<int> error;
  if (const int refusal = request()) error = refusal;
  wait_until([&] { return error || (error = take_answer()); }, kPatience);
  try {
    if (error != 0) {
      throw system_failure("asking the subnet manager of " + port.attributes().name +
                               " for multicast group " + to_string(group_),
                           error.value_or(ETIMEDOUT));
    }
    port.reactor().watch(channel_->fd, *this);
  } catch (const std::exception&) {
    withdraw();
    throw;
  }
}

SubnetGroup::~SubnetGroup() {
  port_.reactor().forget(channel_->fd);
  withdraw();
}

// rdma_cm makes the group's GID, and takes its MTU and rate, from the broadcast group of an IPoIB
// interface. Only binding to each address tells which of them is on our port and partition.
CmOwned<rdma_cm_id> SubnetGroup::bind_to_port() const {
  constexpr unsigned kPartition = 0x7fff;
  const Attributes& ours = port_.attributes();
  __be16 pkey = 0;
  if (ibv_query_pkey(&port_.context(), ours.port, port_.pkey_index(), &pkey) != 0) {
    throw system_failure("reading the P_Key table of " + ours.name, errno);
  }
  for (const Interface& interface : list_interfaces()) {
    std::optional<LocalAddress> local = best_address(interface);
    if (!local || interface.loopback || !interface.up) continue;
    rdma_cm_id* made = nullptr;
    if (rdma_create_id(channel_.get(), &made, nullptr, RDMA_PS_UDP) != 0) {
      throw system_failure("creating an rdma_cm identifier", errno);
    }
    CmOwned<rdma_cm_id> id(made);
    if (rdma_bind_addr(made, &local->address.any) == 0 && made->verbs != nullptr &&
        made->verbs->device->name == ours.name && made->port_num == ours.port &&
        (be16toh(made->route.addr.addr.ibaddr.pkey ^ pkey) & kPartition) == 0) {
      return id;
    }
  }
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "multicast on " + ours.name + " port " + std::to_string(ours.port) +
                  " needs an IPoIB interface in its partition that is up and has an address");
}

int SubnetGroup::request() noexcept {
  requested_ = rdma_join_multicast(id_.get(), &group_.any, nullptr) == 0;
  return requested_ ? 0 : errno;
}

std::optional<int> SubnetGroup::take_answer() noexcept {
  rdma_cm_event* event = nullptr;
  while (rdma_get_cm_event(channel_.get(), &event) == 0) {
    const rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    if (copy.event == RDMA_CM_EVENT_MULTICAST_ERROR) return copy.status != 0 ? -copy.status : EIO;
    if (copy.event != RDMA_CM_EVENT_MULTICAST_JOIN) continue;
    path_ = copy.param.ud.ah_attr;
    return 0;
  }
  return std::nullopt;
}

void SubnetGroup::withdraw() noexcept {
  if (std::exchange(requested_, false)) rdma_leave_multicast(id_.get(), &group_.any);
}

void SubnetGroup::on_readable() noexcept {
  const std::optional<int> error = take_answer();
  if (!error) return;
  if (*error != 0) {
    retry_later(*error);
    return;
  }
  try {
    on_rejoined_(path_);
    lost_ = false;
    log(Topic::warning, port_.attributes().name, " is in multicast group ", to_text(group_).data(),
        " again");
  } catch (const std::exception& failed) {
    log(Topic::device, "after joining a multicast group again: ", failed.what());
    retry_later(EIO);
  }
}

void SubnetGroup::retry_later(int error) noexcept {
  constexpr std::chrono::seconds kPause{1};
  withdraw();
  const bool first = !std::exchange(lost_, true);
  if (first) {
    log(Topic::warning, port_.attributes().name, " lost multicast group ", to_text(group_).data(),
        " (error ", error, "), and will ask the subnet manager for it again");
  }
  next_request_ = Clock::now() + (first ? std::chrono::seconds(0) : kPause);
  port_.reactor().later(*this);
}

void SubnetGroup::attend() noexcept {
  if (port_.is_dead()) return;
  if (Clock::now() < next_request_) {
    port_.reactor().later(*this);
  } else if (const int error = request()) {
    retry_later(error);
  }
}

}  // namespace dapple::device::verbs
