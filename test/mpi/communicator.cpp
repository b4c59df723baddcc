#include "mpi/communicator.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace dapple::test {
namespace {

struct Greeting {
  std::size_t rank;
  DAT_RMR_TRIPLET ring;
};

// It yields now and then, because there may be more ranks than processors.
void spin_until(const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + 3 * kPatience;
  for (unsigned turns = 1; !condition(); ++turns) {
    if (turns % 256 != 0) continue;
    require(Clock::now() < deadline, "a rank waited too long");
    sched_yield();
  }
}

}  // namespace

Communicator::Communicator(const Job& job, const Channel& launcher)
    : job_(job),
      dispatchers_(node_.dispatchers(static_cast<DAT_COUNT>(job.ranks) * WriteRing::kRequests)),
      partners_(job.ranks) {
  dispatchers_.receives = dispatchers_.requests;
  for (std::size_t rank = 0; rank < job.ranks; ++rank) {
    if (rank == job.rank) continue;
    partners_[rank].ring =
        std::make_unique<WriteRing>(node_, dispatchers_, rank, job.last_byte_last);
  }
  const Listener listener = node_.listen();
  launcher.tell(listener.contact);
  std::vector<Contact> contacts(job.ranks);
  for (Contact& contact : contacts) contact = launcher.hear<Contact>();
  for (std::size_t rank = 0; rank < job.rank; ++rank) connect_to(rank, contacts[rank]);
  for (std::size_t rank = job.rank + 1; rank < job.ranks; ++rank) accept_one(listener);
}

std::string Communicator::greeting_for(std::size_t rank) const {
  const Greeting greeting{job_.rank, partners_[rank].ring->exposed()};
  return {reinterpret_cast<const char*>(&greeting), sizeof greeting};
}

std::size_t Communicator::meet(const std::string& greeting) {
  Greeting theirs{};
  require(greeting.size() >= sizeof theirs, "the private data is cut short");
  std::memcpy(&theirs, greeting.data(), sizeof theirs);
  partners_.at(theirs.rank).ring->aim_at(theirs.ring);
  return theirs.rank;
}

void Communicator::connect_to(std::size_t rank, const Contact& contact) {
  const Endpoint& endpoint = partners_[rank].ring->endpoint();
  ok(endpoint.connect(contact, greeting_for(rank)));
  equal(meet(endpoint.expect_established().private_data()), rank);
}

void Communicator::accept_one(const Listener& listener) {
  DAT_CR_HANDLE request = listener.next_request();
  DAT_CR_PARAM parameters{};
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters));
  const std::size_t rank = meet({static_cast<const char*>(parameters.private_data),
                                 static_cast<std::size_t>(parameters.private_data_size)});
  const Endpoint& endpoint = partners_[rank].ring->endpoint();
  ok(endpoint.accept(request, greeting_for(rank)));
  endpoint.expect_established();
}

void Communicator::send(std::size_t to, Message& message) {
  Partner& partner = partners_[to];
  WriteRing& ring = *partner.ring;
  const auto size = static_cast<std::uint32_t>(message.size());
  if (size <= WriteRing::kLargestPayload) return ring.send({{Packet::Kind::eager, size}, message});

  ring.send({{Packet::Kind::request_to_send, size}, {}});
  const Buffer source = cache_.acquire(message);
  progress_until([&] { return partner.destination && ring.has_room(); });
  ring.write(source.segment(0, size), partner.destination.value());
  partner.destination.reset();
  // It does not wait for that write to complete, since a later one cannot overtake it.
  ring.send({{Packet::Kind::finished, size}, {}});
  progress_until([&] { return ring.idle(); });
  cache_.release(source);
}

Message Communicator::receive(std::size_t from) {
  std::deque<Message>& arrived = partners_[from].arrived;
  progress_until([&] { return !arrived.empty(); });
  Message message = std::move(arrived.front());
  arrived.pop_front();
  return message;
}

void Communicator::watch(std::size_t from) const {
  const Partner& partner = partners_[from];
  spin_until([&] { return !partner.arrived.empty() || partner.ring->has_arrival(); });
}

// By dissemination: after each step, a rank has heard from twice as many.
void Communicator::barrier() {
  Message empty;
  for (std::size_t step = 1; step < job_.ranks; step *= 2) {
    send((job_.rank + step) % job_.ranks, empty);
    require(receive((job_.rank + job_.ranks - step) % job_.ranks).empty(), "a stray message came");
  }
  drain();
}

void Communicator::drain() {
  progress_until([&] {
    return std::ranges::all_of(
        partners_, [](const Partner& partner) { return !partner.ring || partner.ring->idle(); });
  });
}

void Communicator::progress_until(const std::function<bool()>& condition) {
  spin_until([&] {
    if (condition()) return true;
    progress();
    return false;
  });
}

void Communicator::progress() {
  for (Partner& partner : partners_) {
    if (!partner.ring) continue;
    while (std::optional<Parcel> parcel = partner.ring->receive()) {
      handle(partner, std::move(*parcel));
    }
    partner.ring->flush();
  }
  if (const std::optional<Event> event = dequeue(dispatchers_.requests)) {
    equal(event->dto().status, DAT_DTO_SUCCESS);
    partners_.at(event->cookie()).ring->on_completion();
  }
}

void Communicator::handle(Partner& partner, Parcel parcel) {
  const std::uint32_t size = parcel.packet.size;
  switch (parcel.packet.kind) {
    case Packet::Kind::eager: partner.arrived.push_back(std::move(parcel.payload)); return;
    case Packet::Kind::request_to_send:
      partner.arriving = Message(size);
      partner.arriving_buffer = cache_.acquire(partner.arriving);
      partner.ring->send(
          {{Packet::Kind::clear_to_send, size, partner.arriving_buffer.remote(0, size)}, {}});
      return;
    case Packet::Kind::clear_to_send: partner.destination = parcel.packet.destination; return;
    case Packet::Kind::finished:
      cache_.release(partner.arriving_buffer);
      partner.arrived.push_back(std::exchange(partner.arriving, {}));
      return;
  }
  require(false, "a packet's kind is wrong");
}

}  // namespace dapple::test
