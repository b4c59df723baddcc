#include "device/soft/shm/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>

#include "base/newer_linux.hpp"
#include "device/soft/cursor.hpp"
#include "device/soft/shm/fallback.hpp"

namespace dapple::device::soft {
namespace {

// The numbers come from a peer, so the object is identified before it is really opened: opening a
// device or a FIFO has effects.
Descriptor open_if_named(pid_t pid, int number, const std::string& expected) {
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(number);
  const Descriptor place =
      Descriptor::checked(::open(path.c_str(), O_PATH | O_CLOEXEC), "finding " + path);
  const std::string own_path = "/proc/self/fd/" + std::to_string(place.get());
  std::array<char, 128> name{};
  const ssize_t length = ::readlink(own_path.c_str(), name.data(), name.size());
  struct stat status {};
  if (length < 0 || ::fstat(place.get(), &status) != 0) {
    throw system_failure("examining " + path, errno);
  }
  if (std::string_view(name.data(), static_cast<std::size_t>(length)) != expected) {
    throw Error(failure(DAT_INVALID_ADDRESS), path + " is not the peer's");
  }
  if (status.st_uid != ::geteuid()) throw NoSharedMemory(Fallback::other_user);
  // A pipe that we also hold for reading never raises SIGPIPE.
  return Descriptor::checked(::open(own_path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK),
                             "opening " + path);
}

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

Mapping::Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable)
    : size_(size) {
  void* data = ::mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                      file.get(), static_cast<off_t>(offset));
  if (data == MAP_FAILED) throw system_failure("mapping shared memory", errno);
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

Descriptor create_shared_file(const std::string& name, std::uint64_t size) {
  Descriptor file = Descriptor::checked(
      ::memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING), "creating shared memory");
  grow_shared_file(file, size);
  if (::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    throw system_failure("protecting shared memory", errno);
  }
  return file;
}

void grow_shared_file(const Descriptor& file, std::uint64_t size) {
  // The kernel would answer with SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY),
                "shared memory of " + std::to_string(size) +
                    " bytes is over the file size limit of " + std::to_string(limit.rlim_cur) +
                    " bytes; raise it with ulimit -f");
  }
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    throw system_failure("sizing shared memory", errno);
  }
}

std::uint64_t file_size(const Descriptor& file) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) throw system_failure("examining shared memory", errno);
  return static_cast<std::uint64_t>(status.st_size);
}

void reserve_pages(const Descriptor& file, std::uint64_t offset, std::uint64_t size) {
  while (::fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) throw system_failure("reserving shared memory", errno);
  }
}

bool populate_pages(std::byte* start, std::size_t size) noexcept {
  const std::size_t lead = address_of(start) % page_size();
  // Kernels before 5.14 lack the advice, and supply the pages on first touch.
  return ::madvise(start - lead, size + lead, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
}

void release_pages(std::byte* start, std::size_t size) noexcept {
  const std::size_t page = page_size();
  const std::uint64_t first = round_up(address_of(start), page);
  const std::uint64_t end = address_of(start + size) / page * page;
  if (first < end) ::madvise(pointer_to(first), end - first, MADV_REMOVE);
}

bool release_pages(const Descriptor& file, std::uint64_t offset, std::uint64_t size) noexcept {
  return ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(offset), static_cast<off_t>(size)) == 0;
}

Descriptor unless_scarce(Descriptor descriptor) {
  if (descriptor) check_not_scarce(descriptor.get());
  return descriptor;
}

void check_not_scarce(int descriptor) {
  // The kernel gives out the lowest free number, so all below this one are in use.
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
      static_cast<rlim_t>(descriptor) >= limit.rlim_cur / 4 * 3) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES),
                "three quarters of the limit of " + std::to_string(limit.rlim_cur) +
                    " descriptors are in use; raise it with ulimit -n");
  }
}

void check_shared_file(const Descriptor& file, std::uint64_t size) {
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || file_size(file) < size) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer's shared memory is too small or unsealed");
  }
}

Descriptor open_shared_file(pid_t pid, int number, const std::string& name, std::uint64_t size) {
  Descriptor file = open_if_named(pid, number, "/memfd:" + name + " (deleted)");
  check_shared_file(file, size);
  return file;
}

Descriptor open_pipe(pid_t pid, int number, std::uint64_t inode) {
  return open_if_named(pid, number, "pipe:[" + std::to_string(inode) + "]");
}

}  // namespace dapple::device::soft
