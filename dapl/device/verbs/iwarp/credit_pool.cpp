#include "device/verbs/iwarp/credit_pool.hpp"

#include <algorithm>
#include <utility>

#include "base/assert.hpp"

namespace dapple::device::verbs {
namespace {

constexpr std::uint32_t kMostAhead = 32;

std::uint32_t ahead_of_need(std::uint32_t free) { return std::min(free / 8, kMostAhead); }

}  // namespace

void CreditPool::ask(CreditAccount& account, std::uint32_t count) noexcept {
  if (waiting_.empty()) block_reported_ = false;
  account.asked_ = std::max(count, 1U);
  account.asking_.unlink();
  // A grant would be lost in the recall. The peer asks again after it has answered.
  if (!account.recalled_) waiting_.push_back(account);
}

void CreditPool::spend(CreditAccount& account) noexcept {
  if (account.unspent() == 0) return;
  ++account.spent_;
  --promised_;
  if (account.unspent() <= kMostAhead / 2 && !account.recalled_ && !account.asking_.is_linked()) {
    running_low_.push_back(account);
  }
}

void CreditPool::give_back(CreditAccount& account, std::uint32_t total) noexcept {
  const std::uint32_t unused = std::min(account.granted_ - total, account.unspent());
  DAPPLE_ASSERT(unused <= promised_);
  account.granted_ -= unused;
  promised_ -= unused;
  if (std::exchange(account.recalled_, false)) account.holding_.unlink();
}

void CreditPool::close(CreditAccount& account) noexcept {
  give_back(account, account.spent_);
  account.asking_.unlink();
  account.holding_.unlink();
}

void CreditPool::grant(CreditAccount& account, std::uint32_t count) noexcept {
  account.granted_ += count;
  promised_ += count;
  block_reported_ = false;
  if (!account.holding_.is_linked()) holders_.push_back(account);
  account.send_grant(account.granted_);
}

std::uint64_t CreditPool::demand() const noexcept {
  std::uint64_t total = promised_;
  for (const CreditAccount& account : waiting_) total += account.asked_;
  return total;
}

bool CreditPool::distribute(std::uint32_t receives) noexcept {
  const auto free = [&] { return receives - std::min(receives, promised_); };
  while (!waiting_.empty() && free() > 0) {
    CreditAccount& account = waiting_.front();
    waiting_.pop_front();
    const std::uint32_t most = (free() + 1) / 2;
    const std::uint32_t needed = std::min(account.asked_, most);
    grant(account, std::min(needed + ahead_of_need(free() - needed), most));
  }
  for (; !running_low_.empty(); running_low_.pop_front()) {
    CreditAccount& account = running_low_.front();
    const std::uint32_t ahead = ahead_of_need(free());
    if (ahead > 2 * account.unspent()) grant(account, ahead);
  }
  while (!waiting_.empty() && !holders_.empty()) {
    CreditAccount& account = holders_.front();
    holders_.pop_front();
    if (account.unspent() == 0) continue;
    account.asking_.unlink();
    account.recalled_ = true;
    recalled_.push_back(account);
    account.send_recall();
  }
  const bool reported = std::exchange(block_reported_, is_blocked());
  return block_reported_ && !reported;
}

void CreditPool::report_unresponsive() noexcept {
  recalled_.clear_and_dispose([](CreditAccount* account) {
    if (account->unspent() != 0) account->on_unresponsive();
  });
}

}  // namespace dapple::device::verbs
