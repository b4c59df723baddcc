// Who is given an adapter's memory at its Unix socket. The messages are written out by hand.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "containers/resident.hpp"
#include "support/key_file.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(handovers, *needs_namespaces())

// | the sender's device data, 32 | from, 16 | to, 16 | kind, 1 | tag, 32 |
using Ask = std::array<std::uint8_t, 97>;
constexpr std::size_t kTo = 48;
constexpr std::size_t kKind = 64;

Ask ask_for(const DAPPLE_UD_ADDRESS& address) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&address);
  Ask ask{};
  std::copy_n(bytes + 64, 32, ask.begin());
  std::copy_n(bytes + 32, 16, ask.begin() + kTo);
  ask[kKind] = 1;
  return ask;
}

// To the only adapter in this network namespace.
int call_adapter() {
  const std::vector<std::string> names = socket_names();
  const auto name = std::ranges::find_if(
      names, [](const std::string& each) { return each.starts_with("dapple-s-"); });
  require(name != names.end(), "no adapter listens");
  sockaddr_un address{AF_UNIX, {}};
  name->copy(address.sun_path + 1, name->size());
  const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  require(connect(connection, reinterpret_cast<sockaddr*>(&address), 3 + name->size()) == 0);
  return connection;
}

// Whether descriptors come back. With no room for them, the kernel closes them and says so.
bool is_granted(const Ask& ask, int connection = call_adapter(), std::size_t size = sizeof(Ask)) {
  send(connection, ask.data(), size, MSG_NOSIGNAL);
  pollfd answer{connection, POLLIN, 0};
  require(poll(&answer, 1, static_cast<int>(kPatience / 1ms)) == 1,
          "the adapter neither answered nor closed");
  msghdr message{};
  const bool granted =
      recvmsg(connection, &message, 0) >= 0 && (message.msg_flags & MSG_CTRUNC) != 0;
  close(connection);
  return granted;
}

void play_asker(const Channel& test) {
  const auto user = test.hear<uid_t>();
  require(setuid(user) == 0);
  test.tell(is_granted(test.hear<Ask>()));
}
const Role kAsker{"asker", play_asker};

BOOST_AUTO_TEST_CASE(only_our_own_user_is_answered) {
  const Node node;
  const Ask ask = ask_for(node.endpoint(ud_attributes()).export_address());
  for (const uid_t user : {uid_t{0}, kSomeUser, kNobody}) {
    const Peer asker(kAsker, {"LSAN_OPTIONS=detect_leaks=0"});
    asker.tell(user);
    asker.tell(ask);
    equal(asker.hear<bool>(), user == 0);
  }
}

BOOST_AUTO_TEST_CASE(the_name_of_the_socket_is_not_enough_and_bad_messages_are_refused) {
  const Node node;
  const Ask ask = ask_for(node.endpoint(ud_attributes()).export_address());
  for (const std::size_t at : {std::size_t{0}, kTo + 8, kTo + 15}) {
    Ask wrong = ask;
    wrong[at] ^= 1;
    check(!is_granted(wrong));
  }
  for (const std::uint8_t kind : {0, 2, 3, 4, 5}) {
    Ask wrong = ask;
    wrong[kKind] = kind;
    check(!is_granted(wrong));
  }
  check(!is_granted(ask, call_adapter(), sizeof ask - 1));
  check(is_granted(ask));
}

BOOST_AUTO_TEST_CASE(with_a_job_key_the_address_is_not_enough) {
  const KeyFile key("the key of this job");
  const std::unique_ptr<Node> node = key.open();
  check(!is_granted(ask_for(node->endpoint(ud_attributes()).export_address())));
}

BOOST_AUTO_TEST_CASE(silent_callers_are_bounded_and_hold_up_nobody) {
  constexpr std::size_t kCallers = 100;
  const Node node;
  const Ask ask = ask_for(node.endpoint(ud_attributes()).export_address());
  require(is_granted(ask));
  const std::size_t before = open_descriptors();
  std::vector<int> silent(kCallers);
  std::ranges::generate(silent, call_adapter);
  check(is_granted(ask));
  eventually([&] { return open_descriptors() <= before + kCallers + 64; });
  check(is_granted(ask, silent.back()));
  silent.pop_back();
  for (const int connection : silent) close(connection);
  eventually([&] { return open_descriptors() <= before; });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
