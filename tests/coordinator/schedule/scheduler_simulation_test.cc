// Random events against a fake pipeline. Its tokens depend on all that a real one's do: the contents of the pages and
// the slot on every stage, the form of each token, the seed and `seen`. So a request gets the output that it would have
// had alone only if the scheduler has made no mistake.
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <vector>

#include "base/arithmetic.h"
#include "coordinator/schedule/scheduler.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

constexpr int kVocabulary = 97;
constexpr int kSeeds = 200;

uint64_t Mix(uint64_t a, uint64_t b) {
  const uint64_t product = (a + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9 + b * 0x94D049BB133111EB;
  return product ^ (product >> 29);
}

// One stage's memory of a sequence, in its two kinds.
struct Memory {
  uint64_t attention = 0;  // of the cache entries so far
  uint64_t recurrent = 0;

  static uint64_t Entry(uint64_t input, Form form) { return Mix(input, static_cast<uint64_t>(form)); }

  uint64_t Advance(uint64_t entry) {
    attention = Mix(attention, entry);
    recurrent = Mix(entry, recurrent);
    return Mix(attention, recurrent);
  }
};

ScoredToken Score(uint64_t output, TokenId target) { return {target, -static_cast<float>(Mix(output, target) % 1000)}; }

ScoredToken Draw(uint64_t output, const SamplingParams& sampling, const std::vector<SeenToken>& seen) {
  uint64_t hash = Mix(output, sampling.seed);
  for (const SeenToken& entry : seen) hash += Mix(entry.token, entry.output_count);
  return {static_cast<TokenId>(hash % kVocabulary)};
}

// What `request` gives, one token at a time and with no pages.
Update Expected(const Request& request, const SchedulerLimits& limits) {
  std::vector<Memory> stages(limits.stages);
  const auto compute = [&](TokenId token, Form form) {
    uint64_t value = token;
    for (Memory& stage : stages) value = stage.Advance(Memory::Entry(value, form));
    return value;
  };
  Update all{.finish = FinishReason::kLength};
  std::map<TokenId, int> counts;
  uint64_t output = 0;
  for (size_t i = 0; i < request.prompt.size(); ++i) {
    if (i > 0 && request.score_prompt) all.prompt_scores.push_back(Score(output, request.prompt[i]));
    output = compute(request.prompt[i], Form::kBulk);
    counts[request.prompt[i]] = 0;
  }
  while (std::ssize(all.tokens) < request.max_new_tokens &&
         std::ssize(request.prompt) + std::ssize(all.tokens) < limits.context) {
    std::vector<SeenToken> seen;
    if (request.sampling.HasPenalties()) {
      for (const auto& [token, count] : counts) seen.push_back({token, count});
    }
    const TokenId token = all.tokens.emplace_back(Draw(output, request.sampling, seen)).token;
    if (std::ranges::count(request.stop_tokens, token) > 0) {
      all.finish = FinishReason::kStop;
      break;
    }
    ++counts[token];
    output = compute(token, Form::kStep);
  }
  return all;
}

struct Work {
  Step step;
  std::vector<std::vector<uint64_t>> values;  // by segment and token
};

class FakeStage {
 public:
  explicit FakeStage(const SchedulerLimits& limits)
      : cache_(static_cast<size_t>(limits.pages) * kPageTokens), states_(limits.slots) {}

  void Run(Work& work) {
    for (size_t s = 0; s < work.values.size(); ++s) {
      const Segment& segment = work.step.segments[s];
      const auto entry = [&](int position) -> uint64_t& {
        return cache_.at(segment.pages.at(position / kPageTokens) * kPageTokens + position % kPageTokens);
      };
      Memory memory{.recurrent = segment.position == 0 ? 0 : states_.at(segment.slot)};
      int position = 0;
      for (; position < segment.position; ++position) memory.attention = Mix(memory.attention, entry(position));
      for (uint64_t& value : work.values[s])
        value = memory.Advance(entry(position++) = Memory::Entry(value, segment.form));
      states_.at(segment.slot) = memory.recurrent;
    }
  }

  std::deque<Work> inbox;

 private:
  std::vector<uint64_t> cache_;
  std::vector<uint64_t> states_;
};

StepResult ResultOf(const Work& work) {
  StepResult result{work.step.epoch, work.step.id};
  for (size_t s = 0; s < work.values.size(); ++s) {
    const Segment& segment = work.step.segments[s];
    SegmentResult& out = result.segments.emplace_back();
    for (size_t i = 0; i < segment.targets.size(); ++i)
      out.scored.push_back(Score(work.values[s].at(i), segment.targets[i]));
    if (segment.sample) out.sampled.push_back(Draw(work.values[s].back(), segment.sampling, segment.seen));
  }
  return result;
}

class Simulation {
 public:
  explicit Simulation(uint64_t seed)
      : random_(seed), limits_(RandomLimits()), scheduler_(limits_), stages_(limits_.stages, FakeStage(limits_)) {
    scheduler_.Resume();
  }

  void Run() {
    for (int to_submit = Between(4, 16), events = 0; to_submit > 0 || !open_.empty(); ++events) {
      ASSERT_LT(events, 1'000'000) << "the requests do not end";
      const int roll = Between(0, 999);
      if (to_submit > 0 && (roll < 100 || open_.empty())) {
        Submit();
        --to_submit;
      } else if (roll == 100) {
        const auto cancelled = open_.extract(std::next(open_.begin(), Between(0, static_cast<int>(open_.size()) - 1)));
        scheduler_.Cancel(cancelled.key());
      } else if (roll == 101 && faults < 3) {
        LoseStage();
      } else if (roll < 150) {
        scheduler_.Resume();
      } else if (roll < 450) {
        DeliverResult();
      } else {
        RunStage();
      }
      scheduler_.CheckInvariants();
      if (Between(0, 2) > 0) CarryOut(scheduler_.Advance());
      scheduler_.CheckInvariants();
    }
    EXPECT_EQ(scheduler_.running() + scheduler_.waiting(), 0);
    EXPECT_EQ(scheduler_.free_pages(), limits_.pages);
  }

  int64_t preemptions() const { return scheduler_.preemptions(); }
  int faults = 0;
  int finished = 0;

 private:
  struct Open {
    Update expected;
    Update received;
  };

  int Between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  SchedulerLimits RandomLimits() {
    const int context = Between(66, 260);
    const int slots = Between(1, 8);
    return {.vocabulary = kVocabulary,
            .context = context,
            .pages = CeilDiv(context, kPageTokens) + Between(0, 4),
            .slots = slots,
            .max_waiting = 16,
            .stages = Between(1, 4),
            .step_tokens = slots + Between(0, 1) * Between(0, 120),
            .step_overhead = Between(1, 64)};
  }

  void Submit() {
    Request request{.max_new_tokens = Between(0, 5) == 0 ? 0 : Between(1, 160),
                    .sampling = {.frequency_penalty = static_cast<float>(Between(0, 3) == 0), .seed = random_()},
                    .score_prompt = Between(0, 2) == 0};
    if (Between(0, 2) == 0) request.stop_tokens = {Between(0, kVocabulary - 1)};
    request.prompt.resize(Between(1, Between(0, 2) == 0 ? limits_.context - 1 : 64));
    for (TokenId& token : request.prompt) token = Between(0, kVocabulary - 1);
    open_[test::Must(scheduler_.Submit(request))].expected = Expected(request, limits_);
  }

  // The stage comes back empty. What is already past it, or still before it, runs on and reports too late.
  void LoseStage() {
    ++faults;
    stages_[Between(0, limits_.stages - 1)] = FakeStage(limits_);
    scheduler_.Interrupt();
  }

  void RunStage() {
    const int index = Between(0, limits_.stages - 1);
    FakeStage& stage = stages_[index];
    if (stage.inbox.empty()) return;
    Work work = std::move(stage.inbox.front());
    stage.inbox.pop_front();
    stage.Run(work);
    if (index + 1 < limits_.stages) {
      stages_[index + 1].inbox.push_back(std::move(work));
    } else {
      results_.push_back(ResultOf(work));
    }
  }

  void DeliverResult() {
    if (results_.empty()) return;
    EXPECT_OK(scheduler_.Absorb(std::move(results_.front())));
    results_.pop_front();
  }

  void CarryOut(Commands commands) {
    for (Step& step : commands.steps) {
      EXPECT_LE(step.TokenCount(), limits_.step_tokens);
      Work work{std::move(step)};
      for (const Segment& segment : work.step.segments) {
        EXPECT_EQ(std::ranges::count(work.step.segments, segment.slot, &Segment::slot), 1);
        work.values.emplace_back(segment.tokens.begin(), segment.tokens.end());
      }
      stages_.front().inbox.push_back(std::move(work));
    }
    for (const Notice& notice : commands.notices) {
      const auto found = open_.find(notice.request);
      if (found == open_.end()) continue;
      auto& [expected, received] = found->second;
      std::ranges::copy(notice.update.prompt_scores, std::back_inserter(received.prompt_scores));
      std::ranges::copy(notice.update.tokens, std::back_inserter(received.tokens));
      if (!notice.last()) continue;
      EXPECT_TRUE(received.prompt_scores == expected.prompt_scores) << "request " << notice.request;
      EXPECT_TRUE(received.tokens == expected.tokens) << "request " << notice.request;
      EXPECT_EQ(notice.update.finish, expected.finish);
      ++finished;
      open_.erase(found);
    }
  }

  std::mt19937_64 random_;
  SchedulerLimits limits_;
  Scheduler scheduler_;
  std::vector<FakeStage> stages_;
  std::deque<StepResult> results_;
  std::map<RequestId, Open> open_;
};

TEST(SchedulerSimulation, EveryRequestGetsWhatItWouldHaveAlone) {
  int64_t preemptions = 0;
  int faults = 0;
  int finished = 0;
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Simulation simulation(seed);
    simulation.Run();
    preemptions += simulation.preemptions();
    faults += simulation.faults;
    finished += simulation.finished;
  }
  EXPECT_GT(preemptions, kSeeds / 4);
  EXPECT_GT(faults, kSeeds);
  EXPECT_GT(finished, 4 * kSeeds);
}

}  // namespace
}  // namespace caravan
