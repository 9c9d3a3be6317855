// A scheduler and the fake model's stages, on a clock of their own.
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

// Every answer is checked against Expected().
class TimedCluster {
 public:
  // The seconds that each stage takes for a step.
  using Cost = std::function<double(const StepLoad&)>;

  struct Answer {
    Request request;
    std::vector<TokenId> text;  // prompt and output
    std::vector<ScoredToken> tokens;
    std::vector<double> times;  // of those
    int cached_tokens = -1;
    bool ended = false;
  };

  explicit TimedCluster(
      const SchedulerLimits& given, Cost cost = [](const StepLoad& load) { return 0.01 + 0.001 * load.tokens; });

  RequestId Submit(const Request& request);
  void EndSteps(int count);
  const Answer& Await(RequestId id);
  const Answer& Ask(const Request& request) { return Await(Submit(request)); }

  // A new scheduler and new stages, on the same disks.
  void Restart();

  // The steps in flight are botched on every stage, and `stage` restarts.
  void Lose(std::optional<int> stage = {});

  // Lets the scheduler settle, and restarts every stage with the present `limits`.
  void ChangePlan();

  SchedulerLimits limits;
  std::unique_ptr<Scheduler> scheduler;
  std::vector<FakeStage> stages;
  std::map<RequestId, Answer> answers;
  double now = 0;
  int computed = 0;       // tokens in all steps
  int computed_last = 0;  // of those, on the last stage
  int draft_asks = 0;
  std::function<std::vector<TokenId>(const Request&)> draft_model;  // answers at once

 private:
  struct Flight {
    Step step;
    StepResult result;
    double seconds = 0;
    double end = 0;
  };

  void Advance();
  void Receive(const Notice& notice);

  Cost cost_;
  std::vector<double> free_at_;  // by stage
  std::deque<Flight> flights_;
};

// `count` tokens that the fake model would not have said, and that differ from the first on for each `variant`.
std::vector<TokenId> Noise(int count, int variant = 0);

}  // namespace caravan::test
