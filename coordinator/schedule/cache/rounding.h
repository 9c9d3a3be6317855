#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "base/inference/stage_spec.h"

namespace caravan::schedule {

// What determines how one worker rounds.
struct WorkerArithmetic {
  StageSpec spec;
  std::string processor;  // the instruction set of its kernels
};

// Hashes everything about a plan's workers that affects the bits of the KV cache. Where the stages are split does not,
// so the hash is taken layer by layer. `workers` are in the plan's order, and `routed_layers` are the model's layers
// that have routed experts. The hash seeds the stamps on disk, so its value for a given plan must not change.
uint64_t RoundingOf(std::span<const WorkerArithmetic> workers, const std::set<int>& routed_layers);

}  // namespace caravan::schedule
