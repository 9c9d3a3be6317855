// Owns the drafters of every request that uses speculative decoding, and chooses which drafts a step verifies.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/batch/step_time_model.h"
#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/draft/drafter.h"
#include "coordinator/schedule/draft/model_drafter.h"
#include "coordinator/schedule/draft/window_size.h"
#include "coordinator/schedule/sequence.h"

namespace caravan::schedule {

// Except for ChooseDrafts, the methods ignore a request that has not been added.
class Speculator {
 public:
  void AddRequest(coordinator::RequestId id);
  void RemoveRequest(coordinator::RequestId id) { entries_.erase(id); }
  bool speculates(coordinator::RequestId id) const { return entries_.contains(id); }

  // Returns up to `max_drafts` valid drafts for the sequence's next segment. They come from whichever drafter expects
  // the most accepted tokens, and there are only as many as are worth the time of verifying them.
  std::vector<TokenId> ChooseDrafts(const Sequence& sequence, const StepTimeModel& step_times,
                                    const DecodeConditions& conditions, int max_drafts);

  // Reports that a result gave the request `num_new` tokens, of which `num_accepted` were drafts.
  void OnTokens(coordinator::RequestId id, int num_new, int num_accepted);

  // Appends the orders that keep the draft model working ahead of the oldest running sequences. It does not work for
  // `looping`, which may be null, because a decode loop verifies no drafts.
  void UpdateDraftModel(const Sequences& running, const Sequence* looping, std::vector<DraftOrder>& orders);
  void StopDraftModel(coordinator::RequestId id, std::vector<DraftOrder>& orders);
  void OnDraftModelTokens(const Proposal& proposal);

 private:
  struct Entry {
    std::vector<std::unique_ptr<Drafter>> drafters;  // an earlier one wins a tie
    const Drafter* last_used = nullptr;
    ModelDrafter* model_drafter = nullptr;  // the one of `drafters` that exchanges messages with the driver
  };

  std::unordered_map<coordinator::RequestId, Entry> entries_;
};

}  // namespace caravan::schedule
