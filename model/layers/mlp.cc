#include "model/layers/mlp.h"

#include <fmt/core.h>

#include "model/layers/partitioner.h"

namespace caravan::model {

Mlp Mlp::InnerSlice(Slice inner) const { return {RowsOf(gate, inner), RowsOf(up, inner), ColumnsOf(down, inner)}; }

void Mlp::ForEachWeight(const WeightVisitor& visit) const {
  visit(gate, {});
  visit(up, {});
  visit(down, {.is_output = true, .after_activation = true});
}

Mlp Mlp::Split(const Partitioner& split) const { return InnerSlice(split.OwnColumns(down)); }

Scratch Mlp::ScratchNeeded() const {
  return {.activations = gate.rows,
          .cpu_kernel = gate.rows,
          .gpu_kernel = 0,
          .gpu_batched_input = 0,
          .copied_floats = 0,
          .gpu_extra_bytes = 0};
}

std::string Mlp::Describe() const { return fmt::format("a dense feed-forward of width {}", gate.rows); }

}  // namespace caravan::model
