// Finds status files under /proc, and reads them and the words that they name. A process may end or
// change at any moment, and its file may hold anything.
#include "status/snapshot.hpp"

#include <dat2/udat.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "cli/text.hpp"
#include "net/socket.hpp"

namespace dapple::tool {
namespace {

using StatusClock = std::chrono::steady_clock;

// The names in a folder that are numbers, in rising order.
std::vector<int> numbered_entries(const std::string& folder, std::error_code& error) {
  std::vector<int> numbers;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    int number = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc()) {
      numbers.push_back(number);
    }
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

// The number may have been reused, and opening a device has effects. So the object is pinned, and
// identified, before it is opened.
std::optional<File> open_descriptor_of(pid_t pid, int number, const std::string& name, int mode) {
  const int pinned = ::open(concat("/proc/", pid, "/fd/", number).c_str(), O_PATH | O_CLOEXEC);
  if (pinned < 0) return std::nullopt;
  const File place(pinned, "");
  const std::string path = concat("/proc/self/fd/", place.get());
  std::error_code ignored;
  if (std::filesystem::read_symlink(path, ignored).string() != name) return std::nullopt;
  const int opened = ::open(path.c_str(), mode | O_CLOEXEC | O_NONBLOCK);
  return opened < 0 ? std::nullopt : std::optional(File(opened, ""));
}

// Nothing past the end of the file. A slot that is still changing after a few tries reads as empty.
template <typename Record>
std::optional<status::Slot<Record>> read_slot(const File& file, std::size_t index) {
  for (int tries = 0; tries < 4; ++tries) {
    status::Slot<Record> slot{};
    const auto offset = static_cast<off_t>(index * status::kSlotSize);
    if (::pread(file.get(), &slot, sizeof slot, offset) <= 0) return std::nullopt;
    status::Slot<Record> again{};
    if (::pread(file.get(), &again, sizeof again, offset) > 0 &&
        std::memcmp(&slot, &again, sizeof slot) == 0 &&
        slot.head.serial == slot.head.serial_again && slot.head.probes.is_sound()) {
      return slot;
    }
  }
  return status::Slot<Record>{};
}

// Otherwise its numbers name other processes here.
bool proc_shows_our_pids() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self", ignored).string() == concat(::getpid());
}

class StatusReader {
 public:
  StatusReader(ProcessView& process, File file) : process_(process), file_(std::move(file)) {}

  void add_adapter(int number) {
    std::uint32_t version = 0;
    if (::pread(file_.get(), &version, sizeof version, 0) != sizeof version) return;
    if (version != status::kVersion) {
      process_.problem = "it runs another version of Dapple; use that version's command";
      return;
    }
    auto slot = read_slot<status::AdapterRecord>(file_, 0);
    if (!slot) return;
    direct_ = proc_shows_our_pids() && copy_words(*slot);
    if (!direct_) {
      if (process_.stopped || !ask_for_words(slot->head.record)) process_.current = false;
      slot = read_slot<status::AdapterRecord>(file_, 0);
    }
    if (!slot || slot->head.serial == 0) return;
    process_.adapters.push_back(
        {number, slot->head.record, slot->head.probes.evaluate(slot->sample), read_endpoints()});
  }

 private:
  // Yama and seccomp may forbid this, even for the same user. A failure leaves the slot as it was.
  template <typename Record>
  bool copy_words(status::Slot<Record>& slot) const {
    status::Probes::Vectors storage;
    const std::span<iovec> words = slot.head.probes.locate(storage);
    status::Probes::Sample sample{};
    const iovec local{sample.data(), slot.head.probes.sample_size()};
    const ssize_t size = ::process_vm_readv(process_.pid, &local, 1, words.data(), words.size(), 0);
    if (size != static_cast<ssize_t>(local.iov_len)) return false;
    slot.sample = sample;
    return true;
  }

  // Has the adapter's own thread copy them.
  [[nodiscard]] bool ask_for_words(const status::AdapterRecord& adapter) const {
    constexpr std::chrono::seconds kAnswerPatience{1};
    // A pipe that we also hold for reading never raises SIGPIPE.
    const auto pipe = open_descriptor_of(process_.pid, adapter.pipe_number,
                                         concat("pipe:[", adapter.pipe_inode, ']'), O_RDWR);
    if (!pipe || ::write(pipe->get(), "", 1) != 1) return false;
    for (const auto end = StatusClock::now() + kAnswerPatience; StatusClock::now() < end;) {
      const auto slot = read_slot<status::AdapterRecord>(file_, 0);
      if (slot && slot->head.record.refreshes > adapter.refreshes) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return false;
  }

  [[nodiscard]] std::vector<EndpointView> read_endpoints() const {
    constexpr std::size_t kMostEndpoints = 1 << 20;
    std::vector<EndpointView> endpoints;
    for (std::size_t index = 1; index <= kMostEndpoints; ++index) {
      auto slot = read_slot<status::EndpointRecord>(file_, index);
      if (!slot) break;
      if (slot->head.record.id == 0) continue;
      if (direct_) copy_words(*slot);
      status::Figures figures = slot->head.probes.evaluate(slot->sample);
      const bool ended = slot->head.record.state == DAT_EP_STATE_DISCONNECTED;
      if (auto& held = figures[Figure::awaits_receive]) {
        held = *held == 0 ? 0 : figures[Figure::requests_queued];
      }
      if (auto& lacking = figures[Figure::lacks_receive]) lacking = *lacking == 0 || ended ? 0 : 1;
      endpoints.push_back({slot->head.record, figures, StatusClock::now(), std::nullopt});
    }
    std::sort(endpoints.begin(), endpoints.end(),
              [](const auto& left, const auto& right) { return left.record.id < right.record.id; });
    return endpoints;
  }

  ProcessView& process_;
  File file_;
  bool direct_ = false;
};

// The line is "PID (NAME) STATE ...", and the name may hold anything.
void read_name_and_state(ProcessView& process) {
  std::string line;
  std::getline(std::ifstream(concat("/proc/", process.pid, "/stat")), line, '\0');
  const std::size_t open = line.find('(');
  const std::size_t close = line.rfind(") ");
  if (close == std::string::npos || open > close) return;
  process.command = line.substr(open + 1, close - open - 1);
  process.stopped = line[close + 2] == 'T' || line[close + 2] == 't';
}

ProcessView look_into(pid_t pid, std::error_code& error) {
  const std::string name = concat("/memfd:", status::kFileName, " (deleted)");
  const std::string folder = concat("/proc/", pid, "/fd/");
  ProcessView process;
  process.pid = pid;
  read_name_and_state(process);
  for (const int number : numbered_entries(folder, error)) {
    std::error_code link_error;
    const auto target = std::filesystem::read_symlink(concat(folder, number), link_error);
    if (link_error == std::errc::permission_denied) error = link_error;
    if (target.string() != name) continue;
    if (auto file = open_descriptor_of(pid, number, name, O_RDONLY)) {
      StatusReader(process, std::move(*file)).add_adapter(number);
    }
  }
  return process;
}

// A program may reset its counters, and they then count from zero.
double growth(const EndpointView& earlier, const EndpointView& later,
              std::initializer_list<Figure> figures) {
  std::uint64_t sum = 0;
  for (const Figure figure : figures) {
    const std::uint64_t before = earlier.figures[figure].value_or(0);
    const std::uint64_t after = later.figures[figure].value_or(0);
    sum += after < before ? after : after - before;
  }
  return static_cast<double>(sum) / Seconds(later.read_at - earlier.read_at).count();
}

}  // namespace

std::vector<ProcessView> view_processes() {
  std::error_code error;
  const std::vector<int> pids = numbered_entries("/proc/", error);
  if (error) throw std::runtime_error(concat("cannot list /proc: ", error.message()));
  std::vector<ProcessView> processes;
  for (const pid_t pid : pids) {
    struct stat owner {};
    if (::stat(concat("/proc/", pid).c_str(), &owner) != 0 || owner.st_uid != ::geteuid()) continue;
    ProcessView process = look_into(pid, error);
    if (process.adapters.empty() && process.problem.empty()) continue;
    processes.push_back(std::move(process));
  }
  return processes;
}

ProcessView view_process(pid_t pid) {
  std::error_code error;
  ProcessView process = look_into(pid, error);
  if (error == std::errc::permission_denied) {
    throw std::runtime_error(
        concat("process ", pid, " belongs to another user, or has forbidden inspection"));
  }
  if (error) throw std::runtime_error(concat("there is no process ", pid));
  return process;
}

void add_rates(const std::vector<ProcessView>& earlier, std::vector<ProcessView>& later) {
  // A descriptor's number may pass to another adapter, but its pipe's inode will not.
  std::map<std::pair<std::uint64_t, std::uint64_t>, const EndpointView*> known;
  for (const ProcessView& process : earlier) {
    if (!process.current) continue;
    for (const AdapterView& adapter : process.adapters) {
      for (const EndpointView& endpoint : adapter.endpoints) {
        known[{adapter.record.pipe_inode, endpoint.record.id}] = &endpoint;
      }
    }
  }
  for (ProcessView& process : later) {
    if (!process.current) continue;
    for (AdapterView& adapter : process.adapters) {
      for (EndpointView& endpoint : adapter.endpoints) {
        const auto found = known.find({adapter.record.pipe_inode, endpoint.record.id});
        if (found == known.end()) continue;
        const EndpointView& before = *found->second;
        using enum Figure;
        endpoint.rates = {growth(before, endpoint, {sends, writes, reads, atomics}),
                          growth(before, endpoint, {sent_bytes, written_bytes}),
                          growth(before, endpoint, {receives}),
                          growth(before, endpoint, {received_bytes, read_bytes})};
      }
    }
  }
}

}  // namespace dapple::tool
