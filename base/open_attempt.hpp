#pragma once

#include <string_view>

#include "base/diagnostic.hpp"

namespace dapple {

// Keeps a search through dat.conf to one line. MPI libraries open every entry in turn, on every
// rank, and dozens fail before one opens. The first failure is reported at once, since it may be
// the only open. Those of the entries that follow are held back: dropped when an adapter opens, and
// written at exit if none does.
//
// One of these lives for each dat_ia_open, and traps the thread's error lines. Inside the
// registry's, the provider's does nothing; it serves under stock's registry.
class OpenAttempt : private ErrorTrap {
 public:
  explicit OpenAttempt(std::string_view name) noexcept;
  OpenAttempt(const OpenAttempt&) = delete;
  OpenAttempt& operator=(const OpenAttempt&) = delete;
  ~OpenAttempt();

  // The name is one that a search would try. Errors for other names are never held back.
  void may_be_searching() noexcept;
  void succeeded() const noexcept;

  // Listing the adapters has written an error, which counts as the one line of the search.
  static void note_listing_error() noexcept;

 private:
  static void take_line(ErrorTrap* self, const char* line, std::size_t size) noexcept;

  std::size_t name_hash_;
  bool outermost_ = error_trap() == nullptr;
  bool holds_back_ = false;
};

}  // namespace dapple
