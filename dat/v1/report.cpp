// Apart from the rest, because the registry's header declares DAT 2.0.
#include "report.hpp"

#include "registry/report.hpp"

namespace dapple::v1 {

void report_error(std::initializer_list<std::string_view> parts) noexcept {
  dat::report(dat::Subject::error, parts);
}

}  // namespace dapple::v1
