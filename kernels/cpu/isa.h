// The instruction sets that one binary chooses among at run time.
#pragma once

#include <span>
#include <string_view>

#include "base/status.h"
#include "kernels/cpu/kernels.h"

namespace caravan::kernels::cpu {

struct Isa {
  std::string_view name;
  Kernels kernels;
};

// Returns the instruction sets that this processor has, slowest first.
std::span<const Isa> SupportedIsas();

// Returns the fastest supported instruction set that $CARAVAN_ISA allows.
StatusOr<Isa> ChooseIsa();

}  // namespace caravan::kernels::cpu
