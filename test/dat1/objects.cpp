// DAT 1.2's set-up calls, queries and return codes.
#include <dat/dat_registry.h>

#include <cstring>
#include <string>

#include "consumer.hpp"

namespace dapple::test::dat1 {
namespace {

std::string names_of(DAT_RETURN code) {
  const char* type = nullptr;
  const char* subtype = nullptr;
  dat_strerror(code, &type, &subtype);
  return std::string(type) + ' ' + subtype;
}

void ignore_trigger(DAT_PVOID /*instance_data*/, DAT_EVD_HANDLE /*evd*/) {}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(objects, Consumer)

BOOST_AUTO_TEST_CASE(the_adapter_describes_itself_in_the_old_layout) {
  BOOST_CHECK(limits.max_message_size >= 1U << 30 && limits.max_message_size < k4GiB);
  BOOST_CHECK_EQUAL(limits.max_rdma_size, limits.max_message_size);
  BOOST_CHECK(limits.max_lmr_block_size >= 1U << 30 && limits.max_lmr_block_size < k4GiB);
  BOOST_CHECK_EQUAL(limits.max_rmr_target_address, UINTPTR_MAX);
  BOOST_CHECK_EQUAL(limits.max_iov_segments_per_rdma_write, limits.max_iov_segments_per_dto);
  BOOST_CHECK(limits.max_rdma_read_per_ep_out_guaranteed && limits.num_transport_attr == 0);

  DAT_PROVIDER_ATTR provider{};
  DAT_EVD_HANDLE found = nullptr;
  MUST(dat_ia_query(ia, &found, 0, nullptr, DAT_PROVIDER_FIELD_ALL, &provider));
  BOOST_CHECK(found == async && provider.provider_name == std::string("OpenIB-cma"));
  BOOST_CHECK(provider.dapl_version_major == 1 && provider.dapl_version_minor == 2);
  BOOST_CHECK_EQUAL(provider.completion_flags_supported, 0x1f);
  BOOST_CHECK_EQUAL(provider.max_private_data_size, 256);
  BOOST_REQUIRE_GT(provider.num_provider_specific_attr, 1);
  BOOST_CHECK_EQUAL(provider.provider_specific_attr[1].name, "DAT_IB_DEVICE_NAME");
  BOOST_CHECK_EQUAL(provider.provider_specific_attr[1].value, limits.adapter_name);
  BOOST_CHECK_EQUAL(dat_ia_query(ia, nullptr, DAT_IA_FIELD_ALL, nullptr, 0, nullptr),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG4));
}

BOOST_AUTO_TEST_CASE(an_endpoint_keeps_its_attributes_and_changes_only_those_in_the_mask) {
  const Endpoint ep = endpoint();
  DAT_EP_PARAM found{};
  MUST(dat_ep_query(ep.handle, DAT_EP_FIELD_ALL, &found));
  BOOST_CHECK(found.ia_handle == ia && found.pz_handle == pz && found.srq_handle == nullptr);
  BOOST_CHECK(found.recv_evd_handle == ep.receives && found.request_evd_handle == ep.requests);
  BOOST_CHECK(found.connect_evd_handle == ep.connection);
  const auto fields = [](const DAT_EP_ATTR& a) {
    return std::tuple(a.max_message_size, a.max_rdma_size, a.max_recv_dtos, a.max_request_dtos,
                      a.max_recv_iov, a.max_request_iov, a.max_rdma_read_in, a.max_rdma_read_out,
                      a.max_rdma_read_iov, a.max_rdma_write_iov);
  };
  BOOST_CHECK(fields(found.ep_attr) == fields(endpoint_attributes()));

  DAT_EP_PARAM wanted{};
  wanted.recv_evd_handle = evd(DAT_EVD_DTO_FLAG);
  wanted.connect_evd_handle = evd(DAT_EVD_CONNECTION_FLAG);
  wanted.ep_attr.max_rdma_size = 12345;
  wanted.ep_attr.max_message_size = k4GiB;
  MUST(dat_ep_modify(ep.handle,
                     DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE |
                         DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE,
                     &wanted));
  MUST(dat_ep_query(ep.handle, DAT_EP_FIELD_ALL, &found));
  BOOST_CHECK(found.recv_evd_handle == wanted.recv_evd_handle && found.pz_handle == pz);
  BOOST_CHECK(found.connect_evd_handle == wanted.connect_evd_handle &&
              found.request_evd_handle == ep.requests);
  BOOST_CHECK(found.ep_attr.max_rdma_size == 12345 && found.ep_attr.max_message_size == 1 << 20);

  // This bit names a field only in DAT 2.0.
  BOOST_CHECK_EQUAL(dat_ep_query(ep.handle, 0x800, &found),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  BOOST_CHECK_EQUAL(dat_ep_modify(ep.handle, 0x800, &wanted),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  BOOST_CHECK_EQUAL(dat_ep_query(ep.handle, DAT_EP_FIELD_ALL, nullptr),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));
}

BOOST_AUTO_TEST_CASE(attributes_that_dat_2_would_misread_are_refused) {
  DAT_EP_ATTR wrong[3] = {endpoint_attributes(), endpoint_attributes(), endpoint_attributes()};
  wrong[0].max_message_size = wrong[1].max_rdma_size = k4GiB + 8;
  wrong[2].service_type = static_cast<DAT_SERVICE_TYPE>(1);  // UD, there
  wrong[2].max_message_size = 256;
  const Endpoint ep = endpoint();
  for (const DAT_EP_ATTR& attributes : wrong) {
    DAT_EP_HANDLE made = nullptr;
    BOOST_CHECK_EQUAL(
        dat_ep_create(ia, pz, ep.receives, ep.requests, ep.connection, &attributes, &made),
        error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG6));
    DAT_EP_PARAM wanted{};
    std::memcpy(&wanted.ep_attr, &attributes, sizeof attributes);
    BOOST_CHECK_EQUAL(dat_ep_modify(ep.handle, DAT_EP_FIELD_EP_ATTR_ALL, &wanted),
                      error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));
  }
}

BOOST_AUTO_TEST_CASE(regions_and_zones_answer_queries) {
  const Region& memory = region(5000);
  DAT_LMR_PARAM found{};
  MUST(dat_lmr_query(memory.lmr, DAT_LMR_FIELD_ALL, &found));
  BOOST_CHECK(found.ia_handle == ia && found.pz_handle == pz &&
              found.mem_priv == DAT_MEM_PRIV_ALL_FLAG);
  BOOST_CHECK(found.region_desc.for_va == memory.bytes.data() && found.length == 5000);
  BOOST_CHECK(found.lmr_context == memory.local_key && found.rmr_context == memory.remote_key);
  BOOST_CHECK(found.registered_size == 5000 && found.registered_address == memory.address());
  BOOST_CHECK_EQUAL(
      dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, found.region_desc, 8, pz, DAT_MEM_PRIV_ALL_FLAG,
                     nullptr, nullptr, nullptr, nullptr, nullptr),
      error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG7));

  // More segments than one post takes, with the only fault in the last.
  std::vector<DAT_LMR_TRIPLET> segments(150, memory.all());
  MUST(dat_lmr_sync_rdma_read(ia, segments.data(), segments.size()));
  ++segments.back().segment_length;
  BOOST_CHECK_EQUAL(dat_lmr_sync_rdma_write(ia, segments.data(), segments.size()),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));

  DAT_PZ_PARAM zone{};
  MUST(dat_pz_query(pz, DAT_PZ_FIELD_ALL, &zone));
  BOOST_CHECK(zone.ia_handle == ia);
  BOOST_CHECK_EQUAL(dat_pz_free(pz), error(DAT_INVALID_STATE, DAT_INVALID_STATE_PZ_IN_USE));
  MUST(dat_lmr_free(memory.lmr));
  BOOST_CHECK_EQUAL(dat_lmr_free(memory.lmr), error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_LMR));
  MUST(dat_pz_free(pz));
}

BOOST_AUTO_TEST_CASE(a_software_event_triggers_a_cno) {
  DAT_CNO_HANDLE cno = nullptr;
  MUST(dat_cno_create(ia, {this, ignore_trigger}, &cno));
  DAT_CNO_PARAM found{};
  MUST(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &found));
  BOOST_CHECK(found.ia_handle == ia && found.agent.instance_data == this &&
              found.agent.proxy_agent_func == ignore_trigger);
  MUST(dat_cno_modify_agent(cno, DAT_OS_WAIT_PROXY_AGENT_NULL));
  MUST(dat_cno_query(cno, DAT_CNO_FIELD_AGENT, &found));
  BOOST_CHECK(found.agent.proxy_agent_func == nullptr);

  DAT_EVD_HANDLE events = evd(DAT_EVD_SOFTWARE_FLAG);
  MUST(dat_evd_modify_cno(events, cno));
  DAT_EVENT event{DAT_SOFTWARE_EVENT, nullptr, {}};
  event.event_data.software_event_data.pointer = &found;
  MUST(dat_evd_post_se(events, &event));
  DAT_EVD_HANDLE triggered = nullptr;
  MUST(dat_cno_wait(cno, kPatience, &triggered));
  event = {};
  MUST(dat_evd_dequeue(triggered, &event));
  BOOST_CHECK(event.event_number == DAT_SOFTWARE_EVENT && event.evd_handle == events);
  BOOST_CHECK(event.event_data.software_event_data.pointer == &found);
  BOOST_CHECK_EQUAL(dat_evd_dequeue(events, &event), error(DAT_QUEUE_EMPTY));
  BOOST_CHECK_EQUAL(dat_evd_dequeue(events, nullptr),
                    error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  BOOST_CHECK_EQUAL(dat_cno_free(cno), error(DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE));
}

BOOST_AUTO_TEST_CASE(dispatchers_change_state_and_handles_carry_a_context) {
  DAT_EVD_HANDLE events = evd(DAT_EVD_DTO_FLAG);
  const auto state = [&] {
    DAT_EVD_PARAM found{};
    MUST(dat_evd_query(events, DAT_EVD_FIELD_ALL, &found));
    BOOST_CHECK_EQUAL(found.evd_qlen, 100);
    return found.evd_state & 0xf;
  };
  MUST(dat_evd_resize(events, 100));
  MUST(dat_evd_disable(events));
  MUST(dat_evd_set_unwaitable(events));
  BOOST_CHECK_EQUAL(state(), DAT_EVD_STATE_DISABLED | DAT_EVD_STATE_UNWAITABLE);
  MUST(dat_evd_enable(events));
  MUST(dat_evd_clear_unwaitable(events));
  BOOST_CHECK_EQUAL(state(), DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);

  // Programs compare these with the bare type, as stock returns them.
  DAT_EVENT event{};
  DAT_COUNT more = 0;
  BOOST_CHECK_EQUAL(dat_evd_dequeue(events, &event), DAT_RETURN{DAT_QUEUE_EMPTY});
  BOOST_CHECK_EQUAL(dat_evd_wait(events, 1, 1, &event, &more), DAT_RETURN{DAT_TIMEOUT_EXPIRED});

  DAT_CONTEXT context{};
  DAT_HANDLE_TYPE type{};
  MUST(dat_set_consumer_context(ia, cookie(99)));
  MUST(dat_get_consumer_context(ia, &context));
  MUST(dat_get_handle_type(events, &type));
  BOOST_CHECK(context.as_64 == 99 && type == DAT_HANDLE_TYPE_EVD);
  MUST(dat_evd_free(events));
  BOOST_CHECK_EQUAL(dat_get_handle_type(events, &type),
                    error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1));
}

BOOST_AUTO_TEST_CASE(a_request_is_handed_off_to_a_reserved_point_or_rejected) {
  const Endpoint active = endpoint();
  connect(active, qualifier, "hello");
  DAT_CR_HANDLE request = next_request();
  DAT_CR_PARAM asked{};
  MUST(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  BOOST_CHECK_EQUAL(std::string(static_cast<char*>(asked.private_data), 5), "hello");
  MUST(dat_cr_reject(request));
  expect_event(active.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
  MUST(dat_ep_reset(active.handle));

  DAT_PSP_HANDLE other = nullptr;
  DAT_CONN_QUAL reserved = 0;
  DAT_PSP_PARAM point{};
  BOOST_CHECK_EQUAL(dat_psp_create(ia, qualifier, listener_events, DAT_PSP_CONSUMER_FLAG, &other),
                    DAT_RETURN{DAT_CONN_QUAL_IN_USE});
  MUST(dat_psp_create_any(ia, &reserved, listener_events, DAT_PSP_CONSUMER_FLAG, &other));
  MUST(dat_psp_query(other, DAT_PSP_FIELD_ALL, &point));
  BOOST_CHECK(point.conn_qual == reserved && point.evd_handle == listener_events);
  connect(active, qualifier);
  request = next_request();
  MUST(dat_psp_free(other));

  const Endpoint passive = endpoint();
  DAT_RSP_HANDLE rsp = nullptr;
  DAT_RSP_PARAM reservation{};
  MUST(dat_rsp_create(ia, reserved, passive.handle, listener_events, &rsp));
  MUST(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, &reservation));
  BOOST_CHECK(reservation.conn_qual == reserved && reservation.ep_handle == passive.handle);
  MUST(dat_cr_handoff(request, reserved));
  request = expect_event(listener_events, DAT_CONNECTION_REQUEST_EVENT)
                .event_data.cr_arrival_event_data.cr_handle;
  MUST(dat_cr_accept(request, passive.handle, 0, nullptr));
  expect_event(active.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
  MUST(dat_rsp_free(rsp));

  const Endpoint twin = endpoint();
  MUST(dat_ep_dup_connect(twin.handle, active.handle, kPatience, 0, nullptr, DAT_QOS_BEST_EFFORT));
  MUST(dat_cr_reject(next_request()));
  expect_event(twin.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
  MUST(dat_ep_free(twin.handle));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_CASE(codes_have_their_old_names_on_both_sides_of_each_shift) {
  BOOST_CHECK_EQUAL(names_of(0x80050019), "DAT_INVALID_HANDLE DAT_INVALID_HANDLE_SRQ");
  BOOST_CHECK_EQUAL(names_of(0x8005001a), "DAT_INVALID_HANDLE DAT_INVALID_HANDLE1");
  BOOST_CHECK_EQUAL(names_of(0x80070056), "DAT_INVALID_STATE DAT_INVALID_STATE_SRQ_IN_USE");
  BOOST_CHECK_EQUAL(names_of(0x800b0057), "DAT_PRIVILEGES_VIOLATION DAT_PRIVILEGES_READ");
  BOOST_CHECK_EQUAL(names_of(0x800a0065), "DAT_PROVIDER_NOT_FOUND DAT_THREAD_SAFETY_NOT_FOUND");
  BOOST_CHECK_EQUAL(names_of(DAT_NOT_IMPLEMENTED), "DAT_NOT_IMPLEMENTED ");
  BOOST_CHECK_EQUAL(names_of(0x80160066), "unknown error unknown minor error");
  BOOST_CHECK_EQUAL(names_of(0x0000ffff), "DAT_SUCCESS unknown minor error");
}

BOOST_AUTO_TEST_CASE(a_provider_for_dat_1_cannot_add_itself_but_one_for_dat_2_can) {
  // As large as either version's table.
  struct {
    DAT_PROVIDER table{};
    void* more[16]{};
  } provider;
  provider.table.ia_open_func = [](DAT_NAME_PTR, DAT_COUNT, DAT_EVD_HANDLE*, DAT_IA_HANDLE*) {
    return error(DAT_ABORT);
  };
  DAT_PROVIDER_INFO key{"added", 1, 2, DAT_FALSE};
  BOOST_CHECK_EQUAL(dat_registry_add_provider(&provider.table, &key),
                    error(DAT_MODEL_NOT_SUPPORTED));
  BOOST_CHECK_EQUAL(dat_registry_remove_provider(&provider.table, &key),
                    error(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED));
  key.dapl_version_major = 2;
  MUST(dat_registry_add_provider(&provider.table, &key));
  MUST(dat_registry_remove_provider(&provider.table, &key));
}

}  // namespace dapple::test::dat1
