// A set of tokens, as one bit for each token of the vocabulary.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/types.h"

namespace caravan {

struct TokenMask {
  static constexpr int kWordBits = 32;
  static constexpr int WordsFor(int vocabulary) { return (vocabulary + kWordBits - 1) / kWordBits; }

  std::vector<uint32_t> words;

  bool Has(TokenId token) const { return (words[token / kWordBits] >> token % kWordBits & 1) != 0; }
  void Add(TokenId token) { words[token / kWordBits] |= 1U << token % kWordBits; }

  bool operator==(const TokenMask&) const = default;
};

}  // namespace caravan
