#include "device/soft/shm/eager_gate.hpp"

#if defined(__x86_64__)
#include <linux/rseq.h>
#define DAPPLE_RESTARTABLE_COPY
#endif

#include <cstddef>

#include "base/assert.hpp"
#include "device/soft/shm/thread_state.hpp"

// From glibc 2.35's <sys/rseq.h>. Weak, so that a build for an older glibc uses them where it can.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] const std::ptrdiff_t __rseq_offset;
extern "C" [[gnu::weak]] const unsigned __rseq_size;
// NOLINTEND(bugprone-reserved-identifier)

namespace dapple::device::soft {

#ifdef DAPPLE_RESTARTABLE_COPY

namespace {

// What glibc registers on x86-64. The kernel wants it in front of an abort handler.
constexpr std::uint32_t kRseqSignature = 0x53053053;

// Claims a write, and unless the recall word has changed from `seen`, copies it with its last Word
// last. It is assembly because a restartable sequence is a range of addresses, with no call in it.
template <typename Word>
bool claim_and_copy(Claim& claim, const RecallWord& recall, std::uint64_t seen, std::uint64_t held,
                    std::byte* to, const std::byte* from, std::size_t size) noexcept {
  // From this size on, `rep movsb` beats the loop.
  constexpr std::size_t kLongCopy = 1024;
  std::size_t body = size - sizeof(Word);
  const std::size_t loop_limit = is_aliased_copy(to, from) ? size : kLongCopy;
  Word last;
  std::memcpy(&last, from + body, sizeof last);
  const std::uint64_t released = held >> 32 << 32;
  std::uint64_t result = 0;
  asm volatile(
      // struct rseq_cs: version and flags, start, length, abort handler.
      ".pushsection __rseq_cs, \"aw\"\n"
      ".balign 32\n"
      "0: .quad 0, 2f, 3f - 2f, 1f\n"
      ".popsection\n"
      "   lea 1f(%%rip), %%rax\n"
      "   mov %%rax, %c[code_start](%[claim])\n"
      "   lea 3f(%%rip), %%rax\n"
      "   mov %%rax, %c[code_placed](%[claim])\n"
      "   jmp 2f\n"
      // The kernel wants its signature before the handler. This makes it a `ud1` instruction.
      "   .byte 0x0f, 0xb9, 0x3d\n"
      "   .long %c[signature]\n"
      "1: mov %[released], %%rax\n"
      "   mov %%rax, (%[claim])\n"
      "   jmp 9f\n"
      "2: lea 0b(%%rip), %%rax\n"
      "   mov %%rax, %%fs:%c[rseq_cs](%[area])\n"
      "   mov %[held], %%rax\n"
      "   xchg %%rax, (%[claim])\n"
      "   mov %[seen], %%rax\n"
      "   cmp %%rax, (%[recall])\n"
      "   jne 1b\n"
      "   cmp %[loop_limit], %%rcx\n"
      "   jb 4f\n"
      "   rep movsb\n"
      "4: cmp $32, %%rcx\n"
      "   jb 5f\n"
      "   movups (%%rsi), %%xmm0\n"
      "   movups 16(%%rsi), %%xmm1\n"
      "   movups %%xmm0, (%%rdi)\n"
      "   movups %%xmm1, 16(%%rdi)\n"
      "   add $32, %%rsi\n"
      "   add $32, %%rdi\n"
      "   sub $32, %%rcx\n"
      "   jmp 4b\n"
      "5: cmp $8, %%rcx\n"
      "   jb 6f\n"
      "   mov (%%rsi), %%rax\n"
      "   mov %%rax, (%%rdi)\n"
      "   add $8, %%rsi\n"
      "   add $8, %%rdi\n"
      "   sub $8, %%rcx\n"
      "   jmp 5b\n"
      "6: test %%rcx, %%rcx\n"
      "   jz 7f\n"
      "   mov (%%rsi), %%al\n"
      "   mov %%al, (%%rdi)\n"
      "   inc %%rsi\n"
      "   inc %%rdi\n"
      "   dec %%rcx\n"
      "   jmp 6b\n"
      "7: movabs $0x100000000, %%rax\n"
      "   add %[released], %%rax\n"
      // This store commits the sequence.
      "   mov %[last], (%%rdi)\n"
      "3: mov %%rax, (%[claim])\n"
      "9:"
      : "+&a"(result), "+&D"(to), "+&S"(from), "+&c"(body)
      : [claim] "r"(&claim), [recall] "r"(&recall), [area] "r"(__rseq_offset), [last] "r"(last),
        [seen] "rm"(seen), [held] "rm"(held), [released] "rm"(released),
        [loop_limit] "rm"(loop_limit), [signature] "i"(kRseqSignature),
        [rseq_cs] "i"(offsetof(rseq, rseq_cs)), [code_start] "i"(offsetof(Claim, code_start)),
        [code_placed] "i"(offsetof(Claim, code_placed))
      : "xmm0", "xmm1", "cc", "memory");
  return result != released;
}

}  // namespace

bool can_place_eager_writes() noexcept { return &__rseq_size != nullptr && __rseq_size != 0; }

bool EagerPlacer::place(std::byte* to, const std::byte* from, std::uint32_t size) noexcept {
  DAPPLE_ASSERT(size != 0 && can_place_eager_writes());
  const std::uint64_t held = next_ << 32 | current_thread_id(process_);
  const auto copy = [&](auto word) {
    return claim_and_copy<decltype(word)>(claim_, recall_, seen_, held, to, from, size);
  };
  const std::uint32_t last = last_word_size(address_of(to), size);
  const bool placed = last == 8   ? copy(std::uint64_t{})
                      : last == 4 ? copy(std::uint32_t{})
                      : last == 2 ? copy(std::uint16_t{})
                                  : copy(std::uint8_t{});
  if (placed) ++next_;
  return placed;
}

#else

bool can_place_eager_writes() noexcept { return false; }

bool EagerPlacer::place(std::byte* /*to*/, const std::byte* /*from*/,
                        std::uint32_t /*size*/) noexcept {
  return false;
}

#endif

namespace {

// Where a claim's number lies among the writes from `first` on. It is huge for an earlier one.
std::uint32_t index_in_claim(std::uint64_t word, std::uint64_t first) {
  return static_cast<std::uint32_t>((word >> 32) - first);
}

}  // namespace

std::uint32_t EagerRecaller::placed(std::uint64_t first, std::uint32_t count) const noexcept {
  const std::uint32_t index = index_in_claim(claim_.word.load(std::memory_order_acquire), first);
  return index <= count ? index : 0;
}

std::optional<std::uint32_t> EagerRecaller::lock(std::uint64_t first,
                                                 std::uint32_t count) noexcept {
  // A few microseconds: enough for a running target to copy the largest write.
  constexpr int kSpins = 4000;
  recall_.store(first << 1 | 1, std::memory_order_seq_cst);
  std::uint64_t word = 0;
  for (int spins = 0; spins < kSpins; ++spins) {
    word = claim_.word.load(std::memory_order_seq_cst);
    const std::uint32_t index = index_in_claim(word, first);
    // A claim on an earlier write is one that an earlier recall has overcome.
    if (index > count) return 0;
    if (static_cast<std::uint32_t>(word) == 0 || index == count) return index;
  }
  const std::optional<std::uint64_t> at = suspended_at(target_, static_cast<std::uint32_t>(word));
  const std::uint64_t start = claim_.code_start.load();
  const std::uint64_t placed = claim_.code_placed.load();
  // Anywhere else it is in a signal handler, and we cannot tell how far it had come.
  if (at && *at >= start && *at <= placed && claim_.word.load() == word) {
    return index_in_claim(word, first) + (*at == placed ? 1 : 0);
  }
  unlock(first);
  return std::nullopt;
}

}  // namespace dapple::device::soft
