#include "worker/step/step_layout.h"

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/inference/seen_tokens.h"
#include "model/memory/scratch.h"

namespace caravan::worker {
namespace {

Status CheckRange(std::string_view what, std::span<const int32_t> values, int limit) {
  for (const int32_t value : values) {
    if (value < 0 || value >= limit) return Invalid("{} {} is not one of the {} that there are", what, value, limit);
  }
  return OkStatus();
}

Status CheckLoop(const proto::Segment& segment, const proto::Step& step, const model::Model& model,
                 const StageSpec& spec) {
  if (segment.loop == 0) return OkStatus();
  if (!model::HasLoops(model, spec))
    return Invalid("only a lone worker with the whole model and `gpu_loop` runs loops");
  if (segment.loop < 0 || step.TokenCount() != 1 || segment.phase != Phase::kDecode || !segment.sample ||
      !segment.masked.empty() || segment.sampling.report_logits) {
    return Invalid("a loop of {} needs a step of one generated token, without masks or logits", segment.loop);
  }
  return OkStatus();
}

Status Check(const proto::Segment& segment, const proto::Step& step, const model::Model& model, const StageSpec& spec) {
  RETURN_IF_ERROR(CheckLoop(segment, step, model, spec));
  const int64_t end = segment.position + std::ssize(segment.tokens) + segment.loop;
  if (segment.tokens.empty() || segment.position < 0) {
    return Invalid("{} tokens at position {} are no segment", segment.tokens.size(), segment.position);
  }
  if (std::ssize(segment.pages) < CeilDiv(end, kPageTokens)) {
    return Invalid("{} pages cannot hold {} tokens", segment.pages.size(), end);
  }
  if (segment.drafts < 0 || segment.drafts >= std::ssize(segment.tokens)) {
    return Invalid("{} tokens cannot end in {} drafts", segment.tokens.size(), segment.drafts);
  }
  if (segment.targets.size() + segment.NumSamples() > segment.tokens.size()) {
    return Invalid("{} tokens have more successors to score and draw than that", segment.tokens.size());
  }
  if (std::ranges::adjacent_find(segment.masked, std::greater_equal()) != segment.masked.end()) {
    return Invalid("its masked draws do not ascend");
  }
  RETURN_IF_ERROR(CheckRange("masked draw", segment.masked, segment.NumSamples()));
  RETURN_IF_ERROR(CheckRange("slot", std::span(&segment.slot, 1), spec.slots));
  RETURN_IF_ERROR(CheckRange("page", segment.pages, spec.pages));
  return CheckRange("token", segment.tokens, model.vocabulary);
}

// Returns the index of the segment's first draw that samples a token, rather than scoring a target.
int Append(const proto::Segment& segment, int index, StepLayout& layout) {
  const int first = static_cast<int>(layout.tokens.size());
  const int count = static_cast<int>(segment.tokens.size());
  layout.tokens.insert(layout.tokens.end(), segment.tokens.begin(), segment.tokens.end());
  layout.sequences.push_back({segment.slot, segment.position, count, segment.pages});

  std::span<const SeenToken> seen = segment.seen;
  const auto output = [&](int token, std::optional<TokenId> target) {
    layout.output_rows.push_back(first + token);
    layout.draws.push_back({&segment.sampling, seen, segment.position + token + 1, target});
    layout.output_segments.push_back(index);
  };
  for (int token = 0; const TokenId target : segment.targets) output(token++, target);
  for (int token = count - segment.NumSamples(); token < count; ++token) {
    output(token, std::nullopt);
    if (token + 1 < count && segment.sampling.HasPenalties()) {
      CountOutput(layout.seen.emplace_back(seen.begin(), seen.end()), segment.tokens[token + 1]);
      seen = layout.seen.back();
    }
  }
  return static_cast<int>(layout.draws.size()) - segment.NumSamples();
}

}  // namespace

StatusOr<StepLayout> StepLayout::Of(const proto::Step& step, const model::Model& model, const StageSpec& spec) {
  if ((step.segments.empty() && step.orders.empty()) || step.TokenCount() > spec.step_tokens) {
    return Invalid("step {} has {} tokens; this stage takes 1 to {}", step.id, step.TokenCount(), spec.step_tokens);
  }
  for (const proto::Segment& segment : step.segments) {
    if (const Status checked = Check(segment, step, model, spec); !checked.ok()) {
      return At(fmt::format("step {}, sequence {}", step.id, segment.sequence), checked);
    }
  }
  StepLayout layout;
  std::vector<int> first_draws(step.segments.size());
  const auto append_all = [&](Phase phase) {
    for (int index = 0; index < std::ssize(step.segments); ++index) {
      if (step.segments[index].phase == phase) first_draws[index] = Append(step.segments[index], index, layout);
    }
  };
  append_all(Phase::kDecode);
  layout.decode_count = static_cast<int>(layout.tokens.size());
  layout.output_decode_count = static_cast<int>(layout.draws.size());
  append_all(Phase::kPrefill);
  for (size_t index = 0; index < step.segments.size(); ++index) {
    for (const int draw : step.segments[index].masked) layout.masked_draws.push_back(first_draws[index] + draw);
  }
  return layout;
}

Status StepLayout::ApplyMasks(const proto::StepMasks& masks) {
  if (masks.masks.size() != masked_draws.size() || std::ranges::count(masks.masks, nullptr) > 0) {
    return Invalid("step {} needs {} masks, and did not get them", masks.id, masked_draws.size());
  }
  for (size_t i = 0; i < masked_draws.size(); ++i) draws[masked_draws[i]].allowed = masks.masks[i].get();
  return OkStatus();
}

}  // namespace caravan::worker
