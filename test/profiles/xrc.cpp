// XRC, emulated over Soft-RoCE. A call that breaks a rule in xrc_rules.hpp ends the program.
//
// An XRC SRQ is a real SRQ. The first request from an XRC_SEND queue pair to each SRQ gets a lane:
// two real RC queue pairs, the far one on that SRQ, its PD and its CQ. So Soft-RoCE moves the data,
// checks keys and lengths, retries for want of a receive, and reports receives and the SRQ's limit.
// A thread for each sender plays the adapter: it finds the SRQ and carries out one request at a
// time.
//
// The far end of a lane is found in memory, so both ends of a connection must be in one process.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "profiles/driver.hpp"
#include "profiles/xrc_rules.hpp"

namespace dapple::test::profiles::xrc {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kBell = 0xbe11'be11'be11'be11;

void enforce(const char* broken_rule) {
  if (broken_rule != nullptr) crash(broken_rule);
}

template <typename Object>
Object* made(Object* object) {
  if (object == nullptr) crash("the emulation of XRC could not make an object");
  return object;
}

void done(int error) {
  if (error != 0) crash("a verb failed in the emulation of XRC");
}

struct Domain : ibv_xrcd {
  // For the real queue pairs that stand in for those of type XRC_RECV.
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  int users = 0;
};

struct Queue {
  ibv_srq* srq;
  Domain* domain;
  ibv_cq* cq;
};

struct Posted {
  ibv_send_wr request;
  std::vector<ibv_sge> segments;
  std::vector<char> inlined;
};

// An XRC queue pair. Its handle is a real one that carries no traffic.
struct End {
  ibv_qp* handle = nullptr;
  Domain* domain = nullptr;  // null in a sender
  ibv_qp_state state = IBV_QPS_RESET;
  ibv_qp_attr at_init{};
  ibv_qp_attr at_rtr{};
  ibv_qp_attr at_rts{};

  // The rest is a sender's. poll_cq adds `results` to those of the CQ. The handle is in the error
  // state, where a post completes at once: that bell raises the CQ's event, and is then dropped.
  ibv_qp_cap limits{};
  ibv_cq* lane_cq = nullptr;
  std::deque<Posted> posted;
  std::deque<std::pair<ibv_wc, std::uint32_t>> results;  // each with the slots that it frees
  std::uint32_t slots_used = 0;
  std::uint32_t unsignalled = 0;
  bool destroyed = false;
  std::thread engine;
};

struct Lane {
  const End* sender;
  const End* receiver;
  std::uint32_t queue;
  ibv_qp* near;
  ibv_qp* far;  // null once its queue or receiver is gone
};

class Xrc final : public Driver {
 public:
  int query_device(ibv_context* context, ibv_device_attr* out) override {
    const int error = Driver::query_device(context, out);
    out->device_cap_flags |= IBV_DEVICE_XRC;
    return error;
  }

  ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* request) override {
    enforce(broken_by(*request));
    return new Domain{{context}};
  }

  int close_xrcd(ibv_xrcd* xrcd) override {
    const std::lock_guard guard(mutex_);
    const std::unique_ptr<Domain> domain(static_cast<Domain*>(xrcd));
    if (domain->users != 0) crash("an XRC domain was closed while in use");
    if (domain->pd == nullptr) return 0;
    done(Driver::destroy_cq(domain->cq));
    return Driver::dealloc_pd(domain->pd);
  }

  ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* request) override {
    if (request->srq_type != IBV_SRQT_XRC) return Driver::create_srq_ex(context, request);
    enforce(broken_by(*request, context));
    ibv_srq_init_attr basic{request->srq_context, request->attr};
    ibv_srq* const srq = Driver::create_srq(request->pd, &basic);
    if (srq == nullptr) return nullptr;
    const std::lock_guard guard(mutex_);
    auto* domain = static_cast<Domain*>(request->xrcd);
    queues_[++last_number_] = {srq, domain, request->cq};
    ++domain->users;
    return srq;
  }

  int get_srq_num(ibv_srq* srq, std::uint32_t* out) override {
    const std::lock_guard guard(mutex_);
    const auto queue = find(srq);
    if (queue == queues_.end()) return EOPNOTSUPP;
    *out = queue->first;
    return 0;
  }

  int destroy_srq(ibv_srq* srq) override {
    const std::lock_guard guard(mutex_);
    if (const auto queue = find(srq); queue != queues_.end()) {
      for (Lane& lane : lanes_) {
        if (lane.queue == queue->first) close_far_end(lane);
      }
      --queue->second.domain->users;
      queues_.erase(queue);
    }
    return Driver::destroy_srq(srq);
  }

  int destroy_cq(ibv_cq* cq) override {
    const std::lock_guard guard(mutex_);
    for (const auto& [number, queue] : queues_) {
      if (queue.cq == cq) crash("the CQ of an XRC SRQ was destroyed before it");
    }
    return Driver::destroy_cq(cq);
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    if (request->qp_type == IBV_QPT_XRC_RECV) crash("XRC_RECV needs ibv_create_qp_ex");
    const std::lock_guard guard(mutex_);
    if (request->srq != nullptr && find(request->srq) != queues_.end()) {
      crash("an XRC SRQ belongs to no queue pair");
    }
    if (request->qp_type != IBV_QPT_XRC_SEND) return Driver::create_qp(pd, request);
    enforce(broken_by_sender(*request));
    ibv_qp_init_attr real = *request;
    real.qp_type = IBV_QPT_RC;
    real.recv_cq = real.send_cq;
    ibv_qp* const handle = Driver::create_qp(pd, &real);
    if (handle == nullptr) return nullptr;
    End& sender = ends_[handle->qp_num];
    sender.handle = handle;
    sender.limits = request->cap;
    sender.lane_cq = made(Driver::create_cq(pd->context, 4, nullptr, nullptr, 0));
    sender.engine = std::thread([this, &sender] { run(sender); });
    return handle;
  }

  ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* request) override {
    if (request->qp_type != IBV_QPT_XRC_RECV) return Driver::create_qp_ex(context, request);
    enforce(broken_by_receiver(*request, context));
    const std::lock_guard guard(mutex_);
    auto* domain = static_cast<Domain*>(request->xrcd);
    if (domain->pd == nullptr) {
      domain->pd = made(Driver::alloc_pd(context));
      domain->cq = made(Driver::create_cq(context, 1, nullptr, nullptr, 0));
    }
    ibv_qp* const handle = create_real(domain->pd, domain->cq, nullptr, request->qp_context, {});
    End& receiver = ends_[handle->qp_num];
    receiver.handle = handle;
    receiver.domain = domain;
    ++domain->users;
    return handle;
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override {
    const std::lock_guard guard(mutex_);
    End* const end = find(qp);
    if (end == nullptr) return Driver::modify_qp(qp, change, mask);
    const bool sender = end->domain == nullptr;
    enforce(broken_by_change(sender, end->state, change->qp_state, mask));
    if (change->qp_state == IBV_QPS_ERR) {
      fail(*end);
      return 0;
    }
    end->state = change->qp_state;
    (end->state == IBV_QPS_INIT  ? end->at_init
     : end->state == IBV_QPS_RTR ? end->at_rtr
                                 : end->at_rts) = *change;
    if (sender && end->state == IBV_QPS_INIT) {
      done(Driver::modify_qp(qp, change, mask));
      stop(qp);
    }
    return 0;
  }

  int query_qp(ibv_qp* qp, ibv_qp_attr* out, int mask, ibv_qp_init_attr* initial) override {
    const std::lock_guard guard(mutex_);
    const int error = Driver::query_qp(qp, out, mask, initial);
    if (const End* end = find(qp)) out->qp_state = end->state;
    return error;
  }

  int destroy_qp(ibv_qp* qp) override {
    std::unique_lock guard(mutex_);
    if (End* const end = find(qp)) {
      end->destroyed = true;
      changed_.notify_all();
      guard.unlock();
      if (end->engine.joinable()) end->engine.join();
      guard.lock();
      for (Lane& lane : lanes_) {
        if (lane.receiver == end) close_far_end(lane);
        if (lane.sender == end) done(Driver::destroy_qp(std::exchange(lane.near, nullptr)));
        if (lane.sender == end) lane.sender = nullptr;
      }
      lanes_.remove_if(
          [](const Lane& lane) { return lane.near == nullptr && lane.far == nullptr; });
      if (end->domain != nullptr) --end->domain->users;
      if (end->lane_cq != nullptr) done(Driver::destroy_cq(end->lane_cq));
      ends_.erase(qp->qp_num);
    }
    guard.unlock();
    return Driver::destroy_qp(qp);
  }

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    const std::lock_guard guard(mutex_);
    if (find(qp) != nullptr) crash("an XRC queue pair takes no receives");
    return Driver::post_recv(qp, request);
  }

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    const std::lock_guard guard(mutex_);
    End* const sender = find(qp);
    if (sender == nullptr) return Driver::post_send(qp, request);
    if (sender->domain != nullptr) crash("an XRC_RECV queue pair takes no requests");
    if (sender->state < IBV_QPS_RTS) crash("a request was posted before RTS");
    enforce(broken_by(request, sender->limits));
    if (sender->slots_used == sender->limits.max_send_wr) return ENOMEM;
    ++sender->slots_used;
    Posted& posted = sender->posted.emplace_back();
    posted.request = request;
    posted.segments.assign(request.sg_list, request.sg_list + request.num_sge);
    if ((request.send_flags & IBV_SEND_INLINE) != 0) copy_inline(posted);
    changed_.notify_all();
    return 0;
  }

  int poll_cq(ibv_cq* cq, int room, ibv_wc* out) override {
    Guard guard(mutex_);
    int count = 0;
    while (count < room) {
      const int found = Driver::poll_cq(cq, 1, &out[count]);
      if (found < 0) return found;
      if (found == 0) break;
      if (out[count].wr_id != kBell) trace_to_receiver(guard, out[count++]);
    }
    for (auto& [number, end] : ends_) {
      for (; end.handle->send_cq == cq && !end.results.empty() && count < room; ++count) {
        out[count] = end.results.front().first;
        end.slots_used -= end.results.front().second;
        end.results.pop_front();
      }
    }
    return count;
  }

  // Lanes have no owner, and the program must not hear of them.
  int get_async_event(ibv_context* context, ibv_async_event* out) override {
    for (;;) {
      if (const int error = Driver::get_async_event(context, out)) return error;
      const bool of_queue_pair = out->event_type == IBV_EVENT_QP_LAST_WQE_REACHED ||
                                 out->event_type == IBV_EVENT_QP_FATAL ||
                                 out->event_type == IBV_EVENT_QP_REQ_ERR ||
                                 out->event_type == IBV_EVENT_QP_ACCESS_ERR;
      if (!of_queue_pair || out->element.qp->qp_context != nullptr) return 0;
      ibv_ack_async_event(out);
    }
  }

 private:
  using Guard = std::unique_lock<std::mutex>;

  std::map<std::uint32_t, Queue>::iterator find(const ibv_srq* srq) {
    return std::find_if(queues_.begin(), queues_.end(),
                        [srq](const auto& entry) { return entry.second.srq == srq; });
  }
  End* find(const ibv_qp* qp) {
    const auto found = ends_.find(qp->qp_num);
    return found == ends_.end() ? nullptr : &found->second;
  }

  static void copy_inline(Posted& posted) {
    for (const ibv_sge& segment : posted.segments) {
      const auto* bytes = reinterpret_cast<const char*>(segment.addr);
      posted.inlined.insert(posted.inlined.end(), bytes, bytes + segment.length);
    }
    posted.segments = {{reinterpret_cast<std::uintptr_t>(posted.inlined.data()),
                        static_cast<std::uint32_t>(posted.inlined.size()), 0}};
  }

  ibv_qp* create_real(ibv_pd* pd, ibv_cq* cq, ibv_srq* srq, void* owner, ibv_qp_cap limits) {
    limits.max_send_wr = 1;
    ibv_qp_init_attr request{owner, cq, cq, srq, limits, IBV_QPT_RC, 1};
    return made(Driver::create_qp(pd, &request));
  }
  void stop(ibv_qp* qp) {
    ibv_qp_attr change{};
    change.qp_state = IBV_QPS_ERR;
    done(Driver::modify_qp(qp, &change, IBV_QP_STATE));
  }

  // What XRC shares out between its two types, RC needs at each end.
  void connect(ibv_qp* qp, const End& own, const ibv_qp* peer, const End& sender,
               const End& receiver) {
    ibv_qp_attr change = own.at_init;
    done(Driver::modify_qp(qp, &change,
                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    change = own.at_rtr;
    change.dest_qp_num = peer->qp_num;
    change.rq_psn = receiver.at_rtr.rq_psn;
    change.max_dest_rd_atomic = receiver.at_rtr.max_dest_rd_atomic;
    change.min_rnr_timer = receiver.at_rtr.min_rnr_timer;
    done(Driver::modify_qp(qp, &change,
                           IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                               IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    change = sender.at_rts;
    done(Driver::modify_qp(qp, &change,
                           IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                               IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
  }

  Lane& lane_to(const End& sender, const End& receiver, std::uint32_t number) {
    for (Lane& lane : lanes_) {
      if (lane.sender == &sender && lane.queue == number) return lane;
    }
    const Queue& queue = queues_.at(number);
    ibv_qp* const near =
        create_real(sender.handle->pd, sender.lane_cq, nullptr, nullptr, sender.limits);
    ibv_qp* const far = create_real(queue.srq->pd, queue.cq, queue.srq, nullptr, {});
    connect(far, receiver, near, sender, receiver);
    connect(near, sender, far, sender, receiver);
    receivers_of_lanes_[far->qp_num] = receiver.handle->qp_num;
    return lanes_.emplace_back(Lane{&sender, &receiver, number, near, far});
  }

  // Gives a lane's receive the number of its XRC_RECV queue pair.
  void trace_to_receiver(Guard& guard, ibv_wc& result) {
    const auto lane = receivers_of_lanes_.find(result.qp_num);
    if (lane == receivers_of_lanes_.end()) return;
    result.qp_num = lane->second;
    if (result.status == IBV_WC_SUCCESS) return;
    // An adapter has told the sender of a failure before the receiving program can act on it.
    changed_.wait_for(guard, 10s, [&] {
      return std::none_of(ends_.begin(), ends_.end(), [&](const auto& entry) {
        const End& end = entry.second;
        return end.at_rtr.dest_qp_num == result.qp_num && end.state != IBV_QPS_ERR;
      });
    });
  }

  void close_far_end(Lane& lane) {
    if (lane.far != nullptr) done(Driver::destroy_qp(std::exchange(lane.far, nullptr)));
    lane.receiver = nullptr;
  }

  // As after any fault of a responder, `cause` comes before the last receive is given back.
  void fail(End& end, std::optional<ibv_event_type> cause = std::nullopt) {
    if (std::exchange(end.state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
    changed_.notify_all();
    for (Lane& lane : lanes_) {
      if (lane.sender == &end) stop(lane.near);
      if (lane.receiver == &end) close_far_end(lane);
    }
    if (end.domain == nullptr) return;
    ibv_async_event event{};
    event.element.qp = end.handle;
    for (const auto type : {cause, std::optional(IBV_EVENT_QP_LAST_WQE_REACHED)}) {
      if (!type) continue;
      event.event_type = *type;
      raise_event(*end.handle->context, event);
    }
  }

  // Null if the sender's packets would go unanswered.
  End* receiver_of(const End& sender) {
    const auto found = ends_.find(sender.at_rtr.dest_qp_num);
    if (found == ends_.end()) return nullptr;
    End& receiver = found->second;
    if (receiver.domain == nullptr) crash("an XRC_SEND queue pair is connected to another");
    if (receiver.state != IBV_QPS_RTR && receiver.state != IBV_QPS_RTS) return nullptr;
    if (receiver.at_rtr.dest_qp_num != sender.handle->qp_num ||
        receiver.at_rtr.rq_psn != sender.at_rts.sq_psn) {
      crash("an XRC_RECV queue pair expects another sender, or another PSN");
    }
    return &receiver;
  }

  ibv_wc carry_out(Guard& guard, End& sender, Posted& posted) {
    const auto failure = [](ibv_wc_status status) {
      ibv_wc result{};
      result.status = status;
      return result;
    };
    ibv_send_wr request = posted.request;
    request.sg_list = posted.segments.data();
    request.num_sge = static_cast<int>(posted.segments.size());
    const std::uint32_t number = request.qp_type.xrc.remote_srqn;
    constexpr auto kRetryTime = 30s;
    auto answered_at = std::chrono::steady_clock::now();
    ibv_wc result{};
    for (bool sent = false;; changed_.wait_for(guard, 500us)) {
      // A completion is taken first: what has happened since cannot undo it.
      if (sent && Driver::poll_cq(sender.lane_cq, 1, &result) == 1) break;
      if (sender.state == IBV_QPS_ERR || sender.destroyed) {
        if (sent && !sender.destroyed) continue;
        return failure(IBV_WC_WR_FLUSH_ERR);
      }
      End* const receiver = receiver_of(sender);
      if (receiver == nullptr) {
        if (std::chrono::steady_clock::now() - answered_at < kRetryTime) continue;
        return failure(IBV_WC_RETRY_EXC_ERR);
      }
      answered_at = std::chrono::steady_clock::now();
      const auto queue = queues_.find(number);
      if (queue == queues_.end() || queue->second.domain != receiver->domain) {
        fail(*receiver, IBV_EVENT_QP_REQ_ERR);
        return failure(IBV_WC_REM_INV_REQ_ERR);
      }
      if (!std::exchange(sent, true)) {
        done(Driver::post_send(lane_to(sender, *receiver, number).near, request));
      }
    }
    End* const receiver = receiver_of(sender);
    if (receiver != nullptr && result.status == IBV_WC_REM_ACCESS_ERR) {
      fail(*receiver, IBV_EVENT_QP_ACCESS_ERR);
    }
    return result;
  }

  void run(End& sender) {
    Guard guard(mutex_);
    for (;;) {
      changed_.wait(guard, [&] { return sender.destroyed || !sender.posted.empty(); });
      if (sender.destroyed) return;
      Posted& posted = sender.posted.front();
      ibv_wc result = carry_out(guard, sender, posted);
      if (sender.destroyed) return;
      result.wr_id = posted.request.wr_id;
      result.qp_num = sender.handle->qp_num;
      const bool signalled = (posted.request.send_flags & IBV_SEND_SIGNALED) != 0;
      sender.posted.pop_front();
      ++sender.unsignalled;
      if (result.status != IBV_WC_SUCCESS) {
        fail(sender);
      } else if (!signalled) {
        continue;
      }
      sender.results.emplace_back(result, std::exchange(sender.unsignalled, 0));
      ibv_send_wr bell{};
      bell.wr_id = kBell;
      bell.opcode = IBV_WR_SEND;
      bell.send_flags = IBV_SEND_SIGNALED;
      // If there is no room, another bell is about to ring.
      Driver::post_send(sender.handle, bell);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint32_t last_number_ = 0x40;
  std::map<std::uint32_t, Queue> queues_;  // by number
  std::map<std::uint32_t, End> ends_;      // by QP number
  std::list<Lane> lanes_;
  // By QP number. It is never cleared, since completions outlive their queue pair, and Soft-RoCE
  // gives numbers out in a circle of a million.
  std::map<std::uint32_t, std::uint32_t> receivers_of_lanes_;
};

const Profile kXrc("xrc", Over::rxe, make<Xrc>);

}  // namespace
}  // namespace dapple::test::profiles::xrc
