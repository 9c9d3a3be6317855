#include "tests/coordinator/schedule/timed_cluster.h"

#include <algorithm>
#include <random>
#include <utility>

#include "tests/support/status.h"

namespace caravan::test {

TimedCluster::TimedCluster(const SchedulerLimits& given, Cost cost)
    : limits(given), stages(given.stages, FakeStage(given)), cost_(std::move(cost)), free_at_(given.stages) {
  Restart();
}

void TimedCluster::Restart() {
  flights_.clear();
  answers.clear();
  for (FakeStage& stage : stages) stage.Restart();
  scheduler = std::make_unique<Scheduler>(limits);
  scheduler->Resume();
}

void TimedCluster::Lose(std::optional<int> stage) {
  for (; !flights_.empty(); flights_.pop_front()) {
    for (FakeStage& each : stages) each.Botch(flights_.front().step);
  }
  if (stage) stages.at(*stage).Restart();
  scheduler->Interrupt({.stage = stage});
  scheduler->Resume();
  computed = computed_last = 0;
}

void TimedCluster::ChangePlan() {
  scheduler->Settle();
  for (Advance(); !scheduler->settled(); EndSteps(1)) CARAVAN_CHECK(!flights_.empty());
  scheduler->Interrupt(Loss{});
  for (FakeStage& stage : stages) stage.Restart(limits);
  scheduler->Adopt(limits);
  scheduler->Resume();
  computed = computed_last = 0;
}

RequestId TimedCluster::Submit(const Request& request) {
  const RequestId id = Must(scheduler->Submit(request));
  answers[id] = {request, request.prompt};
  return id;
}

void TimedCluster::EndSteps(int count) {
  for (Advance(); count > 0 && !flights_.empty(); --count, Advance()) {
    Flight& flight = flights_.front();
    now = flight.end;
    const std::vector busy(stages.size(), std::chrono::nanoseconds(static_cast<int64_t>(flight.seconds * 1e9)));
    EXPECT_OK(scheduler->Absorb(std::move(flight.result), busy));
    flights_.pop_front();
  }
}

const TimedCluster::Answer& TimedCluster::Await(RequestId id) {
  for (Advance(); !answers.at(id).ended; EndSteps(1)) CARAVAN_CHECK(!flights_.empty());
  scheduler->CheckInvariants();
  return answers.at(id);
}

void TimedCluster::Advance() {
  Commands commands = scheduler->Advance();
  for (Step& step : commands.steps) {
    computed += step.TokenCount();
    const double seconds = step.segments.empty() ? 0 : cost_(StepLoad::Of(step));
    if (step.depth == 0) computed_last += step.TokenCount();
    FakeWork work(step, commands.masks);
    double time = now;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      if (stage > 0) work.PassOn();
      stages[stage].Run(work);
      time = free_at_[stage] = std::max(time, free_at_[stage]) + seconds;
    }
    flights_.push_back({std::move(step), work.Result(), seconds, time});
  }
  for (const Notice& notice : commands.notices) Receive(notice);
  for (const DraftOrder& order : commands.drafts) {
    if (!order.ask) continue;
    ++draft_asks;
    scheduler->Propose({order.request, order.ticket, draft_model(*order.ask)});
  }
  if (!commands.drafts.empty()) Advance();
}

void TimedCluster::Receive(const Notice& notice) {
  Answer& answer = answers.at(notice.request);
  answer.cached_tokens = notice.update.cached_tokens.value_or(answer.cached_tokens);
  for (const ScoredToken& scored : notice.update.tokens) {
    answer.text.push_back(scored.token);
    answer.tokens.push_back(scored);
    answer.times.push_back(now);
  }
  answer.ended = notice.last();
  if (!answer.ended) return;
  EXPECT_TRUE(answer.tokens == Expected(answer.request, limits).tokens);
}

std::vector<TokenId> Noise(int count, int variant) {
  std::mt19937 random(variant);
  std::vector<TokenId> tokens(count, variant);
  for (int i = 1; i < count; ++i) tokens[i] = static_cast<TokenId>(31 + random() % (kFakeVocabulary - 31));
  return tokens;
}

}  // namespace caravan::test
