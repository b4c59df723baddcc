#pragma once

#include <dat2/udat.h>

#include <cstdint>
#include <optional>

namespace dapple::device::soft {

// Why a connection is going down.
struct Fault {
  // Null if the peer merely closed or died.
  const char* cause = nullptr;
  // What the peer's first unacknowledged request is to complete with.
  DAT_DTO_COMPLETION_STATUS for_peer = DAT_DTO_ERR_FLUSHED;
  // The same for ours, or for the one at `place`.
  DAT_DTO_COMPLETION_STATUS for_us = DAT_DTO_ERR_FLUSHED;
  std::optional<std::uint32_t> place = std::nullopt;
  // How the peer went, if that was without a word.
  const char* unannounced = nullptr;

  static Fault ours(const char* cause, DAT_DTO_COMPLETION_STATUS status,
                    std::optional<std::uint32_t> place = std::nullopt) {
    return {cause, DAT_DTO_ERR_FLUSHED, status, place};
  }
  static Fault protocol(const char* cause) { return ours(cause, DAT_DTO_ERR_BAD_RESPONSE); }
  // What the peer reports of its own fault.
  static Fault reported(std::uint32_t status) {
    if (status == DAT_DTO_ERR_REMOTE_ACCESS) {
      return ours("the peer refused a key, range or right", DAT_DTO_ERR_REMOTE_ACCESS);
    }
    if (status == DAT_DTO_ERR_REMOTE_RESPONDER) {
      return ours("the peer could not take a request", DAT_DTO_ERR_REMOTE_RESPONDER);
    }
    return {"an operation failed at the peer"};
  }
};

inline constexpr Fault kAccessRefused{"the peer used a wrong key, range or right",
                                      DAT_DTO_ERR_REMOTE_ACCESS};

}  // namespace dapple::device::soft
