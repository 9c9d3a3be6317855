// Random requests, delays and faults against the fake model. $CARAVAN_SEEDS and $CARAVAN_FIRST_SEED choose the runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "coordinator/schedule/scheduler.h"
#include "tests/coordinator/schedule/fake_pipeline.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace coordinator;
using namespace proto;
using namespace schedule;

using test::kFakeVocabulary;

const Status kStageFailure(StatusCode::kDataLoss, "a stage failed");

class Simulation {
 public:
  explicit Simulation(uint64_t seed)
      : random_(seed), limits_(RandomLimits()), scheduler_(limits_), pipeline_(limits_, layers_, random_()) {
    scheduler_.Resume();
  }

  // Returns how often each thing of interest happened.
  std::map<std::string, int64_t> Run() {
    for (int to_submit = Between(4, 14), events = 0; to_submit > 0 || !open_.empty(); ++events) {
      CARAVAN_CHECK(events < 1'000'000);
      if (to_submit > 0 && (open_.empty() || OneIn(crowded_ ? 10 : limits_.gpu_loop ? 400 : 100))) {
        if (open_.empty() && OneIn(2)) Kill(0);
        Submit();
        --to_submit;
      } else {
        RandomEvent();
      }
      scheduler_.CheckInvariants();
      if (OneIn(3)) continue;
      Execute(scheduler_.Advance());
      scheduler_.CheckInvariants();
    }
    EXPECT_EQ(scheduler_.running() + scheduler_.waiting(), 0);
    scheduler_.FailAll(kStageFailure);  // The canary may still be running.
    Execute(scheduler_.Advance());
    scheduler_.CheckInvariants();
    EXPECT_TRUE(limits_.prefix_cache || scheduler_.counters().cached_pages + scheduler_.counters().snapshots == 0);
    EXPECT_EQ(scheduler_.free_pages(), limits_.pages);
    EXPECT_TRUE(unsent_drafts_.empty());

    const SchedulerCounters counters = scheduler_.counters();
    const std::string kind = limits_.recurrent ? " with recurrent state" : "";
    counts_["preemptions"] = counters.preemptions;
    counts_["cached pages" + kind] = counters.cached_tokens / kPageTokens;
    counts_["loaded pages" + kind] = counters.loaded_tokens / kPageTokens;
    counts_["accepted drafts" + kind] = counters.accepted_tokens;
    counts_["rejected drafts" + kind] = counters.drafted_tokens - counters.accepted_tokens;
    return counts_;
  }

 private:
  // A token that a layer cannot compute for one request.
  struct Poison {
    int position = 0;
    int layer = 0;
    bool kills = false;
  };

  struct OpenRequest {
    Request request;
    Update expected;
    Update received;
    std::vector<float> phases;
    bool is_poisoned = false;
  };

  int Between(int min, int max) { return min + static_cast<int>(random_() % (max - min + 1)); }
  bool OneIn(int count) { return Between(1, count) == 1; }
  auto AnyOf(auto& items) { return std::next(items.begin(), Between(0, static_cast<int>(items.size()) - 1)); }

  SchedulerLimits RandomLimits() {
    const int context = Between(66, 400);
    const int slots = Between(1, 6);
    const bool prefix_cache = !OneIn(6);
    return {.vocabulary = kFakeVocabulary,
            .context = context,
            .pages = CeilDiv(context, kPageTokens) + Between(0, crowded_ ? 1 : 8),
            .slots = slots,
            .max_waiting = 16,
            .stages = Between(1, layers_),
            .step_tokens = slots + (OneIn(8) ? 0 : Between(0, 120)),
            .recurrent = OneIn(2),
            .spare_slots = Between(0, 6),
            .prefix_cache = prefix_cache,
            .disk_cache = prefix_cache && OneIn(2),
            .speculation = !OneIn(6),
            .draft_model = OneIn(3),
            .max_token_gap = std::chrono::milliseconds(Between(20, 400)),
            .gpu_loop = OneIn(2),
            .checkpoint_tokens = kPageTokens};
  }

  Update Expected(const Request& request) const {
    SchedulerLimits one_for_each = limits_;
    one_for_each.stages = layers_;
    return test::Expected(request, one_for_each);
  }

  // A prompt often repeats some or all of an earlier prompt and its output, so that it hits the prefix cache.
  std::vector<TokenId> RandomPrompt() {
    std::vector<TokenId> prompt;
    if (!past_prompts_.empty() && !OneIn(4)) {
      prompt = *AnyOf(past_prompts_);
      if (OneIn(3)) prompt.resize(Between(1, static_cast<int>(prompt.size())));
    }
    for (int more = !prompt.empty() && OneIn(3) ? 0 : Between(1, !crowded_ && OneIn(2) ? 250 : 40); more > 0; --more) {
      prompt.push_back(prompt.empty() || OneIn(8) ? Between(0, kFakeVocabulary - 1) : test::Successor(prompt.back()));
    }
    prompt.resize(std::min<size_t>(prompt.size(), limits_.context - 1));
    return prompt;
  }

  void Submit() {
    Request request{.prompt = RandomPrompt(),
                    .max_new_tokens = OneIn(8) ? 0 : Between(1, crowded_ ? 200 : 60),
                    .sampling = {.temperature = 0.05F * static_cast<float>(Between(0, 4)),
                                 .repetition_penalty = OneIn(8) ? 2.0F : 1.0F,
                                 .frequency_penalty = OneIn(4) ? 1.0F : 0.0F,
                                 .seed = random_(),
                                 .report_logits = !limits_.gpu_loop || OneIn(3)},
                    .score_prompt = OneIn(6),
                    .constraint = OneIn(4) ? test::FakeConstraint() : nullptr,
                    .use_cache = !OneIn(8)};
    if (!request.score_prompt && OneIn(6)) request.sampling.min_p = 0.02F;
    if (OneIn(3)) request.stop_tokens = {Between(0, kFakeVocabulary - 1)};
    for (int end = Between(1, 150); end <= std::ssize(request.prompt); end += Between(1, 150)) {
      request.turn_ends.push_back(end);
    }
    const RequestId id = test::Must(scheduler_.Submit({request, OneIn(2)}));
    OpenRequest& open = open_[id] = {request, Expected(request)};
    open.is_poisoned = OneIn(12);
    if (open.is_poisoned) {
      const auto size = static_cast<int>(request.prompt.size() + open.expected.tokens.size());
      poisons_[id] = {Between(0, size), Between(0, layers_ - 1), OneIn(2)};
    }
    past_prompts_.push_back(request.prompt);
    std::vector<TokenId>& with_output = past_prompts_.emplace_back(request.prompt);
    for (const ScoredToken& scored : open.expected.tokens) with_output.push_back(scored.token);
  }

  void RandomEvent() {
    const int roll = Between(0, 999);
    const int stage = Between(0, limits_.stages - 1);
    auto& disk = AnyOf(pipeline_.layers)->disk;
    if (roll < 2) {
      scheduler_.Cancel(open_.extract(AnyOf(open_)).key());
    } else if (faults_ > 0 && (roll < 8 || (burst_ > 0 && OneIn(burst_)))) {
      InjectFault(stage);
    } else if (roll < 12 && !disk.empty()) {
      const auto entry = AnyOf(disk);
      entry->second.damaged = true;
      if (OneIn(2)) disk.erase(entry);
    } else if (roll < 120 && paused_) {
      scheduler_.Resume();
      paused_ = false;
    } else if (draining_ && (scheduler_.drained() || roll == 120)) {
      ChangePlan();
    } else if (roll < 200 && !unsent_drafts_.empty()) {
      Propose(AnyOf(unsent_drafts_)->second);
    } else if (roll < 450 && !pipeline_.reports.empty()) {
      DeliverReport();
    } else {
      RunStage(stage);
    }
  }

  // No request causes these faults. Sometimes they come in bursts.
  void InjectFault(int stage) {
    --faults_;
    if (burst_ == 0 || OneIn(6)) burst_ = OneIn(4) ? Between(2, 30) : 0;
    const int kind = Between(0, 9);
    if (kind < 4) {
      Kill(stage);
    } else if (kind < 7) {
      ++counts_["broken links"];
      Interrupt({});
    } else if (kind == 7) {
      // Three failures in a row would be blamed on a request.
      if (burst_ == 0 && failures_++ < 2 && pipeline_.Next(stage) != nullptr) pipeline_.Fail(stage, kStageFailure);
    } else {
      scheduler_.Drain();
      draining_ = true;
    }
  }

  void Interrupt(const Loss& loss) {
    pipeline_.Break();
    if (loss.stage) pipeline_.Restart(*loss.stage);
    scheduler_.Interrupt(loss);
    paused_ = true;
  }

  // The broken connection may be noticed before the death, and the loss of the pages is reported last.
  void Kill(int stage) {
    ++counts_["lost stages"];
    if (OneIn(2)) Interrupt({});
    Interrupt({.fault = Fault{Fault::Kind::kDeath, stage, "a stage died"}});
    Interrupt({.stage = stage});
  }

  void ChangePlan() {
    draining_ = false;
    if (!paused_ && OneIn(8)) return scheduler_.Resume();
    ++counts_["new plans"];
    Interrupt({});
    const SchedulerLimits other = RandomLimits();
    limits_.stages = other.stages;
    limits_.pages = CeilDiv(limits_.context, kPageTokens) + Between(0, 8);
    limits_.spare_slots = other.spare_slots;
    limits_.gpu_loop = other.gpu_loop;
    limits_.rounding += OneIn(4) ? 1 : 0;
    pipeline_.Repartition(limits_);
    scheduler_.Adopt(limits_);
  }

  void Propose(Proposal& rest) {
    const auto end = rest.tokens.begin() + std::min<int>(Between(1, 8), std::ssize(rest.tokens));
    scheduler_.Propose({rest.request, rest.order_id, {rest.tokens.begin(), end}});
    rest.tokens.erase(rest.tokens.begin(), end);
  }

  const Poison* PoisonIn(const Step& step, int stage) const {
    for (const Segment& segment : step.segments) {
      const auto found = poisons_.find(segment.sequence);
      if (found == poisons_.end() || pipeline_.StageOf(found->second.layer) != stage) continue;
      const int offset = found->second.position - segment.position;
      if (offset >= 0 && offset < std::ssize(segment.tokens)) return &found->second;
    }
    return nullptr;
  }

  void RunStage(int stage) {
    const Step* step = pipeline_.Next(stage);
    const Poison* poison = step == nullptr ? nullptr : PoisonIn(*step, stage);
    if (poison == nullptr) return pipeline_.Run(stage);
    if (!poison->kills) return pipeline_.Fail(stage, kStageFailure);
    // The results of earlier steps have usually arrived by the time that a death is noticed.
    while (!pipeline_.reports.empty() && !OneIn(8)) DeliverReport();
    Kill(stage);
  }

  void DeliverReport() {
    test::FakePipeline::Report report = std::move(pipeline_.reports.front());
    pipeline_.reports.pop_front();
    if (auto* tokens = std::get_if<LoopTokens>(&report)) {
      counts_["tokens from loops"] += std::ssize(tokens->sampled);
      EXPECT_OK(scheduler_.OnResult(std::move(*tokens)));
      return;
    }
    auto& result = std::get<StepResult>(report);
    const std::vector<std::chrono::nanoseconds> busy{
        std::chrono::milliseconds(Between(10, 20) + step_sizes_[result.id])};
    EXPECT_OK(scheduler_.OnResult(std::move(result), busy));
  }

  void Execute(Commands commands) {
    for (Step& step : commands.steps) {
      CARAVAN_CHECK(step.TokenCount() <= limits_.step_tokens);
      for (const Segment& segment : step.segments) {
        CARAVAN_CHECK(std::ranges::count(step.segments, segment.slot, &Segment::slot) == 1);
        CARAVAN_CHECK(segment.loop == 0 || (limits_.gpu_loop && limits_.stages == 1 && step.TokenCount() == 1 &&
                                            segment.phase == Phase::kDecode && segment.masked.empty()));
      }
      if (step.depth > 0) ++counts_["steps that skip stages"];
      step_sizes_[step.id] = step.TokenCount();
      pipeline_.Send(std::move(step), commands.masks);
    }
    for (const LoopStop& stop : commands.stops) {
      ++counts_["stopped loops"];
      pipeline_.Stop(stop);
    }
    for (const DraftOrder& order : commands.drafts) {
      unsent_drafts_.erase(order.request);
      if (!order.replacement) continue;
      Proposal& proposal = unsent_drafts_[order.request] = {order.request, order.order_id};
      for (const ScoredToken& scored : Expected(*order.replacement).tokens) {
        proposal.tokens.push_back(OneIn(10) ? Between(0, kFakeVocabulary) : scored.token);
      }
    }
    for (Notice& notice : commands.notices) {
      const auto found = open_.find(notice.request);
      if (found == open_.end()) continue;
      Receive(found->second, notice.update);
      if (!notice.last()) continue;
      CheckEnd(found->second, notice.update);
      open_.erase(found);
    }
  }

  static bool IsPoisonError(const Status& status) { return Message(status).find("a stage") != std::string_view::npos; }

  void Receive(OpenRequest& open, Update& update) const {
    if (IsPoisonError(update.status)) return;
    const int prompt_size = static_cast<int>(open.request.prompt.size());
    CARAVAN_CHECK(update.cached_tokens.has_value() != open.received.cached_tokens.has_value());
    if (update.cached_tokens) {
      const bool shares = limits_.prefix_cache && open.request.use_cache && !open.request.score_prompt;
      EXPECT_LT(*update.cached_tokens, shares ? prompt_size : 1);
      open.received.cached_tokens = update.cached_tokens;
    }
    if (update.prompt_done) {
      EXPECT_GT(update.prompt_done, open.received.prompt_done);
      EXPECT_LT(update.prompt_done, prompt_size);
      open.received.prompt_done = update.prompt_done;
    }
    std::ranges::copy(update.prompt_scores, std::back_inserter(open.received.prompt_scores));
    for (ScoredToken& scored : update.tokens) {
      if (!scored.logits.empty()) CheckPhases(open, std::exchange(scored.logits, {}));
      open.received.tokens.push_back(scored);
    }
  }

  // A token must have the same phase on all stages, and keep the phase that it had when the output first depended on
  // it.
  static void CheckPhases(OpenRequest& open, std::vector<float> phases) {
    const auto keeps = [](float before, float now) { return before == now || before == test::kAnyPhase; };
    EXPECT_TRUE(std::equal(open.phases.begin(), open.phases.end(), phases.begin(), keeps));
    EXPECT_EQ(std::ranges::count(phases, test::kMixedPhases), 0);
    const bool is_output = phases.size() > open.request.prompt.size();
    EXPECT_EQ(phases.back(), static_cast<float>(is_output ? Phase::kDecode : Phase::kPrefill));
    open.phases = std::move(phases);
  }

  void CheckEnd(OpenRequest& open, const Update& last) {
    if (IsPoisonError(last.status)) {
      ++counts_[absl::IsInternal(last.status) ? "requests that fail steps" : "requests that kill workers"];
      EXPECT_TRUE(open.is_poisoned) << last.status;
      open.expected.prompt_scores.resize(open.received.prompt_scores.size());
      open.expected.tokens.resize(open.received.tokens.size());
    } else {
      ++counts_["finished requests"];
      EXPECT_EQ(last.finish, open.expected.finish);
      EXPECT_EQ(last.status, open.expected.status);
    }
    EXPECT_TRUE(open.received.prompt_scores == open.expected.prompt_scores);
    EXPECT_TRUE(open.received.tokens == open.expected.tokens);
  }

  std::mt19937_64 random_;
  bool crowded_ = OneIn(3);  // many long requests at once compete for few pages
  int layers_ = Between(1, 4);
  int faults_ = Between(0, 20);  // still to come
  int failures_ = 0;
  int burst_ = 0;  // if not 0, one event in this many is a fault
  bool paused_ = false;
  bool draining_ = false;
  SchedulerLimits limits_;
  Scheduler scheduler_;
  test::FakePipeline pipeline_;
  std::map<uint64_t, int> step_sizes_;  // in tokens, by step id
  std::map<RequestId, Poison> poisons_;
  std::map<RequestId, Proposal> unsent_drafts_;  // the draft model's tokens that are still to be proposed
  std::map<RequestId, OpenRequest> open_;
  std::vector<std::vector<TokenId>> past_prompts_;
  std::map<std::string, int64_t> counts_;
};

TEST(SchedulerSimulation, EveryRequestGetsWhatItWouldHaveAlone) {
  const auto setting = [](const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value == nullptr ? otherwise : std::atoi(value);
  };
  const int first = setting("CARAVAN_FIRST_SEED", 1200);
  const int seeds = setting("CARAVAN_SEEDS", 150);
  std::map<std::string, int64_t> counts;
  for (int seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    for (const auto& [what, count] : Simulation(seed).Run()) counts[what] += count;
  }
  if (HasFailure()) return;
  EXPECT_EQ(counts.size(), 18);
  for (const auto& [what, count] : counts) {
    RecordProperty(what, static_cast<int>(count));
    EXPECT_GT(count, seeds / 15) << what;
  }
}

}  // namespace
}  // namespace caravan
