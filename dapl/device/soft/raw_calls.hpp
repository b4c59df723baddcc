// The data path's system calls. The C library's versions are cancellation points, which must not
// fire under a lock, and which cost two atomic operations each.
#pragma once

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace dapple::device::soft::raw {

inline ssize_t read(int descriptor, void* data, std::size_t size) {
  return ::syscall(SYS_read, descriptor, data, size);
}

inline void ring(int pipe) { ::syscall(SYS_write, pipe, "", std::size_t{1}); }

inline ssize_t receive(int socket, void* data, std::size_t size, int flags = 0) {
  return ::syscall(SYS_recvfrom, socket, data, size, flags | MSG_DONTWAIT, nullptr, nullptr);
}

inline ssize_t receive(int socket, msghdr& message) {
  if (message.msg_iovlen == 1) {
    return receive(socket, message.msg_iov->iov_base, message.msg_iov->iov_len);
  }
  return ::syscall(SYS_recvmsg, socket, &message, MSG_DONTWAIT);
}

inline long receive_many(int socket, mmsghdr* messages, std::size_t capacity) {
  return ::syscall(SYS_recvmmsg, socket, messages, capacity, MSG_DONTWAIT, nullptr);
}

inline ssize_t send(int socket, const msghdr& message, int flags = 0) {
  flags |= MSG_DONTWAIT | MSG_NOSIGNAL;
  if (message.msg_iovlen == 1) {
    return ::syscall(SYS_sendto, socket, message.msg_iov->iov_base, message.msg_iov->iov_len, flags,
                     message.msg_name, message.msg_namelen);
  }
  return ::syscall(SYS_sendmsg, socket, &message, flags);
}

inline long ready_events(int epoll, epoll_event* events, std::size_t capacity) {
  return ::syscall(SYS_epoll_pwait, epoll, events, capacity, 0, nullptr, std::size_t{0});
}

}  // namespace dapple::device::soft::raw
