// What dat_ia_query reports.
#include <dapple/control.h>
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <limits>
#include <span>

#include "core/ep.hpp"
#include "core/ia.hpp"

namespace dapple::core {
namespace {

constexpr std::size_t kGidAttribute = 5;
constexpr std::size_t kPortStatusAttribute = 7;
constexpr std::size_t kAttributeCapacity = 64;

// "fe80:0000:..."
std::string hex_groups(std::span<const std::uint8_t> bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i != 0 && i % 2 == 0) text += ':';
    text += "0123456789abcdef"[bytes[i] >> 4];
    text += "0123456789abcdef"[bytes[i] & 15];
  }
  return text;
}

std::string guid_text(std::uint64_t guid) {
  std::array<std::uint8_t, 8> bytes{};
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte, guid >>= 8) {
    *byte = static_cast<std::uint8_t>(guid);
  }
  return hex_groups(bytes);
}

DAT_BOOLEAN as_boolean(bool value) { return value ? DAT_TRUE : DAT_FALSE; }

DAT_COUNT saturated_product(int a, int b) {
  return static_cast<DAT_COUNT>(
      std::min<std::int64_t>(std::int64_t{a} * b, std::numeric_limits<DAT_COUNT>::max()));
}

}  // namespace

void Adapter::name_attributes() {
  const device::Attributes& device = *limits_;
  const auto flag = [](bool value) { return value ? "TRUE" : "FALSE"; };
  // The first fourteen are stock's, in its order.
  const std::initializer_list<std::pair<const char*, std::string>> table{
      {"DAT_IB_PROVIDER_NAME", device.rdma_cm ? "CMA" : "SCM"},
      {"DAT_IB_DEVICE_NAME", device.name},
      {"DAT_IB_CONNECTIVITY_MODE", "DIRECT"},
      {"DAT_IB_RDMA_READ", flag(device.max_read_depth_out != 0)},
      {"DAT_IB_NODE_GUID", guid_text(device.node_guid)},
      {"DAT_IB_GID", hex_groups(device.gid)},
      {"DAT_IB_TRANSPORT_MTU", std::to_string(device.mtu)},
      {"DAT_IB_PORT_STATUS", device.port_state},
      {"DAT_IB_PORT_NUMBER", std::to_string(device.port)},
      {"DAT_EXTENSION_INTERFACE", "TRUE"},
      {DAT_IB_ATTR_FETCH_AND_ADD, flag(device.atomics)},
      {DAT_IB_ATTR_CMP_AND_SWAP, flag(device.atomics)},
      {DAT_IB_ATTR_IMMED_DATA, flag(!device.plain_iwarp)},
      {DAT_IB_ATTR_UD, flag(device.datagrams)},
      {DAT_IB_ATTR_COUNTERS, "TRUE"},
      {DAPPLE_ATTR_TRANSPORT, transport_name(device.transport)},
      {DAPPLE_ATTR_LINK_QUERY, "TRUE"},
      {DAPPLE_ATTR_CONTROL, "TRUE"},
      {DAPPLE_ATTR_SEND_IMMED, flag(!device.plain_iwarp)},
      {DAPPLE_ATTR_INJECT, flag(device.max_inject != 0)},
      {DAPPLE_ATTR_MAX_INJECT, std::to_string(device.max_inject)},
      {DAPPLE_ATTR_UD_SENDER, flag(device.datagrams)},
      {DAPPLE_ATTR_UD_ADDRESS, flag(device.datagrams)},
      {DAPPLE_ATTR_ALLOCATOR, "TRUE"},
      {DAPPLE_ATTR_UD_REPLY, flag(device.replies)},
      {DAPPLE_ATTR_UD_MULTICAST, flag(device.multicast)},
      {DAPPLE_ATTR_UD_BATCH, flag(device.datagrams)},
      {DAPPLE_ATTR_UD_DROPS, flag(device.datagrams)},
      {DAPPLE_ATTR_UD_PATH, flag(device.datagrams)},
      {DAPPLE_ATTR_XRC, flag(device.xrc)},
      {DAPPLE_ATTR_CM, device.rdma_cm ? "rdma" : "socket"},
      {DAPPLE_ATTR_SEND_WAITS, flag(!device.plain_iwarp)},
      {DAPPLE_ATTR_REMOTE_COMPLETION, flag(!device.plain_iwarp)},
  };
  attribute_values_.reserve(table.size());
  for (const auto& [name, value] : table) {
    std::string& kept = attribute_values_.emplace_back(value);
    kept.reserve(kAttributeCapacity);  // so that a change of value does not move it
    named_attributes_.push_back({name, kept.c_str()});
  }
}

void Adapter::describe(DAT_IA_ATTR& attributes) {
  const device::Attributes& device = *limits_;
  attributes = {};
  device.name.copy(attributes.adapter_name, DAT_NAME_MAX_LENGTH - 1);
  device.vendor.copy(attributes.vendor_name, DAT_NAME_MAX_LENGTH - 1);
  attributes.hardware_version_major = device.hardware_version;
  attributes.firmware_version_major = device.firmware_major;
  attributes.firmware_version_minor = device.firmware_minor;
  attributes.ia_address_ptr = address_for_consumer();
  attributes.max_eps = device.max_queue_pairs;
  attributes.max_dto_per_ep = device.max_queue_depth;
  attributes.max_rdma_read_per_ep_in = device.max_read_depth_in;
  attributes.max_rdma_read_per_ep_out = device.max_read_depth_out;
  attributes.max_evds = device.max_completion_queues;
  attributes.max_evd_qlen = kMaxQueueLength;
  attributes.max_iov_segments_per_dto = attributes.max_iov_segments_per_rdma_read =
      attributes.max_iov_segments_per_rdma_write = max_segments();
  attributes.max_lmrs = device.max_regions;
  attributes.max_lmr_block_size = static_cast<DAT_SEG_LENGTH>(
      std::min<std::uint64_t>(device.max_region_size, std::numeric_limits<DAT_SEG_LENGTH>::max()));
  attributes.max_lmr_virtual_address = attributes.max_rmr_target_address =
      std::numeric_limits<std::uintptr_t>::max();
  attributes.max_pzs = device.max_zones;
  attributes.max_message_size = attributes.max_rdma_size = device.max_message_size;
  attributes.max_rmrs = device.max_windows;
  attributes.max_srqs = device.max_shared_queues;
  attributes.max_ep_per_srq = device.max_shared_queues == 0 ? 0 : device.max_queue_pairs;
  attributes.max_recv_per_srq = device.max_shared_depth;
  attributes.max_rdma_read_in = saturated_product(device.max_queue_pairs, device.max_read_depth_in);
  attributes.max_rdma_read_out =
      saturated_product(device.max_queue_pairs, device.max_read_depth_out);
  attributes.max_rdma_read_per_ep_in_guaranteed = DAT_TRUE;
  attributes.max_rdma_read_per_ep_out_guaranteed = DAT_TRUE;
  // Programs take IB to promise immediate data. With NONE, libdat2 would refuse our own extensions.
  attributes.extension_supported = device.plain_iwarp ? DAT_EXTENSION_IW : DAT_EXTENSION_IB;
  attributes.extension_version = DAT_IB_EXTENSION_VERSION;
}

void Adapter::describe(DAT_PROVIDER_ATTR& attributes) {
  const auto refresh = [this](std::size_t index, const std::string& value) {
    if (attribute_values_[index] != value) attribute_values_[index].assign(value);
  };
  refresh(kGidAttribute, hex_groups(limits_->gid));
  refresh(kPortStatusAttribute, limits_->port_state);

  // The structure has a const member, so it can only be filled as bytes.
  auto* bytes = reinterpret_cast<std::byte*>(&attributes);
  std::memset(bytes, 0, sizeof attributes);
  std::array<DAT_BOOLEAN, std::size_t{6} * 6> any_mix{};
  any_mix.fill(DAT_TRUE);
  static_assert(sizeof any_mix == sizeof attributes.evd_stream_merging_supported);
  std::memcpy(bytes + offsetof(DAT_PROVIDER_ATTR, evd_stream_merging_supported), any_mix.data(),
              sizeof any_mix);

  std::string_view(identity_.info.ia_name).copy(attributes.provider_name, DAT_NAME_MAX_LENGTH - 1);
  attributes.provider_version_major = 2;
  attributes.provider_version_minor = 0;
  // libdat2 rebuilds its key from these three.
  attributes.dapl_version_major = identity_.info.dapl_version_major;
  attributes.dapl_version_minor = identity_.info.dapl_version_minor;
  attributes.is_thread_safe = identity_.info.is_thread_safe;
  attributes.lmr_mem_types_supported =
      static_cast<DAT_MEM_TYPE>(DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL);
  attributes.iov_ownership_on_return = DAT_IOV_CONSUMER;
  attributes.dat_qos_supported = DAT_QOS_BEST_EFFORT;
  attributes.completion_flags_supported = static_cast<DAT_COMPLETION_FLAGS>(kAllCompletionFlags);
  attributes.max_private_data_size =
      static_cast<DAT_COUNT>(cm_router_.manager().max_private_data());
  attributes.ep_creator = DAT_PSP_CREATES_EP_IFASKED;
  attributes.pz_support = DAT_PZ_UNIQUE;
  attributes.optimal_buffer_alignment = 64;
  const bool shares = limits_->max_shared_queues != 0;
  attributes.srq_supported = as_boolean(shares);
  // DAT's codes: a digit for each of the low, soft and hard watermarks, or each count reported.
  attributes.srq_watermarks_supported = shares ? 0x111 : 0;
  attributes.srq_info_supported = shares ? 0x11 : 0;
  attributes.ep_recv_info_supported = 0x11;
  attributes.rmr_scope_supported = DAT_RMR_SCOPE_ANY;
  attributes.num_provider_specific_attr = static_cast<DAT_COUNT>(named_attributes_.size());
  attributes.provider_specific_attr = named_attributes_.data();
}

}  // namespace dapple::core
