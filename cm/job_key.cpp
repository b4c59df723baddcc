// Only calls that need no sodium_init are used. That one opens descriptors, and aborts if it finds
// no source of randomness.
#include "cm/job_key.hpp"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>

#include <sstream>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/environment.hpp"

namespace dapple::cm {
namespace {

using HmacState = crypto_auth_hmacsha512256_state;
static_assert(sizeof(HmacState) == sizeof(Mac) && alignof(HmacState) <= alignof(Mac));
static_assert(kTagSize == crypto_auth_hmacsha512256_BYTES);
static_assert(kTagSize == crypto_verify_32_BYTES);

HmacState* as_state(std::span<std::uint64_t> words) {
  return reinterpret_cast<HmacState*>(words.data());
}

const unsigned char* as_octets(std::span<const std::byte> bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

[[noreturn]] void refuse_key_file(const std::string& path, const std::string& cause) {
  throw Error(failure(DAT_INVALID_PARAMETER), "DAPL_JOB_KEY_FILE=" + path + " " + cause);
}

[[noreturn]] void fail_to_read_key(const std::string& path, int error) {
  if (error == EMFILE || error == ENFILE || error == ENOMEM) {
    throw system_failure("reading DAPL_JOB_KEY_FILE=" + path, error);
  }
  refuse_key_file(path, "cannot be read: " + std::generic_category().message(error));
}

// An access control list shows in the group's bits, so these checks cover one too.
void check_key_file(const std::string& path, const struct stat& file) {
  if (!S_ISREG(file.st_mode)) refuse_key_file(path, "is not a regular file");
  if ((file.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    std::ostringstream cause;
    cause << "is open to other users (mode " << std::oct << (file.st_mode & ACCESSPERMS)
          << "); run chmod 600 on it, and make a new key if they may have read it";
    refuse_key_file(path, cause.str());
  }
  if (file.st_uid != ::geteuid() && file.st_uid != 0) {
    refuse_key_file(path, "belongs to another user (" + std::to_string(file.st_uid) +
                              "), who can read it; use a key file of your own");
  }
}

// Wiped however the read ends.
struct SecretBytes {
  SecretBytes() = default;
  SecretBytes(const SecretBytes&) = delete;
  SecretBytes& operator=(const SecretBytes&) = delete;
  ~SecretBytes() { sodium_memzero(bytes.data(), bytes.size()); }

  std::array<std::byte, JobKey::kMostSize + 1> bytes{};
};

}  // namespace

Mac& Mac::add(std::span<const std::byte> bytes) noexcept {
  crypto_auth_hmacsha512256_update(as_state(state_), as_octets(bytes), bytes.size());
  return *this;
}

Tag Mac::finish() noexcept {
  Tag tag;
  crypto_auth_hmacsha512256_final(as_state(state_), reinterpret_cast<unsigned char*>(tag.data()));
  return tag;
}

bool Mac::matches(std::span<const std::byte, kTagSize> tag) noexcept {
  const Tag right = finish();
  return crypto_verify_32(as_octets(right), as_octets(tag)) == 0;
}

JobKey::JobKey(std::span<const std::byte> secret) noexcept {
  crypto_auth_hmacsha512256_init(as_state(keyed_.state_), as_octets(secret), secret.size());
}

JobKey::~JobKey() { sodium_memzero(keyed_.state_.data(), sizeof keyed_.state_); }

Mac JobKey::begin(TagUse use) const noexcept {
  Mac mac = keyed_;
  mac.add_bytes_of(use);
  return mac;
}

std::shared_ptr<const JobKey> read_job_key() {
  const std::string path(environment_text("DAPL_JOB_KEY_FILE"));
  if (path.empty()) return nullptr;
  // The flags keep a FIFO from blocking, and a terminal from becoming ours.
  const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (number < 0) fail_to_read_key(path, errno);
  const Descriptor file(number);
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) fail_to_read_key(path, errno);
  check_key_file(path, status);

  SecretBytes secret;
  std::size_t size = 0;
  while (size < secret.bytes.size()) {
    const ssize_t count = ::read(file.get(), &secret.bytes[size], secret.bytes.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to_read_key(path, errno);
    if (count > 0) size += static_cast<std::size_t>(count);
  }
  if (size < JobKey::kLeastSize || size > JobKey::kMostSize) {
    refuse_key_file(path, "must hold from " + std::to_string(JobKey::kLeastSize) + " to " +
                              std::to_string(JobKey::kMostSize) +
                              " bytes; fill it with head -c 32 /dev/urandom");
  }
  return std::make_shared<const JobKey>(std::span(secret.bytes).first(size));
}

}  // namespace dapple::cm
