#include "check/session.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <stdexcept>

#include "cli/text.hpp"

namespace dapple::tool::selftest {
namespace {

// Both sides must run the same checks, with the same transfers. A change to either raises this.
constexpr std::uint64_t kScriptVersion = 1;
constexpr Seconds kEventPatience{15};
constexpr Seconds kGlanceInterval{0.1};
constexpr std::uint32_t kMostSegments = 32;

// The peer's run ended first, and it will say why.
class PeerStopped : public std::exception {};

std::string firmware_of(const std::string& device) {
  std::string version;
  std::getline(std::ifstream("/sys/class/infiniband/" + device + "/fw_ver"), version);
  return version;
}

// rdma-core has no call for this, but names its library libibverbs.so.1.ABI.MAJOR.MINOR.
std::string rdma_core_version() {
  const std::unique_ptr<void, int (*)(void*)> loaded(
      dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  Dl_info library{};
  if (!loaded || dladdr(dlsym(loaded.get(), "ibv_open_device"), &library) == 0) return "";
  const std::string file = std::filesystem::weakly_canonical(library.dli_fname).filename();
  const std::vector<std::string> parts = split(file, '.');
  return parts.size() < 6 ? file : join({parts.begin() + 4, parts.end()}, ".");
}

json::object identity_of(const Device& adapter) {
  const std::string device = adapter.attribute("DAT_IB_DEVICE_NAME");
  const std::string transport = adapter.attribute(DAPPLE_ATTR_TRANSPORT);
  const bool soft = transport == "soft";
  utsname system{};
  uname(&system);
  return {{"provider", provider_of(adapter)},
          {"device", device},
          {"port", adapter.attribute("DAT_IB_PORT_NUMBER")},
          {"transport", transport},
          {"address", address_of(adapter).text()},
          {"firmware", soft ? "" : firmware_of(device)},
          {"rdma_core", soft ? "" : rdma_core_version()},
          {"kernel", std::string(system.release)},
          {"dapple", DAPPLE_TOOL_VERSION}};
}

}  // namespace

Session::Session(const Device& adapter, Control& control, std::optional<Address> server,
                 bool remote)
    : adapter_(adapter),
      control_(control),
      server_(server),
      remote_(remote),
      own_identity_(identity_of(adapter)) {
  const DAT_IA_ATTR& limits = adapter.limits();
  const json::object ours{
      {"check", kScriptVersion},
      {"identity", own_identity_},
      {"segments", std::clamp<DAT_COUNT>(limits.max_iov_segments_per_dto, 1, kMostSegments)},
      {"message_size", limits.max_message_size},
      {"inject_size", adapter.number(DAPPLE_ATTR_MAX_INJECT)},
      {"datagram_size", adapter.max_datagram()}};
  const json::object theirs = control.ask(ours);
  const json::value* version = theirs.if_contains("check");
  const json::value* identity = theirs.if_contains("identity");
  if (version == nullptr || *version != kScriptVersion || identity == nullptr ||
      !identity->is_object()) {
    throw std::runtime_error("the peer is not 'dapple check', or is another version of it");
  }
  for (const auto& field : own_identity_) {
    peer_identity_[field.key()] = text_field(identity->get_object(), field.key());
  }
  const auto smaller = [&](const char* key, std::uint64_t least) {
    constexpr std::uint32_t kMost = std::numeric_limits<std::uint32_t>::max();
    return static_cast<std::uint32_t>(
        std::min(number_field(ours, key, least, kMost), number_field(theirs, key, least, kMost)));
  };
  terms_ = {smaller("segments", 1), smaller("message_size", 1), smaller("inject_size", 0),
            smaller("datagram_size", 0)};
}

bool Session::both(bool ours) { return flag_field(control_.ask({{"yes", ours}}), "yes") && ours; }

std::string Session::run(bool initiates, const std::function<void()>& work) {
  // It must fit in a line of the control socket, even if every byte is escaped.
  constexpr std::size_t kLongestFault = 500;
  initiates_ = initiates;
  stalled_ = false;
  std::string fault;
  bool cut_short = false;
  try {
    work();
  } catch (const PeerStopped&) {
    cut_short = true;
  } catch (const std::runtime_error& error) {
    fault = std::string(error.what()).substr(0, kLongestFault);
  }
  control_.send({{"fault", fault}, {"stalled", stalled_}});
  // The peer sends one message at most before it finds that we have stopped.
  if (!peek().contains("fault")) take();
  const json::object end = take();
  if (stalled_ || flag_field(end, "stalled")) ++stalls_;
  const std::string theirs = text_field(end, "fault");
  if (cut_short && theirs.empty()) throw std::runtime_error("the peer is out of step");

  std::vector<std::string> faults;
  if (const std::string& text = initiates ? theirs : fault; !text.empty()) {
    faults.push_back("at the target, " + text);
  }
  if (const std::string& text = initiates ? fault : theirs; !text.empty()) {
    faults.push_back("at the initiator, " + text);
  }
  return join(faults, "; ");
}

const json::object& Session::peek() {
  if (!unread_) unread_ = control_.receive();
  return *unread_;
}

json::object Session::take() {
  peek();
  return *std::exchange(unread_, std::nullopt);
}

void Session::require_peer_running() {
  if ((unread_ || control_.readable()) && peek().contains("fault")) throw PeerStopped();
}

json::object Session::meet(const json::object& message) {
  control_.send(message);
  if (peek().contains("fault")) throw PeerStopped();
  return take();
}

void Session::connect(Endpoint& endpoint) {
  if (server_) {
    const std::uint64_t qualifier = number_field(meet(), "qualifier", 1, 65535);
    endpoint.connect(*server_, qualifier, "", kEventPatience);
    return;
  }
  const Listener listener(adapter_, 0);
  meet({{"qualifier", listener.qualifier()}});
  for (Seconds waited{0}; waited < kPeerPatience; waited += kGlanceInterval) {
    if (const auto request = listener.next(kGlanceInterval)) {
      endpoint.accept(*request, kEventPatience);
      return;
    }
    require_peer_running();
  }
  stalled_ = true;
  throw std::runtime_error("no connection request came");
}

DAT_EVENT Session::next_event(DAT_EVD_HANDLE evd, const std::string& subject) {
  for (Seconds waited{0}; waited < kEventPatience; waited += kGlanceInterval) {
    if (const auto event = wait_for_event(evd, kGlanceInterval)) return *event;
    require_peer_running();
  }
  stalled_ = true;
  throw std::runtime_error(concat(subject, ": no event came in ", kEventPatience.count(), " s"));
}

}  // namespace dapple::tool::selftest
