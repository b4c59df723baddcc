// What the soft device checks in place of pinning.
#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>

#include "faults/refuse_call.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(registration)

void play_registrar(const Channel& test) {
  Node node;
  // As on Linux before 6.11, which has no PROCMAP_QUERY.
  if (test.hear<bool>()) refuse_call(SYS_ioctl, ENOTTY);
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t size = 9 * page;
  const auto create = [&](void* start, std::size_t length) {
    DAT_LMR_HANDLE lmr = nullptr;
    return create_lmr(node.ia, node.pz, start, length, &lmr);
  };
  for (const bool touched : {false, true}) {
    const Bytes memory = node.memory(size);
    if (touched) fill(memory, 1);
    std::uint8_t* middle = &memory[4 * page];
    ok(create(memory.data(), size));

    require(mprotect(middle, page, PROT_READ) == 0);
    fails(create(memory.data(), size), DAT_INVALID_PARAMETER);
    fails(create(memory.data(), 4 * page + 1), DAT_INVALID_PARAMETER);
    ok(create(memory.data(), 4 * page));
    ok(create(middle + page, 4 * page));
    node.register_memory(memory, DAT_MEM_PRIV_READ_FLAG);

    require(mprotect(middle, page, PROT_NONE) == 0);
    fails(create(memory.data(), size), DAT_INVALID_PARAMETER);

    const int file = memfd_create("short", MFD_CLOEXEC);
    require(mmap(middle, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == middle);
    fails(create(memory.data(), size), DAT_INVALID_PARAMETER);
    require(ftruncate(file, 1) == 0 && close(file) == 0);
    ok(create(memory.data(), size));

    // A sanitizer may map memory of its own into the hole.
    if (kSanitized) continue;
    require(munmap(middle, page) == 0);
    fails(create(memory.data(), size), DAT_INVALID_PARAMETER);
    // The node will unmap the whole range, so nothing else may come to lie in it.
    require(mmap(middle, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
            middle);
  }

  const Bytes unused = node.memory(64 * kMiB);
  ok(create(unused.data(), unused.size()));
  std::vector<unsigned char> resident(unused.size() / page);
  require(mincore(unused.data(), unused.size(), resident.data()) == 0);
  // A huge page of a neighbouring mapping may reach into either end.
  check(static_cast<std::size_t>(std::ranges::count(resident, 1)) * page <= 4 * kMiB,
        "unused memory was committed");
}
const Role kRegistrar{"registrar", play_registrar};

BOOST_AUTO_TEST_CASE(every_page_is_checked_and_none_is_committed, *needs(Need::soft_device)) {
  for (const bool old_kernel : {false, true}) {
    Peer peer(kRegistrar);
    peer.tell(old_kernel);
    peer.finish();
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
