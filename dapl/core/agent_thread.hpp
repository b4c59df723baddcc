#pragma once

#include <mutex>
#include <vector>

#include "base/doorbell.hpp"
#include "base/thread.hpp"
#include "core/handle.hpp"

namespace dapple::core {

// Calls the agents of an adapter's CNOs, in order. An agent is the consumer's code: it may block,
// or make any DAT call, so it runs on a thread that nothing else depends on. No method needs a
// lock.
class AgentThread {
 public:
  AgentThread();
  AgentThread(const AgentThread&) = delete;
  AgentThread& operator=(const AgentThread&) = delete;
  // Waits for the agent that is running, so no lock may be held.
  ~AgentThread();

  [[nodiscard]] bool is_caller() const noexcept { return thread_.is_current(); }
  // The call is dropped if the CNO has been freed by then. False if memory ran out.
  bool call(DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE cno, DAT_EVD_HANDLE evd) noexcept;

 private:
  struct Call {
    DAT_OS_WAIT_PROXY_AGENT agent;
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE evd;
  };

  void run() noexcept;

  std::mutex mutex_;
  std::vector<Call> calls_;
  bool stopping_ = false;
  Doorbell bell_;
  Thread thread_;
};

}  // namespace dapple::core
