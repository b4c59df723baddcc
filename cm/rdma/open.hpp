// The managers of an RDMA device. Each, when a connect finds nobody, asks whether the peer listens
// for the other, and says so.
#pragma once

#include <string>

#include "cm/manager.hpp"

namespace dapple::cm {

struct RdmaOptions {
  Address local_address;
  std::string device;
  std::uint8_t port = 1;
  bool iwarp = false;
  std::uint8_t ack_retry = 7;
  std::uint8_t rnr_retry = 7;
  std::uint8_t type_of_service = 0;
  // Gives the cause of a failure, or nothing. Any thread may call it, any number of times.
  std::string (*load_librdmacm)() = nullptr;
};

// Speaks libdaplofa's protocol, for RC alone. Throws Error if rdma_cm is missing, or if the address
// is not the port's.
std::unique_ptr<Manager> make_rdma_manager(const RdmaOptions& options, Sink& sink);

std::unique_ptr<Manager> make_socket_manager(const Options& options, const RdmaOptions& rdma,
                                             Sink& sink);

}  // namespace dapple::cm
