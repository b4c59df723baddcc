// A kernel that does not copy registered pages at a fork, so that libibverbs hides them instead.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "profiles/driver.hpp"

namespace dapple::test::profiles {
namespace {

class OldKernel final : public Driver {
 public:
  ibv_fork_status is_fork_initialized() override {
    return protecting_ ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
  }

  int fork_init() override {
    protecting_ = true;
    return 0;
  }

  // Like libibverbs, it rounds to ordinary pages, and passes over what is hidden already. The
  // kernel refuses to hide part of a huge page.
  ibv_mr* reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                       unsigned access) override {
    const std::lock_guard guard(mutex_);
    auto* const first = static_cast<char*>(address);
    const bool hidden = std::any_of(regions_.begin(), regions_.end(), [&](const ibv_mr* region) {
      auto* const start = static_cast<char*>(region->addr);
      return start <= first && first + length <= start + region->length;
    });
    if (protecting_ && !hidden) {
      const std::size_t offset = iova % static_cast<std::size_t>(getpagesize());
      if (madvise(first - offset, length + offset, MADV_DONTFORK) != 0) return nullptr;
      madvise(first - offset, length + offset, MADV_DOFORK);
    }
    ibv_mr* const region = Driver::reg_mr_iova2(pd, address, length, iova, access);
    if (region != nullptr) regions_.insert(region);
    return region;
  }

  int dereg_mr(ibv_mr* region) override {
    const std::lock_guard guard(mutex_);
    regions_.erase(region);
    return Driver::dereg_mr(region);
  }

 private:
  std::atomic<bool> protecting_ = false;
  std::mutex mutex_;
  std::set<const ibv_mr*> regions_;
};

const Profile kOldKernel("old_kernel", Over::rxe, make<OldKernel>);

}  // namespace
}  // namespace dapple::test::profiles
