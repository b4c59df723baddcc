#pragma once

#include <dat2/udat.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace dapple {

constexpr DAT_RETURN failure(DAT_RETURN_TYPE type, DAT_RETURN_SUBTYPE subtype = DAT_NO_SUBTYPE) {
  return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

// A failed set-up step. The C edge logs the text, under the call's name, and returns the code.
class Error : public std::runtime_error {
 public:
  Error(DAT_RETURN code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
  [[nodiscard]] DAT_RETURN code() const { return code_; }

 private:
  DAT_RETURN code_;
};

// "ACTION: REASON". If something ran out, it names the limit and the remedy, and the code is
// DAT_INSUFFICIENT_RESOURCES; otherwise the code is DAT_INTERNAL_ERROR.
Error system_failure(std::string_view action, int error_number,
                     DAT_RETURN_SUBTYPE resource = DAT_RESOURCE_MEMORY);

}  // namespace dapple
