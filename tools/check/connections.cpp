// The checks of reliable connections.
#include <dapple/xrc.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "check/checks.hpp"
#include "check/sweep.hpp"
#include "cli/text.hpp"

namespace dapple::tool::selftest {
namespace {

constexpr DAT_COMPLETION_FLAGS kPlain = DAT_COMPLETION_DEFAULT_FLAG;

using Rmr = std::unique_ptr<void, detail::FreeWith<dat_rmr_free>>;

Sweep sends(const Rig& rig) {
  return {.post = [&rig](const Post& post) {
    return dat_ep_post_send(rig.ep(), post.count, post.segments, post.cookie, kPlain);
  }};
}

Sweep writes(const Rig& rig) {
  return {.flow = Flow::write, .post = [&rig](const Post& post) {
            return dat_ep_post_rdma_write(rig.ep(), post.count, post.segments, post.cookie,
                                          &post.remote, kPlain);
          }};
}

Sweep reads(const Rig& rig) {
  return {.flow = Flow::read, .post = [&rig](const Post& post) {
            return dat_ep_post_rdma_read(rig.ep(), post.count, post.segments, post.cookie,
                                         &post.remote, kPlain);
          }};
}

void check_send(Session& session) {
  Rig rig(session);
  Sweep sweep = sends(rig);
  sweep.one_segment = true;
  rig.run(sweep);
}

void check_gathered_send(Session& session) {
  Rig rig(session);
  rig.run(sends(rig));
}

void check_suppressed_send(Session& session) {
  Rig rig(session);
  rig.run({.post =
               [&](const Post& post) {
                 return dat_ep_post_send(rig.ep(), post.count, post.segments, post.cookie,
                                         post.last ? kPlain : DAT_COMPLETION_SUPPRESS_FLAG);
               },
           .largest = 4096,
           .events = Events::last});
}

// Short sends and writes need no region. These come from a copy, which is spoilt after the post.
void check_inline(Session& session) {
  Rig rig(session);
  for (Sweep sweep : {sends(rig), writes(rig)}) {
    sweep.largest = session.terms().inject_size;
    sweep.post = [usual = sweep.post](const Post& post) {
      std::vector<std::byte> copy(post.size);
      std::byte* next = copy.data();
      for (DAT_LMR_TRIPLET& segment : std::span(post.segments, std::size_t(post.count))) {
        std::memcpy(next, reinterpret_cast<void*>(segment.virtual_address), segment.segment_length);
        segment = {reinterpret_cast<std::uintptr_t>(next), segment.segment_length, 0};
        next += segment.segment_length;
      }
      const DAT_RETURN status = usual(post);
      if (!copy.empty()) explicit_bzero(copy.data(), copy.size());
      return status;
    };
    rig.run(sweep);
  }
}

void check_inject(Session& session) {
  Rig rig(session);
  rig.run_injects(nullptr);
}

void check_send_immediate(Session& session) {
  Rig rig(session);
  rig.run({.post =
               [&](const Post& post) {
                 return dapple_post_send_immed(rig.ep(), post.count, post.segments, nullptr,
                                               post.cookie, post.immediate, kPlain);
               },
           .immediate = true});
}

void check_write(Session& session) {
  Rig rig(session);
  rig.run(writes(rig));
}

void check_write_immediate(Session& session) {
  Rig rig(session);
  rig.run({.flow = Flow::write,
           .post =
               [&](const Post& post) {
                 return dat_ib_post_rdma_write_immed(rig.ep(), post.count, post.segments,
                                                     post.cookie, &post.remote, post.immediate,
                                                     kPlain);
               },
           .immediate = true});
}

void check_read(Session& session) {
  Rig rig(session);
  rig.run(reads(rig));
}

void check_shared_queue(Session& session) {
  Rig rig(session, {.shared = true});
  rig.run(sends(rig));
}

// One connection feeds two queues, the second with immediate data.
void check_xrc(Session& session) {
  struct Queue {
    detail::Evd evd;
    Srq srq;
    DAT_UINT32 number = 0;
  };
  DAPPLE_XRC_DOMAIN_HANDLE made = nullptr;
  check(dapple_xrc_domain_create(session.adapter().pz(), &made), "create an XRC domain");
  const std::unique_ptr<void, DAT_RETURN (*)(DAT_HANDLE)> domain(made, dapple_xrc_domain_free);
  const DAT_SRQ_ATTR attributes{kBatchSize, static_cast<DAT_COUNT>(session.terms().segments), 0};
  std::array<Queue, 2> queues;
  for (Queue& queue : queues) {
    queue.evd = session.adapter().create_evd(kBatchSize, DAT_EVD_DTO_FLAG);
    DAT_SRQ_HANDLE srq = nullptr;
    check(dapple_xrc_srq_create(made, queue.evd.get(), &attributes, &srq, &queue.number),
          "create an XRC queue");
    queue.srq.reset(srq);
  }
  Rig rig(session, {.xrc_domain = made});
  for (const Queue& queue : queues) {
    const bool immediate = &queue == &queues.back();
    const auto number = static_cast<DAT_UINT32>(number_field(
        session.meet({{"queue", queue.number}}), "queue", 0, DAPPLE_XRC_MAX_SRQ_NUMBER));
    const auto send = [&](const Post& post) {
      return dapple_xrc_post_send(rig.ep(), number, post.count, post.segments, post.cookie,
                                  immediate ? &post.immediate : nullptr, kPlain);
    };
    rig.run({.post = send,
             .immediate = immediate,
             .shared_queue = queue.srq.get(),
             .receive_evd = queue.evd.get()});
  }
}

void check_allocator(Session& session) {
  Rig rig(session, {.memory = Memory::provider});
  for (Sweep sweep : {sends(rig), writes(rig), reads(rig)}) {
    sweep.one_segment = true;
    rig.run(sweep);
  }
}

// Works on the middle one of three words. The operands carry across every byte, so a wrong byte
// order shows.
void check_atomic(Session& session, bool swaps) {
  constexpr std::uint64_t kFirst = 0x01ff'02fe'03fd'04fc;
  constexpr std::uint64_t kStep = 0x1234'5678'9abc'def1;
  constexpr std::uint64_t kRounds = 32;
  const Region words(session.adapter(), 3 * sizeof kFirst,
                     DAT_MEM_PRIV_REMOTE_WRITE_FLAG | unsigned{DAT_IB_MEM_PRIV_REMOTE_ATOMIC},
                     Memory::heap);
  const auto require_words = [&](std::uint64_t middle, const char* subject) {
    std::array<std::uint64_t, 3> found{};
    std::memcpy(found.data(), words.bytes().data(), sizeof found);
    if (found[0] != 0 || found[2] != 0) throw std::runtime_error("a neighbouring word changed");
    if (found[1] == middle) return;
    throw std::runtime_error(concat(subject, " is 0x", std::hex, found[1], ", not 0x", middle));
  };
  if (!session.initiates()) std::memcpy(&words.bytes()[sizeof kFirst], &kFirst, sizeof kFirst);
  Rig rig(session);
  DAT_RMR_TRIPLET target = share(session, words, words.remote_key());
  target = {target.virtual_address + sizeof kFirst, sizeof kFirst, target.rmr_context};
  DAT_LMR_TRIPLET result = words.segment(sizeof kFirst, sizeof kFirst);
  std::uint64_t value = kFirst;
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    // Every other swap is given the wrong value to compare with, and must change nothing.
    const bool misses = swaps && round % 2 == 0;
    if (session.initiates()) {
      check(swaps ? dat_ib_post_cmp_and_swap(rig.ep(), misses ? ~value : value, value + kStep,
                                             &result, cookie(round), &target, kPlain)
                  : dat_ib_post_fetch_and_add(rig.ep(), kStep, &result, cookie(round), &target,
                                              kPlain),
            "post an atomic operation");
      rig.expect_success(round, "an atomic operation");
      require_words(value, "the old value");
    }
    if (!misses) value += kStep;
    ++session.tally.transfers;
    session.tally.bytes += sizeof value;
  }
  session.meet();
  if (!session.initiates()) require_words(value, "the word");
  session.meet();
}

// At the target, a window on all of one region but its last byte. At the initiator, nothing.
class Window {
 public:
  Window(Session& session, const Rig& rig, const Region& region, bool for_endpoint) {
    if (session.initiates()) return;
    DAT_RMR_HANDLE rmr = nullptr;
    DAT_PZ_HANDLE zone = session.adapter().pz();
    check(for_endpoint ? dat_rmr_create_for_ep(zone, &rmr) : dat_rmr_create(zone, &rmr),
          "create an RMR");
    rmr_.reset(rmr);
    const DAT_LMR_TRIPLET range = region.segment(0, region.bytes().size() - 1);
    check(dat_rmr_bind(rmr, region.lmr(), &range, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, rig.ep(),
                       cookie(0), kPlain, &key_),
          "bind an RMR");
    const DAT_EVENT event = session.next_event(rig.endpoint().completions(), "a bind");
    if (event.event_number != DAT_RMR_BIND_COMPLETION_EVENT ||
        event.event_data.rmr_completion_event_data.status != DAT_RMR_BIND_SUCCESS) {
      throw std::runtime_error("the bind of an RMR failed");
    }
  }

  [[nodiscard]] DAT_RMR_CONTEXT key() const { return key_; }

 private:
  Rmr rmr_;
  DAT_RMR_CONTEXT key_ = 0;
};

// A write to this byte of the sink must fail, and change nothing. That ends the connection.
void expect_refusal(Session& session, const Rig& rig, const DAT_RMR_TRIPLET& sink,
                    std::size_t offset, const std::string& subject) {
  std::byte& victim = rig.sink().bytes()[offset];
  victim = std::byte{0};
  session.meet();
  if (session.initiates()) {
    DAT_LMR_TRIPLET source = rig.source().segment(0, 1);
    const DAT_RMR_TRIPLET target{sink.virtual_address + offset, 1, sink.rmr_context};
    check(dat_ep_post_rdma_write(rig.ep(), 1, &source, cookie(0), &target, kPlain), "post a write");
    const DAT_EVENT event = session.next_event(rig.endpoint().completions(), subject);
    if (event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS) {
      throw std::runtime_error(subject + " succeeded");
    }
  }
  session.meet();
  if (victim != std::byte{0}) throw std::runtime_error(subject + " changed the memory");
  session.meet();
}

void check_rmr(Session& session) {
  Rig rig(session);
  const Window readable(session, rig, rig.source(), false);
  const Window writable(session, rig, rig.sink(), false);
  for (Sweep sweep : {reads(rig), writes(rig)}) {
    sweep.key = (sweep.flow == Flow::read ? readable : writable).key();
    sweep.one_segment = true;
    rig.run(sweep);
  }
  expect_refusal(session, rig, share(session, rig.sink(), writable.key()),
                 rig.sink().bytes().size() - 1, "a write past the end of an RMR");
}

void check_invalidate(Session& session) {
  Rig rig(session);
  const Window window(session, rig, rig.sink(), true);
  Sweep sweep = writes(rig);
  sweep.key = window.key();
  sweep.largest = 64;
  rig.run(sweep);

  if (!session.initiates()) {
    check(dat_ep_post_recv(rig.ep(), 0, nullptr, cookie(0), kPlain), "post a receive");
  }
  const DAT_RMR_TRIPLET sink = share(session, rig.sink(), window.key());
  if (session.initiates()) {
    check(dat_ep_post_send_with_invalidate(rig.ep(), 0, nullptr, cookie(0), kPlain, DAT_TRUE,
                                           sink.rmr_context),
          "post a send with invalidate");
  }
  const DAT_DTO_COMPLETION_EVENT_DATA completion =
      rig.expect_success(0, "a send with invalidate").event_data.dto_completion_event_data;
  if (!session.initiates() && (completion.operation != DAT_DTO_RECEIVE_WITH_INVALIDATE ||
                               completion.rmr_context != window.key())) {
    throw std::runtime_error("the receive does not name the key that was invalidated");
  }
  expect_refusal(session, rig, sink, 0, "a write with an invalidated key");
}

}  // namespace

bool is_promised(const Device& adapter, const std::string& need) {
  if (need == "srq_supported") return adapter.has_srq();
  // Stock reports windows that it cannot make.
  if (need == "max_rmrs") return adapter.limits().max_rmrs > 0 && provider_of(adapter) == "Dapple";
  return adapter.announces(need);
}

std::vector<Check> connected_checks() {
  return {{"send", {}, check_send},
          {"gathered-send", {}, check_gathered_send},
          {"suppressed-send", {}, check_suppressed_send},
          {"inline", {DAPPLE_ATTR_INJECT}, check_inline},
          {"inject", {DAPPLE_ATTR_INJECT}, check_inject},
          {"send-immediate", {DAPPLE_ATTR_SEND_IMMED}, check_send_immediate},
          {"write", {}, check_write},
          {"write-immediate", {DAT_IB_ATTR_IMMED_DATA}, check_write_immediate},
          {"read", {"DAT_IB_RDMA_READ"}, check_read},
          {"fetch-and-add",
           {DAT_IB_ATTR_FETCH_AND_ADD},
           [](Session& session) { check_atomic(session, false); }},
          {"compare-and-swap",
           {DAT_IB_ATTR_CMP_AND_SWAP},
           [](Session& session) { check_atomic(session, true); }},
          {"rmr", {"max_rmrs"}, check_rmr},
          {"invalidate", {"max_rmrs"}, check_invalidate},
          {"srq", {"srq_supported"}, check_shared_queue},
          {"xrc", {DAPPLE_ATTR_XRC}, check_xrc},
          {"allocator", {DAPPLE_ATTR_ALLOCATOR}, check_allocator}};
}

}  // namespace dapple::tool::selftest
