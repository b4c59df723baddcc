#include "device/soft/ud/socket_reader.hpp"

namespace dapple::device::soft {

SocketReader::SocketReader(Poller& poller, udp::Socket& socket) : poller_(poller), socket_(socket) {
  poller_.watch_socket(socket_.descriptor(), *this, false);
}

SocketReader::~SocketReader() {
  poller_.forget(*this);
  poller_.unwatch_socket(socket_.descriptor(), expected_);
}

void SocketReader::expect_traffic() noexcept {
  if (!std::exchange(expected_, true)) poller_.expect_traffic();
}

void SocketReader::on_descriptor_ready() noexcept {
  expect_traffic();
  readable_ = busy_ = true;
  poller_.wake(*this);
  poller_.set_reads_socket(*this, true);
}

bool SocketReader::progress() noexcept {
  if (!socket_.has_unread()) {
    if (!readable_ && !(busy_ && poller_.tries_sockets())) return false;
    const bool found = socket_.read();
    readable_ = !socket_.drained();
    if (!found) return false;
  }
  for (unsigned count = 0; count < kDatagramsPerPoll; ++count) {
    const std::optional<udp::Datagram> datagram = socket_.next();
    if (!datagram || !deliver(*datagram)) break;
  }
  return true;
}

void SocketReader::rest() noexcept {
  busy_ = false;
  poller_.set_reads_socket(*this, false);
  socket_.settle();
}

}  // namespace dapple::device::soft
