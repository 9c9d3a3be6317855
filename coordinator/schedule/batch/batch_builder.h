// Chooses the contents of one step within its token budget: decodes with their drafts, then prefill chunks, or else
// more drafts for an idle stage to verify.
#pragma once

#include <vector>

#include "coordinator/schedule/batch/step_time_model.h"
#include "coordinator/schedule/cache/page_manager.h"
#include "coordinator/schedule/draft/speculator.h"
#include "coordinator/schedule/fault_isolator.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/sequence.h"

namespace caravan::schedule {

// A builder makes at most one batch. It changes no sequence, but it has the page manager allocate memory for the drafts
// and loops that it chooses, so the caller must schedule the batch.
class BatchBuilder {
 public:
  BatchBuilder(const SchedulerLimits& limits, const StepTimeModel& step_times, const Sequences& running,
               const FaultIsolator& isolator, PageManager& pages, Speculator& speculator, int num_steps_in_flight);

  bool PipelineIsFull() const;

  // Whether any sequence could use a step that is not isolated.
  bool HasOrdinaryWork() const;

  // Returns the oldest sequence that needs an isolated step next, or null.
  const Sequence* OldestSuspect() const;

  // With `may_loop`, a lone decode gets a loop on the worker if it qualifies. The batch may be empty.
  std::vector<SegmentPlan> Build(bool may_loop);

  // Returns a batch that holds only the suspect's next slice.
  std::vector<SegmentPlan> BuildIsolated(const Sequence& suspect) const;

 private:
  struct Candidate {
    const Sequence* sequence = nullptr;
    int max_tokens = 0;  // that its next segment may have; above 0
  };

  int MaxTokens(const Sequence& sequence) const;
  bool AddLoop(const Candidate& decode);
  StepFeatures AddDecodes();
  void AddPrefills(const StepFeatures& decodes);
  void AddPipelinedDrafts();
  std::vector<TokenId> ChooseDrafts(const Candidate& decode, int num_decodes, int draft_budget);
  void Add(const Sequence& sequence, int num_tokens, std::vector<TokenId> drafts = {});

  const SchedulerLimits& limits_;
  const StepTimeModel& step_times_;
  const Sequences& running_;
  const FaultIsolator& isolator_;
  PageManager& pages_;
  Speculator& speculator_;
  int num_steps_in_flight_;

  int token_budget_;
  std::vector<Candidate> decodes_;   // ready or waiting for a result; least recently scheduled first
  std::vector<Candidate> prefills_;  // of a prompt, or of a preempted sequence's output; oldest first
  std::vector<SegmentPlan> batch_;
};

}  // namespace caravan::schedule
