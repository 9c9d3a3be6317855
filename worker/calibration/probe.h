// Runs random tokens through a model, one layer at a time, to see what its matrices are multiplied by. Which channels
// have large activations, and how the residual grows, depend far more on the weights than on the text.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "base/status.h"

namespace caravan::model {
class Checkpoint;
}  // namespace caravan::model

namespace caravan::worker {

inline constexpr int kProbeTokens = 16;

struct ProbeOptions {
  int probes = 8;  // sequences of kProbeTokens
  uint64_t seed = 0;
  int threads = 1;
};

// Hands `take` each piece of the statistics, and returns the squared length of a typical token's residual as it enters
// each layer. Holds one layer's always-active weights at a time, and reads only the experts that the probes use.
StatusOr<std::vector<double>> RunProbes(const model::Checkpoint& checkpoint, const ProbeOptions& options,
                                        const std::function<Status(std::string_view piece)>& take,
                                        const ProgressCallback& progress = {});

}  // namespace caravan::worker
