#include "coordinator/schedule/in_flight_step.h"

#include <algorithm>
#include <utility>

namespace caravan::schedule {
namespace {

bool AreInVocabulary(const std::vector<ScoredToken>& tokens, int vocabulary) {
  const auto is_valid = [&](const auto& entry) { return entry.token >= 0 && entry.token < vocabulary; };
  return std::ranges::all_of(
      tokens, [&](const ScoredToken& scored) { return is_valid(scored) && std::ranges::all_of(scored.top, is_valid); });
}

}  // namespace

void InFlightStep::AddSegment(const proto::Segment& segment, uint64_t attempt) {
  const int end = segment.position + static_cast<int>(segment.tokens.size()) + segment.loop;
  const int first_page_index = segment.position / kPageTokens;
  segments.push_back({.request = segment.sequence,
                      .attempt = attempt,
                      .tokens = {segment.position, end},
                      .num_targets = segment.targets.size(),
                      .num_samples = static_cast<size_t>(segment.NumSamples() + segment.loop),
                      .slot = segment.slot,
                      .first_page_index = first_page_index,
                      .pages = {segment.pages.begin() + first_page_index, segment.pages.end()}});
  if (segment.loop > 0) loop = Loop{};
}

bool InFlightStep::Matches(const proto::StepResult& result, int vocabulary) const {
  const auto matches = [&](const SegmentInfo& asked, const proto::SegmentResult& got) {
    // A loop may end early, but it must sample at least once.
    const size_t min_samples = !loop ? asked.num_samples : loop->has_reported ? 0 : 1;
    const bool is_complete = got.scored.size() == asked.num_targets && got.sampled.size() >= min_samples;
    return (is_complete || !got.status.ok()) && got.scored.size() <= asked.num_targets &&
           got.sampled.size() <= asked.num_samples && AreInVocabulary(got.scored, vocabulary) &&
           AreInVocabulary(got.sampled, vocabulary);
  };
  const auto is_order = [&](int index) { return index >= 0 && std::cmp_less(index, orders.size()); };
  return (skips_last_stage ? result.segments.empty() : std::ranges::equal(segments, result.segments, matches)) &&
         std::ranges::all_of(result.missed, is_order);
}

bool InFlightStep::Matches(const proto::LoopTokens& tokens, int vocabulary) const {
  return loop && !tokens.sampled.empty() && tokens.sampled.size() <= segments.front().num_samples &&
         AreInVocabulary(tokens.sampled, vocabulary);
}

void InFlightStep::AdvanceLoop(size_t num_tokens) {
  loop.value().has_reported = true;
  segments.front().tokens.begin += static_cast<int>(num_tokens);
  segments.front().num_samples -= num_tokens;
}

std::vector<bool> InFlightStep::Misses(const DiskReads& reads, const proto::StepResult& result) {
  std::vector<bool> misses(reads.end - reads.begin);
  for (const size_t index : result.missed) {
    if (index >= reads.begin && index < reads.end) misses[index - reads.begin] = true;
  }
  return misses;
}

void InFlightStep::CollectWrites(WriteSet& writes) const {
  for (const proto::CacheOrder& order : orders) writes.Add(order);
  for (const SegmentInfo& segment : segments) {
    writes.AddSlot(segment.slot);
    for (int index = segment.first_page_index; const PageId page : segment.pages) {
      writes.AddPage(page, std::max(segment.tokens.begin - kPageTokens * index++, 0));
    }
  }
}

}  // namespace caravan::schedule
