// Fills one step: with streams and their drafts, with chunks of prompts, or with drafts for an idle stage to check.
#pragma once

#include <vector>

#include "coordinator/schedule/cache/placer.h"
#include "coordinator/schedule/job.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/step_times.h"

namespace caravan {

class Composer {
 public:
  struct Composition {
    Step step;  // its segments and depth alone
    std::vector<Sequence::Point> masks;
    int drafted = 0;
  };

  // `flights` steps are ahead of this one.
  Composer(const SchedulerLimits& limits, const StepTimes& times, Placer& placer, Jobs& running, int flights);

  // Whether the pipeline has room for another step.
  bool has_room() const;

  // Whether some job has tokens for a step that is no trial.
  bool has_work() const { return !streams_.empty() || !readers_.empty(); }

  Composition Compose() &&;

  // Steps for one job alone: a slice of a suspect place, and a token with a loop after it.
  Composition ComposeTrial(Job& job) &&;
  Composition ComposeLoop(Job& job) &&;

 private:
  void AddStreams();
  void AddEarlyWindow();
  void AddChunks();
  std::vector<TokenId> ChooseDrafts(Job& job, int company, int most);
  Segment& Add(Job& job, int count, std::span<const TokenId> drafts = {}, int loop = 0);

  const SchedulerLimits& limits_;
  const StepTimes& times_;
  Placer& placer_;
  Jobs& running_;
  int flights_;
  std::vector<Job*> streams_;  // who waited longest first
  std::vector<Job*> readers_;  // of a prompt, or of their own past output; oldest first
  int room_;
  Composition composition_;
};

}  // namespace caravan
