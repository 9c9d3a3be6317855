#pragma once

#include <cstdint>
#include <span>

#include "base/inference/types.h"

namespace caravan {

// How a token's cache came to be: in one of the two forms, or from a disk in a form that is not known.
enum class TokenOrigin : uint8_t { kPrefill, kDecode, kLoaded };

// Tokens from position 0. With their origins they decide every bit of their cache.
struct Text {
  std::span<const TokenId> tokens;
  std::span<const TokenOrigin> origins;  // one for each token, or none where any will do

  int size() const { return static_cast<int>(tokens.size()); }
};

}  // namespace caravan
