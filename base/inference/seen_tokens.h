#pragma once

#include <algorithm>
#include <vector>

#include "base/inference/sampling.h"

namespace caravan {

// Counts one more occurrence of `token` in a sequence's output. `seen` is sorted by token id, and stays sorted.
inline void CountOutput(std::vector<SeenToken>& seen, TokenId token) {
  auto entry = std::ranges::lower_bound(seen, token, {}, &SeenToken::token);
  if (entry == seen.end() || entry->token != token) entry = seen.insert(entry, {token, 0});
  ++entry->output_count;
}

}  // namespace caravan
