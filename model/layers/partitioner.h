// Helpers with which each kind of layer shards itself for one member of a tensor-parallel group. See model/share.h.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/inference/stage_spec.h"
#include "model/slice.h"

namespace caravan::model {

// The kernels work on this many rows of a matrix at once.
inline constexpr int kRowUnit = 32;

// Divides `total` things in proportion to `parts`, cutting at the nearest multiples of `unit`, and returns one
// member's.
Slice PartOf(int total, int unit, std::span<const int> parts, int member);

// Replaces each weight by some of its rows.
void KeepRows(Slice rows, std::initializer_list<Weight*> weights);

template <class T>
std::vector<T> ItemsOf(const std::vector<T>& all, Slice slice) {
  return {all.begin() + slice.first, all.begin() + slice.end()};
}

class Partitioner {
 public:
  // Columns are cut so that they can be converted to `dense_type`, which may be null.
  Partitioner(const GroupShare& share, const kernels::Format* dense_type) : share_(share), dense_type_(dense_type) {}

  const GroupShare& share() const { return share_; }
  const kernels::Format* dense_type() const { return dense_type_; }

  // The member's part of `total` things, in multiples of `unit`.
  Slice Own(int total, int unit) const { return PartOf(total, unit, share_.parts, share_.member); }

  // The member's part of the columns of `weight`.
  Slice OwnColumns(const Weight& weight) const { return Own(weight.cols, Unit(weight, 1)); }

  // Returns the fewest items of `width` columns each, such as heads, after which the columns of `weight` can be cut.
  int Unit(const Weight& weight, int width) const;

  // Returns the member's rows of a narrow matrix whose whole output every member needs. Those are all its rows, unless
  // GroupShare::shard_all is set; then the members all-gather their outputs.
  Weight AllGatherRows(const Weight& weight) const {
    return share_.shard_all ? RowsOf(weight, Own(weight.rows, kRowUnit)) : weight;
  }

 private:
  const GroupShare& share_;
  const kernels::Format* dense_type_;
};

}  // namespace caravan::model
