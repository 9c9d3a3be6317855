#include "worker/step_layout.h"

#include "base/arithmetic.h"

namespace caravan {
namespace {

Status CheckRange(std::string_view what, std::span<const int32_t> values, int limit) {
  for (const int32_t value : values) {
    if (value < 0 || value >= limit) return Invalid("{} {} is not one of the {} that there are", what, value, limit);
  }
  return OkStatus();
}

Status Check(const Segment& segment, const Model& model, const StageSpec& spec) {
  const int64_t end = segment.position + std::ssize(segment.tokens);
  if (segment.tokens.empty() || segment.position < 0) {
    return Invalid("{} tokens at position {} are no segment", segment.tokens.size(), segment.position);
  }
  if (std::ssize(segment.pages) < CeilDiv(end, kPageTokens)) {
    return Invalid("{} pages cannot hold {} tokens", segment.pages.size(), end);
  }
  if (segment.targets.size() + (segment.sample ? 1 : 0) > segment.tokens.size()) {
    return Invalid("{} tokens have more successors to score and draw than that", segment.tokens.size());
  }
  RETURN_IF_ERROR(CheckRange("slot", std::span(&segment.slot, 1), spec.slots));
  RETURN_IF_ERROR(CheckRange("page", segment.pages, spec.pages));
  return CheckRange("token", segment.tokens, model.vocabulary);
}

void Append(const Segment& segment, int index, StepLayout& layout) {
  const int first = static_cast<int>(layout.tokens.size());
  const int count = static_cast<int>(segment.tokens.size());
  layout.tokens.insert(layout.tokens.end(), segment.tokens.begin(), segment.tokens.end());
  layout.sequences.push_back({segment.slot, segment.position, count, segment.pages});

  const auto output = [&](int token, std::optional<TokenId> target) {
    layout.output_rows.push_back(first + token);
    layout.draws.push_back({&segment.sampling, segment.seen, segment.position + token + 1, target});
    layout.output_segments.push_back(index);
  };
  for (int token = 0; const TokenId target : segment.targets) output(token++, target);
  if (segment.sample) output(count - 1, std::nullopt);
}

}  // namespace

StatusOr<StepLayout> StepLayout::Of(const Step& step, const Model& model, const StageSpec& spec) {
  if (step.segments.empty() || step.TokenCount() > spec.step_tokens) {
    return Invalid("step {} has {} tokens; this stage takes 1 to {}", step.id, step.TokenCount(), spec.step_tokens);
  }
  for (const Segment& segment : step.segments) {
    if (const Status checked = Check(segment, model, spec); !checked.ok()) {
      return At(fmt::format("step {}, sequence {}", step.id, segment.sequence), checked);
    }
  }
  StepLayout layout;
  const auto append_all = [&](Form form) {
    for (int index = 0; index < std::ssize(step.segments); ++index) {
      if (step.segments[index].form == form) Append(step.segments[index], index, layout);
    }
  };
  append_all(Form::kStep);
  layout.step_count = static_cast<int>(layout.tokens.size());
  layout.output_step_count = static_cast<int>(layout.draws.size());
  append_all(Form::kBulk);
  return layout;
}

}  // namespace caravan
