// Flash attention over a paged KV cache: the loop over one split of it, and the merging of splits.
//
// Pages start at fixed positions, and a masked position adds an exact zero, so a query's result does not depend on
// which others share its task.
#pragma once

#include "kernels/cpu/loops/vector_math.h"

namespace caravan::kernels::cpu {

// One split's partial results for each query, at the start of the scratch.
struct SplitSums {
  static constexpr int64_t kMaxQueries = AttentionTask::kMaxQueries;

  CARAVAN_INLINE SplitSums(const AttentionTask& task, float* scratch)
      : largest(scratch),
        totals(largest + kMaxQueries),
        values(totals + kMaxQueries),
        end(values + kMaxQueries * task.shape.value_dim) {}

  float *largest, *totals;  // as in Softmax
  float* values;            // the sum of exp(score - largest) * value
  float* end;
};

template <class Attention>
void AttendToSplit(const AttentionTask& task, int split, float* scratch) {
  const int begin = split * AttentionTask::kSplitTokens;
  const int known = task.position + task.queries.first.count;
  const int end = known - begin < AttentionTask::kSplitTokens ? known : begin + AttentionTask::kSplitTokens;
  const auto page = [&](int position) {
    return task.cache + task.pages[position / kPageTokens] * task.shape.PageBytes();
  };
  const SplitSums sums(task, scratch);
  for (int q = 0; q < AttentionTask::kMaxQueries; ++q) sums.largest[q] = -__builtin_inff(), sums.totals[q] = 0;
  std::memset(sums.values, 0, sizeof(float) * task.QueryCount() * task.shape.value_dim);

  Attention attention(task, sums);
  for (int first = begin; first < end; first += kPageTokens) {
    const int count = end - first < kPageTokens ? end - first : kPageTokens;
    attention.Load(page(first), count, page(first + count < end ? first + count : first));
    attention.Score(count);
    attention.OnlineSoftmax(first, count);
    attention.Accumulate(count);
  }
  attention.Finish();
}

template <class Isa>
void MergeSplit(const AttentionTask& task, int split, float* scratch) {
  const SplitSums sums(task, scratch);
  const int heads = task.queries.count;
  const int64_t dim = task.shape.value_dim;
  for (int q = 0; q < task.QueryCount(); ++q) {
    const int last = (task.position + q / heads) / AttentionTask::kSplitTokens;
    if (split > last) continue;
    Softmax& merged = task.merged[q];
    float old_share = 0;
    float new_share = 1;
    if (split == 0) {
      merged = {sums.largest[q], sums.totals[q]};
    } else {
      const float largest = sums.largest[q] > merged.largest ? sums.largest[q] : merged.largest;
      old_share = VectorMath<Isa>::Exp(Isa::Splat(merged.largest - largest))[0];
      new_share = VectorMath<Isa>::Exp(Isa::Splat(sums.largest[q] - largest))[0];
      merged = {largest, merged.total * old_share + sums.totals[q] * new_share};
    }
    if (split == last) old_share /= merged.total, new_share /= merged.total;
    float* out = task.out[q % heads][q / heads];
    for (int i = 0; i < dim; i += Isa::kLanes) {
      const auto old = split == 0 ? typename Isa::F{} : Isa::Load(out + i) * old_share;
      Isa::Store(old + Isa::Load(sums.values + q * dim + i) * new_share, out + i);
    }
  }
}

}  // namespace caravan::kernels::cpu
