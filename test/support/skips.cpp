#include "support/skips.hpp"

#include <boost/test/tree/global_fixture.hpp>
#include <boost/test/tree/test_unit.hpp>
#include <boost/test/tree/traverse.hpp>
#include <iostream>

namespace dapple::test {
namespace {

using boost::unit_test::const_string;

class SkipPrinter : public boost::unit_test::global_configuration {
  struct EachCase : boost::unit_test::test_tree_visitor {
    void visit(const boost::unit_test::test_case& skipped) override {
      const std::string name = skipped.full_name();
      std::cout << "\nSKIPPED: " << name << ": " << reason << std::endl;
    }
    const_string reason;
  };

  // Boost also reports the cases that --run_test leaves out. Those are disabled, and not visited.
  void test_unit_skipped(const boost::unit_test::test_unit& unit, const_string reason) override {
    const const_string prefix = "precondition failed: ";
    if (reason.substr(0, prefix.size()) == prefix) reason.trim_left(prefix.size());
    EachCase each_case;
    each_case.reason = reason;
    traverse_test_tree(unit, each_case);
  }
};

SkipPrinter skip_printer;

}  // namespace

boost::unit_test::decorator::precondition skip_unless(const std::function<bool()>& met,
                                                      const std::string& reason) {
  return boost::unit_test::decorator::precondition([met, reason](boost::unit_test::test_unit_id) {
    boost::test_tools::assertion_result result(met());
    result.message() << reason;
    return result;
  });
}

}  // namespace dapple::test
