#include "tests/coordinator/schedule/timed_cluster.h"

#include <algorithm>
#include <random>
#include <utility>

#include "tests/support/status.h"

namespace caravan::test {

using namespace coordinator;
using namespace proto;
using namespace schedule;

TimedCluster::TimedCluster(const SchedulerLimits& given, Cost cost)
    : limits(given), stages(given.stages, FakeStage(given)), cost_(std::move(cost)), free_at_(given.stages) {
  Restart();
}

void TimedCluster::Restart() {
  in_flight_.clear();
  responses.clear();
  for (FakeStage& stage : stages) stage.Restart();
  scheduler = std::make_unique<Scheduler>(limits);
  scheduler->Resume();
}

void TimedCluster::LoseSteps(std::optional<int> stage) {
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    for (FakeStage& each : stages) each.CorruptWrites(in_flight_.front().step);
  }
  if (stage) stages.at(*stage).Restart();
  scheduler->Interrupt({.stage = stage});
  scheduler->Resume();
  computed = computed_last = 0;
}

void TimedCluster::ChangePlan() {
  scheduler->Drain();
  for (Advance(); !scheduler->drained(); EndSteps(1)) CARAVAN_CHECK(!in_flight_.empty());
  scheduler->Interrupt(Loss{});
  for (FakeStage& stage : stages) stage.Restart(limits);
  scheduler->Adopt(limits);
  scheduler->Resume();
  computed = computed_last = 0;
}

RequestId TimedCluster::Submit(const Request& request) {
  const RequestId id = Must(scheduler->Submit(request));
  responses[id] = {request, request.prompt};
  return id;
}

void TimedCluster::EndSteps(int count) {
  for (Advance(); count > 0 && !in_flight_.empty(); --count, Advance()) {
    TimedStep& oldest = in_flight_.front();
    now = oldest.end;
    const std::vector busy(stages.size(), std::chrono::nanoseconds(static_cast<int64_t>(oldest.seconds * 1e9)));
    EXPECT_OK(scheduler->OnResult(std::move(oldest.result), busy));
    in_flight_.pop_front();
  }
}

const TimedCluster::Response& TimedCluster::Await(RequestId id) {
  for (Advance(); !responses.at(id).ended; EndSteps(1)) CARAVAN_CHECK(!in_flight_.empty());
  scheduler->CheckInvariants();
  return responses.at(id);
}

void TimedCluster::Advance() {
  Commands commands = scheduler->Advance();
  for (Step& step : commands.steps) {
    computed += step.TokenCount();
    const double seconds = step.segments.empty() ? 0 : cost_(StepFeatures::Of(step));
    if (step.depth == 0) computed_last += step.TokenCount();
    FakeWork work(step, commands.masks);
    double time = now;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      if (stage > 0) work.PassOn();
      stages[stage].Run(work);
      time = free_at_[stage] = std::max(time, free_at_[stage]) + seconds;
    }
    in_flight_.push_back({std::move(step), work.Result(), seconds, time});
  }
  for (const Notice& notice : commands.notices) Receive(notice);
  for (const DraftOrder& order : commands.drafts) {
    if (!order.replacement) continue;
    ++draft_requests;
    scheduler->Propose({order.request, order.order_id, draft_model(*order.replacement)});
  }
  if (!commands.drafts.empty()) Advance();
}

void TimedCluster::Receive(const Notice& notice) {
  Response& response = responses.at(notice.request);
  response.cached_tokens = notice.update.cached_tokens.value_or(response.cached_tokens);
  for (const ScoredToken& scored : notice.update.tokens) {
    response.all_tokens.push_back(scored.token);
    response.tokens.push_back(scored);
    response.times.push_back(now);
  }
  response.ended = notice.last();
  if (!response.ended) return;
  EXPECT_TRUE(response.tokens == Expected(response.request, limits).tokens);
}

std::vector<TokenId> RandomTokens(int count, int variant) {
  std::mt19937 random(variant);
  std::vector<TokenId> tokens(count, variant);
  for (int i = 1; i < count; ++i) tokens[i] = static_cast<TokenId>(31 + random() % (kFakeVocabulary - 31));
  return tokens;
}

}  // namespace caravan::test
