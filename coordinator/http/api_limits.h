// What the API accepts. Each limit is well above what real clients send, and docs/api.md states it.
#pragma once

#include <chrono>
#include <cstddef>

namespace caravan::http {

struct HttpLimits {
  size_t header_bytes = size_t{64} << 10;
  size_t body_bytes = size_t{32} << 20;
  size_t waiting_body_bytes = size_t{256} << 20;  // of all requests that are being read or are queued
  size_t unread_bytes = size_t{16} << 20;         // how far one streaming client may fall behind
  size_t all_unread_bytes = size_t{256} << 20;    // above this total, each client is held to an equal share
  size_t connections = 512;

  // A client is dropped after this long without sending a request that is due or reading its response.
  std::chrono::milliseconds stall_timeout = std::chrono::minutes(2);
};

inline constexpr int kMaxChoices = 128;  // prompts times `n`
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr size_t kMaxStops = 64;
inline constexpr size_t kMaxStopBytes = 1024;

}  // namespace caravan::http
