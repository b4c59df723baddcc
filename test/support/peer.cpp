#include "support/peer.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

namespace dapple::test {
namespace {

constexpr int kChannelDescriptor = 3;

auto& roles() {
  static std::map<std::string, void (*)(const Channel&)> all;
  return all;
}

}  // namespace

void Channel::put(const void* data, std::size_t size, Where where) const {
  require(send(descriptor_, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size),
          "the other process has gone", where);
}

void Channel::get(void* data, std::size_t size, std::chrono::seconds limit, Where where) const {
  pollfd entry{descriptor_, POLLIN, 0};
  const auto milliseconds = static_cast<int>(limit.count() * 1000);
  require(TEMP_FAILURE_RETRY(poll(&entry, 1, milliseconds)) == 1, "the other process said nothing",
          where);
  require(recv(descriptor_, data, size, MSG_WAITALL) == static_cast<ssize_t>(size),
          "the other process has gone", where);
}

bool Channel::has_news() const {
  pollfd entry{descriptor_, POLLIN, 0};
  return poll(&entry, 1, 0) == 1;
}

Role::Role(const char* unique_name, void (*function)(const Channel&)) : name(unique_name) {
  roles()[name] = function;
}

std::optional<int> play_role() {
  const char* name = std::getenv("DAPPLE_TEST_ROLE");
  if (name == nullptr) return std::nullopt;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    roles().at(name)(Channel(kChannelDescriptor));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::printf("peer \"%s\": %s\n", name, error.what());
    return EXIT_FAILURE;
  }
}

Peer::Peer(const Role& role, std::vector<std::string> environment) : Channel(-1) {
  environment.push_back(std::string("DAPPLE_TEST_ROLE=") + role.name);
  std::vector<char*> variables;
  variables.reserve(environment.size());
  for (std::string& variable : environment) variables.push_back(variable.data());
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view name(*variable, std::strcspn(*variable, "=") + 1);
    const auto overrides = [name](const std::string& ours) { return ours.starts_with(name); };
    if (std::ranges::none_of(environment, overrides)) variables.push_back(*variable);
  }
  variables.push_back(nullptr);

  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair failed");
  descriptor_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kChannelDescriptor);
  std::string name = role.name;
  char* arguments[] = {name.data(), nullptr};
  std::fflush(stdout);
  const int error =
      posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments, variables.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  require(error == 0, "posix_spawn failed");
}

Peer::~Peer() {
  kill();
  close(descriptor_);
}

void Peer::kill() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, -1), nullptr, 0);
}

void Peer::suspend() const {
  int status = 0;
  require(pid_ > 0 && ::kill(pid_, SIGSTOP) == 0 && waitpid(pid_, &status, WUNTRACED) == pid_ &&
              WIFSTOPPED(status),
          "the peer did not stop");
}

void Peer::resume() const { require(pid_ > 0 && ::kill(pid_, SIGCONT) == 0, "the peer has gone"); }

void Peer::finish(Where where) {
  require(pid_ > 0, "the peer has gone", where);
  const int status = reap(std::exchange(pid_, -1), where);
  require(status == 0, "the peer ended with wait status " + std::to_string(status), where);
}

int reap(pid_t child, Where where) {
  const auto deadline = Clock::now() + 3 * kPatience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      throw Failure("the child process hung", where);
    }
    std::this_thread::sleep_for(1ms);
  }
  return status;
}

}  // namespace dapple::test
