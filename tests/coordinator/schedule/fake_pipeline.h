// The fake model's layers, split into stages that run a step only when the test tells them to.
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
  using Report = std::variant<proto::StepResult, proto::LoopTokens>;

  FakePipeline(const schedule::SchedulerLimits& limits, int layers, uint64_t seed);

  void Send(proto::Step step, const std::vector<schedule::MaskOrder>& masks);
  void Stop(const proto::LoopStop& stop) { stopped_ = stop.id; }

  // Returns the step that the stage would run next, if any.
  const proto::Step* Next(int stage) const;

  // Run computes that step, or one iteration of its decode loop. Fail corrupts what the step writes, and passes the
  // failure down the pipeline.
  void Run(int stage);
  void Fail(int stage, const Status& failure);

  // Ends the epoch. The stages run a few more steps, and may stop in the middle of one.
  void Break();

  void Restart(int stage);

  // Splits the layers into the stages of a new plan. Each layer keeps its disk.
  void Repartition(const schedule::SchedulerLimits& limits);

  int StageOf(int layer) const { return layer * static_cast<int>(inboxes_.size()) / static_cast<int>(layers.size()); }

  std::vector<FakeStage> layers;
  std::deque<Report> reports;

 private:
  void ForLayers(int stage, const std::function<void(FakeStage&)>& act);
  bool ContinuesLoop(FakeWork& work, proto::StepResult& result);

  std::mt19937_64 random_;
  std::vector<std::deque<FakeWork>> inboxes_;
  uint64_t stopped_ = 0;
  std::vector<ScoredToken> unreported_;  // tokens of the running decode loop
};

}  // namespace caravan::test
