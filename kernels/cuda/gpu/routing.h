// The arguments of the kernels that send tokens to experts and bring their outputs back. A *pair* is a token and one of
// its experts, numbered token * used + rank.
#pragma once

#include "kernels/cuda/gpu/product.h"

namespace caravan::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct RouteArgs {
  View scores;
  const float* bias;
  int* choices;    // by pair, counted from the first that is held; -1 for one that is not
  float* weights;  // by pair; 0 for one that is not held
  int first_held, held;
  int experts, used, groups, kept_groups;
  Routing::Score score;
  int normalize;
  double scale;
};

struct SortArgs {
  const int* choices;
  int* pairs;
  int* counts;        // by expert, if wanted
  ExpertTask* tasks;  // if wanted
  int pair_count, experts;
  int task_width;  // the most pairs in a task
  int task_count;  // with spare ones
};

struct GatherExpertsArgs {
  const float* outputs;  // by pair
  const float* weights;
  View out;
  int used, width;
};

#pragma GCC diagnostic pop

inline constexpr int kRouteThreads = 512;
inline constexpr int kSortThreads = 1024;

extern const Kernel<RouteArgs> kRouteKernel;  // grid: tokens; shared: two words an expert, and one a group
extern const Kernel<SortArgs> kSortKernel;    // one block; shared: a word an expert
extern const Kernel<GatherExpertsArgs> kGatherExpertsKernel;  // grid: tokens, chunks

}  // namespace caravan::cuda
