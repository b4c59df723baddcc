// Threads in different domains share no lock and no written cache line. The cases stop one thread
// in the middle of a call, and see what the others can still do.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdarg>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "threads/lane.hpp"

namespace dapple::test {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kLine = 64;

std::atomic<bool> is_stopped{false};
std::atomic<bool> may_go_on{false};
thread_local bool stops_in_system_calls = false;
void* trap_page = nullptr;

void stop_here() {
  is_stopped = true;
  const timespec nap{0, 1'000'000};
  while (!may_go_on) ::nanosleep(&nap, nullptr);
}

// Makes a call on another thread, which stops where the provider writes to `output`, or at its
// first fallocate or ioctl if the call asks for that. It goes on when this is destroyed.
class StoppedCall {
 public:
  explicit StoppedCall(const std::function<DAT_RETURN(void* output)>& call) {
    is_stopped = may_go_on = false;
    trap_page = ::mmap(nullptr, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction handler {};
    handler.sa_flags = static_cast<int>(SA_RESETHAND);
    handler.sa_handler = [](int /*signal*/) {
      stop_here();
      ::mprotect(trap_page, kPage, PROT_READ | PROT_WRITE);
    };
    ::sigaction(SIGSEGV, &handler, &previous_);
    result_ = in_background([call] { return call(trap_page); });
    eventually([] { return is_stopped.load(); });
  }
  StoppedCall(const StoppedCall&) = delete;
  StoppedCall& operator=(const StoppedCall&) = delete;
  ~StoppedCall() {
    may_go_on = true;
    equal(result_.get(), DAT_SUCCESS);
    ::sigaction(SIGSEGV, &previous_, nullptr);
    ::munmap(trap_page, kPage);
  }

 private:
  struct sigaction previous_ {};
  std::future<DAT_RETURN> result_;
};

std::function<DAT_RETURN(void*)> dequeue_from(DAT_EVD_HANDLE evd) {
  post_software_event(evd);
  return [evd](void* output) { return dat_evd_dequeue(evd, static_cast<DAT_EVENT*>(output)); };
}

// Whether `work` succeeds while `call` is stopped.
bool runs_beside(const std::function<DAT_RETURN(void*)>& call, const std::function<bool()>& work) {
  std::future<bool> result;
  const StoppedCall stopped(call);
  result = in_background(work);
  return finishes(result) && result.get();
}

bool exchanges(const Lane& lane) {
  return lane.exchange(20, Take::by_polling) && lane.exchange(20, Take::by_waiting);
}

// A copy of the process's resident, writable memory, but for the caller's stack.
class MemoryImage {
 public:
  using Range = std::pair<std::uintptr_t, std::uintptr_t>;

  static std::vector<Range> writable_ranges() {
    std::vector<Range> ranges;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      Range range;
      char dash = 0;
      std::string rights;
      std::istringstream(line) >> std::hex >> range.first >> dash >> range.second >> rights;
      if (rights.starts_with("rw") && !line.ends_with("[stack]")) ranges.push_back(range);
    }
    return ranges;
  }

  // Its memory is mapped after the ranges were listed, and so is not in the image.
  MemoryImage()
      : pages_(static_cast<Page*>(::mmap(nullptr, kMostPages * sizeof(Page), PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}
  MemoryImage(const MemoryImage&) = delete;
  MemoryImage& operator=(const MemoryImage&) = delete;
  ~MemoryImage() { ::munmap(pages_, kMostPages * sizeof(Page)); }

  void capture(const std::vector<Range>& ranges) {
    std::array<unsigned char, 256> resident{};
    for (const auto& [first, last] : ranges) {
      for (std::uintptr_t at = first; at < last; at += resident.size() * kPage) {
        const std::size_t size = std::min(resident.size() * kPage, last - at);
        if (::mincore(reinterpret_cast<void*>(at), size, resident.data()) != 0) continue;
        for (std::size_t i = 0; i < size / kPage && count_ < kMostPages; ++i) {
          if ((resident.at(i) & 1) == 0) continue;
          Page& page = pages_[count_++];
          page.address = at + i * kPage;
          std::memcpy(page.bytes.data(), reinterpret_cast<void*>(page.address), kPage);
        }
      }
    }
  }

  // The lines that differ from an earlier image, in order.
  [[nodiscard]] std::vector<std::uintptr_t> changed_since(const MemoryImage& earlier) const {
    require(count_ < kMostPages, "the process is too large to copy");
    std::vector<std::uintptr_t> lines;
    const Page absent{};
    const std::span<const Page> old_pages(earlier.pages_, earlier.count_);
    for (const Page& page : std::span(pages_, count_)) {
      const auto found = std::ranges::lower_bound(old_pages, page.address, {}, &Page::address);
      const Page& old =
          found != old_pages.end() && found->address == page.address ? *found : absent;
      for (std::size_t at = 0; at < kPage; at += kLine) {
        if (std::memcmp(&page.bytes.at(at), &old.bytes.at(at), kLine) != 0) {
          lines.push_back(page.address + at);
        }
      }
    }
    return lines;
  }

 private:
  static constexpr std::size_t kMostPages = 64 * 1024;
  struct Page {
    std::uintptr_t address;
    std::array<std::byte, kPage> bytes;
  };

  Page* pages_;
  std::size_t count_ = 0;
};

// The lines that traffic on each of the two lanes changes.
std::vector<std::uintptr_t> lines_written_by_both(const Lane& one, const Lane& other) {
  const auto ranges = MemoryImage::writable_ranges();
  std::array<MemoryImage, 3> images;
  // A lane goes on writing for a while, as its connection comes to rest.
  const auto settle_into = [&](MemoryImage& image) {
    std::this_thread::sleep_for(400ms);
    image.capture(ranges);
  };
  settle_into(images[0]);
  bool delivered = exchanges(one);
  settle_into(images[1]);
  delivered &= exchanges(other);
  settle_into(images[2]);
  require(delivered);
  const auto by_one = images[1].changed_since(images[0]);
  const auto by_other = images[2].changed_since(images[1]);
  require(by_one.size() > 10 && by_other.size() > 10, "the images miss what a lane writes");
  std::vector<std::uintptr_t> both;
  std::ranges::set_intersection(by_one, by_other, std::back_inserter(both));
  return both;
}

}  // namespace

extern "C" int fallocate(int file, int mode, off_t offset, off_t size) {
  if (std::exchange(stops_in_system_calls, false)) stop_here();
  return static_cast<int>(::syscall(SYS_fallocate, file, mode, offset, size));
}

extern "C" int ioctl(int file, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (std::exchange(stops_in_system_calls, false)) stop_here();
  return static_cast<int>(::syscall(SYS_ioctl, file, request, argument));
}

BOOST_AUTO_TEST_SUITE(isolation)

BOOST_AUTO_TEST_CASE(a_held_domain_stops_no_other_though_they_share_a_cno_and_connection_evds) {
  Site site;
  DAT_CNO_HANDLE cno = site.node.cno();
  const Lane held(site, cno);
  const Lane free(site, cno);
  for (DAT_EVD_HANDLE evd : {held.a.requests, held.b.receives}) {
    check(runs_beside(dequeue_from(evd), [&] { return exchanges(free); }));
  }
}

BOOST_AUTO_TEST_CASE(the_data_path_does_not_need_the_control_lock) {
  Site site;
  const Lane lane(site);
  const auto query = [&](void* output) {
    return dat_ia_query(site.node.ia, static_cast<DAT_EVD_HANDLE*>(output), 0, nullptr, 0, nullptr);
  };
  check(runs_beside(query, [&] { return exchanges(lane); }));
}

// This also shows that the stopped call of the other cases does hold a lock.
BOOST_AUTO_TEST_CASE(evds_that_an_endpoint_ties_share_a_lock) {
  Site site;
  const Lane one(site);
  const Lane other(site);
  site.node.sibling({nullptr, one.a.requests, other.a.requests, site.active_events});
  std::future<bool> result;
  {
    const StoppedCall stopped(dequeue_from(one.a.requests));
    result = in_background([&] { return other.exchange(1); });
    check(result.wait_for(100ms) == std::future_status::timeout);
  }
  check(result.get());
}

BOOST_AUTO_TEST_CASE(merged_domains_come_apart_once_they_are_empty) {
  Site site;
  std::vector<Endpoint> endpoints;
  for (int i = 0; i < kMaxDomains; ++i) endpoints.push_back(site.node.endpoint());
  for (const Endpoint& each : endpoints) {
    const Endpoint tie{nullptr, endpoints[0].receives, each.requests, site.active_events};
    ok(dat_ep_free(site.node.sibling(tie).handle));
  }
  for (const Endpoint& each : endpoints) {
    ok(dat_ep_free(each.handle));
    ok(dat_evd_free(each.receives));
    ok(dat_evd_free(each.requests));
  }
  const Lane held(site);
  const Lane free(site);
  check(runs_beside(dequeue_from(held.a.requests), [&] { return exchanges(free); }));
}

BOOST_AUTO_TEST_CASE(allocating_and_registering_hold_no_lock, *needs(Need::soft_device)) {
  Site site;
  const Lane lane(site);
  const Bytes memory = site.node.memory(kMiB);
  DAT_PZ_HANDLE zone = site.node.zone();
  const auto other_calls = [&] {
    DAT_PZ_HANDLE spare = nullptr;
    return exchanges(lane) && dat_pz_create(site.node.ia, &spare) == DAT_SUCCESS;
  };
  check(runs_beside(
      [&](void* /*output*/) {
        stops_in_system_calls = true;
        void* allocated = nullptr;
        return dapple_mem_alloc(site.node.ia, kMiB, &allocated);
      },
      other_calls));
  check(runs_beside(
      [&](void* /*output*/) {
        stops_in_system_calls = true;
        DAT_LMR_HANDLE lmr = nullptr;
        return create_lmr(site.node.ia, zone, memory.data(), memory.size(), &lmr);
      },
      [&] { return other_calls() && is(dat_pz_free(zone), DAT_INVALID_STATE); }));
}

BOOST_AUTO_TEST_CASE(closing_waits_for_an_allocation, *needs(Need::soft_device)) {
  Node node;
  DAT_IA_HANDLE ia = node.ia;
  std::future<DAT_RETURN> closed;
  {
    const StoppedCall stopped([ia](void* /*output*/) {
      stops_in_system_calls = true;
      void* allocated = nullptr;
      return dapple_mem_alloc(ia, kMiB, &allocated);
    });
    closed = in_background([&] { return node.close(); });
    check(closed.wait_for(100ms) == std::future_status::timeout);
  }
  ok(closed.get());
}

// On verbs, rdma-core's objects and the requests that iWARP holds back lie where malloc puts them.
BOOST_AUTO_TEST_CASE(no_cache_line_is_written_from_two_domains,
                     *needs(Need::plain_build) * needs(Need::soft_device)) {
  Site site;
  const Lane one(site);
  const Lane other(site);
  require(exchanges(one) && exchanges(other));
  // A thread that runs late can write into the wrong image, but a shared line shows every time.
  std::vector<std::uintptr_t> shared = lines_written_by_both(one, other);
  for (int tries = 0; tries < 10 && !shared.empty(); ++tries) {
    std::vector<std::uintptr_t> still;
    std::ranges::set_intersection(shared, lines_written_by_both(one, other),
                                  std::back_inserter(still));
    shared = still;
  }
  equal(shared.size(), 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
