#include "coordinator/schedule/prepared_request.h"

#include <utility>

#include "coordinator/schedule/disk_trail.h"

namespace caravan {

PreparedRequest::PreparedRequest(Request given, bool hash_pages) : request(std::move(given)) {
  if (hash_pages && request.use_cache) ExtendPageKeys(request.prompt, page_keys);
  if (!request.sampling.HasPenalties()) return;
  for (const TokenId token : request.prompt) output_counts.try_emplace(token, 0);
}

}  // namespace caravan
