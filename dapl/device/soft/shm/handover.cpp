#include "device/soft/shm/handover.hpp"

#include <sys/syscall.h>

#include <bit>
#include <cstring>

#include "base/stdio_guard.hpp"
#include "device/soft/shm/fallback.hpp"
#include "device/soft/shm/identity.hpp"
#include "device/soft/shm/segment_layout.hpp"

namespace dapple::device::soft {
namespace {

struct HandoverMessage {
  HandoverHeader header;
  cm::Tag tag;  // zeros without a job key
};
static_assert(kLayoutVersion == 5 && sizeof(HandoverMessage) == 97);

// A message, with room for its descriptors, as sendmsg and recvmsg take it.
struct HandoverParcel {
  HandoverParcel() {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  HandoverParcel(const HandoverParcel&) = delete;
  HandoverParcel& operator=(const HandoverParcel&) = delete;

  HandoverMessage message{};
  iovec vector{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Handover::kMostDescriptors * sizeof(int))> control{};
  msghdr header{};
};

cm::Mac handover_mac(const cm::JobKey& key, const HandoverHeader& header) {
  return key.begin(cm::TagUse::handover).add_bytes_of(header);
}

std::optional<std::size_t> descriptors_with(HandoverHeader::Kind kind) {
  switch (kind) {
    case HandoverHeader::Kind::ask: return 0;
    case HandoverHeader::Kind::grant: return 2;
    case HandoverHeader::Kind::offer:
    case HandoverHeader::Kind::offer_and_ask: return 3;
    default: return std::nullopt;
  }
}

// Every descriptor that arrived is owned at once, so that no bad message can leak one. Gives their
// number, which padding lets exceed the most that is kept.
std::size_t take_descriptors(msghdr& header, Handover& handover) {
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights == nullptr || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
    return 0;
  const std::size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  for (std::size_t index = 0; index < count; ++index) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights) + index * sizeof number, sizeof number);
    Descriptor descriptor(number);
    if (index < Handover::kMostDescriptors) handover.descriptors.push_back(std::move(descriptor));
  }
  return count;
}

}  // namespace

AbstractName segment_socket_name(const cm::Gid& id) {
  return {AbstractName::Kind::segment, std::bit_cast<std::array<std::uint64_t, 2>>(id)[0]};
}

Descriptor open_handover_socket() {
  return Descriptor::checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                             "creating a socket to pass shared memory");
}

HandoverSocket::HandoverSocket(Descriptor socket, const cm::JobKey* key)
    : socket_(std::move(socket)), key_(key) {
  require_own_user(socket_.get());
}

std::optional<HandoverSocket> HandoverSocket::connect(const cm::Gid& to, const cm::JobKey* key) {
  Descriptor socket = open_handover_socket();
  const int error = segment_socket_name(to).connect(socket.get());
  if (error == ECONNREFUSED) return std::nullopt;
  if (error == EAGAIN) throw NoSharedMemory(Fallback::backlog_full);
  if (error != 0) throw system_failure("connecting to the peer's Unix socket", error);
  return HandoverSocket(std::move(socket), key);
}

void HandoverSocket::send(const HandoverHeader& header,
                          std::initializer_list<int> descriptors) const {
  HandoverParcel parcel;
  parcel.message.header = header;
  if (key_ != nullptr) parcel.message.tag = handover_mac(*key_, header).finish();
  const std::size_t size = descriptors.size() * sizeof(int);
  auto* rights = new (parcel.control.data()) cmsghdr{};
  rights->cmsg_len = CMSG_LEN(size);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  if (size != 0) std::memcpy(CMSG_DATA(rights), descriptors.begin(), size);
  parcel.header.msg_controllen = size == 0 ? 0 : CMSG_SPACE(size);
  if (::syscall(SYS_sendmsg, socket_.get(), &parcel.header, MSG_NOSIGNAL) >= 0) return;
  // The peer may turn us away before the message is sent or after. Either way, no answer comes.
  if (errno == EPIPE || errno == ECONNRESET) return;
  // unix(7): a user's descriptors in flight count against the sender's RLIMIT_NOFILE.
  if (errno == ETOOMANYREFS) throw NoSharedMemory(Fallback::backlog_full);
  throw system_failure("passing shared memory to the peer", errno);
}

std::optional<Handover> HandoverSocket::receive(const cm::Gid& own_id) const {
  HandoverParcel parcel;
  const long size = [&] {
    const StdioGuard stdio;
    return ::syscall(SYS_recvmsg, socket_.get(), &parcel.header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  }();
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0 && errno != ECONNRESET) throw system_failure("receiving shared memory", errno);
  if (size <= 0)
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer closed its Unix socket without a message");

  const HandoverHeader& header = parcel.message.header;
  Handover handover{header, {}};
  const std::size_t count = take_descriptors(parcel.header, handover);
  const std::optional<std::size_t> expected = descriptors_with(header.kind);
  if (size != sizeof parcel.message || header.sender.layout_version != kLayoutVersion ||
      header.to != own_id || !expected) {
    throw Error(failure(DAT_INVALID_ADDRESS), "a message on a Unix socket is not for this adapter");
  }
  if (key_ != nullptr && !handover_mac(*key_, header).matches(parcel.message.tag)) {
    throw NoSharedMemory(Fallback::other_key);
  }
  // unix(7): descriptors beyond RLIMIT_NOFILE are closed, and the message is marked.
  if (count < *expected && (parcel.header.msg_flags & MSG_CTRUNC) != 0) {
    throw system_failure("receiving shared memory", EMFILE);
  }
  if (count != *expected) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer passed the wrong number of descriptors");
  }
  return handover;
}

}  // namespace dapple::device::soft
