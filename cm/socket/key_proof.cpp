#include "cm/socket/key_proof.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace dapple::cm {

wire::Bytes KeyProof::greet(wire::Buffer& out) const {
  wire::Nonce nonce;
  // A request of at most 256 bytes is never cut short.
  if (::getrandom(nonce.data(), nonce.size(), 0) < 0) {
    throw std::system_error(errno, std::generic_category(), "make a random challenge");
  }
  return wire::encode_greeting(
      role_ == Role::requester ? wire::Operation::hello : wire::Operation::challenge, nonce, out);
}

Mac KeyProof::begin(bool from_requester, wire::Bytes message) const noexcept {
  Mac mac = key_->begin(from_requester ? TagUse::requester : TagUse::acceptor);
  mac.add(last_).add(message);
  return mac;
}

std::size_t KeyProof::seal(wire::Buffer& out, std::size_t size) noexcept {
  last_ = begin(role_ == Role::requester, wire::Bytes(out).first(size)).finish();
  std::copy(last_.begin(), last_.end(), out.data() + size);
  return size + kTagSize;
}

bool KeyProof::verify(wire::Bytes input, std::size_t size) noexcept {
  const auto tag = input.subspan(size).first<kTagSize>();
  if (!begin(role_ != Role::requester, input.first(size)).matches(tag)) return false;
  std::copy(tag.begin(), tag.end(), last_.begin());
  return true;
}

}  // namespace dapple::cm
