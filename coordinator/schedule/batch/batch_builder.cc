#include "coordinator/schedule/batch/batch_builder.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/schedule/batch/chunk_size.h"
#include "coordinator/schedule/draft/window_size.h"

namespace caravan::schedule {
namespace {

// A sequence is decoding once its prompt is scheduled and it is at most one window behind its known tokens.
bool IsDecoding(const Sequence& sequence) {
  return sequence.num_scheduled() >= sequence.prompt_size() && sequence.num_pending() <= kMaxWindowSize;
}

}  // namespace

BatchBuilder::BatchBuilder(const SchedulerLimits& limits, const StepTimeModel& step_times, const Sequences& running,
                           const FaultIsolator& isolator, PageManager& pages, Speculator& speculator,
                           int num_steps_in_flight)
    : limits_(limits),
      step_times_(step_times),
      running_(running),
      isolator_(isolator),
      pages_(pages),
      speculator_(speculator),
      num_steps_in_flight_(num_steps_in_flight),
      token_budget_(limits.step_tokens) {}

// Returns how many tokens the sequence's next segment may have in a step that is not isolated.
int BatchBuilder::MaxTokens(const Sequence& sequence) const {
  return std::min(pages_.MaxSegmentSize(sequence), isolator_.TokensBeforeSuspectRange(sequence));
}

// The pipeline holds one step for each stage. While there is only prefill it takes one more, to smooth out the stages'
// jitter; a decode would have to queue behind that extra chunk.
bool BatchBuilder::PipelineIsFull() const {
  if (num_steps_in_flight_ != limits_.stages) return num_steps_in_flight_ > limits_.stages;
  const auto is_decode = [&](const auto& entry) { return IsDecoding(entry.second) && MaxTokens(entry.second) > 0; };
  return limits_.stages == 1 || std::ranges::any_of(running_, is_decode);
}

bool BatchBuilder::HasOrdinaryWork() const {
  return std::ranges::any_of(running_, [&](const auto& entry) {
    const Sequence& sequence = entry.second;
    return (IsDecoding(sequence) || sequence.num_pending() > 0) && MaxTokens(sequence) > 0;
  });
}

const Sequence* BatchBuilder::OldestSuspect() const {
  if (!isolator_.has_faults()) return nullptr;
  for (const auto& [id, sequence] : running_) {
    if (sequence.num_pending() > 0 && isolator_.NextSliceSize(sequence) > 0 && pages_.MaxSegmentSize(sequence) > 0) {
      return &sequence;
    }
  }
  return nullptr;
}

std::vector<SegmentPlan> BatchBuilder::BuildIsolated(const Sequence& suspect) const {
  const int max_tokens = std::min({token_budget_, pages_.MaxSegmentSize(suspect), isolator_.NextSliceSize(suspect)});
  return {{suspect.id(), suspect.NextSegmentSize(max_tokens)}};
}

std::vector<SegmentPlan> BatchBuilder::Build(bool may_loop) {
  decodes_.reserve(running_.size());
  for (const auto& [id, sequence] : running_) {
    const int max_tokens = MaxTokens(sequence);
    if (max_tokens == 0) continue;
    if (IsDecoding(sequence)) {
      decodes_.push_back({&sequence, max_tokens});
    } else if (sequence.num_pending() > 0) {
      prefills_.push_back({&sequence, max_tokens});
    }
  }
  if (may_loop && !decodes_.empty() && AddLoop(decodes_.front())) return std::move(batch_);

  std::ranges::stable_sort(decodes_, {}, [](const Candidate& decode) { return decode.sequence->last_step(); });
  const StepFeatures decodes = decodes_.empty() ? StepFeatures() : AddDecodes();
  if (!prefills_.empty()) AddPrefills(decodes);
  if (batch_.empty()) AddPipelinedDrafts();
  return std::move(batch_);
}

// Like drafts, a loop ends one token before any position where the recurrent state must be that of the known tokens.
bool BatchBuilder::AddLoop(const Candidate& decode) {
  const Sequence& sequence = *decode.sequence;
  if (sequence.MaxLoopTokens() <= 0) return false;
  const int max_loop = std::min(sequence.MaxLoopTokens(), std::max(decode.max_tokens - 2, 0));
  batch_.push_back({.request = sequence.id(), .num_tokens = 1, .loop = pages_.AllocateForLoop(sequence, max_loop)});
  return true;
}

// Takes an even share of the decodes, so that every stage has a step to work on. Returns the features of those taken.
StepFeatures BatchBuilder::AddDecodes() {
  const auto is_ready = [](const Candidate& decode) { return decode.sequence->num_pending() > 0; };
  const int num_ready = static_cast<int>(std::ranges::count_if(decodes_, is_ready));
  const int even_share = CeilDiv(static_cast<int>(decodes_.size()), limits_.stages);
  const int num_decodes = std::min(even_share, CeilDiv(num_ready, limits_.stages - num_steps_in_flight_));

  int draft_budget = token_budget_ - num_decodes;
  if (!prefills_.empty()) draft_budget /= 2;  // Half stays for prefill.
  const int drafts_per_sequence = draft_budget / std::max(num_decodes, 1);

  StepFeatures features;
  batch_.reserve(num_decodes + prefills_.size());
  for (const Candidate& decode : decodes_) {
    if (std::ssize(batch_) == num_decodes) break;
    if (!is_ready(decode)) continue;
    const Sequence& sequence = *decode.sequence;
    if (sequence.num_pending() > 1) {
      // After a rejected draft, a recurrent state first catches up. If that segment had drafts too, it might be rolled
      // back again and never get further.
      Add(sequence, sequence.NextSegmentSize(std::min(1 + drafts_per_sequence, decode.max_tokens)));
    } else {
      Add(sequence, 1, ChooseDrafts(decode, num_decodes, drafts_per_sequence));
    }
    const SegmentPlan& plan = batch_.back();
    const int num_drafts = static_cast<int>(plan.drafts.size());
    const int num_samples = plan.num_tokens == sequence.num_pending() ? 1 + num_drafts : 0;
    features = features + StepFeatures::OfSegment(sequence.num_scheduled(), plan.num_tokens + num_drafts, num_samples);
  }
  return features;
}

// The shortest prefill goes first, so that a short prompt is not stuck behind a long one. Half of the budget is
// reserved for the oldest, so that a long one does not starve.
void BatchBuilder::AddPrefills(const StepFeatures& decodes) {
  int64_t total_tokens = 0;
  int max_position = 0;
  for (const Candidate& prefill : prefills_) {
    total_tokens += prefill.sequence->length() - pages_.num_cached_tokens(prefill.sequence->id());
    max_position = std::max(max_position, prefill.sequence->num_scheduled());
  }
  token_budget_ = std::min(token_budget_, FastestChunkSize(step_times_, limits_, total_tokens, max_position));
  if (!decodes_.empty()) {
    token_budget_ = MaxChunkSizeBesideDecodes(step_times_, limits_, decodes, max_position, token_budget_);
  }

  const auto chunk_size = [](const Candidate& prefill, int budget) {
    return prefill.sequence->NextSegmentSize(std::min(budget, prefill.max_tokens));
  };
  const Candidate oldest = prefills_.front();
  int reserved = chunk_size(oldest, CeilDiv(token_budget_, 2));
  std::ranges::stable_sort(prefills_, {}, [](const Candidate& prefill) { return prefill.sequence->num_pending(); });
  for (const Candidate& prefill : prefills_) {
    if (prefill.sequence == oldest.sequence) reserved = 0;
    if (const int size = chunk_size(prefill, token_budget_ - reserved); size > 0) Add(*prefill.sequence, size);
  }
}

// Every decode is waiting for a result, so an idle stage can verify the drafts that follow one's tokens in flight.
void BatchBuilder::AddPipelinedDrafts() {
  for (const Candidate& decode : decodes_) {
    std::vector<TokenId> drafts = ChooseDrafts(decode, 1, token_budget_);
    if (drafts.empty()) continue;
    Add(*decode.sequence, 0, std::move(drafts));
    return;
  }
}

std::vector<TokenId> BatchBuilder::ChooseDrafts(const Candidate& decode, int num_decodes, int draft_budget) {
  const Sequence& sequence = *decode.sequence;
  if (!speculator_.speculates(sequence.id())) return {};
  // Drafts end one token before any position where the recurrent state must be that of verified tokens.
  int max_drafts = std::min(draft_budget, std::max(decode.max_tokens - sequence.num_pending() - 1, 0));
  max_drafts = pages_.DraftCapacity(sequence, max_drafts, static_cast<int>(running_.size()));
  const int stages_per_decode = std::max(limits_.stages / static_cast<int>(decodes_.size()), 1);
  const DecodeConditions conditions{.num_decodes = num_decodes,
                                    .max_steps_in_flight = prefills_.empty() ? stages_per_decode : 1,
                                    .recurrent = limits_.recurrent};
  return speculator_.ChooseDrafts(sequence, step_times_, conditions, max_drafts);
}

void BatchBuilder::Add(const Sequence& sequence, int num_tokens, std::vector<TokenId> drafts) {
  const int num_drafts = static_cast<int>(drafts.size());
  if (num_drafts > 0) pages_.AllocateForDrafts(sequence, num_drafts);
  token_budget_ -= num_tokens + num_drafts;
  batch_.push_back({sequence.id(), num_tokens, std::move(drafts)});
}

}  // namespace caravan::schedule
