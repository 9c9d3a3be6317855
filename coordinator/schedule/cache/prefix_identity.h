// Defines when two sequences may share KV cache. In memory their tokens are compared, and on disk their pages are
// looked up by key. Anything that must keep two prompts apart belongs in TokenSpan, in CommonPrefixLength and in
// PageKeys; no other code compares or hashes prompts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/inference/types.h"
#include "coordinator/engine.h"
#include "proto/step.h"

namespace caravan::schedule {

// Says which requests may reuse a cached token: only those with an equal scope.
class CacheScope {
 public:
  static CacheScope Shared() { return CacheScope(kShared); }

  // A request that bypasses the prefix cache still finds its own pages again after a preemption or a fault.
  static CacheScope PrivateTo(coordinator::RequestId request) { return CacheScope(request); }

  bool is_shared() const { return owner_ == kShared; }
  bool operator==(const CacheScope&) const = default;

 private:
  static constexpr coordinator::RequestId kShared = UINT64_MAX;

  explicit CacheScope(coordinator::RequestId owner) : owner_(owner) {}

  coordinator::RequestId owner_;
};

// How a token's KV cache was produced. Prefill and decode kernels may round differently, and the phase of a page that
// was loaded from disk is unknown. The values are hashed into the stamps on disk, so they must not change.
enum class TokenOrigin : uint8_t { kPrefill = 0, kDecode = 1, kLoaded = 2 };

// A view of consecutive tokens, with all that identifies their KV cache. One that starts at position 0 is a prefix.
struct TokenSpan {
  CacheScope scope;
  std::span<const TokenId> tokens;
  std::span<const TokenOrigin> origins;  // one for each token, or empty to match any origin

  int size() const { return static_cast<int>(tokens.size()); }
  int num_full_pages() const { return size() / kPageTokens; }

  TokenSpan Slice(int begin, int end) const {
    return {scope, tokens.subspan(begin, end - begin), origins.empty() ? origins : origins.subspan(begin, end - begin)};
  }
  TokenSpan First(int count) const { return Slice(0, count); }
  TokenSpan From(int begin) const { return Slice(begin, size()); }
  TokenSpan WithAnyOrigin() const { return {scope, tokens, {}}; }
};

// Returns how many leading tokens of two spans match. The spans start at the same position of their sequences, and the
// matching tokens have the same KV cache if everything before that position matches too.
inline int CommonPrefixLength(const TokenSpan& a, const TokenSpan& b) {
  if (a.scope != b.scope) return 0;
  const auto length = std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin();
  if (a.origins.empty() || b.origins.empty()) return static_cast<int>(length);
  return static_cast<int>(std::ranges::mismatch(a.origins.first(length), b.origins).in1 - a.origins.begin());
}

// An owned copy of the tokens whose KV cache one page holds.
class PageContent {
 public:
  TokenSpan span() const { return {scope_, tokens_, origins_}; }
  int size() const { return static_cast<int>(tokens_.size()); }
  bool empty() const { return tokens_.empty(); }

  // `more` must have origins, and the scope of any tokens that the page already holds.
  void Append(const TokenSpan& more);
  void Truncate(int size);

 private:
  CacheScope scope_ = CacheScope::Shared();
  std::vector<TokenId> tokens_;
  std::vector<TokenOrigin> origins_;
};

// The disk keys of one sequence's full pages. A key is the SHA-256 of the previous page's key and the page's tokens.
// Later versions must find what this one stored, so the key of a given prompt must never change.
class PageKeys {
 public:
  // Hashes the full pages of `prefix` that have no key yet. Every call passes a prefix of the same sequence.
  void Extend(const TokenSpan& prefix);

  const proto::CacheKey& operator[](int page_index) const { return keys_[page_index]; }

 private:
  std::vector<proto::CacheKey> keys_;
};

// Returns the disk key of the recurrent state after the last token of the page with this key.
proto::CacheKey StateKey(const proto::CacheKey& page_key);

}  // namespace caravan::schedule
