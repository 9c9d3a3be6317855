// A scheduler and the fake model's stages, on a simulated clock.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/schedule/scheduler.h"
#include "tests/coordinator/schedule/fake_model.h"

namespace caravan::test {

// Every response is checked against Expected().
class TimedCluster {
 public:
  // Returns the seconds that each stage takes for a step.
  using Cost = std::function<double(const schedule::StepFeatures&)>;

  struct Response {
    coordinator::Request request;
    std::vector<TokenId> all_tokens;  // prompt and output
    std::vector<ScoredToken> tokens;
    std::vector<double> times;  // when each of `tokens` arrived
    int cached_tokens = -1;
    bool ended = false;
  };

  explicit TimedCluster(
      const schedule::SchedulerLimits& given,
      Cost cost = [](const schedule::StepFeatures& load) { return 0.01 + 0.001 * load.tokens; });

  coordinator::RequestId Submit(const coordinator::Request& request);
  void EndSteps(int count);
  const Response& Await(coordinator::RequestId id);
  const Response& Generate(const coordinator::Request& request) { return Await(Submit(request)); }

  // Replaces the scheduler and the stages, and keeps the disks.
  void Restart();

  // Loses the in-oldest steps, corrupting what they write on every stage, and restarts `stage`.
  void LoseSteps(std::optional<int> stage = {});

  // Drains the scheduler, and restarts every stage with the current `limits`.
  void ChangePlan();

  schedule::SchedulerLimits limits;
  std::unique_ptr<schedule::Scheduler> scheduler;
  std::vector<FakeStage> stages;
  std::map<coordinator::RequestId, Response> responses;
  double now = 0;
  int computed = 0;       // tokens in all steps
  int computed_last = 0;  // those that reached the last stage
  int draft_requests = 0;
  std::function<std::vector<TokenId>(const coordinator::Request&)> draft_model;  // replies at once

 private:
  struct TimedStep {
    proto::Step step;
    proto::StepResult result;
    double seconds = 0;
    double end = 0;
  };

  void Advance();
  void Receive(const schedule::Notice& notice);

  Cost cost_;
  std::vector<double> free_at_;  // by stage
  std::deque<TimedStep> in_flight_;
};

// Returns `count` tokens that do not follow Successor(). Different variants differ from their first token.
std::vector<TokenId> RandomTokens(int count, int variant = 0);

}  // namespace caravan::test
