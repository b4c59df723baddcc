#include "cm/rdma/open.hpp"

#include "cm/rdma/mismatch.hpp"
#include "cm/rdma/rdma_manager.hpp"

namespace dapple::cm {

std::unique_ptr<Manager> make_rdma_manager(const RdmaOptions& options, Sink& sink) {
  return std::make_unique<MismatchFinder>(options, probe_for_sockets, sink, [&](Sink& finder) {
    return std::make_unique<RdmaManager>(options, finder);
  });
}

std::unique_ptr<Manager> make_socket_manager(const Options& options, const RdmaOptions& rdma,
                                             Sink& sink) {
  // With a key, nothing goes to a peer that has not proved it, and cm=rdma is no remedy.
  if (options.job_key) return make_socket_manager(options, sink);
  return std::make_unique<MismatchFinder>(rdma, probe_for_rdma_cm, sink, [&](Sink& finder) {
    return make_socket_manager(options, finder);
  });
}

}  // namespace dapple::cm
