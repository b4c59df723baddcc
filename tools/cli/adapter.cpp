#include "cli/adapter.hpp"

#include <cstdlib>
#include <stdexcept>

#include "cli/text.hpp"

namespace dapple::tool {

std::string choose_adapter(const Arguments& arguments) {
  arguments.forbid_together("adapter", "device");
  if (const auto device = arguments.text("device")) setenv("DAPL_DEVICE", device->c_str(), 1);
  return arguments.text("adapter").value_or("dapple");
}

Device open_active(const std::string& name) {
  Device adapter(name);
  const std::string state = adapter.attribute("DAT_IB_PORT_STATUS");
  if (provider_of(adapter) != "Dapple" || state == "ACTIVE") return adapter;
  throw std::runtime_error(concat(adapter.attribute("DAT_IB_DEVICE_NAME"), " port ",
                                  adapter.attribute("DAT_IB_PORT_NUMBER"), " is ", state));
}

// The standard's provider_name is no help: stock and Dapple both put the adapter's name in it.
std::string provider_of(const Device& adapter) {
  if (!adapter.attribute(DAPPLE_ATTR_TRANSPORT).empty()) return "Dapple";
  return adapter.attribute("DAT_IB_PROVIDER_NAME");
}

}  // namespace dapple::tool
