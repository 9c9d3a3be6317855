#include "tests/coordinator/schedule/fake_pipeline.h"

#include <algorithm>
#include <utility>

namespace caravan::test {

using namespace proto;
using namespace schedule;

FakePipeline::FakePipeline(const SchedulerLimits& limits, int layer_count, uint64_t seed)
    : layers(layer_count, FakeStage(limits)), random_(seed), inboxes_(limits.stages) {}

void FakePipeline::Send(Step step, const std::vector<MaskOrder>& masks) {
  inboxes_.front().emplace_back(std::move(step), masks);
}

const Step* FakePipeline::Next(int stage) const {
  return inboxes_[stage].empty() || !inboxes_[stage].front().status.ok() ? nullptr : &inboxes_[stage].front().step;
}

void FakePipeline::ForLayers(int stage, const std::function<void(FakeStage&)>& act) {
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    if (StageOf(layer) == stage) act(layers[layer]);
  }
}

void FakePipeline::Run(int stage) {
  if (inboxes_[stage].empty()) return;
  FakeWork& work = inboxes_[stage].front();
  ForLayers(stage, [&](FakeStage& layer) { layer.Run(work); });
  if (stage + 1 < std::ssize(inboxes_)) {
    work.PassOn();
    inboxes_[stage + 1].push_back(std::move(work));
  } else {
    StepResult result = work.Result();
    if (ContinuesLoop(work, result)) return;
    reports.emplace_back(std::move(result));
  }
  inboxes_[stage].pop_front();
}

// A loop's tokens are reported in random batches. The last ones come either that way or in the step's result.
bool FakePipeline::ContinuesLoop(FakeWork& work, StepResult& result) {
  if (!result.status.ok()) unreported_.clear();
  if (result.segments.empty() || (work.step.segments.front().loop == 0 && unreported_.empty())) return false;
  const Segment& segment = work.step.segments.front();
  SegmentResult& iteration = result.segments.front();
  const bool continues = iteration.status.ok() && segment.loop > 0 &&
                         random_() % (stopped_ == result.id ? 2 : 200) != 0 &&
                         std::ranges::count(segment.end_tokens, iteration.sampled.front().token) == 0;
  if (continues) work.ContinueLoop(iteration.sampled.front().token);
  unreported_.insert(unreported_.end(), iteration.sampled.begin(), iteration.sampled.end());
  if (!unreported_.empty() && random_() % 2 == 0) {
    reports.emplace_back(LoopTokens{result.epoch, result.id, std::exchange(unreported_, {})});
  }
  if (!continues) iteration.sampled = std::exchange(unreported_, {});
  return continues;
}

void FakePipeline::Fail(int stage, const Status& failure) {
  FakeWork& work = inboxes_[stage].front();
  ForLayers(stage, [&](FakeStage& layer) { layer.CorruptWrites(work.step); });
  work.status = failure;
  Run(stage);
}

void FakePipeline::Break() {
  for (auto runs = random_() % 4; runs > 0; --runs) Run(static_cast<int>(random_() % inboxes_.size()));
  for (int stage = 0; stage < std::ssize(inboxes_); ++stage) {
    if (const Step* step = Next(stage); step != nullptr && random_() % 2 == 0) {
      ForLayers(stage, [&](FakeStage& layer) { layer.CorruptWrites(*step); });
    }
    inboxes_[stage].clear();
  }
  unreported_.clear();
}

void FakePipeline::Restart(int stage) {
  ForLayers(stage, [](FakeStage& layer) { layer.Restart(); });
}

void FakePipeline::Repartition(const SchedulerLimits& limits) {
  inboxes_.resize(limits.stages);
  for (FakeStage& layer : layers) layer.Restart(limits);
}

}  // namespace caravan::test
