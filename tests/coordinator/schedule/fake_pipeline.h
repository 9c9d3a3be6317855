// The fake model's layers, cut into stages that work on their steps whenever they are told to.
#pragma once

#include <deque>
#include <functional>
#include <random>
#include <variant>
#include <vector>

#include "tests/coordinator/schedule/fake_model.h"

namespace caravan::test {

class FakePipeline {
 public:
  using Report = std::variant<StepResult, LoopTokens>;

  FakePipeline(const SchedulerLimits& limits, int layers, uint64_t seed);

  void Send(Step step, const std::vector<MaskOrder>& masks);
  void Stop(const LoopStop& stop) { stopped_ = stop.id; }

  // The step that the stage would run next, if any.
  const Step* Next(int stage) const;

  // Runs that step or one turn of its loop. Fail botches it, and passes the failure on.
  void Run(int stage);
  void Fail(int stage, const Status& failure);

  // The epoch is over. Stages run on for a little, and may be in the middle of a step.
  void Break();

  void Restart(int stage);

  // Each layer's disk goes with it.
  void Recut(const SchedulerLimits& limits);

  int StageOf(int layer) const { return layer * static_cast<int>(inboxes_.size()) / static_cast<int>(layers.size()); }

  std::vector<FakeStage> layers;
  std::deque<Report> reports;

 private:
  void ForLayers(int stage, const std::function<void(FakeStage&)>& act);
  bool LoopsOn(FakeWork& work, StepResult& result);

  std::mt19937_64 random_;
  std::vector<std::deque<FakeWork>> inboxes_;
  uint64_t stopped_ = 0;
  std::vector<ScoredToken> unreported_;  // of the loop that is running
};

}  // namespace caravan::test
