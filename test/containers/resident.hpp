// Peers that live in namespaces of their own, or as other users.
#pragma once

#include <memory>

#include "support/suite.hpp"

namespace dapple::test {

// How a peer's surroundings differ from the test's.
struct Place {
  bool own_pids = false;  // it is process 1 of a PID namespace
  bool own_proc = false;  // in a mount namespace, with a /proc that shows its own PID namespace
  bool own_network = false;
  bool own_boot_id = false;  // as on another host
  bool undumpable = false;
  int user_in_own_namespace = -1;  // what root is called in its user namespace, if it has one
  uid_t user = 0;
};

inline constexpr Place kHost{};
inline constexpr Place kContainer{.own_pids = true, .own_proc = true};
inline constexpr uid_t kSomeUser = 65'533;
inline constexpr uid_t kNobody = 65'534;

boost::unit_test::decorator::precondition needs_namespaces();
boost::unit_test::decorator::precondition needs_user_namespaces();

// Starts a role that begins by making a Resident. `options` are added to its adapter's.
std::unique_ptr<Peer> settle(const Role& role, const Place& place, const std::string& options = "",
                             std::vector<std::string> environment = {});

using LogText = std::array<char, 2048>;

// The peer's side. In its own PID namespace it is killed if it hands the kernel any process id.
class Resident {
 public:
  explicit Resident(const Channel& test);

  // With its own network: moves this thread back to the test's, where it can then connect. The
  // adapter and its threads stay behind.
  void reach_out() const;
  // What has been written to stderr.
  [[nodiscard]] LogText log() const;

 private:
  std::optional<Node> provider_;  // keeps it loaded, from a folder that the user may not enter
  int network_ = -1;
  int log_ = -1;
};

void check_says(std::string_view text, std::string_view part, Where where = {});
// The abstract Unix sockets of Dapple's that are bound in this network namespace.
std::vector<std::string> socket_names();

}  // namespace dapple::test
