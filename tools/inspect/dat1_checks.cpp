// What DAT 1.2 programs need, where dat.conf has entries for them.

#include <dat_conf/dat1.hpp>

#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "inspect/installation.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {

void check_dat1(Findings& findings) {
  dat::Conf conf = conf_in_use();
  std::erase_if(conf.entries,
                [](const dat::Entry& entry) { return entry.major != 1 || !entry.is_default; });
  if (conf.entries.empty()) return;

  const std::filesystem::path ours = weakly_canonical(library_folder() / kDat1Library);
  const std::filesystem::path theirs = library_for_programs(kDat1Library);
  if (theirs == ours) {
    findings.push_back(
        {"libdat", Verdict::kOk, "DAT 1.2 programs load Dapple's " + ours.string(), ""});
  } else {
    findings.push_back({"libdat", Verdict::kWarning,
                        theirs.empty() ? concat("DAT 1.2 programs find no ", kDat1Library)
                                       : concat("DAT 1.2 programs load ", theirs.string(),
                                                ", which is not this Dapple's"),
                        loader_remedy()});
  }
  for (const dat::Entry& entry : conf.entries) {
    if (dat::serves_dat1(entry)) continue;
    findings.push_back({"libdat", Verdict::kWarning,
                        concat(conf.path, ':', entry.line, ": Dapple's ", kDat1Library,
                               " cannot load ", entry.library),
                        concat("change the entry to ", dat::kDappleLibrary,
                               ", unless its programs have that provider's own libdat")});
  }
}

}  // namespace dapple::tool
