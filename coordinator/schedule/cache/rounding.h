#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "base/inference/stage_spec.h"

namespace caravan {

struct WorkerArithmetic {
  StageSpec spec;
  std::string processor;  // its instruction set
};

// A hash of all that decides how a plan's workers, given in order, round. Where the layers are cut does not.
// `routed_layers` are those of the model that have routed experts.
uint64_t RoundingOf(std::span<const WorkerArithmetic> workers, const std::set<int>& routed_layers);

}  // namespace caravan
