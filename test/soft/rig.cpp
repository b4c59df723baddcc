#include "soft/rig.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>

#include "device/soft/open.hpp"
#include "device/soft/shm/address.hpp"

namespace rig {
namespace {

namespace cm = dapple::cm;

dapple::Address loopback() {
  dapple::Address address;
  address.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  return address;
}

void bring_up(Pair& pair, cm::Role role, const cm::QpInfo& remote) {
  cm::Path path;
  path.role = role;
  path.remote = remote;
  path.remote_address = loopback();
  pair->to_init();
  pair->to_rtr(path);
  pair->to_rts(path);
}

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw dapple::system_failure("making a socket pair", errno);
  }
  return ends;
}

bool all_untouched(std::span<const std::byte> bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](std::byte b) { return b == kUntouched; });
}

}  // namespace

Host::Host(bool tcp_only, std::uint32_t size, bool from_allocator) : size_(size) {
  Settings settings;
  settings.tcp_only = tcp_only;
  // Garbage in a channel can look like a visit that never ends.
  settings.peer_timeout = std::chrono::milliseconds(from_allocator ? 30'000 : 2'000);
  device = soft::open(settings, loopback(), no_locks_);
  worker = device->create_worker(0, no_locks_);
  zone = device->create_zone();
  queue = worker->create_completion_queue(completions);
  if (from_allocator) {
    allocation_ = device->allocate(3 * std::size_t{size});
    memory_ = allocation_->bytes().first(3 * std::size_t{size});
  } else {
    heap_.resize(3 * std::size_t{size});
    memory_ = heap_;
  }
  std::fill(memory_.begin(), memory_.end(), kUntouched);
  region = zone->register_memory(data(), size, {true, true, true, true});
  key = region->remote_key();
}

bool Host::guards_intact() const {
  return all_untouched(memory_.first(size_)) && all_untouched(memory_.last(size_));
}

bool Host::untouched() const { return all_untouched(memory_); }

Pair::Pair(Host& on, cm::QpType type, SharedQueue* shared, XrcDomain* xrc) : host(on) {
  QueuePairSpec spec;
  spec.worker = host.worker.get();
  spec.type = type;
  spec.shared_queue = shared;
  spec.xrc_domain = xrc;
  spec.owner = this;
  spec.observer = this;
  spec.request_queue = spec.receive_queue = host.queue.get();
  spec.max_requests = spec.max_receives = 64;
  queue_pair_ = host.zone->create_queue_pair(spec);
}

void Pair::receive(std::uint32_t offset, std::uint32_t length) const {
  const Segment segment = host.segment(offset, length);
  queue_pair_->post_receive(&segment, 1, offset);
}

DAT_RETURN Pair::post(Opcode opcode, const Segment& local, const Segment& remote,
                      AddressHandle* destination) const {
  if (opcode == Opcode::send && destination == nullptr) {
    return queue_pair_->post_send_fast(local.segment_length, local, 0, 0);
  }
  if (opcode == Opcode::write) {
    return queue_pair_->post_write_fast(local, {remote.virtual_address, 0, remote.lmr_context}, 0,
                                        0);
  }
  return queue_pair_->post({opcode, 0, &local, 1, local.segment_length, 0, remote.virtual_address,
                            remote.lmr_context, 0x11223344, 5, 6, destination});
}

std::optional<soft::Channel> connect(Pair& acceptor, Pair& requester) {
  bring_up(acceptor, cm::Role::acceptor, requester->info());
  const cm::QpInfo reply = acceptor->info();
  bring_up(requester, cm::Role::requester, reply);
  std::optional<soft::Channel> channel;
  if (const auto shm_address = soft::ShmAddress::of(reply); shm_address.channel_nonce != 0) {
    channel.emplace(soft::Channel::join(::getpid(), static_cast<int>(shm_address.channel_number),
                                        shm_address.channel_nonce));
  }
  acceptor->on_ready(requester->ready_word());
  const std::array<int, 2> ends = socket_pair();
  acceptor->adopt_socket(ends[0]);
  requester->adopt_socket(ends[1]);
  return channel;
}

Descriptor connect_to_socket(Pair& pair, std::uint8_t features) {
  soft::ShmAddress address{};
  address.features = features;
  cm::QpInfo remote{};
  address.store(remote);
  bring_up(pair, cm::Role::requester, remote);
  const std::array<int, 2> ends = socket_pair();
  pair->adopt_socket(ends[0]);
  return Descriptor(ends[1]);
}

bool poll_until(const std::vector<Host*>& hosts, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    for (Host* host : hosts) {
      host->poll();
      host->worker->service_control();
    }
  }
  return true;
}

}  // namespace rig
