#pragma once

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/error.hpp"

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
