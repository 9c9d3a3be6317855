// Chooses the context, the batching and the caches that a cluster file leaves unset.
#pragma once

#include <optional>

#include "coordinator/plan/layer_splitter.h"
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

// These return the settings that all stages share: the preferred ones, and the minimum.
StageSpec RichestSpec(const LayerSplitter& splitter);
StageSpec LeanestSpec(const LayerSplitter& splitter);

// Returns the largest page count, up to `most`, for which a layer split fits. `shared` must fit as it is.
int MostPages(const LayerSplitter& splitter, StageSpec shared, int most);

// Returns a plan without its speed prediction, or nullopt if even the minimum settings do not fit.
std::optional<Plan> SizePlan(const LayerSplitter& splitter);

// The same, as near to `current` as is reasonable. The splitter's settings state the context and batching of `current`.
std::optional<Plan> ResizePlan(const LayerSplitter& splitter, const Plan& current);

}  // namespace caravan::plan
