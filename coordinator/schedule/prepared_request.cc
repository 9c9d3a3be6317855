#include "coordinator/schedule/prepared_request.h"

#include <algorithm>
#include <utility>

namespace caravan::schedule {

PreparedRequest::PreparedRequest(coordinator::Request given, bool hash_pages) : request(std::move(given)) {
  if (hash_pages && request.use_cache) page_keys.Extend({CacheScope::Shared(), request.prompt, {}});
  if (request.sampling.repetition_penalty == 1) return;  // The other penalties count only the output.
  std::vector<TokenId> tokens = request.prompt;
  std::ranges::sort(tokens);
  for (const TokenId token : tokens) {
    if (seen.empty() || seen.back().token != token) seen.push_back({token, 0});
  }
}

}  // namespace caravan::schedule
