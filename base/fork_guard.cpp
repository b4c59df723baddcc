#include "base/fork_guard.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace dapple {
namespace {

// Linux's default ceiling, fs.nr_open. Pages of the bitmap cost nothing until they are written.
constexpr std::size_t kWithheldNumbers = std::size_t{1} << 20;
constexpr std::size_t kNumbersPerWord = 64;

constinit std::array<std::atomic<std::uint64_t>, kWithheldNumbers / kNumbersPerWord> withheld{};
constinit std::atomic<std::size_t> withheld_words{0};

// The numbers stay taken, so that code which still knows one cannot reach a file of the child's.
void replace_withheld_descriptors() {
  const std::size_t words = withheld_words.exchange(0);
  if (words == 0) return;
  const int saved_errno = errno;
  // Not eventfd(), whose guard takes a lock that another of the parent's threads may have held.
  const auto stand_in = static_cast<int>(::syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
  for (std::size_t word = 0; word < words; ++word) {
    for (std::uint64_t bits = withheld[word].exchange(0); bits != 0; bits &= bits - 1) {
      const int number = static_cast<int>(word * kNumbersPerWord) + std::countr_zero(bits);
      if (::dup3(stand_in, number, O_CLOEXEC) < 0) ::close(number);
    }
  }
  if (stand_in >= 0) ::close(stand_in);
  errno = saved_errno;
}

[[gnu::constructor]] void withhold_descriptors_at_fork() {
  ::pthread_atfork(nullptr, nullptr, replace_withheld_descriptors);
}

}  // namespace

void withhold_from_children(int descriptor) noexcept {
  const auto number = static_cast<std::size_t>(descriptor);
  if (number >= kWithheldNumbers) return;
  const std::size_t word = number / kNumbersPerWord;
  std::size_t words = withheld_words.load();
  while (words <= word && !withheld_words.compare_exchange_weak(words, word + 1)) {
  }
  withheld[word].fetch_or(std::uint64_t{1} << number % kNumbersPerWord);
}

void stop_withholding(int descriptor) noexcept {
  const auto number = static_cast<std::size_t>(descriptor);
  if (number >= kWithheldNumbers) return;
  withheld[number / kNumbersPerWord].fetch_and(~(std::uint64_t{1} << number % kNumbersPerWord));
}

}  // namespace dapple
