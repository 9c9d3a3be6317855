#include "tests/coordinator/schedule/fake_pipeline.h"

#include <algorithm>
#include <utility>

namespace caravan::test {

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
    if (LoopsOn(work, result)) return;
    reports.emplace_back(std::move(result));
  }
  inboxes_[stage].pop_front();
}

// The draws of a loop are reported in bunches, and the last of them either way.
bool FakePipeline::LoopsOn(FakeWork& work, StepResult& result) {
  if (!result.status.ok()) unreported_.clear();
  if (result.segments.empty() || (work.step.segments.front().loop == 0 && unreported_.empty())) return false;
  const Segment& segment = work.step.segments.front();
  SegmentResult& turn = result.segments.front();
  const bool goes_on = turn.status.ok() && segment.loop > 0 && random_() % (stopped_ == result.id ? 2 : 200) != 0 &&
                       std::ranges::count(segment.end_tokens, turn.sampled.front().token) == 0;
  if (goes_on) work.LoopOn(turn.sampled.front().token);
  unreported_.insert(unreported_.end(), turn.sampled.begin(), turn.sampled.end());
  if (!unreported_.empty() && random_() % 2 == 0) {
    reports.emplace_back(LoopTokens{result.epoch, result.id, std::exchange(unreported_, {})});
  }
  if (!goes_on) turn.sampled = std::exchange(unreported_, {});
  return goes_on;
}

void FakePipeline::Fail(int stage, const Status& failure) {
  FakeWork& work = inboxes_[stage].front();
  ForLayers(stage, [&](FakeStage& layer) { layer.Botch(work.step); });
  work.status = failure;
  Run(stage);
}

void FakePipeline::Break() {
  for (auto turns = random_() % 4; turns > 0; --turns) Run(static_cast<int>(random_() % inboxes_.size()));
  for (int stage = 0; stage < std::ssize(inboxes_); ++stage) {
    if (const Step* step = Next(stage); step != nullptr && random_() % 2 == 0) {
      ForLayers(stage, [&](FakeStage& layer) { layer.Botch(*step); });
    }
    inboxes_[stage].clear();
  }
  unreported_.clear();
}

void FakePipeline::Restart(int stage) {
  ForLayers(stage, [](FakeStage& layer) { layer.Restart(); });
}

void FakePipeline::Recut(const SchedulerLimits& limits) {
  inboxes_.resize(limits.stages);
  for (FakeStage& layer : layers) layer.Restart(limits);
}

}  // namespace caravan::test
