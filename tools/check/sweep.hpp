// Tries one operation at every size and number of segments where a device may change its path, and
// compares every byte that it should change, and the bytes around those.
#pragma once

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "check/session.hpp"

namespace dapple::tool::selftest {

// The most transfers that are in flight at once.
inline constexpr std::uint32_t kBatchSize = 16;

enum class Flow : std::uint8_t { send, write, read };

// One transfer, as its initiator posts it.
struct Post {
  DAT_COUNT count;
  DAT_LMR_TRIPLET* segments;
  std::uint32_t size;
  DAT_RMR_TRIPLET remote;  // of a write or read
  DAT_UINT32 immediate;
  DAT_DTO_COOKIE cookie;
  bool last;  // of its batch
};

// Which of the initiator's posts give an event.
enum class Events : std::uint8_t { all, last, none };

struct Sweep {
  Flow flow = Flow::send;
  std::function<DAT_RETURN(const Post&)> post{};
  std::uint32_t largest = std::numeric_limits<std::uint32_t>::max();
  bool one_segment = false;
  bool immediate = false;
  Events events = Events::all;
  // The key to the target's memory, if it is not that of the region.
  std::optional<DAT_RMR_CONTEXT> key{};
  // Where receives go and complete, if not at the endpoint.
  DAT_SRQ_HANDLE shared_queue = nullptr;
  DAT_EVD_HANDLE receive_evd = nullptr;
  // Sees each successful receive.
  std::function<void(const DAT_EVENT&)> on_receive{};
};

using Srq = std::unique_ptr<void, detail::FreeWith<dat_srq_free>>;

struct RigOptions {
  bool datagram = false;
  bool shared = false;
  Memory memory = Memory::heap;
  DAT_HANDLE xrc_domain = nullptr;
};

// One side's memory, and its endpoint, which is connected to the peer's.
class Rig {
 public:
  explicit Rig(Session& session, const RigOptions& options = {});

  [[nodiscard]] DAT_EP_HANDLE ep() const { return endpoint_.handle(); }
  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] DAT_SRQ_HANDLE shared_queue() const { return shared_queue_.get(); }
  // The first holds a pattern, and the second is where data lands.
  [[nodiscard]] const Region& source() const { return source_; }
  [[nodiscard]] const Region& sink() const { return sink_; }

  // Both sides call it. When it returns, both have finished with the transfers.
  void run(const Sweep& sweep);
  // Sweeps of dapple_inject, without and with immediate data. `peer` is null on RC.
  void run_injects(const DAT_IB_ADDR_HANDLE* peer);
  // The next event, which must be the success of the transfer with this cookie.
  DAT_EVENT expect_success(std::uint64_t number, const std::string& subject,
                           DAT_EVD_HANDLE evd = nullptr);

 private:
  struct Transfer;
  using Batch = std::vector<Transfer>;

  [[nodiscard]] std::vector<Batch> plan(const Sweep& sweep) const;
  void initiate(const Sweep& sweep, const Batch& batch, DAT_RMR_TRIPLET target);
  void post_receives(const Sweep& sweep, const Batch& batch);
  void take_receives(const Sweep& sweep, const Batch& batch);
  void compare(const Transfer& transfer) const;

  Session& session_;
  std::uint32_t header_;  // the bytes before a payload
  Region source_;
  Region sink_;
  Srq shared_queue_;
  Endpoint endpoint_;
};

// Tells the initiator where the target's memory is.
DAT_RMR_TRIPLET share(Session& session, const Region& region, DAT_RMR_CONTEXT key);

// The immediate data in a receive's event.
inline DAT_UINT32 immediate_of(const DAT_EVENT& event) {
  return detail::extension_of(event).val.immed.data;
}

}  // namespace dapple::tool::selftest
