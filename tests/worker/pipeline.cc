#include "tests/worker/pipeline.h"

#include <algorithm>
#include <future>
#include <random>
#include <utility>

#include "kernels/cpu/isa.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/group/in_process.h"

namespace caravan::test {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

std::vector<DeviceMaker> EachKindOfDevice() {
  std::vector<DeviceMaker> devices = AllDevices();
  devices.erase(devices.begin(), devices.begin() + std::ssize(cpu::SupportedIsas()) - 1);
  return devices;
}

std::vector<TokenId> RandomTokens(int count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % kTinyVocabulary);
  return tokens;
}

void MakeQwen2(GgufContents& llama) {
  for (const auto& [key, value] : std::exchange(llama.keys, {})) {
    llama.keys[key.starts_with("llama.") ? "qwen2" + key.substr(key.find('.')) : key] = value;
  }
  llama.keys["general.architecture"] = std::string("qwen2");
}

Pipeline::Pipeline(const Checkpoint& checkpoint, const DeviceMaker& device, const PipelineOptions& options)
    : vocabulary_(checkpoint.model().vocabulary) {
  StageSpec spec{.precision = options.precision,
                 .kv_type = options.kv_type,
                 .threads = options.threads,
                 .pages = kSlots * kSlotPages,
                 .slots = kSlots,
                 .step_tokens = 256,
                 .gpu = {.expert_layers = device.hybrid ? 0 : INT32_MAX},
                 .gpu_loop = true,
                 .expert_cache_bytes = options.expert_cache_bytes,
                 .dense_type = options.dense_type,
                 .share = options.group,
                 .disk_cache = options.disk_cache,
                 .calibrate = options.calibrate};
  std::vector<int> ends = options.cuts;
  ends.push_back(checkpoint.model().LayerCount());
  for (const int end : ends) {
    spec.layers = {spec.layers.end, end};
    const int size = spec.share.size();
    auto exchanges = size == 1 ? std::vector<std::unique_ptr<Exchange>>(1) : Must(ExchangesInProcess(size));
    std::vector<Member>& group = stages_.emplace_back();
    for (spec.share.member = 0; spec.share.member < size; ++spec.share.member) {
      auto own_device = Must(device.make(options.threads));
      group.push_back(
          {Must(Stage::LoadOn(std::move(own_device), checkpoint, spec)), std::move(exchanges[spec.share.member])});
    }
  }
}

Segment Pipeline::SegmentOf(std::span<const TokenId> tokens, int first, int count, Phase phase, int slot) const {
  Segment segment{.slot = slot, .position = first, .phase = phase};
  segment.tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
  for (int page = kSlotPages - 1; page >= 0; --page) segment.pages.push_back(page * kSlots + slot);
  segment.targets = segment.tokens;
  segment.sampling.top_logprobs = vocabulary_;
  return segment;
}

StatusOr<Stage::Output> Pipeline::Pass(const Step& step, const StepMasks& masks) {
  Stage::Output output;
  const auto run = [&](const Member& member) {
    auto result = member.stage->Run(step, output.activations, {member.exchange.get(), [&] { return masks; }});
    if (!result.ok() && member.exchange) member.exchange->Abort();
    return result;
  };
  for (const std::vector<Member>& group : stages_) {
    std::vector<std::future<StatusOr<Stage::Output>>> others;
    for (const Member& member : std::span(group).subspan(1)) {
      others.push_back(std::async(std::launch::async, run, std::cref(member)));
    }
    ASSIGN_OR_RETURN(Stage::Output next, run(group.front()));
    for (auto& other : others) RETURN_IF_ERROR(other.get().status());
    next.missed.insert(next.missed.begin(), output.missed.begin(), output.missed.end());
    output = std::move(next);
  }
  return output;
}

StatusOr<std::vector<SegmentResult>> Pipeline::Run(const Step& step, const StepMasks& masks) {
  ASSIGN_OR_RETURN(Stage::Output output, Pass(step, masks));
  return output.segments;
}

std::vector<ScoredToken> Pipeline::Score(std::span<const TokenId> tokens, int chunk, Phase phase) {
  const int count = static_cast<int>(tokens.size());
  std::vector<ScoredToken> scores;
  for (int first = 0; first < count; first += chunk) {
    const SegmentResult result =
        Must(Run({.segments = {SegmentOf(tokens, first, std::min(chunk, count - first), phase)}}))[0];
    EXPECT_OK(result.status);
    scores.insert(scores.end(), result.scored.begin(), result.scored.end());
  }
  return scores;
}

std::vector<TokenId> Pipeline::Greedy(std::vector<TokenId> prompt, int count) {
  std::vector<TokenId> tokens = std::move(prompt);
  for (int done = 0, made = 0; made < count; ++made) {
    const int size = static_cast<int>(tokens.size());
    Segment segment = SegmentOf(tokens, done, size - done, made == 0 ? Phase::kPrefill : Phase::kDecode);
    segment.targets.clear();
    segment.sample = true;
    segment.sampling = {.temperature = 0};
    tokens.push_back(Must(Run({.segments = {segment}}))[0].sampled.at(0).token);
    done = size;
  }
  return {tokens.end() - count, tokens.end()};
}

}  // namespace caravan::test
