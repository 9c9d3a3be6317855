#include "tests/coordinator/schedule/fake_model.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace proto;
using namespace schedule;

uint64_t Mix(uint64_t a, uint64_t b) {
  const uint64_t product = (a + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9 + b * 0x94D049BB133111EB;
  return product ^ (product >> 29);
}

class HashConstraint : public Constraint {
 public:
  explicit HashConstraint(uint64_t state) : state_(state) {}

  std::shared_ptr<const Constraint> After(TokenId token) const override {
    return Allows(token) ? std::make_shared<HashConstraint>(Mix(state_, token)) : nullptr;
  }
  bool IsFree() const override { return state_ % 3 == 0; }
  std::shared_ptr<const TokenMask> Allowed() const override {
    TokenMask mask{std::vector<uint32_t>(TokenMask::WordsFor(kFakeVocabulary))};
    for (TokenId token = 0; token < kFakeVocabulary; ++token) {
      if (Allows(token)) mask.Add(token);
    }
    return std::make_shared<TokenMask>(std::move(mask));
  }

 private:
  bool Allows(TokenId token) const { return IsFree() || (state_ + token) % 4 != 0; }

  uint64_t state_;
};

// What one stage knows of a sequence.
struct StageState {
  uint64_t attention = 0;  // a hash of the KV cache so far
  uint64_t state = 0;      // the recurrent state

  uint64_t Advance(uint64_t entry, bool recurrent) {
    attention = Mix(attention, entry);
    state = recurrent ? Mix(entry, state) : 0;
    return Mix(attention, state);
  }
};

ScoredToken Score(uint64_t output, TokenId target) {
  return {target, -static_cast<float>(Mix(output, target) % 1'000'000)};
}

std::optional<ScoredToken> Sample(uint64_t output, TokenId last, const SamplingParams& sampling,
                                  const std::map<TokenId, int>& seen, const Constraint* constraint) {
  uint64_t hash = Mix(output, sampling.seed);
  if (sampling.HasPenalties()) {
    for (const auto& [token, count] : seen) hash += Mix(token, count);
  }
  const auto happens = [&](int salt, float chance) {
    return static_cast<float>(Mix(hash, salt) % 1000) < chance * 1000;
  };
  if (happens(0, sampling.min_p)) return std::nullopt;
  TokenId token = happens(1, sampling.temperature) ? static_cast<TokenId>(hash % kFakeVocabulary) : Successor(last);
  while (constraint != nullptr && constraint->After(token) == nullptr) token = (token + 1) % kFakeVocabulary;
  return Score(hash, token);
}

Status NotFinite() { return Error(StatusCode::kInternal, "the logits are not finite"); }

}  // namespace

std::shared_ptr<const Constraint> FakeConstraint() { return std::make_shared<HashConstraint>(1); }

Update Expected(const Request& request, const SchedulerLimits& limits) {
  std::vector<StageState> stages(limits.stages);
  std::map<TokenId, int> seen;
  uint64_t output = 0;
  const auto compute = [&](TokenId token, int times) {
    output = token;
    for (StageState& stage : stages) output = stage.Advance(output, limits.recurrent);
    if (times > 0 ? request.sampling.HasPenalties() : request.sampling.repetition_penalty != 1) seen[token] += times;
  };
  Update all;
  for (size_t i = 0; i < request.prompt.size(); ++i) {
    if (i > 0 && request.score_prompt) all.prompt_scores.push_back(Score(output, request.prompt[i]));
    compute(request.prompt[i], 0);
  }
  std::shared_ptr<const Constraint> constraint = request.constraint;
  const int max_tokens = std::min<int>(request.max_new_tokens, limits.context - std::ssize(request.prompt));
  for (TokenId last = request.prompt.back(); std::ssize(all.tokens) < max_tokens; compute(last, 1)) {
    const std::optional<ScoredToken> sampled = Sample(output, last, request.sampling, seen, constraint.get());
    if (!sampled) {
      all.status = NotFinite();
      return all;
    }
    last = all.tokens.emplace_back(*sampled).token;
    if (std::ranges::count(request.stop_tokens, last) > 0) {
      all.finish = FinishReason::kStop;
      return all;
    }
    if (constraint != nullptr) constraint = constraint->After(last);
  }
  all.finish = FinishReason::kLength;
  return all;
}

FakeWork::FakeWork(Step scheduled, const std::vector<MaskOrder>& orders) : step(std::move(scheduled)) {
  for (const MaskOrder& order : orders) {
    if (order.epoch == step.epoch && order.step == step.id) masks = order.points;
  }
  CARAVAN_CHECK(std::ssize(masks) == step.MaskCount());
  for (const Segment& segment : step.segments) values.emplace_back(segment.tokens.begin(), segment.tokens.end());
  phases.resize(values.size());
}

StepResult FakeWork::Result() const {
  StepResult result{step.epoch, step.id, {}, missed, status};
  auto mask = masks.begin();
  for (size_t s = 0; s < values.size() && status.ok(); ++s) {
    const Segment& segment = step.segments[s];
    SegmentResult& out = result.segments.emplace_back();
    for (size_t i = 0; i < segment.targets.size(); ++i)
      out.scored.push_back(Score(values[s].at(i), segment.targets[i]));
    std::map<TokenId, int> seen;
    for (const SeenToken& entry : segment.seen) seen[entry.token] = entry.output_count;
    for (int sample = 0; sample < segment.NumSamples(); ++sample) {
      const size_t row = segment.tokens.size() - segment.NumSamples() + sample;
      if (sample > 0) ++seen[segment.tokens.at(row)];
      const Constraint* constraint = std::ranges::count(segment.masked, sample) > 0 ? mask++->get() : nullptr;
      std::optional<ScoredToken> sampled =
          Sample(values[s].at(row), segment.tokens[row], segment.sampling, seen, constraint);
      if (!sampled) out.status = NotFinite();
      if (!out.status.ok()) continue;
      if (segment.sampling.report_logits)
        sampled->logits.assign(phases[s].data(), &phases[s][segment.position + row] + 1);
      out.sampled.push_back(*std::move(sampled));
    }
  }
  return result;
}

void FakeWork::PassOn() {
  if (!step.PassOn()) values.clear();
}

void FakeWork::ContinueLoop(TokenId sampled) {
  Segment& segment = step.segments.front();
  ++segment.position;
  --segment.loop;
  segment.tokens = {sampled};
  const auto seen = std::ranges::find(segment.seen, sampled, &SeenToken::token);
  ++(seen == segment.seen.end() ? segment.seen.emplace_back(SeenToken{sampled}) : *seen).output_count;
  step.orders.clear();
  values = {{static_cast<uint64_t>(sampled)}};
  phases = {{}};
}

FakeStage::FakeStage(const SchedulerLimits& limits) : recurrent_(limits.recurrent) { Restart(limits); }

void FakeStage::Restart(const SchedulerLimits& limits) {
  pages_.resize(limits.pages);
  slots_.resize(limits.slots + limits.spare_slots);
  Restart();
}

void FakeStage::CorruptWrites(const Step& step) {
  constexpr Cell kGarbage{666, kMixedPhases};
  for (const CacheOrder& order : step.orders) {
    auto& all = order.part == CacheOrder::Part::kPage ? pages_ : slots_;
    if (order.writes()) std::ranges::fill(all.at(order.id), kGarbage);
  }
  for (const Segment& segment : step.segments) {
    slots_.at(segment.slot).front() = {kGarbage.value};
    for (int position = segment.position; position < segment.position + std::ssize(segment.tokens); ++position) {
      pages_.at(segment.pages.at(position / kPageTokens))[position % kPageTokens] = kGarbage;
    }
  }
}

void FakeStage::Restart() {
  for (std::vector<Cell>& page : pages_) page.assign(kPageTokens, {});
  for (std::vector<Cell>& slot : slots_) slot.assign(1, {});
}

void FakeStage::Run(FakeWork& work) {
  if (!work.status.ok()) {
    failed_epoch_ = work.step.epoch;
    return;
  }
  for (int index = 0; const CacheOrder& order : work.step.orders) {
    const bool withheld = order.saves() && work.step.epoch == failed_epoch_;
    if (!withheld && !Execute(order)) work.missed.push_back(index);
    ++index;
  }
  for (size_t s = 0; s < work.values.size(); ++s) {
    const Segment& segment = work.step.segments[s];
    uint64_t& state = slots_.at(segment.slot).front().value;
    StageState stage_state{.state = segment.position == 0 ? 0 : state};
    const int end = segment.position + static_cast<int>(segment.tokens.size());
    work.phases[s].resize(end, kAnyPhase);
    float* const phases = work.phases[s].data();
    Cell* cell = nullptr;
    for (int position = 0; position < end; ++position, ++cell) {
      if (position % kPageTokens == 0) cell = pages_.at(segment.pages.at(position / kPageTokens)).data();
      if (position < segment.position) {
        stage_state.attention = Mix(stage_state.attention, cell->value);
      } else {
        uint64_t& value = work.values[s][position - segment.position];
        *cell = {value, static_cast<int>(segment.phase)};
        value = stage_state.Advance(value, recurrent_);
      }
      const auto phase = static_cast<float>(cell->phase);
      if (phase != kAnyPhase && phase != phases[position])
        phases[position] = phases[position] == kAnyPhase ? phase : kMixedPhases;
    }
    state = stage_state.state;
  }
}

bool FakeStage::Execute(const CacheOrder& order) {
  using enum CacheOrder::Action;
  auto& all = order.part == CacheOrder::Part::kPage ? pages_ : slots_;
  std::vector<Cell>& cells = all.at(order.id);
  if (order.action == kCopy) cells = all.at(order.source);
  if (order.saves()) disk.try_emplace(order.key, Entry{order.stamp, cells});
  if (order.action == kCopy || order.saves()) return true;

  const auto found = disk.find(order.key);
  if (found == disk.end() || (order.stamp != 0 && order.stamp != found->second.stamp)) return false;
  if (order.action == kFind) return true;
  if (found->second.damaged) {
    disk.erase(found);
    return false;
  }
  cells = found->second.cells;
  if (order.stamp != 0) return true;
  for (Cell& cell : cells) cell.phase = kAnyPhase;
  return true;
}

}  // namespace caravan::test
