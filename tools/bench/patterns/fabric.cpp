// The patterns on libfabric's reliable tagged messages, as MPICH uses them. The tag is the sender's
// rank.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <array>
#include <cstring>
#include <vector>

#include "cli/text.hpp"
#include "library.hpp"

namespace dapple::tool {
namespace {

void check_fabric(ssize_t status, const char* call) {
  if (status >= 0) return;
  throw std::runtime_error(concat(call, ": ", fi_strerror(static_cast<int>(-status))));
}

class Fabric final : public Library {
 public:
  explicit Fabric(const Rank& rank) : number_(rank.number) {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    // This is what lets the shm provider use cross-memory attach.
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = ::strdup(rank.variant.c_str());
    if (rank.tcp) {
      hints->domain_attr->name = ::strdup(rank.interface.c_str());
      hints->addr_format = FI_SOCKADDR_IN;
    }
    fi_info* info = nullptr;
    check_fabric(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info), "fi_getinfo");
    most_injected_ = info->tx_attr->inject_size;

    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fi_av_attr table{};
    fi_cq_attr queue{};
    queue.format = FI_CQ_FORMAT_CONTEXT;
    queue.size = std::size_t{16} * 1024;
    check_fabric(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
    check_fabric(fi_domain(fabric, info, &domain, nullptr), "fi_domain");
    check_fabric(fi_av_open(domain, &table, &table_, nullptr), "fi_av_open");
    check_fabric(fi_cq_open(domain, &queue, &queue_, nullptr), "fi_cq_open");
    check_fabric(fi_endpoint(domain, info, &endpoint_, nullptr), "fi_endpoint");
    check_fabric(fi_ep_bind(endpoint_, &table_->fid, 0), "fi_ep_bind");
    check_fabric(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check_fabric(fi_enable(endpoint_), "fi_enable");
  }
  // This removes the shm provider's file.
  ~Fabric() override { fi_close(&endpoint_->fid); }

  std::string address() override {
    std::array<char, 256> name{};
    std::size_t size = name.size();
    check_fabric(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    return {name.data(), size};
  }

  void connect(const std::map<unsigned, std::string>& addresses) override {
    peers_.resize(addresses.rbegin()->first + 1);
    for (const auto& [number, address] : addresses) {
      if (fi_av_insert(table_, address.c_str(), 1, &peers_[number], 0, nullptr) != 1) {
        throw std::runtime_error("fi_av_insert refused a peer");
      }
    }
  }

  void send(unsigned peer, Buffer data, Transfer* transfer) override {
    const bool injects = data.size() <= most_injected_;
    insist([&] {
      return injects ? fi_tinject(endpoint_, data.data(), data.size(), peers_[peer], number_)
                     : fi_tsend(endpoint_, data.data(), data.size(), nullptr, peers_[peer], number_,
                                transfer);
    });
    if (injects && transfer != nullptr) transfer->done = true;
  }

  void receive(unsigned peer, Buffer space, Transfer& transfer) override {
    insist([&] {
      return fi_trecv(endpoint_, space.data(), space.size(), nullptr, FI_ADDR_UNSPEC, peer, 0,
                      &transfer);
    });
  }

  bool progress() override {
    std::array<fi_cq_entry, 16> entries;
    const ssize_t count = fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    check_fabric(count, "fi_cq_read");
    for (const fi_cq_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      if (entry.op_context != nullptr) static_cast<Transfer*>(entry.op_context)->done = true;
    }
    return true;
  }

 private:
  // The peer that it waits for may need our processor.
  template <typename Post>
  void insist(Post post) {
    ssize_t status = 0;
    while ((status = post()) == -FI_EAGAIN) {
      if (!progress()) sched_yield();
    }
    check_fabric(status, "a post");
  }

  unsigned number_;
  std::size_t most_injected_ = 0;
  fid_av* table_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  std::vector<fi_addr_t> peers_;
};

}  // namespace

std::unique_ptr<Library> open_library(const Rank& rank) { return std::make_unique<Fabric>(rank); }

}  // namespace dapple::tool
