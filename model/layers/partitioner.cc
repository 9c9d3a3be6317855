#include "model/layers/partitioner.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace caravan::model {

Slice PartOf(int total, int unit, std::span<const int> parts, int member) {
  const int64_t sum = std::reduce(parts.begin(), parts.end(), int64_t{0});
  const auto cut = [&](int members) {
    const int64_t before = std::reduce(parts.begin(), parts.begin() + members, int64_t{0});
    return std::min(static_cast<int>((2 * before * CeilDiv(total, unit) + sum) / (2 * sum)) * unit, total);
  };
  return {cut(member), cut(member + 1) - cut(member)};
}

void KeepRows(Slice rows, std::initializer_list<Weight*> weights) {
  for (Weight* weight : weights) *weight = RowsOf(*weight, rows);
}

int Partitioner::Unit(const Weight& weight, int width) const {
  int columns = ColumnUnit(*weight.format);
  if (dense_type_ != nullptr && weight.cols % dense_type_->block_values == 0) {
    columns = std::lcm(columns, dense_type_->block_values);
  }
  return std::lcm(columns, width) / width;
}

}  // namespace caravan::model
