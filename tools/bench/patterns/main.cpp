// Starts the ranks of one pattern, and times it. scripts/bench runs this, once for each library.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <boost/align/aligned_allocator.hpp>
#include <iostream>
#include <list>
#include <system_error>
#include <thread>

#include "cli/child.hpp"
#include "cli/text.hpp"
#include "net/socket.hpp"
#include "patterns.hpp"
#include "perf/pinning.hpp"

namespace dapple::tool {
namespace {

constexpr unsigned kMostRanks = 512;
constexpr unsigned kSecondsToLive = 240;
constexpr const char* kPatternUsage =
    "Usage: pattern_LIBRARY pingpong|watch|atomic|stream|fan|alltoall shm|tcp[:PROVIDER]\n"
    "                       BYTES fresh|stale RANKS SECONDS CPU PEER_CPU [INTERFACE NAMESPACE]\n"
    "Rank 1 enters the network namespace, which has an interface of the same name as ours.\n"
    "Prints the median and the mean, in microseconds for one message or all-to-all step.\n";

struct Options {
  Workload workload;
  std::vector<std::string> link;  // and the library's variant
  Seconds time;
  std::array<unsigned, 2> cpus;
  std::string interface;
  std::string far_namespace;
};

// The memory that the ranks share, in place of a launcher.
struct Board {
  struct Card {
    std::size_t size;
    std::array<char, 8192> address;
  };

  std::atomic<std::uint64_t> arrivals;
  std::atomic<std::uint64_t> steps;  // of the next round; 0 ends the job
  std::atomic<bool> finished;        // a rank that then sees its peer leave has not failed
  std::array<Card, kMostRanks> cards;
};

class RankProcess {
 public:
  RankProcess(const Options& options, Board& board, unsigned number)
      : options_(options), board_(board), number_(number), memory_(workload_.memory_of(number)) {}

  void run() {
    const bool spread = workload_.pattern == Pattern::alltoall;
    pin_to_cpu(options_.cpus[spread ? number_ % 2 : std::min(number_, 1U)]);
    if (number_ == 1 && !options_.far_namespace.empty()) {
      const File space(::open(options_.far_namespace.c_str(), O_RDONLY), "opening the namespace");
      if (::setns(space.get(), CLONE_NEWNET) != 0) {
        throw std::system_error(errno, std::generic_category(), "entering the namespace");
      }
    }
    const Rank rank{number_, options_.link[0] == "tcp", options_.interface, options_.link.back(),
                    memory_};
    const std::unique_ptr<Library> library = open_library(rank);
    connect(*library);
    Player player(workload_, rank, *library, workload_.ranks > 2 && (spread || number_ != 0));
    number_ == 0 ? lead(player) : follow(player);
  }

 private:
  template <typename Idle>
  void meet(Idle idle) {
    meetings_ += workload_.ranks;
    for (++board_.arrivals; board_.arrivals < meetings_;) idle();
  }

  void connect(Library& library) {
    const auto nap = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
    Board::Card& card = board_.cards[number_];
    card.size = library.address().copy(card.address.data(), card.address.size());
    meet(nap);
    std::map<unsigned, std::string> peers;
    for (const unsigned peer : workload_.peers_of(number_)) {
      peers[peer].assign(board_.cards[peer].address.data(), board_.cards[peer].size);
    }
    library.connect(peers);
    meet([&] { library.progress() ? void() : nap(); });
  }

  // A round ends when the last rank has finished it.
  Seconds play_round(Player& player) {
    meet([&] { player.poll(); });
    const std::uint64_t steps = board_.steps;
    if (steps == 0) return {};
    samples_.clear();
    const auto start = std::chrono::steady_clock::now();
    player.play(steps, samples_);
    meet([&] { player.poll(); });
    return std::chrono::steady_clock::now() - start;
  }

  void follow(Player& player) {
    while (play_round(player) != Seconds()) {
    }
  }

  // The first round makes the connections that are made lazily, and the next few warm up.
  void lead(Player& player) {
    board_.steps = 1;
    play_round(player);
    Seconds elapsed{};
    while (elapsed < options_.time / 4 || board_.steps < 8) {
      board_.steps = 2 * board_.steps;
      elapsed = play_round(player);
    }
    const double steps = std::max(8.0, static_cast<double>(board_.steps) * options_.time / elapsed);
    board_.steps = static_cast<std::uint64_t>(steps);
    const double mean = play_round(player).count() / static_cast<double>(board_.steps);
    const bool sampled = workload_.pattern < Pattern::stream;
    const double median =
        sampled ? static_cast<double>(samples_.percentile(0.5)) * samples_.seconds_per_tick()
                : mean;
    const double scale = 1e6 / workload_.messages_in_step();
    std::cout << median * scale << ' ' << mean * scale << std::endl;
    board_.finished = true;
    board_.steps = 0;
    play_round(player);
  }

  const Options& options_;
  const Workload& workload_ = options_.workload;
  Board& board_;
  const unsigned number_;
  std::vector<std::byte, boost::alignment::aligned_allocator<std::byte, 4096>> memory_;
  Samples samples_;
  std::uint64_t meetings_ = 0;
};

std::optional<Options> parse_options(const std::vector<std::string>& words) {
  const std::map<std::string, Pattern> patterns{
      {"pingpong", Pattern::pingpong}, {"watch", Pattern::watch}, {"atomic", Pattern::atomic},
      {"stream", Pattern::stream},     {"fan", Pattern::fan},     {"alltoall", Pattern::alltoall}};
  if ((words.size() != 9 && words.size() != 11) || !patterns.contains(words[1])) return {};
  const auto number = [&](std::size_t at) { return static_cast<unsigned>(std::stoul(words[at])); };
  Options options{{patterns.at(words[1]), number(3), number(5), words[4] == "fresh"},
                  split(words[2], ':'),
                  Seconds(std::stod(words[6])),
                  {number(7), number(8)},
                  words.size() == 11 ? words[9] : "lo",
                  words.size() == 11 ? words[10] : ""};
  const Workload& workload = options.workload;
  const unsigned most = workload.pattern >= Pattern::fan ? kMostRanks : 2;
  if (workload.size == 0 || workload.ranks < 2 || workload.ranks > most) return {};
  return options;
}

int run_ranks(const Options& options) {
  void* memory =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  Board& board = *static_cast<Board*>(memory);
  ::alarm(kSecondsToLive);
  std::list<Child> ranks;
  for (unsigned number = 0; number < options.workload.ranks; ++number) {
    ranks.emplace_back([&] {
      try {
        RankProcess(options, board, number).run();
        return 0;
      } catch (const std::exception& error) {
        if (board.finished) return 0;
        complain(concat("rank ", number, ": ", error.what()));
        return kExitFailure;
      }
    });
  }
  // The loops have no checks in them, so when one rank fails the others are ended from here.
  for (std::size_t left = ranks.size(); left != 0; --left) {
    siginfo_t ended{};
    if (::waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT) != 0) return kExitFailure;
    const auto rank = std::ranges::find(ranks, ended.si_pid, &Child::pid);
    if (rank->finish(Seconds(1)) != 0) return kExitFailure;
  }
  return 0;
}

}  // namespace
}  // namespace dapple::tool

int main(int argc, char** argv) {
  using namespace dapple::tool;
  try {
    if (const auto options = parse_options({argv, argv + argc})) return run_ranks(*options);
    std::cerr << kPatternUsage;
    return kExitUsage;
  } catch (const std::exception& error) {
    complain(error.what());
    return kExitFailure;
  }
}
