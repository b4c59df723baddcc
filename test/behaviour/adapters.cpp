// Opening and closing adapters, their attributes, zones, contexts and counters.
#include <array>
#include <cstring>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(adapters)

// Such an adapter has neither atomics nor SRQs.
bool is_intel() { return std::string_view(traits().adapter.vendor_name) == "0x8086"; }

using Counters = std::array<DAT_UINT64, DCNT_IA_ALL_COUNTERS>;

Counters counters_of(DAT_HANDLE handle, int all, bool reset = false) {
  Counters values{};
  ok(dat_extension_op(handle, DAT_IB_QUERY_COUNTERS_OP, all, values.data(), int{reset}));
  return values;
}

BOOST_AUTO_TEST_CASE(attributes_describe_the_adapter) {
  const Node node;
  DAT_EVD_HANDLE async = nullptr;
  DAT_IA_ATTR adapter;
  std::memset(&adapter, 0xff, sizeof adapter);
  ok(dat_ia_query(node.ia, &async, DAT_IA_FIELD_ALL, &adapter, 0, nullptr));
  equal(async, node.async);
  check(adapter.adapter_name[0] > 0 && adapter.vendor_name[0] > 0);
  for (const DAT_COUNT limit :
       {adapter.max_eps, adapter.max_dto_per_ep, adapter.max_rdma_read_per_ep_in,
        adapter.max_rdma_read_per_ep_out, adapter.max_evds, adapter.max_evd_qlen,
        adapter.max_iov_segments_per_dto, adapter.max_lmrs, adapter.max_pzs,
        adapter.max_iov_segments_per_rdma_read, adapter.max_iov_segments_per_rdma_write,
        adapter.max_rdma_read_in}) {
    check(limit > 0);
  }
  for (const DAT_COUNT limit :
       {adapter.max_srqs, adapter.max_ep_per_srq, adapter.max_recv_per_srq}) {
    equal(limit > 0, !is_intel());
  }
  check(adapter.max_message_size >= 8 * kMiB && adapter.max_rdma_size >= 8 * kMiB);
  equal(adapter.extension_supported,
        traits().immediate_data() ? DAT_EXTENSION_IB : DAT_EXTENSION_IW);
  equal(adapter.extension_version, 209);
  const bool ipv6 = adapter_under_test().find("::") != std::string::npos;
  equal(adapter.ia_address_ptr->sa_family, ipv6 ? AF_INET6 : AF_INET);
}

BOOST_AUTO_TEST_CASE(attributes_describe_the_provider) {
  const Node node;
  const DAT_PROVIDER_ATTR provider = provider_attributes(node.ia);
  equal(provider.dapl_version_major, 2);
  equal(provider.dapl_version_minor, 0);
  equal(provider.iov_ownership_on_return, DAT_IOV_CONSUMER);
  equal(provider.ep_creator, DAT_PSP_CREATES_EP_IFASKED);
  equal(provider.supports_multipath, DAT_FALSE);
  equal(provider.srq_supported, is_intel() ? DAT_FALSE : DAT_TRUE);
  equal(provider.rdma_write_for_rdma_read_req, DAT_FALSE);
  equal(provider.max_private_data_size, traits().rdma_cm() ? 56 : 256);
  equal(traits().rdma_cm(), adapter_under_test().find("cm=rdma") != std::string::npos);
  check(traits().named.at("DAT_IB_PROVIDER_NAME") == (traits().rdma_cm() ? "CMA" : "SCM"));
  for (const char* name : {"DAT_IB_RDMA_READ", "DAT_EXTENSION_INTERFACE", DAT_IB_ATTR_COUNTERS,
                           DAPPLE_ATTR_INJECT, DAPPLE_ATTR_ALLOCATOR}) {
    check(traits().has(name), name);
  }
  // Marvell's adapters have no UD on RoCE.
  const std::string vendor = traits().adapter.vendor_name;
  const bool lacks_atomics = traits().iwarp() || is_intel();
  const bool lacks_datagrams = traits().rdma_cm() || (vendor == "0x1077" && !traits().iwarp());
  for (const char* name : {DAT_IB_ATTR_FETCH_AND_ADD, DAT_IB_ATTR_CMP_AND_SWAP}) {
    check(traits().named.at(name) == (lacks_atomics ? "FALSE" : "TRUE"), name);
  }
  for (const char* name : {DAT_IB_ATTR_UD, DAPPLE_ATTR_UD_SENDER, DAPPLE_ATTR_UD_ADDRESS}) {
    check(traits().named.at(name) == (lacks_datagrams ? "FALSE" : "TRUE"), name);
  }
  for (const char* name : {DAT_IB_ATTR_IMMED_DATA, DAPPLE_ATTR_SEND_IMMED, DAPPLE_ATTR_SEND_WAITS,
                           DAPPLE_ATTR_REMOTE_COMPLETION}) {
    check(traits().named.at(name) == (traits().iwarp() && traits().rdma_cm() ? "FALSE" : "TRUE"),
          name);
  }
  check(traits().named.at("DAT_IB_PORT_STATUS") == "ACTIVE");
  equal(traits().named.at("DAT_IB_GID").size(), 39);
  equal(traits().named.at("DAT_IB_NODE_GUID").size(), 19);
  check(traits().mtu() >= 256);
  equal(traits().soft(), adapter_under_test().starts_with("soft"));
  check(traits().adapter.max_rmrs > 0 || !traits().soft());
}

BOOST_AUTO_TEST_CASE(a_graceful_close_needs_everything_freed) {
  Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_DTO_FLAG);
  fails(node.close(DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
  ok(dat_evd_free(evd));
  fails(node.close(DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
  ok(dat_pz_free(node.pz));
  DAT_IA_HANDLE ia = node.ia;
  ok(node.close(DAT_CLOSE_GRACEFUL_FLAG));
  fails(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_CASE(an_abrupt_close_ends_connections_and_frees_ports) {
  Pair pair;
  ok(pair.right.close());
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  const Node successor;
  const Listener listener = successor.listen_at(pair.listener.contact.qualifier);
  join(pair.left.endpoint(), successor.endpoint(), listener);
}

BOOST_AUTO_TEST_CASE(the_provider_is_loaded_and_unloaded_repeatedly) {
  { const Node warm_up; }
  const std::size_t descriptors = open_descriptors();
  const std::size_t threads = running_threads();
  for (int round = 0; round < 5; ++round) {
    Pair pair;
    expect_delivery(pair.left, pair.a, pair.right, pair.b);
  }
  equal(open_descriptors(), descriptors);
  eventually([&] { return running_threads() <= threads; });
}

BOOST_AUTO_TEST_CASE(an_open_query_reports_without_opening) {
  DAT_IA_HANDLE ia = nullptr;
  DAT_IA_ATTR adapter{};
  DAT_PROVIDER_ATTR provider{};
  ok(dat_ib_open_query(adapter_name(), &ia, DAT_IA_FIELD_ALL, &adapter, DAT_PROVIDER_FIELD_ALL,
                       &provider));
  equal(adapter.max_dto_per_ep, traits().adapter.max_dto_per_ep);
  equal(provider.num_provider_specific_attr, traits().named.size());
  {
    const Node node;
    check(same_host(adapter.ia_address_ptr, node.contact(0).pointer()));
  }
  ok(dat_ib_close_query(ia));
}

BOOST_AUTO_TEST_CASE(a_zone_is_freed_only_when_unused, *needs(Need::shared_queues)) {
  Node node;
  DAT_PZ_PARAM parameters{};
  ok(dat_pz_query(node.pz, DAT_PZ_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, node.ia);
  fails(dat_pz_query(node.pz, DAT_PZ_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_pz_create(node.ia, nullptr), DAT_INVALID_PARAMETER);

  const Buffer buffer = node.buffer(64);
  fails(dat_pz_free(node.pz), DAT_INVALID_STATE);
  ok(dat_lmr_free(buffer.lmr));
  const Endpoint endpoint = node.endpoint();
  fails(dat_pz_free(node.pz), DAT_INVALID_STATE);
  ok(dat_ep_free(endpoint.handle));
  DAT_SRQ_HANDLE queue = node.shared_queue();
  fails(dat_pz_free(node.pz), DAT_INVALID_STATE);
  ok(dat_srq_free(queue));
  ok(dat_pz_free(node.pz));
}

BOOST_AUTO_TEST_CASE(every_handle_has_a_type_and_a_context, *needs(Need::shared_queues)) {
  Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.connect(listener.contact));
  DAT_RSP_HANDLE rsp = nullptr;
  ok(dat_rsp_create(node.ia, node.free_qualifier(), node.endpoint().handle, listener.requests,
                    &rsp));
  std::map<DAT_HANDLE_TYPE, DAT_HANDLE> handles{{DAT_HANDLE_TYPE_IA, node.ia},
                                                {DAT_HANDLE_TYPE_PZ, node.pz},
                                                {DAT_HANDLE_TYPE_EVD, node.async},
                                                {DAT_HANDLE_TYPE_EP, endpoint.handle},
                                                {DAT_HANDLE_TYPE_LMR, node.buffer(8).lmr},
                                                {DAT_HANDLE_TYPE_PSP, listener.psp},
                                                {DAT_HANDLE_TYPE_RSP, rsp},
                                                {DAT_HANDLE_TYPE_CR, listener.next_request()},
                                                {DAT_HANDLE_TYPE_CNO, node.cno()},
                                                {DAT_HANDLE_TYPE_SRQ, node.shared_queue()}};
  if (traits().adapter.max_rmrs > 0) ok(dat_rmr_create(node.pz, &handles[DAT_HANDLE_TYPE_RMR]));

  constexpr std::uint64_t kBase = 0xfedc'ba98'0000'0000;
  DAT_CONTEXT context = as_cookie(1);
  for (const auto& [expected, handle] : handles) {
    DAT_HANDLE_TYPE type{};
    ok(dat_get_handle_type(handle, &type));
    equal(type, expected);
    ok(dat_get_consumer_context(handle, &context));
    equal(context.as_64, 0);
    ok(dat_set_consumer_context(handle, as_cookie(kBase + expected)));
  }
  for (const auto& [type, handle] : handles) {
    ok(dat_get_consumer_context(handle, &context));
    equal(context.as_64, kBase + type);
  }
  fails(dat_get_consumer_context(node.pz, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_get_handle_type(node.pz, nullptr), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(counters_count_and_reset) {
  Pair pair;
  for (int i = 0; i < 3; ++i) expect_delivery(pair.left, pair.a, pair.right, pair.b);

  const Counters adapter = counters_of(pair.left.ia, DCNT_IA_ALL_COUNTERS);
  equal(adapter[DCNT_IA_PZ_CREATE], 1);
  equal(adapter[DCNT_IA_EP_CREATE], 1);
  equal(adapter[DCNT_IA_LMR_CREATE], 3);
  equal(adapter[DCNT_IA_LMR_FREE], 3);
  equal(counters_of(pair.right.ia, DCNT_IA_ALL_COUNTERS)[DCNT_IA_SP_CR_ACCEPTED], 1);

  const Counters sender = counters_of(pair.a.handle, DCNT_EP_ALL_COUNTERS, true);
  equal(sender[DCNT_EP_CONNECT], 1);
  equal(sender[DCNT_EP_POST_SEND], 3);
  equal(sender[DCNT_EP_POST_SEND_DATA], 900);
  equal(counters_of(pair.a.handle, DCNT_EP_ALL_COUNTERS)[DCNT_EP_POST_SEND], 0);
  equal(counters_of(pair.b.handle, DCNT_EP_ALL_COUNTERS)[DCNT_EP_POST_RECV], 3);
  equal(counters_of(pair.b.receives, DCNT_EVD_ALL_COUNTERS)[DCNT_EVD_WAIT], 3);

  ok(dat_extension_op(pair.a.handle, DAT_IB_PRINT_COUNTERS_OP, int{DCNT_EP_CONNECT}, 0));
  Counters values{};
  fails(dat_extension_op(pair.left.pz, DAT_IB_QUERY_COUNTERS_OP, 0, values.data(), 0),
        DAT_INVALID_HANDLE);
  fails(dat_extension_op(pair.a.handle, DAT_IB_QUERY_COUNTERS_OP, 999, values.data(), 0),
        DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(collectives_and_unknown_extensions_are_refused) {
  const Node node;
  for (const int operation : {int{DAT_IB_COLLECTIVE_BARRIER_OP}, 0x3ff}) {
    const DAT_RETURN result = dat_extension_op(node.ia, operation);
    check(is(result, DAT_MODEL_NOT_SUPPORTED) || is(result, DAT_NOT_IMPLEMENTED), describe(result));
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
