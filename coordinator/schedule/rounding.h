#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/stage_spec.h"

namespace caravan {

struct WorkerArithmetic {
  StageSpec spec;
  std::string processor;  // its instruction set, and its kind of GPU if it uses one
};

// A hash of all that decides how a plan's workers, given in order, round. Where the layers are cut does not.
uint64_t RoundingOf(std::span<const WorkerArithmetic> workers);

}  // namespace caravan
