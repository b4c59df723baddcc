// Processes on one host: other users, mixed links, and what is left behind.
#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(neighbours)

namespace fs = std::filesystem;

constexpr uid_t kOwner = 65'533;
constexpr uid_t kStranger = 65'534;

// Leaves the process as if that user had started it.
void become(uid_t user) {
  require(setgroups(0, nullptr) == 0 && setgid(user) == 0 && setuid(user) == 0);
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void play_user(const Channel& test) {
  const Node keeps_the_provider_loaded;  // from a folder that the user may not enter
  become(test.hear<uid_t>());
  serve_traffic(test);
}
const Role kUser{"user", play_user};

fs::path folder_of(pid_t process) { return "/proc/" + std::to_string(process); }

// The files behind a process's writable shared mappings, by inode.
std::map<ino_t, std::string> shared_mappings(pid_t process) {
  std::map<ino_t, std::string> found;
  std::ifstream maps(folder_of(process) / "maps");
  for (std::string line; std::getline(maps, line);) {
    std::string skipped;
    std::string rights;
    std::string name;
    ino_t inode = 0;
    std::istringstream(line) >> skipped >> rights >> skipped >> skipped >> inode >> name;
    if (rights == "rw-s") found[inode] = name;
  }
  return found;
}

bool shares_memory_with(const Peer& peer) {
  const auto mine = shared_mappings(getpid());
  const auto theirs = shared_mappings(peer.pid());
  return std::any_of(mine.begin(), mine.end(),
                     [&](const auto& mapping) { return theirs.contains(mapping.first); });
}

// Says how many of the paths that it is told it can open.
void play_visitor(const Channel& test) {
  become(test.hear<uid_t>());
  const fs::path descriptors = folder_of(test.hear<pid_t>()) / "fd";
  int opened = 0;
  for (int number = test.hear<int>(); number >= 0; number = test.hear<int>()) {
    opened += open((descriptors / std::to_string(number)).c_str(), O_RDONLY) >= 0 ? 1 : 0;
  }
  test.tell(opened);
}
const Role kVisitor{"visitor", play_visitor};

BOOST_AUTO_TEST_CASE(another_user_connects_but_shares_no_memory,
                     *needs(Need::shared_memory) * needs(Need::root)) {
  for (const uid_t user : {uid_t{0}, kStranger}) {
    Node node;
    Traffic traffic(node, 3);
    Peer peer(kUser);
    peer.tell(user);
    attach(peer, traffic, 3, node.listen());
    traffic.advance(100);
    equal(shares_memory_with(peer), user == 0);
    traffic.stop();
    peer.finish();
  }
}

BOOST_AUTO_TEST_CASE(another_user_cannot_open_our_shared_memory,
                     *needs(Need::shared_memory) * needs(Need::root)) {
  Node node;
  Traffic traffic(node, 3);
  const Peer owner(kUser);
  owner.tell(kOwner);
  attach(owner, traffic, 3, node.listen());
  std::vector<int> files;
  for (const auto& entry : fs::directory_iterator(folder_of(owner.pid()) / "fd")) {
    struct stat file {};
    if (stat(entry.path().c_str(), &file) == 0 && file.st_uid == kOwner &&
        fs::read_symlink(entry).string().starts_with("/memfd:")) {
      files.push_back(std::stoi(entry.path().filename()));
    }
  }
  require(!files.empty(), "the owner has no shared memory");
  for (const uid_t user : {kOwner, kStranger}) {
    const Peer visitor(kVisitor, {"ASAN_OPTIONS=detect_leaks=0"});
    visitor.tell(user);
    visitor.tell(owner.pid());
    for (const int file : files) visitor.tell(file);
    visitor.tell(-1);
    equal(visitor.hear<int>(), user == kOwner ? files.size() : 0);
  }
}

constexpr std::size_t kAdditions = 3000;

// Adds to a counter many times, and sends the values that it saw.
void play_adder(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const Buffer seen = node.buffer(8 * kAdditions);
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  const auto counter = test.hear<DAT_RMR_TRIPLET>();
  for (std::size_t i = 0; i < kAdditions; ++i) {
    ok(endpoint.fetch_add(seen.segment(8 * i, 8), counter, 1, i));
    expect_success(endpoint.requests, i);
  }
  ok(endpoint.send(seen.all(), 0));
  expect_success(endpoint.requests, 0);
  test.await();
}
const Role kAdder{"adder", play_adder};

BOOST_AUTO_TEST_CASE(one_dispatcher_serves_both_links_and_atomics_hold_across_them,
                     *needs(Need::shared_memory)) {
  for (const bool allocated : {false, true}) {
    Node node;
    void* memory = node.memory(8).data();
    if (allocated) ok(dapple_mem_alloc(node.ia, 8, &memory));
    const Buffer counter = node.register_memory({static_cast<std::uint8_t*>(memory), 8});
    const Buffer seen = node.buffer(2 * 8 * kAdditions);
    const Listener listener = node.listen();
    const Endpoint evds = node.dispatchers();
    const Peer near(kAdder);
    const Peer far(kAdder, {"DAPPLE_TEST_ADAPTER=" + adapter_under_test() + " link=tcp"});
    for (const Peer* peer : {&near, &far}) {
      const Endpoint endpoint = node.sibling(evds);
      ok(endpoint.receive(seen.part(peer == &far ? seen.size / 2 : 0, seen.size / 2), 1));
      peer->tell(listener.contact);
      ok(endpoint.accept(listener.next_request()));
      endpoint.expect_established();
    }
    for (const Peer* peer : {&far, &near}) peer->tell(counter.remote());
    expect_success(evds.receives, 1);
    expect_success(evds.receives, 1);
    check(shares_memory_with(near) && !shares_memory_with(far));
    equal(std::set(&seen.word(0), &seen.word(2 * kAdditions)).size(), 2 * kAdditions);
    equal(counter.word(), 2 * kAdditions);
  }
}

BOOST_AUTO_TEST_CASE(a_killed_process_leaves_no_file, *needs(Need::soft_device)) {
  const auto named_files = [](pid_t process) {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_of(process) / "fd")) {
      struct stat file {};
      if (stat(entry.path().c_str(), &file) == 0 && file.st_nlink > 0 &&
          fs::read_symlink(entry).is_absolute() && !S_ISDIR(file.st_mode) &&
          !fs::read_symlink(entry).string().starts_with("/proc/")) {
        names.insert(fs::read_symlink(entry));
      }
    }
    return names;
  };
  const std::set<std::string> inherited = named_files(getpid());
  std::string folder = fs::temp_directory_path() / "dapple-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr);
  Node node;
  Traffic traffic(node, 3);
  Peer peer(kTrafficClient, {"TMPDIR=" + folder, "XDG_RUNTIME_DIR=" + folder, "HOME=" + folder});
  attach(peer, traffic, 3, node.listen());
  traffic.advance(50);
  for (const std::string& name : named_files(peer.pid())) check(inherited.contains(name), name);
  for (const auto& mapping : shared_mappings(peer.pid())) {
    check(mapping.second.starts_with("/memfd:"), mapping.second);
  }
  peer.kill();
  check(fs::is_empty(folder));
  fs::remove_all(folder);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
