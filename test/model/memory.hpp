// The registered memory of one end of a connection, and of a shared receive queue.
#pragma once

#include "model/plan.hpp"
#include "support/node.hpp"

namespace dapple::test::model {

class Memory {
 public:
  Memory(Node& node, const Rules& rules, const Planner& planner, unsigned end);

  [[nodiscard]] const Buffer& operator[](Area area) const { return areas_[area]; }
  [[nodiscard]] Segments segments(const Ranges& ranges) const;
  // Frees the scratch areas' LMRs and makes new ones, so that remembered keys go stale.
  void register_again();
  // Requires that the arenas match the model, and that no stray byte is left in the scratch areas.
  void verify(const Planner& planner, unsigned end) const;

 private:
  Node& node_;
  std::array<Buffer, kAreas> areas_;
};

// An SRQ that all of a node's connections draw on. Each thread posts again the buffers that it
// gets.
class SharedQueue {
 public:
  SharedQueue(Node& node, const Rules& rules, std::size_t buffers);

  [[nodiscard]] DAT_SRQ_HANDLE handle() const { return handle_; }
  [[nodiscard]] Segments buffer(std::size_t index) const;
  void post(std::size_t index) const;
  void verify() const;

 private:
  DAT_SRQ_HANDLE handle_;
  std::size_t message_size_;
  std::vector<Buffer> buffers_;
};

// These take the segments as one run of bytes, and work on `bytes.size()` of them, from `skip` on.
void scatter(const Payload& bytes, const Segments& segments);
[[nodiscard]] bool matches(const Payload& bytes, const Segments& segments, std::size_t skip = 0);
void require_match(const Payload& bytes, const Segments& segments, const std::string& what);
void wipe(const Segments& segments, std::size_t size);

}  // namespace dapple::test::model
