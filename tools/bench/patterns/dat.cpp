// The patterns on DAT: one endpoint for each peer, and one EVD for them all.
#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "cli/text.hpp"
#include "library.hpp"

namespace dapple::tool {
namespace {

void check_dat(DAT_RETURN status, const char* call) {
  if (status == DAT_SUCCESS) return;
  const char* type = "";
  const char* subtype = "";
  dat_strerror(status, &type, &subtype);
  throw std::runtime_error(concat(call, ": ", type, ' ', subtype));
}

class Dat final : public Library {
 public:
  explicit Dat(const Rank& rank) : number_(rank.number) {
    ::setenv("DAPL_DEVICE",
             concat("soft 1 netdev=", rank.interface, rank.tcp ? " link=tcp" : "").c_str(), 1);
    DAT_EVD_HANDLE async = nullptr;
    std::string name = "dapple";
    check_dat(dat_ia_open(name.data(), 16, &async, &ia_), "dat_ia_open");
    DAT_IA_ATTR attributes{};
    check_dat(dat_ia_query(ia_, nullptr, DAT_IA_FIELD_ALL, &attributes, 0, nullptr), "query");
    std::memcpy(&card_.address, attributes.ia_address_ptr, sizeof card_.address);
    check_dat(dat_pz_create(ia_, &pz_), "dat_pz_create");
    DAT_LMR_HANDLE lmr = nullptr;
    const auto rights = static_cast<DAT_MEM_PRIV_FLAGS>(unsigned{DAT_MEM_PRIV_ALL_FLAG} |
                                                        unsigned{DAT_IB_MEM_PRIV_REMOTE_ATOMIC});
    card_.memory = {reinterpret_cast<std::uintptr_t>(rank.memory.data()), sizeof(std::uint64_t), 0};
    check_dat(dat_lmr_create(ia_, DAT_MEM_TYPE_VIRTUAL, {rank.memory.data()}, rank.memory.size(),
                             pz_, rights, DAT_VA_TYPE_VA, &lmr, &key_, &card_.memory.rmr_context,
                             nullptr, nullptr),
              "dat_lmr_create");
    const auto flags = static_cast<DAT_EVD_FLAGS>(DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    check_dat(dat_evd_create(ia_, 1024, nullptr, flags, &connections_), "dat_evd_create");
    DAT_PSP_HANDLE psp = nullptr;
    check_dat(dat_psp_create_any(ia_, &card_.qualifier, connections_, DAT_PSP_CONSUMER_FLAG, &psp),
              "dat_psp_create_any");
  }

  ~Dat() override { dat_ia_close(ia_, DAT_CLOSE_ABRUPT_FLAG); }

  std::string address() override { return {reinterpret_cast<const char*>(&card_), sizeof card_}; }

  // The higher rank connects.
  void connect(const std::map<unsigned, std::string>& addresses) override {
    const auto length = static_cast<DAT_COUNT>(addresses.size() * 2 * kDepth);
    check_dat(dat_evd_create(ia_, length, nullptr, DAT_EVD_DTO_FLAG, &transfers_),
              "dat_evd_create");
    DAT_EP_ATTR attributes{};
    attributes.service_type = DAT_SERVICE_TYPE_RC;
    attributes.max_message_size = attributes.max_rdma_size = 1U << 30;
    attributes.max_recv_dtos = attributes.max_request_dtos = kDepth;
    attributes.max_recv_iov = attributes.max_request_iov = 1;
    attributes.max_rdma_read_in = attributes.max_rdma_read_out = 1;
    peers_.resize(addresses.rbegin()->first + 1);
    for (const auto& [number, address] : addresses) {
      Peer& peer = peers_[number];
      std::memcpy(&peer.card, address.data(), sizeof peer.card);
      check_dat(
          dat_ep_create(ia_, pz_, transfers_, transfers_, connections_, &attributes, &peer.ep),
          "dat_ep_create");
      if (number > number_) continue;
      check_dat(dat_ep_connect(peer.ep, reinterpret_cast<sockaddr*>(&peer.card.address),
                               peer.card.qualifier, kPatience, sizeof number_, &number_,
                               DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG),
                "dat_ep_connect");
    }
    for (std::size_t established = 0; established < addresses.size();) {
      established += take_connection_event() ? 1 : 0;
    }
  }

  void send(unsigned peer, Buffer data, Transfer* transfer) override {
    DAT_LMR_TRIPLET source = segment(data);
    const auto flags =
        transfer == nullptr ? DAT_COMPLETION_SUPPRESS_FLAG : DAT_COMPLETION_DEFAULT_FLAG;
    check_dat(dat_ep_post_send(peers_[peer].ep, 1, &source, {transfer}, flags), "dat_ep_post_send");
  }

  void receive(unsigned peer, Buffer space, Transfer& transfer) override {
    DAT_LMR_TRIPLET sink = segment(space);
    check_dat(dat_ep_post_recv(peers_[peer].ep, 1, &sink, {&transfer}, DAT_COMPLETION_DEFAULT_FLAG),
              "dat_ep_post_recv");
  }

  void fetch_add(unsigned peer, Buffer result, Transfer& transfer) override {
    DAT_LMR_TRIPLET sink = segment(result);
    const DAT_DTO_COOKIE cookie{&transfer};
    check_dat(dat_ib_post_fetch_and_add(peers_[peer].ep, DAT_UINT64{1}, &sink, cookie,
                                        &peers_[peer].card.memory, DAT_COMPLETION_DEFAULT_FLAG),
              "dat_ib_post_fetch_and_add");
  }

  bool progress() override {
    DAT_EVENT event;
    const DAT_RETURN status = dat_evd_dequeue(transfers_, &event);
    if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) return false;
    check_dat(status, "dat_evd_dequeue");
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    if (completion.status != DAT_DTO_SUCCESS) throw std::runtime_error("a transfer failed");
    static_cast<Transfer*>(completion.user_cookie.as_ptr)->done = true;
    return true;
  }

 private:
  static constexpr DAT_TIMEOUT kPatience = 100'000'000;

  struct Card {
    sockaddr_in address;
    DAT_CONN_QUAL qualifier;
    DAT_RMR_TRIPLET memory;
  };
  struct Peer {
    DAT_EP_HANDLE ep;
    Card card;
  };

  [[nodiscard]] DAT_LMR_TRIPLET segment(Buffer buffer) const {
    return {reinterpret_cast<std::uintptr_t>(buffer.data()),
            static_cast<DAT_SEG_LENGTH>(buffer.size()), key_};
  }

  // True if a connection is now established.
  bool take_connection_event() {
    DAT_EVENT event;
    DAT_COUNT more = 0;
    check_dat(dat_evd_wait(connections_, kPatience, 1, &event, &more), "dat_evd_wait");
    if (event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED) return true;
    if (event.event_number != DAT_CONNECTION_REQUEST_EVENT) {
      throw std::runtime_error("a connect failed");
    }
    DAT_CR_HANDLE request = event.event_data.cr_arrival_event_data.cr_handle;
    DAT_CR_PARAM parameters{};
    check_dat(dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters), "dat_cr_query");
    unsigned peer = 0;
    std::memcpy(&peer, parameters.private_data, sizeof peer);
    check_dat(dat_cr_accept(request, peers_.at(peer).ep, 0, nullptr), "dat_cr_accept");
    return false;
  }

  unsigned number_;
  DAT_IA_HANDLE ia_ = nullptr;
  DAT_PZ_HANDLE pz_ = nullptr;
  DAT_EVD_HANDLE connections_ = nullptr;
  DAT_EVD_HANDLE transfers_ = nullptr;
  DAT_LMR_CONTEXT key_ = 0;
  Card card_{};
  std::vector<Peer> peers_;
};

}  // namespace

std::unique_ptr<Library> open_library(const Rank& rank) { return std::make_unique<Dat>(rank); }

}  // namespace dapple::tool
