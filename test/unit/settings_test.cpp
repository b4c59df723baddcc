#include "device/settings.hpp"

#include "device/device.hpp"
#include "helpers.hpp"

namespace dapple::unit {
namespace {

using device::read_settings;

std::string settings_refusal(const char* instance_data) {
  return refusal(DAT_INVALID_PARAMETER, [&] { read_settings(instance_data); });
}

struct NoHost final : device::DeviceHost {
  void drop_control_lock() noexcept override {}
  void retake_control_lock() noexcept override {}
  void on_device_event(device::DeviceEvent /*event*/) noexcept override {}
};

device::Attributes attributes_of(const char* instance_data) {
  NoHost host;
  return device::open_device(read_settings(instance_data), host)->attributes();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(settings)

BOOST_AUTO_TEST_CASE(instance_data_forms) {
  struct Form {
    const char* text;
    const char* device;
    int port;
    const char* netdev;
  };
  for (const Form& form : {Form{"", "auto", 0, ""},
                           {" \t", "auto", 0, ""},
                           {"netdev=lo", "auto", 0, "lo"},
                           {"AUTO 0", "auto", 0, ""},
                           {"Soft", "soft", 0, ""},
                           {"soft netdev=lo", "soft", 0, "lo"},
                           {"\tsoft  1 netdev=::1 ", "soft", 1, "::1"},
                           {"mlx5_0 2", "mlx5_0", 2, ""},
                           {"bond0 0", "bond0", 0, ""},
                           {"192.0.2.7", "192.0.2.7", 0, ""},
                           {"Node7-IB 0x1", "Node7-IB", 1, ""}}) {
    BOOST_TEST_INFO_SCOPE(form.text);
    const auto read = read_settings(form.text);
    BOOST_TEST(read.device == form.device);
    BOOST_TEST(read.port == form.port);
    BOOST_TEST(read.netdev == form.netdev);
    BOOST_TEST(!read.tcp_only);
    BOOST_TEST(!read.gid_index);
  }
  BOOST_TEST(read_settings("soft 1 link=tcp").tcp_only);
  BOOST_TEST(read_settings("soft 1 listen=all").listen_on_all);
  BOOST_TEST(read_settings("soft 1 udp_port=7000").last_udp_port == 7000);
  BOOST_TEST(read_settings("siw0 1 udp_port=1-65535").first_udp_port == 1);
  BOOST_TEST(read_settings("siw0 1 udp_port=1-65535").last_udp_port == 65535);
  BOOST_TEST(read_settings("soft 1 link=shm").shm_only);
  BOOST_TEST(read_settings("rxe0 1 gid=3").gid_index.value_or(-1) == 3);
  BOOST_TEST(read_settings("auto gid=0 link=tcp").gid_index.value_or(-1) == 0);
}

BOOST_AUTO_TEST_CASE(bad_instance_data_is_named) {
  check_mentions(settings_refusal("soft 1 netdv=lo"), "unknown option \"netdv=lo\"");
  check_mentions(settings_refusal("soft 1 netdev"), "unknown option \"netdev\"");
  check_mentions(settings_refusal("soft 1 netdev="), "netdev= has no value");
  check_mentions(settings_refusal("soft 1 netdev=a netdev=b"), "given twice");
  check_mentions(settings_refusal("soft 1 link=udp"), "unknown link \"udp\"");
  check_mentions(settings_refusal("soft 2"), "only port 1");
  check_mentions(settings_refusal("soft 1 gid=1"), "for RDMA devices");
  for (const std::string ports : {"0", "65536", "9-8", "7-", "-7", "1-2-3", "any"}) {
    check_mentions(settings_refusal(("soft 1 udp_port=" + ports).c_str()), "neither a port");
  }
  check_mentions(settings_refusal("soft 1 listen=some"), "only the value all");
  check_mentions(settings_refusal("rxe0 1 link=tcp"), "for the soft device");
  check_mentions(settings_refusal("rxe0 1 link=shm"), "for the soft device");
  check_mentions(settings_refusal("rxe0 one"), "port=one is not a number");
  check_mentions(settings_refusal("rxe0 1 gid=x"), "gid=x is not a number");
}

BOOST_AUTO_TEST_CASE(the_rdma_manager_is_chosen_only_where_it_fits) {
  BOOST_TEST(!read_settings("rxe0 1").rdma_cm);
  BOOST_TEST(!read_settings("rxe0 1 cm=socket").rdma_cm);
  BOOST_TEST(read_settings("ib0 0 CM=RDMA").rdma_cm);
  check_mentions(settings_refusal("rxe0 1 cm=ucm"), "unknown connection manager \"ucm\"");
  check_mentions(settings_refusal("soft 1 cm=rdma"), "cm=rdma is for RDMA devices");
  check_mentions(settings_refusal("rxe0 1 cm=rdma listen=all"), "remove listen=all");

  const ScopedVariable interface("DAPL_SCM_NETDEV", "eth0");
  const ScopedVariable service("DAPL_CM_TOS", "96");
  BOOST_TEST(read_settings("rxe0 1 cm=rdma").netdev == "");
  BOOST_TEST(read_settings("rxe0 1 cm=rdma netdev=roce0").netdev == "roce0");
  BOOST_TEST(read_settings("rxe0 1 cm=rdma").type_of_service == 96);
}

BOOST_AUTO_TEST_CASE(a_number_out_of_range_is_clamped_with_one_warning) {
  const ScopedVariable retries("DAPL_ACK_RETRY", "10");
  CapturedStderr output;
  BOOST_TEST(read_settings("").ack_retry == 7);
  check_mentions(output.take(), "DAPL_ACK_RETRY=10 is not a number from 0 to 7; using 7\n");
  BOOST_TEST(read_settings("").ack_retry == 7);
  BOOST_TEST(output.take() == "");

  BOOST_TEST(read_settings("rxe0 256").port == 255);
  check_mentions(output.take(), "port=256 is not a number from 0 to 255; using 255");
  BOOST_TEST(read_settings("rxe0 1 gid=-1").gid_index.value_or(-1) == 0);
  check_mentions(output.take(), "gid=-1 is not a number from 0 to 255; using 0");
  const ScopedVariable timeout("DAPL_PEER_TIMEOUT_MS", "1");
  const ScopedVariable huge("DAPL_TCLASS", "18446744073709551617");
  const ScopedVariable mtu("DAPL_IB_MTU", "1500");
  const auto read = read_settings("");
  BOOST_TEST(read.peer_timeout.count() == 100);
  BOOST_TEST(read.traffic_class == 255);
  BOOST_TEST(read.mtu.value_or(0) == 1024U);
  check_mentions(output.take(), "DAPL_IB_MTU=1500 is not 256, 512, 1024, 2048 or 4096; using 1024");
}

BOOST_AUTO_TEST_CASE(a_partition_key_is_never_clamped) {
  for (const char* text : {"0x10000", "-1", "default"}) {
    const ScopedVariable key("DAPL_IB_PKEY", text);
    check_mentions(settings_refusal(""), "is not a partition key");
  }
  const ScopedVariable key("DAPL_IB_PKEY", "0x8001");
  BOOST_TEST(read_settings("").pkey == 0x8001);
}

BOOST_AUTO_TEST_CASE(the_option_overrides_the_netdev_variable) {
  const ScopedVariable netdev("DAPL_SCM_NETDEV", "eth7");
  BOOST_TEST(read_settings("soft").netdev == "eth7");
  BOOST_TEST(read_settings("soft netdev=lo").netdev == "lo");
}

BOOST_AUTO_TEST_CASE(each_variable_reaches_its_field_and_has_a_bound) {
  using Settings = device::Settings;
  struct Variable {
    const char* name;
    long inside;
    long highest;
    long (*field)(const Settings&);
  };
  const std::initializer_list<Variable> variables{
      {"DAPL_IB_MTU", 1024, 4096, [](const Settings& s) -> long { return s.mtu.value_or(0); }},
      {"DAPL_IB_SL", 3, 15, [](const Settings& s) -> long { return s.service_level; }},
      {"DAPL_IB_ROUTER_LID", 9, 0xbfff, [](const Settings& s) -> long { return s.router_lid; }},
      {"DAPL_ACK_TIMER", 0, 31, [](const Settings& s) -> long { return s.ack_timer; }},
      {"DAPL_ACK_RETRY", 2, 7, [](const Settings& s) -> long { return s.ack_retry; }},
      {"DAPL_RNR_TIMER", 4, 31, [](const Settings& s) -> long { return s.rnr_timer; }},
      {"DAPL_RNR_RETRY", 5, 7, [](const Settings& s) -> long { return s.rnr_retry; }},
      {"DAPL_GLOBAL_ROUTING", 0, 1, [](const Settings& s) -> long { return s.global_routing; }},
      {"DAPL_HOP_LIMIT", 64, 255, [](const Settings& s) -> long { return s.hop_limit; }},
      {"DAPL_TCLASS", 106, 255, [](const Settings& s) -> long { return s.traffic_class; }},
      {"DAPL_MAX_INLINE", 0, 65535, [](const Settings& s) -> long { return s.max_inline; }},
      {"DAPL_WR_MAX", 1, 0x7fffffff,
       [](const Settings& s) -> long { return s.max_queue_depth.value_or(0); }},
      {"DAPL_PEER_TIMEOUT_MS", 100, 86'400'000,
       [](const Settings& s) -> long { return s.peer_timeout.count(); }}};
  for (const Variable& variable : variables) {
    BOOST_TEST_INFO_SCOPE(variable.name);
    for (const long value : {variable.inside, variable.highest}) {
      const ScopedVariable set(variable.name, std::to_string(value));
      BOOST_TEST(variable.field(read_settings("")) == value);
    }
    const std::string beyond = std::to_string(variable.highest + 1);
    const ScopedVariable set(variable.name, beyond);
    CapturedStderr output;
    BOOST_TEST(variable.field(read_settings("")) == variable.highest);
    check_mentions(output.take(), variable.name + ("=" + beyond));
  }
}

BOOST_AUTO_TEST_CASE(numbers_are_decimal_octal_or_hex) {
  for (const char* text : {"26", "032", "0x1a", "0X1A", " 26 "}) {
    const ScopedVariable set("DAPL_TCLASS", text);
    BOOST_TEST(read_settings("").traffic_class == 26);
  }
  for (const char* text : {"-", "--1", "12x", "09", "0x", "1.5", "1 2"}) {
    const ScopedVariable set("DAPL_TCLASS", text);
    check_mentions(settings_refusal(""), "is not a number from 0 to 255");
  }
  const ScopedVariable blank("DAPL_HOP_LIMIT", "");
  BOOST_TEST(read_settings("").hop_limit == 255);
}

BOOST_AUTO_TEST_CASE(soft_opens_on_the_chosen_address) {
  const auto attributes = attributes_of("soft 1 netdev=127.0.0.9");
  BOOST_TEST(attributes.name == "soft");
  BOOST_TEST(to_string(attributes.address) == "127.0.0.9");
}

BOOST_AUTO_TEST_CASE(soft_has_only_the_default_partition) {
  const ScopedVariable full_member("DAPL_IB_PKEY", "0xffff");
  BOOST_TEST(attributes_of("soft netdev=lo").name == "soft");
  const ScopedVariable other("DAPL_IB_PKEY", "0x8001");
  check_mentions(refusal(DAT_INVALID_PARAMETER, [] { attributes_of("soft netdev=lo"); }),
                 "DAPL_IB_PKEY=0x8001");
}

BOOST_AUTO_TEST_CASE(a_local_name_without_rdma_points_to_soft) {
  for (const char* name : {"lo 0", "127.0.0.1", "localhost 0"}) {
    BOOST_CHECK_EXCEPTION(attributes_of(name), Error, [](const Error& error) {
      check_mentions(error.what(), "netdev=");
      check_mentions(error.what(), "soft");
      return true;
    });
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::unit
