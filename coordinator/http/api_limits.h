// What the API accepts. Each limit is well above what real clients send, and docs/api.md states it.
#pragma once

#include <chrono>
#include <cstddef>

namespace caravan {

struct HttpLimits {
  size_t header_bytes = size_t{64} << 10;
  size_t body_bytes = size_t{32} << 20;
  size_t waiting_body_bytes = size_t{256} << 20;  // of all requests that are being read or wait for a thread
  size_t unread_bytes = size_t{16} << 20;         // how far the reader of a stream may fall behind
  size_t all_unread_bytes = size_t{256} << 20;    // past this, a reader may only fall behind by its share of it
  size_t connections = 512;
  std::chrono::milliseconds stall =
      std::chrono::minutes(2);  // for a client that neither sends nor reads when it should
};

inline constexpr int kMaxChoices = 128;  // prompts times `n`
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr size_t kMaxStops = 64;
inline constexpr size_t kMaxStopBytes = 1024;

}  // namespace caravan
