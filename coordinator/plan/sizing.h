// Chooses the context, the batching and the caches that a cluster file leaves unset.
#pragma once

#include <optional>

#include "coordinator/plan/cutter.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

// When the context is ours to choose, it is cut down to the first of these before batching is, and never below the
// second.
inline constexpr int kAmpleContext = 8192;
inline constexpr int kMinContext = 512;

struct Batching {
  int chunk_tokens;
  int max_sequences;
};
inline constexpr Batching kLeanestBatching{64, 1};

int PagesFor(int64_t tokens);

// What all stages would have in common with memory to spare, and with as little as will do.
StageSpec RichestSpec(const Cutter& cutter);
StageSpec LeanestSpec(const Cutter& cutter);

// The most pages that some cut has room for, up to `most`. `shared` fits as it is.
int MostPages(const Cutter& cutter, StageSpec shared, int most);

// None if not even the leanest fits. It has no prediction.
std::optional<Plan> SizePlan(const Cutter& cutter);

// The same, as near to `current` as is reasonable. The cutter's settings state the context and batching of `current`.
std::optional<Plan> ResizePlan(const Cutter& cutter, const Plan& current);

}  // namespace caravan::plan
