#pragma once

#include <algorithm>
#include <vector>

#include "base/inference/sampling.h"

namespace caravan {

// Notes that `token` has joined a sequence's output. `seen` is in the order of its tokens, and stays so.
inline void CountOutput(std::vector<SeenToken>& seen, TokenId token) {
  auto entry = std::ranges::lower_bound(seen, token, {}, &SeenToken::token);
  if (entry == seen.end() || entry->token != token) entry = seen.insert(entry, {token, 0});
  ++entry->output_count;
}

}  // namespace caravan
