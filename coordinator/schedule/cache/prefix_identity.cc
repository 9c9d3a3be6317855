#include "coordinator/schedule/cache/prefix_identity.h"

#include <array>
#include <cstddef>

#include "base/sha256.h"
#include "base/status.h"

namespace caravan::schedule {
namespace {

// The hash is cryptographic because a client who could make two prompts collide could read another client's cache.
proto::CacheKey ChainHash(const proto::CacheKey& previous, std::span<const TokenId> tokens) {
  std::array<std::byte, sizeof(proto::CacheKey) + kPageTokens * sizeof(TokenId)> bytes{};
  const auto middle = std::ranges::copy(std::as_bytes(std::span(previous)), bytes.begin()).out;
  const auto end = std::ranges::copy(std::as_bytes(tokens), middle).out;
  return Sha256({bytes.begin(), end});
}

}  // namespace

void PageContent::Append(const TokenSpan& more) {
  CARAVAN_CHECK(more.origins.size() == more.tokens.size() && (empty() || more.scope == scope_));
  scope_ = more.scope;
  tokens_.insert(tokens_.end(), more.tokens.begin(), more.tokens.end());
  origins_.insert(origins_.end(), more.origins.begin(), more.origins.end());
}

void PageContent::Truncate(int size) {
  tokens_.resize(size);
  origins_.resize(size);
}

void PageKeys::Extend(const TokenSpan& prefix) {
  CARAVAN_CHECK(prefix.scope.is_shared());  // private tokens never go to disk
  while (std::ssize(keys_) < prefix.num_full_pages()) {
    const std::span<const TokenId> page = prefix.tokens.subspan(keys_.size() * kPageTokens, kPageTokens);
    keys_.push_back(ChainHash(keys_.empty() ? proto::CacheKey{} : keys_.back(), page));
  }
}

proto::CacheKey StateKey(const proto::CacheKey& page_key) { return ChainHash(page_key, {}); }

}  // namespace caravan::schedule
