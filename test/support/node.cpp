#include "support/node.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "support/process.hpp"

namespace dapple::test {

std::string adapter_under_test() {
  const char* adapter = std::getenv("DAPPLE_TEST_ADAPTER");
  return adapter != nullptr ? adapter : "soft 1 netdev=lo";
}

void select_adapter() { setenv("DAPL_DEVICE", adapter_under_test().c_str(), 1); }

char* adapter_name() {
  static char name[] = "dapple";
  // While a name is open it keeps its device, so a test that wants several needs more names.
  char* chosen = std::getenv("DAPPLE_TEST_NAME");
  return chosen != nullptr ? chosen : name;
}

void warm_up_librdmacm() {
  if (traits().soft() || traits().iwarp() || traits().rdma_cm()) return;
  setenv("DAPL_DEVICE", (adapter_under_test() + " cm=rdma").c_str(), 1);
  { const Node node; }
  select_adapter();
}

bool Traits::has(const std::string& attribute) const {
  return named.contains(attribute) && named.at(attribute) == "TRUE";
}

std::size_t Traits::number(const std::string& attribute) const {
  return std::stoul(named.at(attribute));
}

const Traits& traits() {
  static const Traits found = [] {
    const Node node;
    Traits result;
    ok(dat_ia_query(node.ia, nullptr, DAT_IA_FIELD_ALL, &result.adapter, 0, nullptr));
    result.adapter.ia_address_ptr = nullptr;
    result.adapter.transport_attr = result.adapter.vendor_attr = nullptr;
    const DAT_PROVIDER_ATTR provider = provider_attributes(node.ia);
    for (int i = 0; i < provider.num_provider_specific_attr; ++i) {
      const DAT_NAMED_ATTR& attribute = provider.provider_specific_attr[i];
      result.named[attribute.name] = attribute.value;
    }
    return result;
  }();
  return found;
}

DAT_EP_ATTR rc_attributes(DAT_COUNT depth) {
  DAT_EP_ATTR attributes{};
  attributes.service_type = DAT_SERVICE_TYPE_RC;
  attributes.max_message_size = attributes.max_rdma_size = 64 * kMiB;
  attributes.max_recv_dtos = attributes.max_request_dtos = depth;
  attributes.max_recv_iov = attributes.max_request_iov = kSegments;
  attributes.max_rdma_read_iov = attributes.max_rdma_write_iov = kSegments;
  attributes.max_rdma_read_in = attributes.max_rdma_read_out = 4;
  return attributes;
}

DAT_EP_ATTR ud_attributes(DAT_COUNT depth) {
  DAT_EP_ATTR attributes = rc_attributes(depth);
  attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
  attributes.max_message_size = static_cast<DAT_SEG_LENGTH>(traits().mtu());
  attributes.max_rdma_size = 0;
  attributes.max_rdma_read_in = attributes.max_rdma_read_out = 0;
  return attributes;
}

Node::Node(Where where) {
  ok(dat_ia_open(adapter_name(), 256, &async, &ia), where);
  pz = zone(where);
}

Node::~Node() {
  if (ia != nullptr) close();
  for (const Bytes mapping : mappings_) munmap(mapping.data(), mapping.size());
}

DAT_RETURN Node::close(DAT_CLOSE_FLAGS flags) {
  const DAT_RETURN result = dat_ia_close(ia, flags);
  if (result == DAT_SUCCESS) ia = nullptr;
  return result;
}

DAT_EVD_HANDLE Node::evd(unsigned flags, DAT_COUNT length, DAT_CNO_HANDLE cno, Where where) const {
  DAT_EVD_HANDLE handle = nullptr;
  ok(dat_evd_create(ia, length, cno, static_cast<DAT_EVD_FLAGS>(flags), &handle), where);
  return handle;
}

DAT_PZ_HANDLE Node::zone(Where where) const {
  DAT_PZ_HANDLE handle = nullptr;
  ok(dat_pz_create(ia, &handle), where);
  return handle;
}

DAT_CNO_HANDLE Node::cno(Where where) const {
  DAT_CNO_HANDLE handle = nullptr;
  ok(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT{}, &handle), where);
  return handle;
}

DAT_SRQ_HANDLE Node::shared_queue(DAT_COUNT depth, Where where) const {
  DAT_SRQ_ATTR attributes{depth, kSegments, DAT_SRQ_LW_DEFAULT};
  DAT_SRQ_HANDLE handle = nullptr;
  ok(dat_srq_create(ia, pz, &attributes, &handle), where);
  return handle;
}

Endpoint Node::dispatchers(DAT_COUNT length, Where where) const {
  return {nullptr, evd(DAT_EVD_DTO_FLAG, length, nullptr, where),
          evd(kTransferEvents, length, nullptr, where),
          evd(DAT_EVD_CONNECTION_FLAG, length, nullptr, where)};
}

Endpoint Node::endpoint(const DAT_EP_ATTR& attributes, DAT_SRQ_HANDLE queue, Where where) const {
  return sibling(dispatchers(256, where), attributes, queue, where);
}

Endpoint Node::sibling(Endpoint like, const DAT_EP_ATTR& attributes, DAT_SRQ_HANDLE queue,
                       Where where) const {
  ok(queue == nullptr ? dat_ep_create(ia, pz, like.receives, like.requests, like.connection,
                                      &attributes, &like.handle)
                      : dat_ep_create_with_srq(ia, pz, like.receives, like.requests,
                                               like.connection, queue, &attributes, &like.handle),
     where);
  return like;
}

Contact Node::contact(DAT_CONN_QUAL qualifier) const {
  DAT_IA_ATTR attributes{};
  ok(dat_ia_query(ia, nullptr, DAT_IA_FIELD_IA_ADDRESS_PTR, &attributes, 0, nullptr));
  const sockaddr* address = attributes.ia_address_ptr;
  Contact result{{}, qualifier};
  std::memcpy(&result.address, address,
              address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
  return result;
}

Listener Node::listen(DAT_COUNT backlog, DAT_PSP_FLAGS flags, Where where) const {
  Listener listener{nullptr, evd(DAT_EVD_CR_FLAG, backlog, nullptr, where), contact(0)};
  ok(dat_psp_create_any(ia, &listener.contact.qualifier, listener.requests, flags, &listener.psp),
     where);
  return listener;
}

Listener Node::listen_at(DAT_CONN_QUAL qualifier, Where where) const {
  Listener listener{nullptr, evd(DAT_EVD_CR_FLAG, 64, nullptr, where), contact(qualifier)};
  ok(dat_psp_create(ia, qualifier, listener.requests, DAT_PSP_CONSUMER_FLAG, &listener.psp), where);
  return listener;
}

DAT_CONN_QUAL Node::free_qualifier() const {
  static DAT_CONN_QUAL next = 10'000 + static_cast<DAT_CONN_QUAL>(getpid()) % 200 * 100;
  DAT_EVD_HANDLE requests = evd(DAT_EVD_CR_FLAG);
  DAT_PSP_HANDLE psp = nullptr;
  DAT_RETURN result = DAT_SUCCESS;
  do {
    result = dat_psp_create(ia, ++next, requests, DAT_PSP_CONSUMER_FLAG, &psp);
  } while (is(result, DAT_CONN_QUAL_IN_USE) && next < 60'000);
  ok(result);
  ok(dat_psp_free(psp));
  ok(dat_evd_free(requests));
  return next;
}

Bytes Node::memory(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap failed");
  return mappings_.emplace_back(static_cast<std::uint8_t*>(pages), size);
}

Buffer Node::buffer(std::size_t size, unsigned rights, Where where) {
  return register_memory(memory(size), rights, nullptr, where);
}

Buffer Node::patterned(std::size_t size, std::uint64_t seed, Where where) {
  const Buffer result = buffer(size, kAllRights, where);
  fill(result.bytes(), seed);
  return result;
}

Buffer Node::register_memory(Bytes bytes, unsigned rights, DAT_PZ_HANDLE in, Where where) const {
  open_to_peers(bytes.data(), bytes.size());
  Buffer result{bytes.data(), bytes.size()};
  DAT_REGION_DESCRIPTION region{};
  region.for_va = bytes.data();
  DAT_VLEN length = 0;
  DAT_VADDR address = 0;
  ok(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, bytes.size(), in != nullptr ? in : pz,
                    static_cast<DAT_MEM_PRIV_FLAGS>(rights), DAT_VA_TYPE_VA, &result.lmr,
                    &result.local_key, &result.remote_key, &length, &address),
     where);
  return result;
}

Pair::Pair(const DAT_EP_ATTR& attributes, Where where)
    : left(where),
      right(where),
      listener(right.listen(64, DAT_PSP_CONSUMER_FLAG, where)),
      a(left.endpoint(attributes, nullptr, where)),
      b(right.endpoint(attributes, nullptr, where)) {
  join(a, b, listener, where);
}

void expect_delivery(Node& from, const Endpoint& sender, Node& to, const Endpoint& receiver,
                     Where where) {
  const Buffer source = from.patterned(300, 77, where);
  const Buffer target = to.buffer(300, kAllRights, where);
  ok(receiver.receive(target.all(), 771), where);
  ok(sender.send(source.all(), 772), where);
  equal(expect_success(receiver.receives, 771, where).length(), 300, where);
  expect_success(sender.requests, 772, where);
  check(holds(target.bytes(), 77), "the message was damaged", where);
  ok(dat_lmr_free(source.lmr), where);
  ok(dat_lmr_free(target.lmr), where);
}

void await_placement(Node& node, const Endpoint& writer, const Buffer& target, Where where) {
  if (traits().remote_completion()) return;
  const Buffer copy = node.buffer(64, kAllRights, where);
  ok(writer.read(copy.all(), target.remote(0, copy.size), 773), where);
  expect_success(writer.requests, 773, where);
  ok(dat_lmr_free(copy.lmr), where);
}

bool same_private_data(const std::string& received, std::string sent) {
  if (traits().rdma_cm() && !traits().iwarp() && received.size() > sent.size()) {
    sent.resize(received.size());
  }
  return received == sent;
}

std::string private_data_of(DAT_CR_HANDLE request, Where where) {
  DAT_CR_PARAM asked{};
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked), where);
  const auto size = static_cast<std::size_t>(asked.private_data_size);
  return size == 0 ? "" : std::string(static_cast<const char*>(asked.private_data), size);
}

DAT_RETURN create_lmr(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, void* address, std::size_t length,
                      DAT_LMR_HANDLE* lmr) {
  DAT_REGION_DESCRIPTION region{};
  region.for_va = address;
  DAT_LMR_CONTEXT key = 0;
  return dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, length, pz, DAT_MEM_PRIV_ALL_FLAG,
                        DAT_VA_TYPE_VA, lmr, &key, nullptr, nullptr, nullptr);
}

DAT_PROVIDER_ATTR provider_attributes(DAT_IA_HANDLE ia, Where where) {
  DAT_PROVIDER_ATTR attributes{};
  ok(dat_ia_query(ia, nullptr, 0, nullptr, DAT_PROVIDER_FIELD_ALL, &attributes), where);
  return attributes;
}

bool same_host(const sockaddr* one, const sockaddr* other) {
  if (one == nullptr || other == nullptr || one->sa_family != other->sa_family) return false;
  if (one->sa_family == AF_INET) {
    return reinterpret_cast<const sockaddr_in*>(one)->sin_addr.s_addr ==
           reinterpret_cast<const sockaddr_in*>(other)->sin_addr.s_addr;
  }
  return std::memcmp(&reinterpret_cast<const sockaddr_in6*>(one)->sin6_addr,
                     &reinterpret_cast<const sockaddr_in6*>(other)->sin6_addr,
                     sizeof(in6_addr)) == 0;
}

}  // namespace dapple::test
