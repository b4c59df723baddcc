// The entry point of DAT-level test programs, which also serve as their own peers.
#include <unistd.h>

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <iostream>

#include "support/suite.hpp"

namespace dapple::test {
namespace {

namespace unit = boost::unit_test;

const char* obstacle_to(Need need) {
  const auto unless = [](bool met, const char* reason) { return met ? nullptr : reason; };
  switch (need) {
    case Need::atomics: return unless(traits().atomics(), "the adapter has no atomics");
    case Need::datagrams: return unless(traits().has(DAT_IB_ATTR_UD), "the adapter has no UD");
    case Need::shared_queues:
      return unless(traits().adapter.max_srqs > 0, "the adapter has no SRQs");
    case Need::windows:
      return unless(traits().adapter.max_rmrs > 0, "the adapter has no memory windows");
    case Need::xrc: return unless(traits().has(DAPPLE_ATTR_XRC), "the adapter has no XRC");
    case Need::immediate_data:
      return unless(traits().immediate_data(), "the adapter has no immediate data");
    case Need::waiting_sends:
      return unless(traits().has(DAPPLE_ATTR_SEND_WAITS), "a send does not wait for a receive");
    case Need::remote_completion:
      return unless(traits().remote_completion(), "work completes before the peer has taken it");
    case Need::soft_device: return unless(traits().soft(), "only the soft device promises this");
    case Need::shared_memory:
      return unless(traits().soft() && adapter_under_test().find("link=tcp") == std::string::npos,
                    "the adapter uses no shared memory");
    case Need::root: return unless(geteuid() == 0, "only root can become another user");
    case Need::networks:
      if (!traits().soft()) {
        return unless(std::getenv("RDMA_VM_GUEST") != nullptr,
                      "an RDMA device's network may be changed only in the guest");
      }
      return unless(std::system("unshare -n sh -c 'ip link && nft list tables' >/dev/null") == 0,
                    "it needs root, iproute2 and nftables");
    case Need::plain_build:
      return unless(!kSanitized && DAPPLE_COVERAGE == 0,
                    "a sanitizer or gcov has its own allocator, mappings or counters");
    case Need::threads_after_fork:
      return unless(!kSanitized, "a forked child can inherit the sanitizer's locks, held");
  }
  return nullptr;
}

void report_to_boost(bool passed, std::string_view what, Where where) {
  if (passed) return unit::framework::assertion_result(unit::AR_PASSED);
  BOOST_ERROR(Failure(what, where).what());
}

bool initialise_suite() {
  unit::framework::master_test_suite().p_name.value = adapter_under_test();
  return true;
}

}  // namespace

unit::decorator::precondition needs(Need need) {
  return unit::decorator::precondition([need](unit::test_unit_id /*test*/) {
    const char* obstacle = obstacle_to(need);
    boost::test_tools::assertion_result result(obstacle == nullptr);
    if (obstacle != nullptr) result.message() << obstacle;
    return result;
  });
}

}  // namespace dapple::test

int main(int argc, char** argv) {
  using namespace dapple::test;
  select_adapter();
  if (const auto status = play_role()) return *status;
  isolate_if_possible();
  try {
    traits();
  } catch (const Failure& failure) {
    std::cerr << "cannot open \"" << adapter_under_test() << "\": " << failure.what() << '\n';
    return EXIT_FAILURE;
  }
  if (std::getenv("DAPPLE_TEST_NO_CROSS_MEMORY") != nullptr) forbid_cross_memory_attach();
  set_reporter(report_to_boost);
  return boost::unit_test::unit_test_main(initialise_suite, argc, argv);
}
