#include "device/verbs/ud/udp_port.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace dapple::device::verbs {

UdpPort::UdpPort(Port& port, VerbsWorker& worker)
    : worker_(worker),
      address_(port.location().traffic.value_or(port.location().adapter).address),
      node_(std::bit_cast<cm::Gid>(std::array{random_.next64(), random_.next64()})),
      own_(*this, port.settings(), address_, losses_) {
  sockets_.watch(own_.socket.descriptor(), own_);
  worker_.reactor().watch(sockets_.descriptor(), *this);
  watched_ = true;
  worker_.set_source(this);
}

UdpPort::~UdpPort() {
  worker_.set_source(nullptr);
  if (watched_) worker_.reactor().forget(sockets_.descriptor());
}

// A datagram for an endpoint that is gone should find no other in its place.
std::uint32_t UdpPort::free_number() {
  for (;;) {
    const std::uint32_t number = 2 + random_.next() % (kGroupQpn - 2);
    if (!receivers_.contains(number)) return number;
  }
}

// A header with a Q_Key of zero means a sender that cannot be answered.
std::uint32_t UdpPort::new_qkey() { return std::max(random_.next(), 1U); }

void UdpPort::remove(std::uint32_t qpn, UdpReceiver& receiver) noexcept {
  receivers_.erase(qpn);
  for (Inlet& group : groups_) std::erase(group.members, &receiver);
  close_empty_groups();
}

std::list<UdpPort::Inlet>::iterator UdpPort::find_group(const Address& group) {
  return std::find_if(groups_.begin(), groups_.end(),
                      [&](const Inlet& inlet) { return inlet.socket.is_for(group); });
}

void UdpPort::join(const Address& group, UdpReceiver& receiver) {
  if (const auto known = find_group(group); known != groups_.end()) {
    if (std::ranges::count(known->members, &receiver) != 0) throw_already_joined(group);
    read(*known);  // what came before is not for the new member
    known->members.push_back(&receiver);
    return;
  }
  std::list<Inlet> fresh;
  Inlet& inlet = fresh.emplace_back(*this, own_.socket, group);
  inlet.members.push_back(&receiver);
  sockets_.watch(inlet.socket.descriptor(), inlet);
  groups_.splice(groups_.end(), fresh);
}

void UdpPort::leave(const Address& group, UdpReceiver& receiver) {
  const auto known = find_group(group);
  if (known == groups_.end() || std::erase(known->members, &receiver) == 0) throw_not_joined(group);
  close_empty_groups();
}

void UdpPort::close_empty_groups() noexcept {
  groups_.remove_if([this](Inlet& group) {
    if (!group.members.empty()) return false;
    group.socket.update_losses();
    sockets_.forget(group.socket.descriptor());
    return true;
  });
}

void UdpPort::update_losses() noexcept {
  read_all();
  own_.socket.update_losses();
  for (Inlet& group : groups_) group.socket.update_losses();
}

void UdpPort::poll() noexcept {
  polled_ = true;
  read_all();
}

void UdpPort::rest() noexcept {
  polled_ = false;
  if (has_unread_) read_all();
  if (watched_) return;
  try {
    worker_.reactor().watch(sockets_.descriptor(), *this);
    watched_ = true;
  } catch (const std::exception&) {
    read_all();
    worker_.reactor().later(*this);
  }
}

void UdpPort::on_readable() noexcept {
  if (polled_ && watched_) {
    watched_ = false;
    worker_.reactor().forget(sockets_.descriptor());
    worker_.reactor().later(*this);
  }
  polled_ = false;
  sockets_.service();
}

void UdpPort::attend() noexcept {
  if (std::exchange(polled_, false)) {
    if (!watched_ || has_unread_) worker_.reactor().later(*this);
  } else {
    rest();
  }
}

void UdpPort::read_all() noexcept {
  if (std::exchange(has_unread_, false)) {
    read(own_);
    for (Inlet& group : groups_) read(group);
  } else if (groups_.empty()) {
    read(own_);
  } else {
    sockets_.service();
  }
}

// A socket with nothing to read is ready because ICMP has reported a loss.
void UdpPort::Inlet::on_readable() noexcept {
  if (!port.read(*this)) socket.update_losses();
}

// Takes one batch. It stops early when a queue pair has run out of receives, so that the consumer
// can post more before anything is dropped.
bool UdpPort::read(Inlet& inlet) noexcept {
  if (!inlet.socket.read()) return false;
  bool go_on = true;
  while (go_on) {
    const std::optional<udp::Datagram> datagram = inlet.socket.next();
    if (!datagram) break;
    if (&inlet != &own_) {
      const cm::Gid group = inlet.socket.group_gid();
      for (UdpReceiver* member : inlet.members) go_on &= deliver(*datagram, *member, group);
    } else if (const auto found = receivers_.find(datagram->header->qpn);
               found != receivers_.end()) {
      go_on = deliver(*datagram, *found->second, node_);
    } else {
      ++losses_.stray;
    }
  }
  if (inlet.socket.has_unread()) {
    has_unread_ = true;
    worker_.reactor().note_progress();
    worker_.reactor().later(*this);
  } else if (inlet.socket.drained()) {
    inlet.socket.settle();
  }
  return true;
}

bool UdpPort::deliver(const udp::Datagram& datagram, UdpReceiver& receiver,
                      const cm::Gid& destination) noexcept {
  const UdpReceiver::Delivery outcome = receiver.deliver(datagram, destination);
  if (outcome != UdpReceiver::Delivery::dropped) {
    senders_.note(datagram.header->sender()).learn(datagram);
  }
  return outcome != UdpReceiver::Delivery::took_last_receive;
}

}  // namespace dapple::device::verbs
