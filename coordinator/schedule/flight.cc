#include "coordinator/schedule/flight.h"

#include <algorithm>
#include <utility>

namespace caravan {
namespace {

bool AreInVocabulary(const std::vector<ScoredToken>& tokens, int vocabulary) {
  const auto known = [&](const auto& entry) { return entry.token >= 0 && entry.token < vocabulary; };
  return std::ranges::all_of(
      tokens, [&](const ScoredToken& scored) { return known(scored) && std::ranges::all_of(scored.top, known); });
}

}  // namespace

void Flight::Add(const Segment& segment, uint64_t attempt) {
  const int first_page = segment.position / kPageTokens;
  parts.push_back({segment.sequence,
                   attempt,
                   {segment.position, segment.position + static_cast<int>(segment.tokens.size()) + segment.loop},
                   segment.targets.size(),
                   static_cast<size_t>(segment.Draws() + segment.loop),
                   segment.slot,
                   first_page,
                   {segment.pages.begin() + first_page, segment.pages.end()}});
  if (segment.loop > 0) loop = Loop{};
}

bool Flight::IsAnsweredBy(const StepResult& result, int vocabulary) const {
  const auto answers = [&](const Part& part, const SegmentResult& segment) {
    const size_t least_draws = !loop ? part.draws : loop->has_drawn ? 0 : 1;
    const bool has_all = segment.scored.size() == part.targets && segment.sampled.size() >= least_draws;
    return (has_all || !segment.status.ok()) && segment.scored.size() <= part.targets &&
           segment.sampled.size() <= part.draws && AreInVocabulary(segment.scored, vocabulary) &&
           AreInVocabulary(segment.sampled, vocabulary);
  };
  const auto is_order = [&](int index) { return index >= 0 && std::cmp_less(index, orders.size()); };
  return (shallow ? result.segments.empty() : std::ranges::equal(parts, result.segments, answers)) &&
         std::ranges::all_of(result.missed, is_order);
}

bool Flight::IsAnsweredBy(const LoopTokens& tokens, int vocabulary) const {
  return loop && !tokens.sampled.empty() && tokens.sampled.size() <= parts.front().draws &&
         AreInVocabulary(tokens.sampled, vocabulary);
}

void Flight::Advance(size_t draws) {
  loop = Loop{.has_drawn = true, .stopped = loop && loop->stopped};
  parts.front().tokens.begin += static_cast<int>(draws);
  parts.front().draws -= draws;
}

void Flight::AddTo(Writes& writes) const {
  for (const CacheOrder& order : orders) writes.Add(order);
  for (const Part& part : parts) {
    writes.AddSlot(part.slot);
    for (int index = part.first_page; const PageId page : part.pages) {
      writes.AddPage(page, std::max(part.tokens.begin - kPageTokens * index++, 0));
    }
  }
}

}  // namespace caravan
