#include "core/status_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <bit>

#include "base/log.hpp"
#include "base/unlocked.hpp"
#include "core/ep.hpp"
#include "core/ia.hpp"
#include "status/layout.hpp"

namespace dapple::core {

StatusFile::Entry::Entry(StatusFile& file, const Endpoint& endpoint)
    : file_(file), endpoint_(endpoint), index_(file.entries_.size()) {
  if (file_.free_indices_.empty()) {
    // So that the destructor never allocates.
    file_.free_indices_.reserve(std::bit_ceil(index_ + 1));
    file_.entries_.push_back(this);
    return;
  }
  index_ = file_.free_indices_.back();
  file_.free_indices_.pop_back();
  file_.entries_[index_] = this;
}

StatusFile::Entry::~Entry() {
  if (id_ != 0) file_.write(1 + index_, status::EndpointRecord{}, {}, false);
  file_.entries_[index_] = nullptr;
  file_.free_indices_.push_back(index_);
}

void StatusFile::Entry::publish(bool asked) noexcept {
  status::EndpointRecord record;
  status::Probes probes;
  const bool shown = endpoint_.describe(record, probes);
  if (!shown && id_ == 0) return;
  if (id_ == 0) id_ = ++file_.last_id_;
  if (!shown) id_ = 0;
  record.id = id_;
  // Copying the words costs a tenth of a connect, and a new connection has moved no data yet.
  const bool is_new = record.state == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING ||
                      record.state == DAT_EP_STATE_COMPLETION_PENDING ||
                      record.state == DAT_EP_STATE_CONNECTED;
  file_.write(1 + index_, record, probes, asked || !is_new || endpoint_.is_datagram());
}

void StatusFile::open(std::string_view adapter_name) {
  name_ = adapter_name;
  last_error_.reserve(sizeof status::AdapterRecord::last_error);
  try {
    Descriptor file = Descriptor::checked(::memfd_create(status::kFileName, MFD_CLOEXEC),
                                          "creating the status file");
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      throw system_failure("creating the status file's pipe", errno);
    }
    requests_ = Descriptor(ends[0]);
    requests_writer_ = Descriptor(ends[1]);
    struct stat pipe {};
    if (::fchmod(file.get(), S_IRUSR) != 0 || ::fstat(ends[0], &pipe) != 0) {
      throw system_failure("protecting the status file", errno);
    }
    pipe_inode_ = pipe.st_ino;
    file_ = std::move(file);
  } catch (const Error& error) {
    log(Topic::warning, "'dapple status' will not show ", name_, ": ", error.what());
  }
  publish_adapter();
}

void StatusFile::note_error(const status::EndpointRecord& endpoint, bool was_established) noexcept {
  ++(was_established ? connections_broken_ : connects_failed_);
  decltype(status::AdapterRecord::last_error) text;
  text.append(endpoint.peer.view());
  text.append(": ");
  text.append(endpoint.error.view());
  last_error_ = text.view();
  publish_adapter();
}

void StatusFile::publish_adapter() noexcept {
  const device::Attributes& device = adapter_.limits();
  status::AdapterRecord record;
  record.pipe_inode = pipe_inode_;
  record.pipe_number = requests_.get();
  record.refreshes = refreshes_;
  record.name.append(name_);
  record.device.append(device.name);
  record.transport.append(transport_name(device.transport));
  record.address.append(to_text(device.address).data());
  record.last_error.append(last_error_);

  using status::Figure;
  const AdapterCounters& counters = adapter_.counters();
  status::Probes probes;
  probes.add(Figure::connections_made, counters[DCNT_IA_CM_ACTIVE_EST]);
  probes.add(Figure::connections_made, counters[DCNT_IA_CM_PASSIVE_EST]);
  probes.add(Figure::connects_failed, connects_failed_);
  probes.add(Figure::connections_broken, connections_broken_);
  probes.add(Figure::evd_overflows, counters[DCNT_IA_ASYNC_CQ_ERROR]);
  write(0, record, probes, true);
}

void StatusFile::refresh(Lock& control) noexcept {
  constexpr std::size_t kSlotsPerHold = 16;
  std::array<char, 256> requests;
  if (::read(requests_.get(), requests.data(), requests.size()) <= 0) return;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index] != nullptr) entries_[index]->publish(true);
    if ((index + 1) % kSlotsPerHold == 0) {
      const Unlocked unlocked(control);
    }
  }
  ++refreshes_;
  publish_adapter();
}

template <typename Record>
void StatusFile::write(std::size_t slot, const Record& record, const status::Probes& probes,
                       bool with_words) noexcept {
  DAPPLE_ASSERT(adapter_.control_lock().is_mine());
  const std::size_t offset = slot * status::kSlotSize;
  // Beyond the limit, the kernel would answer with SIGXFSZ.
  rlimit limit{};
  if (!file_ || ::getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
      offset + status::kSlotSize > limit.rlim_cur) {
    return;
  }
  ++serial_;
  status::Slot<Record> zeroed{{status::kVersion, serial_, record, probes, serial_}, {}};
  std::array<iovec, 1 + status::Probes::kMost> parts{
      {{&zeroed, with_words ? sizeof zeroed.head : sizeof zeroed}}};
  const std::size_t count =
      1 + (with_words ? probes.locate(std::span(parts).subspan(1)).size() : 0);
  // The data path may be changing the words, which only the kernel can read without a race. The
  // raw call is also no cancellation point.
  if (::syscall(SYS_pwritev, file_.get(), parts.data(), count, offset, 0UL) < 0) {
    log(Topic::device, "'dapple status' will be out of date: writing its file gave errno ", errno);
  }
}

}  // namespace dapple::core
