// Passing shared memory over a Unix socket, between adapters that cannot open each other's /proc.
//
// Each adapter listens on an abstract name, which is half of its random id. A connection carries
// one message, and perhaps an answer. The kernel completes a connect, and tells the listener's
// user, even while the listener is stopped, so nobody waits:
//
//   UD:  the importer of an address    --- ask ---------------------------->  its owner
//                                      <-- grant: segment, lifeline --------
//   RC:  the acceptor, before it       --- offer: segment, lifeline, ------>  the requester, before
//        sends its accept                         channel                     it sends ready
//                                      <-- grant, if the offer asked -------
//
// A lifeline is the reading end of a pipe that nothing is written to. It stands in for a pidfd.
#pragma once

#include <boost/container/static_vector.hpp>
#include <initializer_list>
#include <optional>

#include "base/descriptor.hpp"
#include "cm/job_key.hpp"
#include "device/soft/shm/abstract_name.hpp"
#include "device/soft/shm/address.hpp"

namespace dapple::device::soft {

struct HandoverHeader {
  enum class Kind : std::uint8_t { ask = 1, offer = 2, offer_and_ask = 3, grant = 4 };

  ShmAddress sender;  // with an offer's nonce
  cm::Gid from;
  cm::Gid to;  // its second half is not in the socket's name, so only a real peer knows it
  Kind kind;
};

struct Handover {
  enum Index : std::uint8_t { kSegment, kLifeline, kChannel, kMostDescriptors };

  HandoverHeader header;
  boost::container::static_vector<Descriptor, kMostDescriptors> descriptors;
};

AbstractName segment_socket_name(const cm::Gid& id);
Descriptor open_handover_socket();

// One connection between two adapters. No call blocks. Failures are thrown as Error.
class HandoverSocket {
 public:
  // Takes an accepted socket, whose peer must be our user's. The key may be null.
  HandoverSocket(Descriptor socket, const cm::JobKey* key);
  // Empty if no such adapter listens in our network namespace.
  static std::optional<HandoverSocket> connect(const cm::Gid& to, const cm::JobKey* key);

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  void send(const HandoverHeader& header, std::initializer_list<int> descriptors) const;
  // Empty if the message has not come yet. It has the descriptors that its kind calls for.
  [[nodiscard]] std::optional<Handover> receive(const cm::Gid& own_id) const;

 private:
  Descriptor socket_;
  const cm::JobKey* key_;
};

}  // namespace dapple::device::soft
