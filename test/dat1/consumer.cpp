#include "consumer.hpp"

#include <cstdlib>

#include "support/process.hpp"

namespace dapple::test::dat1 {
namespace {

// Padding is the program's, and may hold anything.
constexpr DAT_UINT32 kPadding = 0xdeadbeef;

}  // namespace

DAT_CONTEXT cookie(std::uint64_t value) {
  DAT_CONTEXT context{};
  context.as_64 = value;
  return context;
}

DAT_EP_ATTR endpoint_attributes() {
  DAT_EP_ATTR attributes{};
  attributes.max_message_size = 1 << 20;
  attributes.max_rdma_size = 2 << 20;
  attributes.max_recv_dtos = 24;
  attributes.max_request_dtos = 32;
  attributes.max_recv_iov = 3;
  attributes.max_request_iov = 4;
  attributes.max_rdma_read_in = 6;
  attributes.max_rdma_read_out = 5;
  attributes.max_rdma_read_iov = 1;
  attributes.max_rdma_write_iov = 2;
  return attributes;
}

DAT_EVENT expect_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
  struct {
    DAT_EVENT event{};
    std::uint64_t after = kPadding;
  } space;
  DAT_COUNT more = 0;
  MUST(dat_evd_wait(evd, kPatience, 1, &space.event, &more));
  BOOST_REQUIRE_EQUAL(space.event.event_number, number);
  BOOST_CHECK(space.event.evd_handle == evd && space.after == kPadding);
  return space.event;
}

DAT_DTO_COMPLETION_EVENT_DATA expect_success(DAT_EVD_HANDLE evd, std::uint64_t cookie) {
  const auto data =
      expect_event(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
  BOOST_REQUIRE_EQUAL(data.status, DAT_DTO_SUCCESS);
  BOOST_CHECK_EQUAL(data.user_cookie.as_64, cookie);
  return data;
}

DAT_LMR_TRIPLET Region::part(std::size_t offset, DAT_VLEN length) const {
  return {local_key, kPadding, address() + offset, length};
}

DAT_RMR_TRIPLET Region::remote() const { return {remote_key, kPadding, address(), bytes.size()}; }

Consumer::Consumer() {
  const char* adapter = std::getenv("DAPPLE_TEST_ADAPTER");
  setenv("DAPL_DEVICE", adapter != nullptr ? adapter : "soft 1 netdev=lo", 1);
  MUST(dat_ia_open("OpenIB-cma", 8, &async, &ia));
  MUST(dat_ia_query(ia, nullptr, DAT_IA_FIELD_ALL, &limits, 0, nullptr));
  MUST(dat_pz_create(ia, &pz));
  listener_events = evd(DAT_EVD_CR_FLAG);
  MUST(dat_psp_create_any(ia, &qualifier, listener_events, DAT_PSP_CONSUMER_FLAG, &listener));
}

Consumer::~Consumer() { BOOST_CHECK_EQUAL(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), 0U); }

DAT_EVD_HANDLE Consumer::evd(unsigned flags) const {
  DAT_EVD_HANDLE handle = nullptr;
  MUST(dat_evd_create(ia, 64, nullptr, static_cast<DAT_EVD_FLAGS>(flags), &handle));
  return handle;
}

Region& Consumer::region(std::size_t size, unsigned seed) {
  Region& made = regions.emplace_back();
  made.bytes.resize(size);
  open_to_peers(made.bytes.data(), size);
  for (std::size_t i = 0; i < size && seed != 0; ++i) {
    made.bytes[i] = static_cast<std::uint8_t>(1 + (i + seed) % 251);
  }
  DAT_REGION_DESCRIPTION description{};
  description.for_va = made.bytes.data();
  DAT_VLEN length = 0;
  DAT_VADDR address = 0;
  MUST(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, description, size, pz, DAT_MEM_PRIV_ALL_FLAG,
                      &made.lmr, &made.local_key, &made.remote_key, &length, &address));
  BOOST_CHECK(length == size && address == made.address());
  return made;
}

Endpoint Consumer::endpoint(DAT_SRQ_HANDLE srq) const {
  Endpoint made{nullptr, evd(DAT_EVD_DTO_FLAG), evd(DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG),
                evd(DAT_EVD_CONNECTION_FLAG)};
  const DAT_EP_ATTR attributes = endpoint_attributes();
  MUST(srq == nullptr ? dat_ep_create(ia, pz, made.receives, made.requests, made.connection,
                                      &attributes, &made.handle)
                      : dat_ep_create_with_srq(ia, pz, made.receives, made.requests,
                                               made.connection, srq, &attributes, &made.handle));
  return made;
}

void Consumer::connect(const Endpoint& from, DAT_CONN_QUAL to, std::string private_data) const {
  MUST(dat_ep_connect(from.handle, limits.ia_address_ptr, to, kPatience,
                      static_cast<DAT_COUNT>(private_data.size()), private_data.data(),
                      DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

DAT_CR_HANDLE Consumer::next_request() const {
  const auto data =
      expect_event(listener_events, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;
  BOOST_CHECK(data.sp_handle.psp_handle == listener && data.conn_qual == qualifier);
  return data.cr_handle;
}

void Consumer::join(const Endpoint& active, const Endpoint& passive) const {
  connect(active, qualifier);
  MUST(dat_cr_accept(next_request(), passive.handle, 0, nullptr));
  expect_event(active.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
  expect_event(passive.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

}  // namespace dapple::test::dat1
