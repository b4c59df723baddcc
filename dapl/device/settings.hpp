// What a dat.conf line and the environment ask of a device.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cm/job_key.hpp"

namespace dapple::device {

struct Settings {
  std::string device = "auto";  // a verbs device, interface, address or host name; soft; or auto
  std::uint8_t port = 0;        // 0 means any
  std::string netdev;           // netdev=, else DAPL_SCM_NETDEV, else empty
  std::optional<int> gid_index;
  bool tcp_only = false;             // link=tcp
  bool shm_only = false;             // link=shm
  std::uint16_t first_udp_port = 0;  // udp_port=; 0 means any
  std::uint16_t last_udp_port = 0;
  bool listen_on_all = false;  // listen=all
  bool rdma_cm = false;        // cm=rdma

  std::optional<std::uint32_t> mtu;  // DAPL_IB_MTU, in bytes
  std::uint16_t pkey = 0;
  std::uint8_t service_level = 0;
  std::uint16_t router_lid = 0;  // DAPL_IB_ROUTER_LID; 0 means none
  std::uint8_t ack_timer = 20;
  std::uint8_t ack_retry = 7;
  std::uint8_t rnr_timer = 12;
  std::uint8_t rnr_retry = 7;
  bool global_routing = false;
  std::uint8_t hop_limit = 255;
  std::uint8_t group_hop_limit = 1;  // of multicast over UDP
  std::uint8_t traffic_class = 0;
  std::uint8_t type_of_service = 0;  // DAPL_CM_TOS
  std::uint32_t max_inline = 200;
  std::string quirks;                              // DAPL_QUIRKS
  std::optional<std::uint32_t> max_queue_depth;    // DAPL_WR_MAX
  std::chrono::milliseconds peer_timeout{30'000};  // DAPL_PEER_TIMEOUT_MS
  std::shared_ptr<const cm::JobKey> job_key;       // DAPL_JOB_KEY_FILE, or null
};

// Reads field 7 of a dat.conf line, and the environment. A number out of range is clamped with a
// warning; any other bad value throws Error.
Settings read_settings(std::string_view instance_data);

}  // namespace dapple::device
