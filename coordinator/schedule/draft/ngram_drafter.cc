#include "coordinator/schedule/draft/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace caravan::schedule {
namespace {

constexpr int kMinMatchLength = 2;

// With a match this long, the drafter no longer looks for a better one.
constexpr int kSufficientMatchLength = 32;

constexpr int kMaxCandidates = 32;

size_t LengthClass(int match_length) {
  return std::bit_width(static_cast<unsigned>(std::min(match_length, kSufficientMatchLength))) - 2;
}

}  // namespace

TokenDraft NgramDrafter::Propose(std::span<const TokenId> tokens, int wanted) {
  CatchUp(tokens);
  TokenDraft draft;
  if (match_length_ == 0) return draft;
  draft.tokens.reserve(wanted);
  draft.survival.reserve(wanted);
  // A copy that reaches the end of the sequence goes on copying itself, as in LZ77.
  const int period = num_seen_ - source_;
  for (int i = 0; i < wanted; ++i) {
    draft.Add(tokens[source_ + i % period], acceptance_[LengthClass(match_length_ + i)].value());
  }
  return draft;
}

// Extends or drops the match for each new token. The tokens of the first call are indexed, but teach no acceptance
// rate.
void NgramDrafter::CatchUp(std::span<const TokenId> tokens) {
  if (num_seen_ == 0) {
    num_seen_ = static_cast<int>(tokens.size());
    FindLongerMatch(tokens);
  }
  while (num_seen_ < std::ssize(tokens)) {
    const TokenId token = tokens[num_seen_++];
    if (match_length_ > 0) {
      const bool was_right = tokens[source_++] == token;
      acceptance_[LengthClass(match_length_)].Observe(was_right);
      match_length_ = was_right ? match_length_ + 1 : 0;
    }
    if (match_length_ < kSufficientMatchLength) FindLongerMatch(tokens.first(num_seen_));
  }
}

void NgramDrafter::FindLongerMatch(std::span<const TokenId> tokens) {
  const int end = static_cast<int>(tokens.size());
  if (end <= kMinMatchLength) return;
  ExtendIndex(tokens);
  int candidate = chain_heads_[BucketOf(tokens, end)];
  for (int tried = 0; candidate != 0 && tried < kMaxCandidates; ++tried, candidate = chain_next_[candidate]) {
    const int max_length = std::min(candidate, kSufficientMatchLength);
    int length = 0;
    while (length < max_length && tokens[candidate - 1 - length] == tokens[end - 1 - length]) ++length;
    if (length < kMinMatchLength || length <= match_length_) continue;
    source_ = candidate;
    match_length_ = length;
  }
}

// The table is rebuilt at a larger size whenever the tokens outnumber its buckets.
void NgramDrafter::ExtendIndex(std::span<const TokenId> tokens) {
  if (tokens.size() > chain_heads_.size()) {
    chain_heads_.assign(std::bit_ceil(tokens.size() + 256), 0);
    chain_next_.assign(kMinMatchLength, 0);
  }
  for (int position = static_cast<int>(chain_next_.size()); position < std::ssize(tokens); ++position) {
    int& head = chain_heads_[BucketOf(tokens, position)];
    chain_next_.push_back(head);
    head = position;
  }
}

// Hashes the two tokens before `position`.
size_t NgramDrafter::BucketOf(std::span<const TokenId> tokens, int position) const {
  const uint64_t pair = static_cast<uint64_t>(tokens[position - 2]) << 32 | static_cast<uint32_t>(tokens[position - 1]);
  return pair * 0x9E3779B97F4A7C15 >> (64 - std::countr_zero(chain_heads_.size()));
}

}  // namespace caravan::schedule
