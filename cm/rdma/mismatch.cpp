#include "cm/rdma/mismatch.hpp"

#include <algorithm>
#include <mutex>

#include "base/log.hpp"

namespace dapple::cm {

MismatchFinder::MismatchFinder(RdmaOptions options, Probe probe, Sink& sink,
                               const std::function<std::unique_ptr<Manager>(Sink&)>& make_manager)
    : options_(std::move(options)), probe_(probe), sink_(sink), manager_(make_manager(*this)) {}

MismatchFinder::~MismatchFinder() {
  manager_.reset();
  cancelled_ = true;
  thread_.reset();
}

ConnectionId MismatchFinder::connect(QueuePair& queue_pair, const Address& peer, Service service,
                                     PrivateData private_data,
                                     std::optional<std::chrono::microseconds> timeout) {
  constexpr std::chrono::microseconds kLongEnough = std::chrono::hours(1);
  const Clock::time_point expiry =
      Clock::now() + std::min(timeout.value_or(kLongEnough), kLongEnough);
  const ConnectionId id = manager_->connect(queue_pair, peer, service, private_data, timeout);
  // A port that is named outright is the same in both protocols.
  if (service.is_port || !log_enabled(Topic::warning)) return id;
  try {
    attempts_.emplace(id, Attempt{&queue_pair, {peer, service, 0, expiry}});
  } catch (const std::bad_alloc&) {
    log(Topic::cm, "out of memory; if this connect is refused, the log will not say why");
  }
  return id;
}

void MismatchFinder::close(ConnectionId connection) noexcept {
  attempts_.erase(connection);
  if (connection == probing_for_) cancelled_ = true;
  manager_->close(connection);
}

void MismatchFinder::on_established(Established established) noexcept {
  attempts_.erase(established.connection);
  sink_.on_established(std::move(established));
}

void MismatchFinder::on_ended(const Ended& ended) noexcept {
  auto attempt = attempts_.extract(ended.connection);
  const bool found_nobody = attempt && ended.reason == Ending::refused && !ended.answered;
  if (!found_nobody || !start_probe(ended.connection, attempt.mapped())) sink_.on_ended(ended);
}

bool MismatchFinder::start_probe(ConnectionId connection, Attempt& attempt) noexcept {
  constexpr std::size_t kMostAsked = 1024;
  constexpr std::chrono::milliseconds kLongest{3000};
  ProbeTarget& target = attempt.target;
  const Clock::time_point now = Clock::now();
  const bool known = std::ranges::any_of(asked_, [&](const Asked& asked) {
    return asked.qualifier == target.service.qualifier && same_host(asked.peer, target.peer);
  });
  if (known || running_ || now >= target.deadline || asked_.size() == kMostAsked) return false;
  try {
    const QpInfo info = attempt.queue_pair->info();
    if (info.type != QpType::rc) return false;
    target.qpn = info.qpn;
    target.deadline = std::min(target.deadline, now + kLongest);
    asked_.push_back({target.peer, target.service.qualifier});
    cancelled_ = false;
    thread_.emplace("dapple-probe", [this, kept = target] {
      run_probe(kept);
      running_ = false;
    });
  } catch (const std::exception& error) {
    log(Topic::cm, "cannot probe for the peer's protocol: ", error.what());
    return false;
  }
  // The thread needs the lock to finish, so these come first.
  running_ = true;
  probing_for_ = connection;
  return true;
}

void MismatchFinder::run_probe(const ProbeTarget& target) noexcept {
  try {
    const std::string advice = probe_(options_, target, cancelled_);
    if (!advice.empty()) {
      log(Topic::warning, "the peer at ", to_string(target.peer), " for qualifier ",
          target.service.qualifier, " ", advice);
    }
  } catch (const std::exception& error) {
    log(Topic::cm, "cannot probe for the peer's protocol: ", error.what());
  }
  const std::lock_guard guard(sink_);
  if (!cancelled_) sink_.on_ended({probing_for_, Ending::refused, false, {}});
  probing_for_ = ConnectionId::none;
}

}  // namespace dapple::cm
