#include "device/soft/shm/channel.hpp"

namespace dapple::device::soft {
namespace {

std::string channel_name(std::uint64_t nonce) { return "dapple-channel-" + std::to_string(nonce); }

}  // namespace

Channel::Channel(Descriptor file, std::size_t side)
    : file_(std::move(file)), mapping_(file_, 0, kSize), side_(side) {}

Channel Channel::create(std::uint64_t nonce) {
  Descriptor file = unless_scarce(create_shared_file(channel_name(nonce), kSize));
  reserve_pages(file, 0, kControlSize + Ring::kQuietSize);
  reserve_pages(file, kControlSize + Ring::kCapacity, Ring::kQuietSize);
  return {std::move(file), 0};
}

Channel Channel::join(pid_t pid, int number, std::uint64_t nonce) {
  return join(open_shared_file(pid, number, channel_name(nonce), 0));
}

Channel Channel::join(Descriptor file) {
  check_shared_file(file, kSize);
  Channel channel(std::move(file), 1);
  channel.close_descriptor();
  return channel;
}

}  // namespace dapple::device::soft
