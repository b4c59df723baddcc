#include "device/settings.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <vector>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace dapple::device {
namespace {

std::vector<std::string_view> split_words(std::string_view text) {
  constexpr std::string_view kSeparators = " \t\r\n";
  std::vector<std::string_view> words;
  for (auto start = text.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(kSeparators, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSeparators, end);
  }
  return words;
}

// ASCII alone, whatever the program's locale.
std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

class InstanceData {
 public:
  explicit InstanceData(std::string_view text) : text_(text) {}

  void apply(Settings& settings) {
    const auto words = split_words(text_);
    auto word = words.begin();
    const auto positional = [&] {
      return word != words.end() && word->find('=') == std::string_view::npos;
    };
    if (positional()) {
      const std::string keyword = lower_case(*word);
      settings.device = keyword == "soft" || keyword == "auto" ? keyword : std::string(*word);
      ++word;
    }
    if (positional()) settings.port = byte_value("port", *word++);
    for (; word != words.end(); ++word) apply_option(*word, settings);
    check_fit(settings);
    if (settings.rdma_cm) fit_rdma_cm(settings);
  }

 private:
  [[nodiscard]] std::string subject() const { return "device \"" + std::string(text_) + "\": "; }

  [[noreturn]] void reject(const std::string& cause) const {
    throw Error(failure(DAT_INVALID_PARAMETER), subject() + cause);
  }

  [[nodiscard]] std::uint8_t byte_value(const char* name, std::string_view text) const {
    return static_cast<std::uint8_t>(clamped_number(subject() + name, text, 0, UINT8_MAX));
  }

  // Never clamped: the nearest port is not one that the firewall lets through.
  void read_udp_ports(std::string_view text, Settings& settings) const {
    const auto dash = text.find('-');
    const auto first = parse_number(text.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_number(text.substr(dash + 1));
    if (!first || !last || *first < 1 || *first > *last || *last > UINT16_MAX) {
      reject("udp_port=" + std::string(text) +
             " is neither a port from 1 to 65535 nor a rising range, such as 7000-7015");
    }
    settings.first_udp_port = static_cast<std::uint16_t>(*first);
    settings.last_udp_port = static_cast<std::uint16_t>(*last);
  }

  void apply_option(std::string_view word, Settings& settings) {
    const auto equals = word.find('=');
    const std::string name = lower_case(word.substr(0, equals));
    constexpr std::array kNames{"netdev", "gid", "link", "udp_port", "listen", "cm"};
    if (equals == std::string_view::npos || std::ranges::find(kNames, name) == kNames.end()) {
      reject("unknown option \"" + std::string(word) +
             "\"; the options are netdev=NAME, gid=INDEX, link=tcp|shm, udp_port=FIRST[-LAST], "
             "listen=all and cm=rdma");
    }
    const std::string_view value = word.substr(equals + 1);
    if (value.empty()) reject(name + "= has no value");
    if (std::find(seen_.begin(), seen_.end(), name) != seen_.end()) {
      reject(name + "= is given twice");
    }
    seen_.push_back(name);

    if (name == "netdev") {
      settings.netdev = value;
    } else if (name == "gid") {
      settings.gid_index = byte_value("gid", value);
    } else if (name == "udp_port") {
      read_udp_ports(value, settings);
    } else if (name == "listen") {
      if (lower_case(value) != "all") reject("listen= takes only the value all");
      settings.listen_on_all = true;
    } else if (name == "cm") {
      settings.rdma_cm = lower_case(value) == "rdma";
      if (!settings.rdma_cm && lower_case(value) != "socket") {
        reject("unknown connection manager \"" + std::string(value) +
               "\"; use cm=rdma or cm=socket");
      }
    } else if (lower_case(value) == "tcp") {
      settings.tcp_only = true;
    } else if (lower_case(value) == "shm") {
      settings.shm_only = true;
    } else {
      reject("unknown link \"" + std::string(value) +
             "\"; use link=tcp or link=shm, or leave it out");
    }
  }

  // With auto, each option applies if the device that it is for gets chosen.
  void check_fit(const Settings& settings) const {
    if (settings.device == "soft") {
      if (settings.port > 1) reject("the soft device has only port 1");
      if (settings.gid_index) reject("gid= is for RDMA devices, not for soft");
    } else if (settings.device != "auto" && (settings.tcp_only || settings.shm_only)) {
      reject("link= is for the soft device alone");
    }
  }

  void fit_rdma_cm(Settings& settings) const {
    if (settings.device == "soft") reject("cm=rdma is for RDMA devices, not for soft");
    if (settings.listen_on_all) reject("cm=rdma listens on one address; remove listen=all");
    if (settings.job_key != nullptr) {
      reject(
          "cm=rdma cannot check the job key, so it would admit anybody; remove cm=rdma, or "
          "unset DAPL_JOB_KEY_FILE");
    }
    // DAPL_SCM_NETDEV is the socket manager's, and often names an interface with no RDMA.
    if (std::find(seen_.begin(), seen_.end(), "netdev") == seen_.end()) settings.netdev.clear();
    const auto service = environment_number("DAPL_CM_TOS", 0, UINT8_MAX);
    settings.type_of_service = static_cast<std::uint8_t>(service.value_or(0));
  }

  std::string_view text_;
  std::vector<std::string> seen_;
};

template <typename Field>
void read_variable(const char* name, std::uint32_t highest, Field& field) {
  if (const auto value = environment_number(name, 0, highest)) field = static_cast<Field>(*value);
}

std::optional<std::uint32_t> read_mtu() {
  const auto asked = environment_number("DAPL_IB_MTU", 256, 4096);
  if (!asked || std::has_single_bit(*asked)) return asked;
  const std::uint32_t mtu = std::bit_floor(*asked);
  warn_once("DAPL_IB_MTU=" + std::to_string(*asked) +
            " is not 256, 512, 1024, 2048 or 4096; using " + std::to_string(mtu));
  return mtu;
}

// Never clamped: the nearest key would put the job in a partition that it did not ask for.
std::uint16_t read_pkey() {
  const std::string_view text = environment_text("DAPL_IB_PKEY");
  if (text.empty()) return 0;
  const auto key = parse_number(text);
  if (key && *key >= 0 && *key <= UINT16_MAX) return static_cast<std::uint16_t>(*key);
  throw Error(failure(DAT_INVALID_PARAMETER),
              "DAPL_IB_PKEY=" + std::string(text) + " is not a partition key, from 0 to 0xffff");
}

// The bounds of the queue pair settings are the widths of their InfiniBand fields.
void apply_environment(Settings& settings) {
  settings.netdev = environment_text("DAPL_SCM_NETDEV");
  settings.quirks = environment_text("DAPL_QUIRKS");
  settings.mtu = read_mtu();
  settings.pkey = read_pkey();
  settings.job_key = cm::read_job_key();
  read_variable("DAPL_IB_SL", 15, settings.service_level);
  read_variable("DAPL_IB_ROUTER_LID", 0xbfff, settings.router_lid);
  read_variable("DAPL_ACK_RETRY", 7, settings.ack_retry);
  read_variable("DAPL_RNR_TIMER", 31, settings.rnr_timer);
  read_variable("DAPL_RNR_RETRY", 7, settings.rnr_retry);
  read_variable("DAPL_GLOBAL_ROUTING", 1, settings.global_routing);
  if (const auto hops = environment_number("DAPL_HOP_LIMIT", 0, UINT8_MAX)) {
    settings.hop_limit = settings.group_hop_limit = static_cast<std::uint8_t>(*hops);
  }
  read_variable("DAPL_TCLASS", UINT8_MAX, settings.traffic_class);
  read_variable("DAPL_MAX_INLINE", UINT16_MAX, settings.max_inline);
  settings.max_queue_depth = environment_number("DAPL_WR_MAX", 1, INT_MAX);
  constexpr std::uint32_t kOneDay = 86'400'000;
  if (const auto timeout = environment_number("DAPL_PEER_TIMEOUT_MS", 100, kOneDay)) {
    settings.peer_timeout = std::chrono::milliseconds(*timeout);
  }
  // The usual seven retries must outlast an outage that the peer timeout allows.
  constexpr std::chrono::nanoseconds kRetriesUnit{7 * 4096};
  while (kRetriesUnit * (std::int64_t{1} << settings.ack_timer) < settings.peer_timeout &&
         settings.ack_timer < 31) {
    ++settings.ack_timer;
  }
  read_variable("DAPL_ACK_TIMER", 31, settings.ack_timer);
}

}  // namespace

Settings read_settings(std::string_view instance_data) {
  configure_log();
  Settings settings;
  apply_environment(settings);
  InstanceData(instance_data).apply(settings);
  return settings;
}

}  // namespace dapple::device
