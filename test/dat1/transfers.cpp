// DAT 1.2's data path, with itself and with a DAT 2.0 peer.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <future>
#include <string>

#include "consumer.hpp"
#include "dat2_peer.hpp"
#include "support/process.hpp"
#include "support/skips.hpp"

namespace {
// Who has called malloc on this thread, as far as there is room.
thread_local std::array<void*, 4096> allocators;
thread_local std::size_t allocations = 0;
}  // namespace

// Our libraries allocate only with malloc.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* malloc(std::size_t size) noexcept {
  if (allocations < allocators.size()) allocators[allocations++] = __builtin_return_address(0);
  return __libc_malloc(size);
}
#endif

namespace dapple::test::dat1 {
namespace {

constexpr auto kDefault = DAT_COMPLETION_DEFAULT_FLAG;

// The provider allocates as its queues grow, and on iWARP for a request that has to wait.
template <typename Work>
std::ptrdiff_t allocations_outside_provider(Work work) {
  allocations = 0;
  work();
  const std::size_t count = allocations;
  BOOST_REQUIRE_LT(count, allocators.size());
  return std::count_if(allocators.begin(), allocators.begin() + count, [](void* caller) {
    Dl_info library{};
    return dladdr(caller, &library) == 0 ||
           std::strstr(library.dli_fname, "libdapple.so") == nullptr;
  });
}

// With no test macro, since those allocate.
bool polls_success(DAT_EVD_HANDLE evd) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(kPatience);
  DAT_EVENT event{};
  while (dat_evd_dequeue(evd, &event) != DAT_SUCCESS) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS;
}

// The other half of run_dat2_peer.
void talk_to_dat2_peer(Consumer& consumer) {
  const Endpoint first = consumer.endpoint();
  const Endpoint second = consumer.endpoint();
  const Region& message = consumer.region(kPeerMessageSize, 5);
  const Region& echo = consumer.region(kPeerMessageSize);
  const Region& read_back = consumer.region(kPeerMessageSize);
  DAT_LMR_TRIPLET segment = echo.all();
  MUST(dat_ep_post_recv(first.handle, 1, &segment, cookie(1), kDefault));

  DAT_CR_HANDLE request = consumer.next_request();
  DAT_CR_PARAM asked{};
  MUST(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  PeerOffer offer{};
  BOOST_REQUIRE_EQUAL(asked.private_data_size, sizeof offer);
  std::memcpy(&offer, asked.private_data, sizeof offer);
  MUST(dat_cr_accept(request, first.handle, 0, nullptr));
  expect_event(first.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
  consumer.connect(second, offer.qualifier);
  const auto accepted = expect_event(second.connection, DAT_CONNECTION_EVENT_ESTABLISHED)
                            .event_data.connect_event_data;
  BOOST_CHECK_EQUAL(
      std::string(static_cast<char*>(accepted.private_data), accepted.private_data_size),
      "from 2.0");

  const DAT_RMR_TRIPLET exposed{offer.key, 0, offer.address, kPeerMessageSize};
  segment = message.all();
  MUST(dat_ep_post_rdma_write(second.handle, 1, &segment, cookie(2), &exposed, kDefault));
  expect_success(second.requests, 2);
  MUST(dat_ep_post_send(second.handle, 1, &segment, cookie(3), kDefault));
  expect_success(second.requests, 3);
  BOOST_CHECK_EQUAL(expect_success(first.receives, 1).transfered_length, kPeerMessageSize);
  segment = read_back.all();
  MUST(dat_ep_post_rdma_read(first.handle, 1, &segment, cookie(4), &exposed, kDefault));
  expect_success(first.requests, 4);
  BOOST_CHECK(echo.bytes == message.bytes && read_back.bytes == message.bytes);
  MUST(dat_ep_disconnect(second.handle, DAT_CLOSE_GRACEFUL_FLAG));
  expect_event(second.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

bool has_windows() { return Consumer().limits.max_rmrs > 0; }

}  // namespace

// Two connected endpoints.
struct Joined : Consumer {
  Joined() { join(a, b); }
  const Endpoint a = endpoint();
  const Endpoint b = endpoint();
};

BOOST_FIXTURE_TEST_SUITE(transfers, Joined)

BOOST_AUTO_TEST_CASE(a_send_gathers_and_a_receive_scatters) {
  const Region& from = region(100000, 1);
  const Region& to = region(100000);
  DAT_LMR_TRIPLET sources[] = {from.part(0, 1), from.part(1, 69999), from.part(70000, 30000)};
  DAT_LMR_TRIPLET targets[] = {to.part(0, 50000), to.part(50000, 50000)};
  MUST(dat_ep_post_recv(b.handle, 2, targets, cookie(~0ULL), kDefault));
  MUST(dat_ep_post_recv(b.handle, 0, nullptr, cookie(2), kDefault));
  MUST(dat_ep_post_send(a.handle, 3, sources, cookie(3), DAT_COMPLETION_SUPPRESS_FLAG));
  MUST(dat_ep_post_send(a.handle, 0, nullptr, cookie(4), kDefault));
  const auto received = expect_success(b.receives, ~0ULL);
  BOOST_CHECK(received.ep_handle == b.handle && received.transfered_length == 100000);
  BOOST_CHECK(to.bytes == from.bytes);
  BOOST_CHECK_EQUAL(expect_success(b.receives, 2).transfered_length, 0U);
  expect_success(a.requests, 4);
}

BOOST_AUTO_TEST_CASE(a_disconnect_flushes_receives) {
  DAT_LMR_TRIPLET segment = region(8).all();
  MUST(dat_ep_post_recv(b.handle, 1, &segment, cookie(1), kDefault));
  DAT_EP_STATE state{};
  DAT_BOOLEAN receives_idle = DAT_TRUE;
  DAT_COUNT allocated = 0;
  MUST(dat_ep_get_status(b.handle, &state, &receives_idle, nullptr));
  MUST(dat_ep_recv_query(b.handle, &allocated, nullptr));
  BOOST_CHECK(state == DAT_EP_STATE_CONNECTED && !receives_idle && allocated == 1);
  DAT_EP_PARAM found{};
  MUST(dat_ep_query(a.handle, DAT_EP_FIELD_ALL, &found));
  BOOST_CHECK(found.ep_state == DAT_EP_STATE_CONNECTED && found.remote_port_qual == qualifier);

  MUST(dat_ep_disconnect(a.handle, DAT_CLOSE_ABRUPT_FLAG));
  BOOST_CHECK(expect_event(b.connection, DAT_CONNECTION_EVENT_DISCONNECTED)
                  .event_data.connect_event_data.ep_handle == b.handle);
  BOOST_CHECK_EQUAL(expect_event(b.receives, DAT_DTO_COMPLETION_EVENT)
                        .event_data.dto_completion_event_data.status,
                    DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(a_length_that_does_not_fit_is_refused_and_not_cut_short) {
  const Region& memory = region(8);
  // Cut to 32 bits, each would be valid.
  DAT_LMR_TRIPLET segments[] = {memory.all(), memory.part(0, k4GiB + 8)};
  DAT_RMR_TRIPLET remote = memory.remote();
  constexpr DAT_RETURN kTooLong = error(DAT_LENGTH_ERROR);
  BOOST_CHECK_EQUAL(dat_ep_post_recv(b.handle, 2, segments, cookie(1), kDefault), kTooLong);
  BOOST_CHECK_EQUAL(dat_ep_post_send(a.handle, 2, segments, cookie(1), kDefault), kTooLong);
  BOOST_CHECK_EQUAL(dat_lmr_sync_rdma_read(ia, segments, 2), kTooLong);
  for (const auto post : {dat_ep_post_rdma_write, dat_ep_post_rdma_read}) {
    remote.segment_length = 8;
    BOOST_CHECK_EQUAL(post(a.handle, 1, &segments[1], cookie(1), &remote, kDefault), kTooLong);
    remote.segment_length = k4GiB + 8;
    BOOST_CHECK_EQUAL(post(a.handle, 1, segments, cookie(1), &remote, kDefault), kTooLong);
    BOOST_CHECK_EQUAL(post(a.handle, 1, segments, cookie(1), nullptr, kDefault),
                      error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG5));
  }
  for (const DAT_COUNT count : {-1, 65, 1 << 30}) {
    BOOST_CHECK_EQUAL(dat_ep_post_send(a.handle, count, segments, cookie(1), kDefault),
                      error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  }
  BOOST_CHECK_EQUAL(dat_ep_post_send(a.handle, 1, nullptr, cookie(1), kDefault),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));

  // None of those was posted.
  MUST(dat_ep_post_recv(b.handle, 1, segments, cookie(2), kDefault));
  MUST(dat_ep_post_send(a.handle, 0, nullptr, cookie(3), kDefault));
  BOOST_CHECK_EQUAL(expect_success(b.receives, 2).transfered_length, 0U);
  expect_success(a.requests, 3);
}

BOOST_AUTO_TEST_CASE(a_window_is_bound_by_its_triplet_alone,
                     *skip_unless(has_windows, "the adapter has no memory windows")) {
  const Region& source = region(16, 3);
  const Region& target = region(64);
  DAT_RMR_HANDLE rmr = nullptr;
  MUST(dat_rmr_create(pz, &rmr));
  DAT_RMR_CONTEXT key = 0;
  const auto bind = [&](const DAT_LMR_TRIPLET* range) {
    return dat_rmr_bind(rmr, range, DAT_MEM_PRIV_REMOTE_WRITE_FLAG, b.handle, cookie(1), kDefault,
                        &key);
  };
  DAT_LMR_TRIPLET range = target.part(8, k4GiB + 16);
  BOOST_CHECK_EQUAL(bind(&range), error(DAT_LENGTH_ERROR));
  BOOST_CHECK_EQUAL(bind(nullptr), error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  range.segment_length = 16;
  MUST(bind(&range));
  const auto bound =
      expect_event(b.requests, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data;
  BOOST_CHECK(bound.rmr_handle == rmr && bound.user_cookie.as_64 == 1 &&
              bound.status == DAT_RMR_BIND_SUCCESS);
  DAT_RMR_PARAM found{};
  MUST(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &found));
  BOOST_CHECK(found.pz_handle == pz && found.rmr_context == key &&
              found.mem_priv == DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
  BOOST_CHECK(found.lmr_triplet.lmr_context == target.local_key &&
              found.lmr_triplet.virtual_address == range.virtual_address &&
              found.lmr_triplet.segment_length == 16);

  DAT_LMR_TRIPLET segment = source.all();
  const DAT_RMR_TRIPLET window{key, 0, range.virtual_address, 16};
  MUST(dat_ep_post_recv(b.handle, 0, nullptr, cookie(2), kDefault));
  MUST(dat_ep_post_rdma_write(a.handle, 1, &segment, cookie(3), &window, kDefault));
  MUST(dat_ep_post_send(a.handle, 0, nullptr, cookie(4), kDefault));
  expect_success(b.receives, 2);
  BOOST_CHECK(std::equal(source.bytes.begin(), source.bytes.end(), target.bytes.begin() + 8));
  MUST(dat_rmr_free(rmr));
}

BOOST_AUTO_TEST_CASE(a_shared_queue_receives_and_reports_its_watermark) {
  DAT_SRQ_ATTR attributes{8, 1, 0};
  DAT_SRQ_HANDLE srq = nullptr;
  MUST(dat_srq_create(ia, pz, &attributes, &srq));
  MUST(dat_srq_resize(srq, 12));
  const Endpoint sender = endpoint();
  const Endpoint receiver = endpoint(srq);
  MUST(dat_ep_set_watermark(receiver.handle, DAT_HW_DEFAULT, DAT_HW_DEFAULT));
  join(sender, receiver);
  const Region& from = region(40, 2);
  const Region& to = region(40);
  DAT_LMR_TRIPLET segment = to.part(0, k4GiB);
  BOOST_CHECK_EQUAL(dat_srq_post_recv(srq, 1, &segment, cookie(1)), error(DAT_LENGTH_ERROR));
  segment = to.all();
  MUST(dat_srq_post_recv(srq, 1, &segment, cookie(1)));
  MUST(dat_srq_set_lw(srq, 1));
  DAT_SRQ_PARAM found{};
  MUST(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &found));
  BOOST_CHECK(found.srq_state == DAT_SRQ_STATE_OPERATIONAL && found.pz_handle == pz);
  BOOST_CHECK(found.max_recv_dtos == 12 && found.available_dto_count == 1);

  segment = from.all();
  MUST(dat_ep_post_send(sender.handle, 1, &segment, cookie(2), kDefault));
  BOOST_CHECK_EQUAL(expect_success(receiver.receives, 1).transfered_length, 40U);
  BOOST_CHECK(to.bytes == from.bytes);
  const auto low = expect_event(async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR)
                       .event_data.asynch_error_event_data;
  BOOST_CHECK(low.dat_handle == srq && low.reason == DAT_SRQ_LOW_WATERMARK_EVENT);
  BOOST_CHECK_EQUAL(dat_srq_free(srq), error(DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE));
}

BOOST_AUTO_TEST_CASE(the_translation_of_posts_and_dequeues_allocates_nothing,
                     *skip_unless([] { return !kSanitized; },
                                  "a sanitizer has its own allocator")) {
  const Region& from = region(24, 4);
  const Region& to = region(24);
  DAT_LMR_TRIPLET sources[] = {from.part(0, 8), from.part(8, 8), from.part(16, 8)};
  DAT_LMR_TRIPLET target = to.all();
  const DAT_RMR_TRIPLET remote = to.remote();
  const auto round = [&](DAT_COUNT segments) {
    return dat_ep_post_recv(b.handle, 1, &target, cookie(1), kDefault) == DAT_SUCCESS &&
           dat_ep_post_send(a.handle, segments, sources, cookie(2), kDefault) == DAT_SUCCESS &&
           polls_success(b.receives) && polls_success(a.requests) &&
           dat_ep_post_rdma_write(a.handle, segments, sources, cookie(3), &remote, kDefault) ==
               DAT_SUCCESS &&
           polls_success(a.requests) &&
           dat_ep_post_rdma_read(a.handle, 1, &target, cookie(4), &remote, kDefault) ==
               DAT_SUCCESS &&
           polls_success(a.requests);
  };
  bool passed = true;
  const auto rounds = [&] {
    for (int i = 0; i < 30; ++i) passed = passed && round(1 + i % 3);
  };
  BOOST_CHECK_EQUAL(allocations_outside_provider(rounds), 0);
  BOOST_CHECK(passed);

  // The count can see them: the registry allocates to list adapters.
  DAT_COUNT count = 0;
  BOOST_CHECK_GT(
      allocations_outside_provider([&] { dat_registry_list_providers(0, &count, nullptr); }), 0);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_CASE(a_dat_2_peer_in_this_process, Consumer) {
  std::future<int> peer = std::async(std::launch::async, run_dat2_peer, qualifier);
  talk_to_dat2_peer(*this);
  BOOST_CHECK_EQUAL(peer.get(), 0);
}

BOOST_FIXTURE_TEST_CASE(a_dat_2_peer_in_another_process, Consumer) {
  std::string program = DAT2_PEER_PROCESS;
  std::string number = std::to_string(qualifier);
  char* const arguments[] = {program.data(), number.data(), nullptr};
  pid_t peer = 0;
  BOOST_REQUIRE_EQUAL(posix_spawn(&peer, program.c_str(), nullptr, nullptr, arguments, environ), 0);
  talk_to_dat2_peer(*this);
  int status = -1;
  BOOST_CHECK(waitpid(peer, &status, 0) == peer && status == 0);
}

}  // namespace dapple::test::dat1
