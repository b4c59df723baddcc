#include "device/soft/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/checkers.hpp"
#include "base/newer_linux.hpp"
#include "base/system_file.hpp"
#include "device/soft/cursor.hpp"
#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {
namespace {

// /proc/self has no mappings once the main thread has exited.
constexpr const char* kMapsPath = "/proc/thread-self/maps";

struct Vma {
  std::uint64_t end;
  bool readable;
  bool writable;
  bool has_file;
};

// The argument of PROCMAP_QUERY, which headers before Linux 6.11 lack.
struct VmaQuery {
  static constexpr std::uint64_t kReadable = 1;
  static constexpr std::uint64_t kWritable = 2;

  std::uint64_t size = sizeof(VmaQuery);
  std::uint64_t query_flags = 0;
  std::uint64_t address = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t flags = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::array<std::uint64_t, 4> device_and_names{};
};
static_assert(sizeof(VmaQuery) == 104);
constexpr unsigned long kQueryVma = _IOWR('f', 17, VmaQuery);

[[noreturn]] void refuse_range(const char* cause) {
  throw Error(failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3),
              std::string("part of the memory to register ") + cause);
}

// Checks a mapping as far as `end`, and returns where the next must start.
std::uint64_t check_vma(const Vma& vma, std::uint64_t end, bool writable) {
  if (writable && !vma.writable) refuse_range("for writing is not writable");
  if (!writable && !vma.readable) refuse_range("is not readable");
  if (vma.has_file && vma.readable) {
    // If the last page is within the file, so are the others.
    void* last = pointer_to((std::min(vma.end, end) - 1) / page_size() * page_size());
    if (::madvise(last, page_size(), MADV_POPULATE_READ) != 0) {
      if (errno == EFAULT) refuse_range("is beyond the end of its file");
      // An empty range is refused only by a kernel that does not know the advice.
      if (errno == EINVAL && ::madvise(last, 0, MADV_POPULATE_READ) == 0) {
        refuse_range("is a device's, or is closed to this thread");
      }
    }
  }
  return vma.end;
}

// One call for each mapping in the range. False if the kernel has no such call.
bool check_by_query(const Descriptor& maps, std::uint64_t start, std::uint64_t end, bool writable) {
  while (start < end) {
    VmaQuery query{.address = start};
    if (::ioctl(maps.get(), kQueryVma, &query) != 0) {
      if (errno == ENOENT) refuse_range("is not mapped");
      return false;
    }
    start = check_vma({query.end, (query.flags & VmaQuery::kReadable) != 0,
                       (query.flags & VmaQuery::kWritable) != 0, query.inode != 0},
                      end, writable);
  }
  return true;
}

// Faulting in pages that are resident commits nothing. False if that does not settle the matter.
bool check_by_faulting(std::uint64_t start, std::uint64_t end, bool writable) {
  std::array<unsigned char, 1024> resident{};
  const std::uint64_t first = start / page_size() * page_size();
  const std::uint64_t pages = (end - 1 - first) / page_size() + 1;
  return pages <= resident.size() &&
         ::mincore(pointer_to(first), end - first, resident.data()) == 0 &&
         std::all_of(resident.data(), resident.data() + pages,
                     [](unsigned char page) { return (page & 1) != 0; }) &&
         ::madvise(pointer_to(first), end - first,
                   writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

// Each line is "start-end rights offset device inode name", in order of address.
void check_by_reading(std::uint64_t start, std::uint64_t end, bool writable) {
  const std::string text = read_system_file(kMapsPath);
  if (text.empty()) throw system_failure(std::string("reading ") + kMapsPath, errno);
  std::string_view rest = text;
  const auto take = [&rest](char separator) {
    const std::string_view field = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(field.size() + 1, rest.size()));
    return field;
  };
  const auto take_address = [&take](char separator) {
    const std::string_view digits = take(separator);
    std::uint64_t address = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), address, 16);
    return address;
  };
  while (start < end) {
    if (rest.empty() || take_address('-') > start) refuse_range("is not mapped");
    Vma vma{};
    vma.end = take_address(' ');
    const std::string_view rights = take(' ');
    vma.readable = rights.starts_with('r');
    vma.writable = rights.find('w') != std::string_view::npos;
    take(' ');
    take(' ');
    vma.has_file = !take('\n').starts_with('0');
    if (vma.end > start) start = check_vma(vma, end, writable);
  }
}

}  // namespace

AddressSpace::AddressSpace()
    : maps_(Descriptor::checked(::open(kMapsPath, O_RDONLY | O_CLOEXEC),
                                std::string("opening ") + kMapsPath)) {}

void AddressSpace::check_usable(std::uint64_t start, std::uint64_t length, bool writable) const {
  const memcheck::Unchecked whole_pages;
  const std::uint64_t end = start + length;
  if (end < start) refuse_range("is not mapped");
  if (check_by_query(maps_, start, end, writable) || check_by_faulting(start, end, writable))
    return;
  check_by_reading(start, end, writable);
}

}  // namespace dapple::device::soft
