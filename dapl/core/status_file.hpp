// An adapter's side of `dapple status`. status/layout.hpp describes the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "core/lock.hpp"

namespace dapple::status {
struct EndpointRecord;
class Probes;
}  // namespace dapple::status

namespace dapple::core {

class Adapter;
class Endpoint;

// Every method needs the control lock. A file that cannot be made or written costs only the view.
class StatusFile {
 public:
  // An endpoint's place in the file. It shows nothing until it is published.
  class Entry {
   public:
    Entry(StatusFile& file, const Endpoint& endpoint);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    // Follows any change to what Endpoint::describe gives, or a reader's request.
    void publish(bool asked = false) noexcept;

   private:
    StatusFile& file_;
    const Endpoint& endpoint_;
    std::size_t index_;
    std::uint64_t id_ = 0;  // zero while the slot is empty
  };

  explicit StatusFile(Adapter& adapter) : adapter_(adapter) {}

  // For when the adapter's device is open.
  void open(std::string_view adapter_name);
  void note_error(const status::EndpointRecord& endpoint, bool was_established) noexcept;

  // Readable when somebody wants refresh() to be called, or -1.
  [[nodiscard]] int descriptor() const { return requests_.get(); }
  // Drops the lock now and then.
  void refresh(Lock& control) noexcept;

 private:
  void publish_adapter() noexcept;
  template <typename Record>
  void write(std::size_t slot, const Record& record, const status::Probes& probes,
             bool with_words) noexcept;

  Adapter& adapter_;
  std::string name_;
  std::string last_error_;
  Descriptor file_;
  Descriptor requests_;
  Descriptor requests_writer_;  // with none, the pipe would always seem readable
  std::uint64_t pipe_inode_ = 0;
  std::vector<Entry*> entries_;
  std::vector<std::size_t> free_indices_;
  std::uint64_t last_id_ = 0;
  std::uint64_t connects_failed_ = 0;
  std::uint64_t connections_broken_ = 0;
  std::uint32_t serial_ = 0;
  std::uint32_t refreshes_ = 0;
};

}  // namespace dapple::core
