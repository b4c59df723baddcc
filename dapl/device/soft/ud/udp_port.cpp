#include "device/soft/ud/udp_port.hpp"

#include <algorithm>

namespace dapple::device::soft {

UdpPort::UdpPort(Context& context, Directory& directory)
    : context_(context),
      directory_(directory),
      socket_(context.device.settings, context.address, directory.losses) {}

udp::Route UdpPort::route_to(const Address& destination) {
  const udp::Route route = socket_.route_to(destination);
  unicast_.expect_traffic();
  return route;
}

bool UdpPort::Unicast::deliver(const udp::Datagram& datagram) noexcept {
  DatagramUser* user = port_.directory_.addressee(*datagram.header);
  if (user == nullptr) return true;
  port_.directory_.senders.note(datagram.header->sender()).learn(datagram);
  return user->deliver(*datagram.header, datagram.payload, port_.context_.segment.id()) ==
         Delivery::done;
}

UdpPort::Group::Group(UdpPort& port, const Address& group)
    : udp::Socket(port.socket_, group),
      SocketReader(port.context_.poller, *this),
      directory_(port.directory_),
      gid_(group_gid()) {
  expect_traffic();
}

bool UdpPort::Group::deliver(const udp::Datagram& datagram) noexcept {
  directory_.senders.note(datagram.header->sender()).learn(datagram);
  // A member that posts nothing must not slow the others.
  bool wanted = false;
  bool ran_out = false;
  for (DatagramUser* member : members) {
    const Delivery delivery = member->deliver(*datagram.header, datagram.payload, gid_);
    wanted |= delivery == Delivery::done;
    ran_out |= delivery == Delivery::took_last_receive;
  }
  return wanted && !ran_out;
}

std::list<UdpPort::Group>::iterator UdpPort::find(const Address& group) noexcept {
  return std::find_if(groups_.begin(), groups_.end(),
                      [&](const Group& joined) { return joined.is_for(group); });
}

void UdpPort::join(const Address& group, DatagramUser& user) {
  if (const auto joined = find(group); joined != groups_.end()) {
    if (std::ranges::find(joined->members, &user) != joined->members.end()) {
      throw_already_joined(group);
    }
    joined->members.push_back(&user);
    return;
  }
  std::list<Group> added;
  added.emplace_back(*this, group).members.push_back(&user);
  groups_.splice(groups_.end(), added);
}

void UdpPort::leave(const Address& group, DatagramUser& user) {
  const auto joined = find(group);
  if (joined == groups_.end() || std::erase(joined->members, &user) == 0) {
    throw_not_joined(group);
  }
  close_empty_groups();
}

void UdpPort::leave_all(DatagramUser& user) noexcept {
  for (Group& group : groups_) std::erase(group.members, &user);
  close_empty_groups();
}

void UdpPort::close_empty_groups() noexcept {
  for (Group& group : groups_) {
    if (group.members.empty()) group.update_losses();
  }
  groups_.remove_if([](const Group& group) { return group.members.empty(); });
}

void UdpPort::update_losses() noexcept {
  socket_.update_losses();
  for (Group& group : groups_) group.update_losses();
}

}  // namespace dapple::device::soft
