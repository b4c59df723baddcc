// The two processes of `dapple check`. Both run the same code, and keep in step by meeting on the
// control socket. In each run of a check one side initiates and the other is the target.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "net/control.hpp"
#include "net/endpoint.hpp"

namespace dapple::tool::selftest {

// What both adapters promise.
struct Terms {
  std::uint32_t segments;
  std::uint32_t message_size;
  std::uint32_t inject_size;
  std::uint32_t datagram_size;
};

struct Tally {
  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
};

class Session {
 public:
  // The client knows the server's address, and makes every connection.
  Session(const Device& adapter, Control& control, std::optional<Address> server, bool remote);

  [[nodiscard]] const Device& adapter() const { return adapter_; }
  [[nodiscard]] const Terms& terms() const { return terms_; }
  // Each side's device, firmware and software, for the report.
  [[nodiscard]] const json::object& own_identity() const { return own_identity_; }
  [[nodiscard]] const json::object& peer_identity() const { return peer_identity_; }
  [[nodiscard]] bool is_client() const { return server_.has_value(); }
  // Whether the peer is another command, and not a child of this one.
  [[nodiscard]] bool is_remote() const { return remote_; }

  // Tells the peer our answer, and gives whether both said yes.
  bool both(bool ours);

  // Runs one check on both sides, and gives its fault, or nothing. Throws if the peer is lost.
  std::string run(bool initiates, const std::function<void()>& work);
  // How many runs have waited in vain for an event, on either side.
  [[nodiscard]] unsigned stalls() const { return stalls_; }

  // The rest are for the work of a run. They throw if the peer's has failed.

  [[nodiscard]] bool initiates() const { return initiates_; }
  // Waits for the peer to come to the same point, and gives its message.
  json::object meet(const json::object& message = {});
  void connect(Endpoint& endpoint);
  // `subject` is what the event is for, in case none comes.
  DAT_EVENT next_event(DAT_EVD_HANDLE evd, const std::string& subject);

  Tally tally;

 private:
  // Reads the peer's next message, if that has not been done.
  const json::object& peek();
  json::object take();
  void require_peer_running();

  const Device& adapter_;
  Control& control_;
  std::optional<Address> server_;
  bool remote_;
  json::object own_identity_;
  json::object peer_identity_;
  Terms terms_{};
  std::optional<json::object> unread_;
  bool initiates_ = false;
  bool stalled_ = false;
  unsigned stalls_ = 0;
};

}  // namespace dapple::tool::selftest
