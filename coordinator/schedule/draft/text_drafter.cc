#include "coordinator/schedule/draft/text_drafter.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace caravan {
namespace {

constexpr int kLeastMatch = 2;
constexpr int kAmpleMatch = 32;
constexpr int kMostCandidates = 32;

size_t RateIndex(int matched) { return std::bit_width(static_cast<unsigned>(std::min(matched, kAmpleMatch))) - 2; }

}  // namespace

void TextDrafter::Follow(std::span<const TokenId> tokens) {
  if (followed_ == 0) {
    followed_ = static_cast<int>(tokens.size());
    Search(tokens);
  }
  while (followed_ < std::ssize(tokens)) {
    const TokenId token = tokens[followed_++];
    if (matched_ > 0) {
      const bool hit = tokens[source_++] == token;
      rates_[RateIndex(matched_)].Count(hit);
      matched_ = hit ? matched_ + 1 : 0;
    }
    if (matched_ < kAmpleMatch) Search(tokens.first(followed_));
  }
}

TokenDraft TextDrafter::Guess(std::span<const TokenId> tokens, int count) const {
  TokenDraft draft;
  // A copy that runs into the end of the text goes on with what it has itself written.
  const int period = followed_ - source_;
  for (int i = 0; i < count && matched_ > 0; ++i) {
    draft.Add(tokens[source_ + i % period], rates_[RateIndex(matched_ + i)].value());
  }
  return draft;
}

size_t TextDrafter::BucketOf(std::span<const TokenId> tokens, int end) const {
  const uint64_t pair = static_cast<uint64_t>(tokens[end - 2]) << 32 | static_cast<uint32_t>(tokens[end - 1]);
  return pair * 0x9E3779B97F4A7C15 >> (64 - std::countr_zero(latest_.size()));
}

void TextDrafter::Index(std::span<const TokenId> tokens) {
  if (tokens.size() > latest_.size()) {
    latest_.assign(std::bit_ceil(tokens.size() + 256), 0);
    earlier_.assign(kLeastMatch, 0);
  }
  for (int position = static_cast<int>(earlier_.size()); position < std::ssize(tokens); ++position) {
    int& latest = latest_[BucketOf(tokens, position)];
    earlier_.push_back(latest);
    latest = position;
  }
}

void TextDrafter::Search(std::span<const TokenId> tokens) {
  const int end = static_cast<int>(tokens.size());
  if (end <= kLeastMatch) return;
  Index(tokens);
  int candidate = latest_[BucketOf(tokens, end)];
  for (int tried = 0; candidate != 0 && tried < kMostCandidates; ++tried, candidate = earlier_[candidate]) {
    const int most = std::min(candidate, kAmpleMatch);
    int length = 0;
    while (length < most && tokens[candidate - 1 - length] == tokens[end - 1 - length]) ++length;
    if (length < kLeastMatch || length <= matched_) continue;
    source_ = candidate;
    matched_ = length;
  }
}

}  // namespace caravan
