// Skipping a case, with a reason. Every skipped case is printed for scripts/tally to count.
#pragma once

#include <boost/test/tree/decorator.hpp>
#include <functional>
#include <string>

namespace dapple::test {

// A decorator. `met` is called just before the case would run.
boost::unit_test::decorator::precondition skip_unless(const std::function<bool()>& met,
                                                      const std::string& reason);

}  // namespace dapple::test
