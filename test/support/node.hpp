// An open adapter, as DAPPLE_TEST_ADAPTER names it, and connected pairs of them.
#pragma once

#include <map>

#include "support/endpoint.hpp"

namespace dapple::test {

inline constexpr unsigned kAllRights =
    unsigned{DAT_MEM_PRIV_ALL_FLAG} | unsigned{DAT_IB_MEM_PRIV_REMOTE_ATOMIC};
inline constexpr unsigned kLocalRights =
    DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
inline constexpr unsigned kTransferEvents = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;
inline constexpr DAT_COUNT kDepth = 64;
// An iWARP adapter with four segments leaves three to the consumer.
inline const auto kSegments = static_cast<DAT_COUNT>(environment_number("DAPPLE_TEST_SEGMENTS", 4));
inline constexpr int kMaxDomains = 8;

// Makes every adapter name open the adapter under test. Call it first in main.
void select_adapter();
// The instance data, such as "soft 1 netdev=lo".
[[nodiscard]] std::string adapter_under_test();
[[nodiscard]] char* adapter_name();

// A refused connect on InfiniBand or RoCE asks rdma_cm about the peer, and librdmacm then keeps the
// device open for good. Call this, with no adapter open, before counting descriptors.
void warm_up_librdmacm();

// What the adapter says of itself.
struct Traits {
  DAT_IA_ATTR adapter{};  // its pointers are null
  std::map<std::string, std::string> named;

  [[nodiscard]] bool has(const std::string& attribute) const;
  [[nodiscard]] std::size_t number(const std::string& attribute) const;
  [[nodiscard]] bool soft() const { return named.at(DAPPLE_ATTR_TRANSPORT) == "soft"; }
  [[nodiscard]] bool iwarp() const { return named.at(DAPPLE_ATTR_TRANSPORT) == "iwarp"; }
  [[nodiscard]] bool atomics() const { return has(DAT_IB_ATTR_FETCH_AND_ADD); }
  [[nodiscard]] bool immediate_data() const { return has(DAT_IB_ATTR_IMMED_DATA); }
  [[nodiscard]] bool remote_completion() const { return has(DAPPLE_ATTR_REMOTE_COMPLETION); }
  [[nodiscard]] bool rdma_cm() const { return named.at(DAPPLE_ATTR_CM) == "rdma"; }
  [[nodiscard]] std::size_t mtu() const { return number("DAT_IB_TRANSPORT_MTU"); }
};
const Traits& traits();

[[nodiscard]] DAT_EP_ATTR rc_attributes(DAT_COUNT depth = kDepth);
[[nodiscard]] DAT_EP_ATTR ud_attributes(DAT_COUNT depth = kDepth);

// Owns the adapter, and through it everything made here.
class Node {
 public:
  explicit Node(Where where = {});
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  DAT_RETURN close(DAT_CLOSE_FLAGS flags = DAT_CLOSE_ABRUPT_FLAG);

  DAT_EVD_HANDLE evd(unsigned flags, DAT_COUNT length = 256, DAT_CNO_HANDLE cno = nullptr,
                     Where where = {}) const;
  DAT_PZ_HANDLE zone(Where where = {}) const;
  DAT_CNO_HANDLE cno(Where where = {}) const;
  DAT_SRQ_HANDLE shared_queue(DAT_COUNT depth = kDepth, Where where = {}) const;

  // With three EVDs of its own.
  Endpoint endpoint(const DAT_EP_ATTR& attributes = rc_attributes(), DAT_SRQ_HANDLE queue = nullptr,
                    Where where = {}) const;
  // On the EVDs of `like`.
  Endpoint sibling(Endpoint like, const DAT_EP_ATTR& attributes = rc_attributes(),
                   DAT_SRQ_HANDLE queue = nullptr, Where where = {}) const;
  // Three new EVDs and no endpoint, to give to sibling().
  Endpoint dispatchers(DAT_COUNT length = 256, Where where = {}) const;

  Listener listen(DAT_COUNT backlog = 64, DAT_PSP_FLAGS flags = DAT_PSP_CONSUMER_FLAG,
                  Where where = {}) const;
  Listener listen_at(DAT_CONN_QUAL qualifier, Where where = {}) const;
  [[nodiscard]] Contact contact(DAT_CONN_QUAL qualifier) const;
  // One that nobody listens on, and that dat_psp_create_any is far from giving out.
  [[nodiscard]] DAT_CONN_QUAL free_qualifier() const;

  // Zeroed pages that outlive the adapter.
  Bytes memory(std::size_t size);
  Buffer buffer(std::size_t size, unsigned rights = kAllRights, Where where = {});
  Buffer patterned(std::size_t size, std::uint64_t seed, Where where = {});
  Buffer register_memory(Bytes bytes, unsigned rights = kAllRights, DAT_PZ_HANDLE in = nullptr,
                         Where where = {}) const;

  DAT_IA_HANDLE ia = nullptr;
  DAT_EVD_HANDLE async = nullptr;
  DAT_PZ_HANDLE pz = nullptr;

 private:
  std::vector<Bytes> mappings_;
};

// Two adapters and one RC connection, made by `a` and accepted by `b`.
struct Pair {
  explicit Pair(const DAT_EP_ATTR& attributes = rc_attributes(), Where where = {});

  Node left;
  Node right;
  Listener listener;  // of right
  Endpoint a;         // of left
  Endpoint b;         // of right
};

// Sends one message and checks that it arrives whole.
void expect_delivery(Node& from, const Endpoint& sender, Node& to, const Endpoint& receiver,
                     Where where = {});

// Where a write completes before it has landed, waits until all so far have, by reading `target`.
void await_placement(Node& node, const Endpoint& writer, const Buffer& target, Where where = {});

// Whether private data is what was sent. With cm=rdma, InfiniBand and RoCE pad it with zeros.
[[nodiscard]] bool same_private_data(const std::string& received, std::string sent);
[[nodiscard]] std::string private_data_of(DAT_CR_HANDLE request, Where where = {});

// dat_lmr_create for virtual memory, with only the handle as output.
DAT_RETURN create_lmr(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, void* address, std::size_t length,
                      DAT_LMR_HANDLE* lmr);

// DAT_PROVIDER_ATTR has a const member, so it cannot be declared without an initialiser.
[[nodiscard]] DAT_PROVIDER_ATTR provider_attributes(DAT_IA_HANDLE ia, Where where = {});
[[nodiscard]] bool same_host(const sockaddr* one, const sockaddr* other);

}  // namespace dapple::test
