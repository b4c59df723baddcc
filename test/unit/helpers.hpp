#pragma once

#include <fcntl.h>

#include <array>
#include <boost/test/unit_test.hpp>
#include <climits>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace dapple::unit {

// Sets an environment variable for one scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* previous = std::getenv(name)) previous_ = previous;
    ::setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { previous_ ? ::setenv(name_, previous_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

// Sends stderr into a pipe for one scope.
class CapturedStderr {
 public:
  CapturedStderr() : saved_(::dup(STDERR_FILENO)) {
    std::array<int, 2> ends{};
    BOOST_REQUIRE(::pipe2(ends.data(), O_NONBLOCK) == 0);
    reader_ = Descriptor(ends[0]);
    const Descriptor writer(ends[1]);
    ::dup2(writer.get(), STDERR_FILENO);
    configure_log();
  }
  CapturedStderr(const CapturedStderr&) = delete;
  CapturedStderr& operator=(const CapturedStderr&) = delete;
  ~CapturedStderr() { ::dup2(saved_.get(), STDERR_FILENO); }

  std::string take() {
    std::string text(std::size_t{2} * PIPE_BUF, '\0');
    const ssize_t size = ::read(reader_.get(), text.data(), text.size());
    text.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
    return text;
  }
  void close_reader() { reader_ = Descriptor(); }

 private:
  Descriptor saved_;
  Descriptor reader_;
};

inline void check_mentions(const std::string& text, const std::string& part) {
  BOOST_TEST(text.find(part) != std::string::npos, '"' << text << "\" lacks \"" << part << '"');
}

// The text of the Error that the action throws, which must be of the given type.
template <typename Action>
std::string refusal(DAT_RETURN_TYPE type, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    BOOST_TEST(DAT_GET_TYPE(error.code()) == static_cast<DAT_RETURN>(type));
    return error.what();
  }
  return "no error";
}

}  // namespace dapple::unit
