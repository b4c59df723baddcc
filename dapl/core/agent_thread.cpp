#include "core/agent_thread.hpp"

#include <poll.h>

#include <new>
#include <utility>

namespace dapple::core {

AgentThread::AgentThread() : thread_("dapple-agents", [this] { run(); }) {}

AgentThread::~AgentThread() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  bell_.ring();
  thread_.join();
}

bool AgentThread::call(DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE cno,
                       DAT_EVD_HANDLE evd) noexcept {
  try {
    const std::lock_guard guard(mutex_);
    calls_.push_back({agent, cno, evd});
  } catch (const std::bad_alloc&) {
    return false;
  }
  bell_.ring();
  return true;
}

void AgentThread::run() noexcept {
  for (;;) {
    pollfd rung{bell_.descriptor(), POLLIN, 0};
    ::poll(&rung, 1, -1);
    bell_.clear();
    std::unique_lock guard(mutex_);
    if (stopping_) return;
    const std::vector<Call> calls = std::exchange(calls_, {});
    guard.unlock();
    for (const auto& [agent, cno, evd] : calls) {
      if (kind_of(cno) == Kind::cno) agent.proxy_agent_func(agent.instance_data, evd);
    }
  }
}

}  // namespace dapple::core
