// Errors that ordinary programs seldom meet. Each leaves the objects concerned usable.
#include <atomic>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <limits>

#include "support/suite.hpp"

namespace dapple::test {

BOOST_AUTO_TEST_SUITE(errors)

BOOST_AUTO_TEST_CASE(an_evd_cannot_be_longer_than_the_limit) {
  constexpr DAT_COUNT kTooLong = std::numeric_limits<DAT_COUNT>::max();
  const Node node;
  DAT_EVD_HANDLE evd = nullptr;
  fails(dat_evd_create(node.ia, kTooLong, nullptr, DAT_EVD_DTO_FLAG, &evd), DAT_INVALID_PARAMETER);
  evd = node.evd(DAT_EVD_DTO_FLAG, 8);
  fails(dat_evd_resize(evd, kTooLong), DAT_INVALID_PARAMETER);
  DAT_EVD_PARAM parameters{};
  ok(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
  equal(parameters.evd_qlen, 8);
}

BOOST_AUTO_TEST_CASE(an_agent_cannot_close_its_own_adapter) {
  struct Attempt {
    DAT_IA_HANDLE ia = nullptr;
    std::atomic<DAT_RETURN> result{DAT_SUCCESS};
  } attempt;
  Node node;
  attempt.ia = node.ia;
  const DAT_OS_WAIT_PROXY_AGENT agent{&attempt, [](DAT_PVOID data, DAT_EVD_HANDLE /*evd*/) {
                                        auto& own = *static_cast<Attempt*>(data);
                                        own.result = dat_ia_close(own.ia, DAT_CLOSE_ABRUPT_FLAG);
                                      }};
  DAT_CNO_HANDLE cno = nullptr;
  ok(dat_cno_create(node.ia, agent, &cno));
  Event event;
  event.event_number = DAT_SOFTWARE_EVENT;
  ok(dat_evd_post_se(node.evd(DAT_EVD_SOFTWARE_FLAG, 4, cno), &event));
  eventually([&] { return attempt.result != DAT_SUCCESS; });
  fails(attempt.result.load(), DAT_INVALID_STATE);
  ok(node.close());
}

BOOST_AUTO_TEST_CASE(a_receive_whose_memory_is_freed_before_the_connect_fails_alone) {
  Node left;
  Node right;
  const Endpoint sender = left.endpoint();
  const Endpoint receiver = right.endpoint();
  const Buffer freed = right.buffer(16);
  const Buffer kept = right.buffer(16);
  ok(receiver.receive(freed.all(), 1));
  ok(receiver.receive(kept.all(), 2));
  ok(dat_lmr_free(freed.lmr));
  join(sender, receiver, right.listen());
  expect_status(receiver.receives, 1, DAT_DTO_ERR_LOCAL_PROTECTION);
  ok(sender.send(left.patterned(16, 5).all(), 3));
  expect_success(receiver.receives, 2);
  check(holds(kept.bytes(), 5));
}

BOOST_AUTO_TEST_CASE(an_exported_address_is_checked_field_by_field, *needs(Need::datagrams)) {
  constexpr std::size_t kVersion = 4;
  constexpr std::size_t kKind = 5;
  constexpr std::size_t kNumber = 8;
  constexpr std::size_t kChecksum = 124;
  const Node node;
  const Endpoint endpoint = node.endpoint(ud_attributes());
  const auto import_with = [&](std::size_t offset, unsigned char flipped, bool sealed) {
    DAPPLE_UD_ADDRESS address = endpoint.export_address();
    address.bytes[offset] ^= flipped;
    boost::crc_32_type crc;
    crc.process_bytes(address.bytes, kChecksum);
    if (sealed) boost::endian::store_big_u32(&address.bytes[kChecksum], crc.checksum());
    DAT_IB_ADDR_HANDLE handle{};
    return dapple_ud_import_address(endpoint.handle, &address, &handle);
  };
  const auto invalid = [](DAT_RETURN subtype) {
    return DAT_CLASS_ERROR | DAT_RETURN{DAT_INVALID_ADDRESS} | subtype;
  };
  equal(import_with(kVersion, 2, true), invalid(DAT_INVALID_ADDRESS_MALFORMED));
  equal(import_with(kNumber, 1, false), invalid(DAT_INVALID_ADDRESS_MALFORMED));
  // The kinds are 1 and 2.
  equal(import_with(kKind, 3, true), invalid(DAT_INVALID_ADDRESS_UNSUPPORTED));
  ok(import_with(kNumber, 0, true));
}

BOOST_AUTO_TEST_CASE(a_reserved_endpoint_refuses_a_request_of_the_other_kind,
                     *needs(Need::datagrams)) {
  const Node client;
  const Node server;
  const Endpoint reserved = server.endpoint(ud_attributes());
  const Contact contact = server.contact(server.free_qualifier());
  DAT_EVD_HANDLE requests = server.evd(DAT_EVD_CR_FLAG);
  DAT_RSP_HANDLE rsp = nullptr;
  ok(dat_rsp_create(server.ia, contact.qualifier, reserved.handle, requests, &rsp));
  const Endpoint requester = client.endpoint();
  ok(requester.connect(contact));
  expect_event(requester.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  check(!dequeue(requests));
  equal(reserved.state(), DAT_EP_STATE_RESERVED);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
