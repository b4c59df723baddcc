// An InfiniBand link layer over rxe0: LIDs, a P_Key table, and no GRH unless the sender asks.
//
// Each subnet has one port, and a router. A process is in subnet 0 unless DAPPLE_TEST_SUBNET says
// otherwise. An address that InfiniBand would refuse gets EINVAL, and so does one at which it would
// deliver nothing.
#include <endian.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "profiles/driver.hpp"
#include "profiles/subnet_manager.hpp"

namespace dapple::test::profiles {
namespace {

constexpr std::array<std::uint16_t, 4> kPartitions{0xffff, 0x8002, 0x8001, 0};
constexpr std::uint16_t kRouterLid = 0x99;
constexpr std::uint16_t kFirstMulticastLid = 0xc000;
constexpr std::size_t kSubnetAt = 7;  // in a GID

// What a receiver must learn of a datagram travels in the traffic class of its IPv4 header.
constexpr std::size_t kTrafficClassAt = 21;
constexpr unsigned kCarriesGrh = 0x40;
constexpr unsigned kSubnetBits = 0x0f;

std::uint16_t lid_in(unsigned subnet) { return static_cast<std::uint16_t>(0x111 + subnet); }

ibv_gid gid_in(unsigned subnet) {
  ibv_gid gid{.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 2, 0xc9, 3, 0, 0, 0, 1}};
  gid.raw[kSubnetAt] = gid.raw[14] = static_cast<std::uint8_t>(subnet);
  return gid;
}

bool refused(const char* cause) {
  std::fprintf(stderr, "profile: InfiniBand refuses %s\n", cause);
  return false;
}

class Infiniband final : public Driver {
 public:
  // Last, so that a program that takes the first device misses it.
  int rank() override { return 1; }

  int query_port(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) override {
    if (const int error = Driver::query_port(context, port, out, size)) return error;
    out->link_layer = IBV_LINK_LAYER_INFINIBAND;
    out->lid = lid_in(subnet_);
    out->sm_lid = 1;
    out->gid_tbl_len = 1;
    out->pkey_tbl_len = kPartitions.size();
    out->port_cap_flags &= ~unsigned{IBV_PORT_IP_BASED_GIDS};
    out->flags = 0;
    return 0;
  }

  int query_gid(ibv_context* /*context*/, uint8_t port, int index, ibv_gid* out) override {
    if (port != 1 || index != 0) return -1;
    *out = gid_in(subnet_);
    return 0;
  }

  ssize_t query_gid_table(ibv_context* /*context*/, ibv_gid_entry* out, size_t room) override {
    if (room == 0) return -EINVAL;
    *out = {gid_in(subnet_), 0, 1, IBV_GID_TYPE_IB, 0};
    return 1;
  }

  int query_pkey(ibv_context* /*context*/, uint8_t port, int index, __be16* out) override {
    if (port != 1 || static_cast<std::size_t>(index) >= kPartitions.size()) return -1;
    *out = htobe16(kPartitions[static_cast<std::size_t>(index)]);
    return 0;
  }

  ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* path) override {
    ibv_ah_attr roce = *path;
    return translate(pd->context, roce, true) ? Driver::create_ah(pd, &roce) : refuse(EINVAL);
  }

  int attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) override {
    const auto carrier = carrier_of_group(*group, lid);
    return carrier ? Driver::attach_mcast(qp, &*carrier, 0) : EINVAL;
  }

  int detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) override {
    const auto carrier = carrier_of_group(*group, lid);
    return carrier ? Driver::detach_mcast(qp, &*carrier, 0) : EINVAL;
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override {
    ibv_qp_attr roce = *change;
    if (!is_valid(roce, mask)) return EINVAL;
    if ((mask & IBV_QP_AV) != 0 && !translate(qp->context, roce.ah_attr, false)) return EINVAL;
    if ((mask & IBV_QP_PKEY_INDEX) != 0) {
      const std::lock_guard guard(mutex_);
      pkey_indices_[qp] = std::exchange(roce.pkey_index, 0);
    }
    roce.qkey = partitioned(qp, roce.qkey);
    return Driver::modify_qp(qp, &roce, mask);
  }

  int query_qp(ibv_qp* qp, ibv_qp_attr* out, int mask, ibv_qp_init_attr* initial) override {
    if (const int error = Driver::query_qp(qp, out, mask, initial)) return error;
    out->pkey_index = pkey_index(qp);
    out->qkey = partitioned(qp, out->qkey);
    return 0;
  }

  int destroy_qp(ibv_qp* qp) override {
    {
      const std::lock_guard guard(mutex_);
      pkey_indices_.erase(qp);
    }
    return Driver::destroy_qp(qp);
  }

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    if (qp->qp_type == IBV_QPT_UD) {
      request.wr.ud.remote_qkey = partitioned(qp, request.wr.ud.remote_qkey);
    }
    return Driver::post_send(qp, request);
  }

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    if (qp->qp_type == IBV_QPT_UD) remember(request);
    return Driver::post_recv(qp, request);
  }

  int post_srq_recv(ibv_srq* srq, ibv_recv_wr request) override {
    remember(request);
    return Driver::post_srq_recv(srq, request);
  }

  int poll_cq(ibv_cq* cq, int room, ibv_wc* out) override {
    const int count = Driver::poll_cq(cq, room, out);
    for (int i = 0; i < count; ++i) {
      if (out[i].status != IBV_WC_SUCCESS || (out[i].opcode & IBV_WC_RECV) == 0) continue;
      const std::lock_guard guard(mutex_);
      const auto receive = receives_.find(out[i].wr_id);
      // Soft-RoCE sets the flag on every receive.
      out[i].wc_flags &= ~unsigned{IBV_WC_GRH};
      if (receive != receives_.end() && datagram_qps_.contains(out[i].qp_num)) {
        rewrite_header(receive->second, out[i]);
      }
    }
    return count;
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    ibv_qp* const qp = Driver::create_qp(pd, request);
    if (qp == nullptr) return nullptr;
    const std::lock_guard guard(mutex_);
    if (qp->qp_type == IBV_QPT_UD) {
      datagram_qps_.insert(qp->qp_num);
    } else {
      datagram_qps_.erase(qp->qp_num);
    }
    return qp;
  }

 private:
  static bool is_valid(const ibv_qp_attr& change, int mask) {
    const auto has = [mask](int field) { return (mask & field) != 0; };
    constexpr std::uint32_t kLargest24 = 0xffffff;
    if (has(IBV_QP_PKEY_INDEX) &&
        (change.pkey_index >= kPartitions.size() || kPartitions[change.pkey_index] == 0)) {
      return refused("a P_Key index that is not in use");
    }
    if ((has(IBV_QP_DEST_QPN) && change.dest_qp_num > kLargest24) ||
        (has(IBV_QP_RQ_PSN) && change.rq_psn > kLargest24) ||
        (has(IBV_QP_SQ_PSN) && change.sq_psn > kLargest24) ||
        (has(IBV_QP_TIMEOUT) && change.timeout > 31) ||
        (has(IBV_QP_MIN_RNR_TIMER) && change.min_rnr_timer > 31) ||
        (has(IBV_QP_RETRY_CNT) && change.retry_cnt > 7) ||
        (has(IBV_QP_RNR_RETRY) && change.rnr_retry > 7)) {
      return refused("a value that is wider than its field");
    }
    if (has(IBV_QP_PATH_MTU) && (change.path_mtu < IBV_MTU_256 || change.path_mtu > IBV_MTU_4096)) {
      return refused("that MTU");
    }
    return true;
  }

  [[nodiscard]] bool is_valid(const ibv_ah_attr& path, bool datagram) const {
    if (path.port_num != 1) return refused("a port that it does not have");
    if (path.sl > 15) return refused("a service level above 15");
    if (path.src_path_bits != 0) return refused("path bits, with an LMC of 0");
    if (path.is_global != 0 && (path.grh.sgid_index != 0 || path.grh.flow_label >> 20 != 0)) {
      return refused("that source GID index or flow label");
    }
    const ibv_gid& gid = path.grh.dgid;
    if (path.dlid >= kFirstMulticastLid) {
      return (datagram && path.is_global != 0 && carrier_of_group(gid, path.dlid)) ||
             refused("a multicast LID without UD and its group's GID");
    }
    const unsigned subnet = path.is_global != 0 ? gid.raw[kSubnetAt] : subnet_;
    if (const ibv_gid known = gid_in(subnet);
        path.is_global != 0 && std::memcmp(&gid, &known, sizeof gid) != 0) {
      return refused("a GID that no port has");
    }
    if (subnet == subnet_) return path.dlid == lid_in(subnet) || refused("a LID that no port has");
    if (path.dlid != kRouterLid) return refused("another subnet's GID with no router's LID");
    return path.grh.hop_limit > 1 || refused("a hop limit that ends in this subnet");
  }

  // To the IPv4 GID of Soft-RoCE's own port.
  bool translate(ibv_context* context, ibv_ah_attr& path, bool datagram) {
    if (!is_valid(path, datagram)) return false;
    std::array<ibv_gid_entry, 64> table{};
    const ssize_t count = Driver::query_gid_table(context, table.data(), table.size());
    const auto end = table.begin() + std::max<ssize_t>(count, 0);
    const auto own = std::find_if(table.begin(), end, [](const ibv_gid_entry& entry) {
      return entry.gid.global.subnet_prefix == 0;
    });
    if (own == end) return refused("everything while Soft-RoCE has no IPv4 address");
    path.grh.dgid = carrier_of_group(path.grh.dgid, path.dlid).value_or(own->gid);
    path.grh.sgid_index = static_cast<std::uint8_t>(own->gid_index);
    path.grh.hop_limit = 64;
    path.grh.traffic_class =
        static_cast<std::uint8_t>((path.is_global != 0 ? kCarriesGrh : 0) | subnet_);
    path.is_global = 1;
    path.dlid = path.sl = 0;
    return true;
  }

  std::uint16_t pkey_index(const ibv_qp* qp) {
    const std::lock_guard guard(mutex_);
    return pkey_indices_[qp];
  }

  // Soft-RoCE has one partition, so Q_Keys keep the datagrams of ours apart.
  std::uint32_t partitioned(const ibv_qp* qp, std::uint32_t qkey) {
    return qkey ^ (std::uint32_t{pkey_index(qp)} << 24);
  }

  void remember(const ibv_recv_wr& request) {
    const std::lock_guard guard(mutex_);
    receives_[request.wr_id].assign(request.sg_list, request.sg_list + request.num_sge);
  }

  void rewrite_header(const std::vector<ibv_sge>& segments, ibv_wc& result) const {
    std::vector<std::uint8_t*> bytes;
    for (const ibv_sge& segment : segments) {
      for (std::uint32_t i = 0; i < segment.length && bytes.size() < sizeof(ibv_grh); ++i) {
        bytes.push_back(reinterpret_cast<std::uint8_t*>(segment.addr + i));
      }
    }
    const unsigned note = *bytes.at(kTrafficClassAt);
    const unsigned subnet = note & kSubnetBits;
    result.slid = subnet == subnet_ ? lid_in(subnet) : kRouterLid;
    // Without a GRH the bytes are undefined.
    ibv_grh header;
    std::memset(&header, 0xa5, sizeof header);
    if ((note & kCarriesGrh) != 0) {
      result.wc_flags |= IBV_WC_GRH;
      header = {htobe32(6U << 28), 0, 0x1b, 1, gid_in(subnet), gid_in(subnet_)};
    }
    const auto* from = reinterpret_cast<const std::uint8_t*>(&header);
    for (std::uint8_t* byte : bytes) *byte = *from++;
  }

  static unsigned own_subnet() {
    const char* text = std::getenv("DAPPLE_TEST_SUBNET");
    return text != nullptr ? std::strtoul(text, nullptr, 10) & kSubnetBits : 0;
  }

  const unsigned subnet_ = own_subnet();
  std::mutex mutex_;
  std::map<const ibv_qp*, std::uint16_t> pkey_indices_;
  std::set<std::uint32_t> datagram_qps_;
  std::map<std::uint64_t, std::vector<ibv_sge>> receives_;  // the latest under each wr_id
};

const Profile kInfiniband("infiniband", Over::rxe, make<Infiniband>);

}  // namespace
}  // namespace dapple::test::profiles
