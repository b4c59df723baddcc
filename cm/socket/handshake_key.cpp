// What the job key adds to a handshake: two messages before the request, and a tag after each.
#include "cm/socket/handshake.hpp"

namespace dapple::cm {
namespace {

Failure stranger(std::string_view cause) { return {.cause = cause, .by_stranger = true}; }

}  // namespace

// The hello has a tag too, so that a stranger gets nothing to try guesses at the key against.
void Handshake::read_hello() {
  if (input_size_ < wire::kPrefixSize) return;
  if (wire::operation_of(input()) != wire::Operation::hello) return refuse_keyless();
  if (input_size_ < wire::kGreetingSize + kTagSize) return;
  if (!is_proven(wire::kGreetingSize) || input_size_ != wire::kGreetingSize) {
    output_size_ = wire::encode_denial(output_).size();
    return end(stranger("refused, because it has another job key (DAPL_JOB_KEY_FILE)"));
  }
  input_size_ = 0;
  set_output(proof_->greet(output_));
  stage_ = Stage::awaiting_proof;
}

// A request of any version that comes with no hello. It gets a reject that its sender can read.
void Handshake::refuse_keyless() {
  const wire::Decoded request = wire::decode(input(), wire::Expect::request);
  if (request.status == wire::Status::incomplete) return;
  if (request.status == wire::Status::foreign) {
    return end({.topic = Topic::cm, .cause = "not a DAT connection request"});
  }
  peer_ = request.header;
  proof_.reset();
  send_reject(wire::Operation::provider_reject, wire::Reason::needs_key, {});
  end(stranger("refused, because it has no job key (DAPL_JOB_KEY_FILE)"));
}

void Handshake::read_challenge() {
  if (input_size_ < wire::kPrefixSize) return;
  const wire::Operation operation = wire::operation_of(input());
  if (operation == wire::Operation::denial) {
    return end({.cause = "the peer has another job key; DAPL_JOB_KEY_FILE must hold the same bytes "
                         "on both sides",
                .answered = true,
                .peer_done = true});
  }
  if (operation != wire::Operation::challenge) {
    return end({.cause = "the program on that port did not answer the job key's challenge",
                .wrong_place = true});
  }
  if (input_size_ < wire::kGreetingSize + kTagSize) return;
  if (!is_proven(wire::kGreetingSize) || input_size_ != wire::kGreetingSize) return end_unproven();
  input_size_ = 0;
  write_request();
}

// Whether the message that starts the input may be acted on. If not, either its tag is still to
// come or the handshake has ended.
bool Handshake::admit(const wire::Decoded& message) {
  if (!proof_) return true;
  const bool plausible = message.status == wire::Status::complete && message.header.is_extended();
  if (plausible && input_size_ < message.size + kTagSize) return false;
  if (plausible && is_proven(message.size)) return true;
  end_unproven();
  return false;
}

// Checks the tag that follows `size` bytes, and leaves it out of the count of bytes received.
bool Handshake::is_proven(std::size_t size) noexcept {
  if (!proof_->verify(input(), size)) return false;
  input_size_ -= kTagSize;
  return true;
}

void Handshake::end_unproven() noexcept {
  Failure failure =
      stranger("refused, because a message did not prove the job key; it was replayed or altered");
  if (stage_ == Stage::awaiting_ready) failure.ending = Ending::accept_failed;
  // A requester's failure answers a call of the consumer's, so the log always has it.
  failure.by_stranger = path_.role == Role::acceptor;
  end(failure);
}

}  // namespace dapple::cm
