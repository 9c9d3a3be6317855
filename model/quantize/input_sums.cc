#include "model/quantize/input_sums.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/activation_stats.h"

namespace caravan::model::quantizer {
namespace {

// The mean over a tensor's matrices is a prior with the weight of this many inputs.
constexpr float kPriorInputs = 16;

// The floor of a column's importance, as a fraction of the median. Other text will use columns that this text did not.
constexpr float kMinImportance = 0.05F;

}  // namespace

int InputSums::Unreached() const { return static_cast<int>(std::ranges::count(counts, 0)); }

std::vector<float> MeanSquares(const InputSums& sums) {
  const float total = std::accumulate(sums.counts.begin(), sums.counts.end(), 0.0F);
  if (total == 0) return {};
  const size_t cols = sums.squares.size() / sums.counts.size();
  std::vector<float> pooled(cols);
  for (size_t first = 0; first < sums.squares.size(); first += cols) {
    for (size_t col = 0; col < cols; ++col) pooled[col] += sums.squares[first + col] / total;
  }
  std::vector<float> ranked = pooled;
  std::ranges::nth_element(ranked, ranked.begin() + std::ssize(ranked) / 2);
  const float least = kMinImportance * ranked[cols / 2];

  std::vector<float> means(sums.squares.size());
  for (size_t matrix = 0, i = 0; matrix < sums.counts.size(); ++matrix) {
    const float count = sums.counts[matrix] + kPriorInputs;
    for (size_t col = 0; col < cols; ++col, ++i) {
      means[i] = sums.squares[i] / count + pooled[col] * (kPriorInputs / count) + least;
    }
  }
  return means;
}

MergedStats::MergedStats(const Source& source, bool pool_experts)
    : source_(source), pool_experts_(pool_experts), sums_(source.count()), stats_tensor_(source.count()) {
  std::iota(stats_tensor_.begin(), stats_tensor_.end(), 0);
  for (const Layer& layer : source.model().layers) {
    if (const RoutedMlp* routed = layer.Routed()) {
      stats_tensor_[source.TensorOf(routed->experts.front().up)] = source.TensorOf(routed->experts.front().gate);
    }
  }
}

Status MergedStats::Add(std::string_view piece) {
  ASSIGN_OR_RETURN(const ActivationStats stats, ActivationStats::Decode(piece));
  const std::optional<Source::Place> place = source_.Find(stats.rows);
  if (!place) return Invalid("a worker sent statistics of a matrix that the checkpoint does not have");
  const TensorConversion& conversion = source_.tensors()[place->tensor];
  const Stack stack(conversion);
  if (stats.first_column < 0 || stats.first_column + std::ssize(stats.squares) > stack.cols ||
      place->matrix >= stack.count) {
    return Invalid("a worker sent statistics of columns that {} does not have", conversion.name);
  }
  if (!std::ranges::all_of(stats.squares, [](float sum) { return std::isfinite(sum); })) {
    return Invalid("the inputs of {} are not finite; a weight before it is corrupt", conversion.name);
  }

  const bool pooled = pool_experts_ && source_.role(place->tensor) == WeightRole::kExpert;
  const size_t matrix = pooled ? 0 : place->matrix;
  InputSums& sums = sums_[place->tensor];
  sums.counts.resize(pooled ? 1 : stack.count);
  sums.squares.resize(sums.counts.size() * stack.cols);
  const auto merge = [pooled](float& entry, float value) { entry = pooled ? entry + value : std::max(entry, value); };
  merge(sums.counts[matrix], static_cast<float>(stats.count));
  for (size_t i = matrix * stack.cols + stats.first_column; const float sum : stats.squares)
    merge(sums.squares[i++], sum);
  return OkStatus();
}

}  // namespace caravan::model::quantizer
