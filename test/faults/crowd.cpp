#include "faults/crowd.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>
#include <optional>

#include "support/node.hpp"
#include "support/peer.hpp"
#include "support/process.hpp"

namespace dapple::test {
namespace {

// Connects many times, and writes to the test's memory through each connection.
void play_crowd(const Channel& test) {
  raise_descriptor_limit();
  const auto count = test.hear<int>();
  const auto contact = test.hear<Contact>();
  const auto target = test.hear<DAT_RMR_TRIPLET>();
  Node node;
  const Endpoint evds = node.dispatchers();
  const Buffer source = node.patterned(target.segment_length, 1);
  for (int i = 0; i < count; ++i) {
    const Endpoint endpoint = node.sibling(evds, rc_attributes(2));
    ok(endpoint.connect(contact));
    endpoint.expect_established();
    ok(endpoint.write(source.all(), target, 1));
    expect_success(evds.requests, 1);
  }
  test.notify();
  test.await(1h);
}
const Role kCrowd{"crowd", play_crowd};

class CrowdedAdapter {
 public:
  explicit CrowdedAdapter(CrowdSize size) {
    Node& node = pair_.left;
    const Bytes memory = node.memory(4096);
    for (int i = 0; i < size.lmrs; ++i) sinks_.push_back(node.register_memory(memory).remote(0, 8));
    for (int i = 0; i < size.evds; ++i) evds_.push_back(node.evd(DAT_EVD_SOFTWARE_FLAG, 2, cno_));
    ok(dat_rmr_create(node.pz, &rmr_));
    if (size.connections == 1) return;
    const Listener listener = node.listen();
    crowd_.emplace(kCrowd);
    crowd_->tell(size.connections - 1);
    crowd_->tell(listener.contact);
    crowd_->tell(node.buffer(8).remote());
    for (int i = 1; i < size.connections; ++i) {
      const Endpoint endpoint = node.sibling(pair_.a, rc_attributes(2));
      ok(endpoint.accept(listener.next_request()));
      endpoint.expect_established();
      // It finds no receive, and so stays outstanding.
      if (i % 2 == 0) ok(endpoint.send(near_.all(), 0));
    }
    crowd_->await();
  }

  void register_and_free() {
    DAT_LMR_HANDLE lmr = nullptr;
    ok(create_lmr(pair_.left.ia, pair_.left.pz, near_.data, near_.size, &lmr));
    ok(dat_lmr_free(lmr));
  }
  void allocate_and_free() {
    void* memory = nullptr;
    ok(dapple_mem_alloc(pair_.left.ia, 4096, &memory));
    ok(dapple_mem_free(pair_.left.ia, memory));
  }
  void bind() {
    const DAT_LMR_TRIPLET range = near_.segment(0, 8);
    DAT_RMR_CONTEXT key = 0;
    ok(dat_rmr_bind(rmr_, near_.lmr, &range, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, pair_.a.handle,
                    {}, DAT_COMPLETION_DEFAULT_FLAG, &key));
    take(pair_.a.requests);
  }
  void send() {
    ok(pair_.b.receive(far_.all(), 1));
    ok(pair_.a.send(near_.all(), 1));
    take(pair_.b.receives);
    take(pair_.a.requests);
  }
  void write() {
    ok(pair_.a.write(near_.all(), far_.remote(), 1));
    take(pair_.a.requests);
  }
  void read_to_rmr() {
    const DAT_RMR_TRIPLET source = far_.remote();
    ok(dat_ep_post_rdma_read_to_rmr(pair_.a.handle, &sinks_[next() % sinks_.size()], {}, &source,
                                    DAT_COMPLETION_DEFAULT_FLAG));
    take(pair_.a.requests);
  }
  void poll() { require(!dequeue(pair_.a.receives)); }
  void wait_for_one_evd() { trigger_and_take(evds_.back()); }
  void wait_for_each_evd() { trigger_and_take(evds_[next() % evds_.size()]); }
  // Every EVD has been reported, and still holds its event.
  void wait_in_vain() {
    for (; reported_ < evds_.size(); ++reported_) trigger(evds_[reported_]);
    DAT_EVD_HANDLE evd = nullptr;
    require(is(dat_cno_wait(cno_, 0, &evd), DAT_QUEUE_EMPTY));
  }
  void set_agent() {
    ok(dat_cno_modify_agent(cno_, {nullptr, [](void*, DAT_EVD_HANDLE) {}}));
  }

 private:
  std::size_t next() { return turn_ += 7919; }
  void trigger(DAT_EVD_HANDLE evd) const {
    Event event;
    event.event_number = DAT_SOFTWARE_EVENT;
    ok(dat_evd_post_se(evd, &event));
    DAT_EVD_HANDLE triggered = nullptr;
    ok(dat_cno_wait(cno_, timeout_of(kPatience), &triggered));
    require(triggered == evd);
  }
  void trigger_and_take(DAT_EVD_HANDLE evd) const {
    trigger(evd);
    require(dequeue(evd).has_value());
  }
  // This thread drives both ends.
  void take(DAT_EVD_HANDLE evd) const {
    const Clock::time_point deadline = Clock::now() + kPatience;
    Event event;
    while (dat_evd_dequeue(evd, &event) != DAT_SUCCESS) {
      require(!dequeue(pair_.b.requests) && Clock::now() < deadline, "no completion came");
    }
    require(event.is(DAT_RMR_BIND_COMPLETION_EVENT) || event.dto().status == DAT_DTO_SUCCESS);
  }

  Pair pair_;
  Buffer near_ = pair_.left.buffer(8);
  Buffer far_ = pair_.right.buffer(8);
  DAT_CNO_HANDLE cno_ = pair_.left.cno();
  DAT_RMR_HANDLE rmr_ = nullptr;
  std::vector<DAT_RMR_TRIPLET> sinks_;
  std::vector<DAT_EVD_HANDLE> evds_;
  std::size_t turn_ = 0;
  std::size_t reported_ = 0;
  std::optional<Peer> crowd_;
};

using Call = void (CrowdedAdapter::*)();

double thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

double time_batch(CrowdedAdapter& adapter, Call call) {
  constexpr int kCalls = 100;
  const double start = thread_nanoseconds();
  for (int i = 0; i < kCalls; ++i) (adapter.*call)();
  return (thread_nanoseconds() - start) / kCalls;
}

}  // namespace

std::vector<CallCost> compare_costs(CrowdSize size) {
  // The calls on the CNO leave it changed, so their order matters.
  const std::array<std::pair<const char*, Call>, 11> calls{{
      {"register and free", &CrowdedAdapter::register_and_free},
      {"allocate and free", &CrowdedAdapter::allocate_and_free},
      {"bind an RMR", &CrowdedAdapter::bind},
      {"send and receive", &CrowdedAdapter::send},
      {"write", &CrowdedAdapter::write},
      {"read to an RMR context", &CrowdedAdapter::read_to_rmr},
      {"poll an empty EVD", &CrowdedAdapter::poll},
      {"CNO wait, one EVD active", &CrowdedAdapter::wait_for_one_evd},
      {"CNO wait, each EVD in turn", &CrowdedAdapter::wait_for_each_evd},
      {"CNO wait, no news", &CrowdedAdapter::wait_in_vain},
      {"set a CNO's agent", &CrowdedAdapter::set_agent},
  }};
  // Connections with recent traffic are polled for some milliseconds more.
  constexpr int kLeastBatches = 20;
  constexpr auto kLeastTime = 30ms;
  CrowdedAdapter sparse({100, 1, 1});
  CrowdedAdapter crowded(size);
  std::vector<CallCost> costs;
  for (const auto& [name, call] : calls) {
    CallCost cost{name, std::numeric_limits<double>::max(), std::numeric_limits<double>::max()};
    const double end = thread_nanoseconds() + kLeastTime / 1ns;
    for (int batch = 0; batch < kLeastBatches || thread_nanoseconds() < end; ++batch) {
      cost.sparse = std::min(cost.sparse, time_batch(sparse, call));
      cost.crowded = std::min(cost.crowded, time_batch(crowded, call));
    }
    costs.push_back(cost);
  }
  return costs;
}

}  // namespace dapple::test
