// Shares out the receives of one shared queue among the peers that send to it.
//
// On iWARP a message that finds no receive breaks its connection, so a peer sends only what it was
// granted. While receives are plentiful a busy peer gets some ahead of need; once another has to
// wait, those are recalled. A stopped peer answers no recall, so none is granted more than half of
// what is free. Counts are totals since the connection began, and wrap.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>

namespace dapple::device::verbs {

// One peer.
class CreditAccount {
 public:
  // These must not call the pool.
  virtual void send_grant(std::uint32_t total) noexcept = 0;
  virtual void send_recall() noexcept = 0;
  // It has long left a recall unanswered. It may yet use its grants, so it keeps them.
  virtual void on_unresponsive() noexcept = 0;

 protected:
  ~CreditAccount() = default;

 private:
  friend class CreditPool;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  [[nodiscard]] std::uint32_t unspent() const { return granted_ - spent_; }

  Hook asking_;
  Hook holding_;
  std::uint32_t granted_ = 0;
  std::uint32_t spent_ = 0;
  std::uint32_t asked_ = 0;
  bool recalled_ = false;
};

// Only distribute() sends anything.
class CreditPool {
 public:
  // The peer has used its grants, and has `count` more messages.
  void ask(CreditAccount& account, std::uint32_t count) noexcept;
  // One of its messages has taken a receive.
  void spend(CreditAccount& account) noexcept;
  // Its answer to a recall: it has sent `total` messages, and gives up the rest.
  void give_back(CreditAccount& account, std::uint32_t total) noexcept;
  // No more of its messages can arrive.
  void close(CreditAccount& account) noexcept;

  [[nodiscard]] bool has_claims() const { return !waiting_.empty() || !running_low_.empty(); }
  // The receives that peers have been granted, or wait for.
  [[nodiscard]] std::uint64_t demand() const noexcept;
  // `receives` are those that the hardware holds. True if it has just become blocked.
  bool distribute(std::uint32_t receives) noexcept;

  // Peers are waiting for receives, while a recall goes unanswered.
  [[nodiscard]] bool is_blocked() const { return !waiting_.empty() && !recalled_.empty(); }
  // Tells, once, each account that holds receives and has not answered its recall.
  void report_unresponsive() noexcept;

 private:
  template <CreditAccount::Hook CreditAccount::*Member>
  using List = boost::intrusive::list<
      CreditAccount, boost::intrusive::member_hook<CreditAccount, CreditAccount::Hook, Member>,
      boost::intrusive::constant_time_size<false>>;

  void grant(CreditAccount& account, std::uint32_t count) noexcept;

  List<&CreditAccount::asking_> waiting_;
  List<&CreditAccount::asking_> running_low_;
  List<&CreditAccount::holding_> holders_;
  List<&CreditAccount::holding_> recalled_;
  std::uint32_t promised_ = 0;
  bool block_reported_ = false;
};

}  // namespace dapple::device::verbs
