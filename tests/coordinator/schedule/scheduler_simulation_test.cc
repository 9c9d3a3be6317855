// Random requests, delays and faults against the fake model. $CARAVAN_SEEDS and $CARAVAN_FIRST_SEED choose the runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>
#include <vector>

#include "base/arithmetic.h"
#include "coordinator/schedule/scheduler.h"
#include "tests/coordinator/schedule/fake_model.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using test::FakeStage;
using test::FakeWork;
using test::kFakeVocabulary;

const Status kStageFailure(StatusCode::kDataLoss, "a stage failed");

class Simulation {
 public:
  explicit Simulation(uint64_t seed)
      : random_(seed),
        limits_(RandomLimits()),
        scheduler_(limits_),
        stages_(limits_.stages, FakeStage(limits_)),
        inboxes_(limits_.stages) {
    scheduler_.Resume();
  }

  // Returns how often each thing of interest happened.
  std::map<std::string, int64_t> Run() {
    for (int to_submit = Between(4, 14), events = 0; to_submit > 0 || !open_.empty(); ++events) {
      CARAVAN_CHECK(events < 1'000'000);
      if (to_submit > 0 && (open_.empty() || OneIn(crowded_ ? 10 : 100))) {
        if (open_.empty() && OneIn(2)) LoseStage(0);
        Submit();
        --to_submit;
      } else {
        Happen();
      }
      if (!OneIn(3)) CarryOut(scheduler_.Advance());
      if (OneIn(4)) scheduler_.CheckInvariants();
    }
    CarryOut(scheduler_.Advance());
    scheduler_.CheckInvariants();
    EXPECT_EQ(scheduler_.running() + scheduler_.waiting(), 0);
    EXPECT_EQ(scheduler_.free_pages(), limits_.pages);
    EXPECT_TRUE(drafting_.empty());

    const SchedulerCounters counters = scheduler_.counters();
    const std::string kind = limits_.recurrent ? " with states" : "";
    tally_["preemptions"] = counters.preemptions;
    tally_["cached pages" + kind] = counters.cached_tokens / kPageTokens;
    tally_["loaded pages" + kind] = counters.loaded_tokens / kPageTokens;
    tally_["right guesses" + kind] = counters.accepted_tokens;
    tally_["wrong guesses" + kind] = counters.drafted_tokens - counters.accepted_tokens;
    return tally_;
  }

 private:
  struct Open {
    Request request;
    Update expected;
    Update received;
    std::vector<float> forms;
  };

  int Between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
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
            .stages = Between(1, 4),
            .step_tokens = slots + (OneIn(8) ? 0 : Between(0, 120)),
            .recurrent = OneIn(2),
            .spare_slots = Between(0, 6),
            .prefix_cache = prefix_cache,
            .disk_cache = prefix_cache && OneIn(2),
            .speculation = !OneIn(6),
            .draft_model = OneIn(3),
            .max_token_gap = std::chrono::milliseconds(Between(20, 400))};
  }

  // Often the start of an earlier prompt and its output, or all of that, or the same prompt.
  std::vector<TokenId> RandomPrompt() {
    std::vector<TokenId> prompt;
    if (!texts_.empty() && !OneIn(4)) {
      prompt = *AnyOf(texts_);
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
                                 .frequency_penalty = OneIn(4) ? 1.0F : 0.0F,
                                 .seed = random_(),
                                 .report_logits = true},
                    .score_prompt = OneIn(6),
                    .constraint = OneIn(4) ? test::FakeConstraint() : nullptr};
    if (!request.score_prompt && OneIn(6)) request.sampling.min_p = 0.02F;
    if (OneIn(3)) request.stop_tokens = {Between(0, kFakeVocabulary - 1)};
    for (int end = Between(1, 150); end <= std::ssize(request.prompt); end += Between(1, 150)) {
      request.turn_ends.push_back(end);
    }
    const Open& open = open_[test::Must(scheduler_.Submit(request))] = {request, test::Expected(request, limits_)};
    texts_.push_back(request.prompt);
    std::vector<TokenId>& text = texts_.emplace_back(request.prompt);
    for (const ScoredToken& scored : open.expected.tokens) text.push_back(scored.token);
  }

  void Happen() {
    const int roll = Between(0, 999);
    const int stage = Between(0, limits_.stages - 1);
    if (roll < 2) {
      scheduler_.Cancel(open_.extract(AnyOf(open_)).key());
    } else if (roll < 4 && tally_["lost stages"] < 4) {
      LoseStage(stage);
    } else if (roll == 4 && !inboxes_[stage].empty() && OneIn(3)) {
      inboxes_[stage].front().status = kStageFailure;
    } else if (roll < 8 && !stages_[stage].disk.empty()) {
      const auto entry = AnyOf(stages_[stage].disk);
      entry->second.damaged = true;
      if (OneIn(2)) stages_[stage].disk.erase(entry);
    } else if (roll < 60) {
      scheduler_.Resume();
    } else if (roll < 200 && !drafting_.empty()) {
      Propose(AnyOf(drafting_)->second);
    } else if (roll < 450 && !results_.empty()) {
      DeliverResult();
    } else {
      RunStage(stage);
    }
  }

  // What is already past the stage, or still before it, runs on and reports too late.
  void LoseStage(int stage) {
    ++tally_["lost stages"];
    stages_[stage].Restart();
    first_epochs_[stage] = scheduler_.epoch() + 1;
    scheduler_.Interrupt();
  }

  void Propose(Proposal& rest) {
    const auto end = rest.tokens.begin() + std::min<int>(Between(1, 8), std::ssize(rest.tokens));
    scheduler_.Propose({rest.request, rest.ticket, {rest.tokens.begin(), end}});
    rest.tokens.erase(rest.tokens.begin(), end);
  }

  void RunStage(int index) {
    if (inboxes_[index].empty()) return;
    FakeWork work = std::move(inboxes_[index].front());
    inboxes_[index].pop_front();
    if (work.step.epoch < first_epochs_[index]) return;
    stages_[index].Run(work);
    if (index + 1 < limits_.stages) {
      inboxes_[index + 1].push_back(std::move(work));
    } else {
      results_.emplace_back(work.Result(), work.step.TokenCount());
    }
  }

  void DeliverResult() {
    auto [result, tokens] = std::move(results_.front());
    results_.pop_front();
    const std::vector<std::chrono::nanoseconds> busy{std::chrono::milliseconds(Between(10, 20) + tokens)};
    EXPECT_OK(scheduler_.Absorb(std::move(result), busy));
  }

  void CarryOut(Commands commands) {
    for (Step& step : commands.steps) {
      CARAVAN_CHECK(step.TokenCount() <= limits_.step_tokens);
      for (const Segment& segment : step.segments) {
        CARAVAN_CHECK(std::ranges::count(step.segments, segment.slot, &Segment::slot) == 1);
      }
      inboxes_.front().emplace_back(std::move(step), commands.masks);
    }
    for (const DraftOrder& order : commands.drafts) {
      drafting_.erase(order.request);
      if (!order.ask) continue;
      Proposal& answer = drafting_[order.request] = {order.request, order.ticket};
      for (const ScoredToken& scored : test::Expected(*order.ask, limits_).tokens) {
        answer.tokens.push_back(OneIn(10) ? Between(0, kFakeVocabulary) : scored.token);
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

  void Receive(Open& open, Update& update) const {
    if (update.status == kStageFailure) return;
    const int prompt_size = static_cast<int>(open.request.prompt.size());
    CARAVAN_CHECK(update.cached_tokens.has_value() != open.received.cached_tokens.has_value());
    if (update.cached_tokens) {
      EXPECT_LT(*update.cached_tokens, limits_.prefix_cache && !open.request.score_prompt ? prompt_size : 1);
      open.received.cached_tokens = update.cached_tokens;
    }
    if (update.prompt_done) {
      EXPECT_GT(update.prompt_done, open.received.prompt_done);
      EXPECT_LT(update.prompt_done, prompt_size);
      open.received.prompt_done = update.prompt_done;
    }
    std::ranges::copy(update.prompt_scores, std::back_inserter(open.received.prompt_scores));
    for (ScoredToken& scored : update.tokens) {
      // A token keeps the form that it had when it first counted for the output.
      std::vector<float> forms = std::exchange(scored.logits, {});
      const auto keeps = [](float before, float now) { return before == now || before == test::kAnyForm; };
      EXPECT_TRUE(std::equal(open.forms.begin(), open.forms.end(), forms.begin(), keeps));
      const bool is_output = std::ssize(forms) > prompt_size;
      EXPECT_EQ(forms.back(), static_cast<float>(is_output ? Form::kStep : Form::kBulk));
      open.forms = std::move(forms);
      open.received.tokens.push_back(scored);
    }
  }

  void CheckEnd(Open& open, const Update& last) {
    if (last.status == kStageFailure) {
      ++tally_["requests in failed steps"];
      open.expected.prompt_scores.resize(open.received.prompt_scores.size());
      open.expected.tokens.resize(open.received.tokens.size());
    } else {
      ++tally_["finished requests"];
      EXPECT_EQ(last.finish, open.expected.finish);
      EXPECT_EQ(last.status, open.expected.status);
    }
    EXPECT_TRUE(open.received.prompt_scores == open.expected.prompt_scores);
    EXPECT_TRUE(open.received.tokens == open.expected.tokens);
  }

  std::mt19937_64 random_;
  bool crowded_ = OneIn(3);  // many requests at once, that grow, in few pages
  SchedulerLimits limits_;
  Scheduler scheduler_;
  std::vector<FakeStage> stages_;
  std::vector<std::deque<FakeWork>> inboxes_;
  std::map<int, Epoch> first_epochs_;  // that each stage takes
  std::deque<std::pair<StepResult, int>> results_;
  std::map<RequestId, Proposal> drafting_;  // what the draft model has yet to say
  std::map<RequestId, Open> open_;
  std::vector<std::vector<TokenId>> texts_;
  std::map<std::string, int64_t> tally_;
};

TEST(SchedulerSimulation, EveryRequestGetsWhatItWouldHaveAlone) {
  const auto setting = [](const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text == nullptr ? otherwise : std::atoi(text);
  };
  const int first = setting("CARAVAN_FIRST_SEED", 1200);
  const int seeds = setting("CARAVAN_SEEDS", 150);
  std::map<std::string, int64_t> tally;
  for (int seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    for (const auto& [what, count] : Simulation(seed).Run()) tally[what] += count;
  }
  if (HasFailure()) return;
  EXPECT_EQ(tally.size(), 12);
  for (const auto& [what, count] : tally) {
    RecordProperty(what, static_cast<int>(count));
    EXPECT_GT(count, seeds / 15) << what;
  }
}

}  // namespace
}  // namespace caravan
