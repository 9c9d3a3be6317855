// The arguments of the kernels that send tokens to experts and bring their outputs back. A *pair* is a token and one of
// its experts, numbered token * top_k + rank.
#pragma once

#include "kernels/cuda/gpu/product.h"

namespace caravan::kernels::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct RouteArgs {
  View scores;
  const float* bias;
  float* choices;  // by pair, as in ExpertChoices
  float* weights;
  int experts, top_k, groups, kept_groups;
  Routing::Score score;
  int normalize;
  double scale;
};

// Each pair's expert, and the range of experts that are local to this worker.
struct LocalChoices {
  const float* choices;  // by pair
  int first, count;

  // Returns the index of the pair's expert among the local ones, or -1 if it is not local.
  CARAVAN_INLINE int Of(int64_t pair) const {
    const int expert = static_cast<int>(choices[pair]) - first;
    return expert >= 0 && expert < count ? expert : -1;
  }
};

struct SortArgs {
  LocalChoices local;
  int* pairs;
  int* counts;        // by expert, if wanted
  ExpertTask* tasks;  // if wanted
  int64_t pair_count;
  int task_width;  // the most pairs in a task
  int task_count;  // including the empty tasks at the end
};

struct GatherExpertsArgs {
  LocalChoices local;
  const float* outputs;  // by pair
  const float* weights;
  View out;
  int top_k, width;
};

#pragma GCC diagnostic pop

inline constexpr int kRouteThreads = 512;
inline constexpr int kSortThreads = 1024;

extern const Kernel<RouteArgs> kRouteKernel;  // grid: tokens; shared: two words an expert, and one a group
extern const Kernel<SortArgs> kSortKernel;    // one block; shared: a word an expert
extern const Kernel<GatherExpertsArgs> kGatherExpertsKernel;  // grid: tokens, chunks

}  // namespace caravan::kernels::cuda
