// Noise that is a share e of the residual's squared length moves the output by a divergence of a few times e. A matrix
// that writes to the residual adds its own noise. One further inside a sublayer disturbs that sublayer's output in
// proportion to its own relative error. The factors here were set against the Fisher information of SmolLM2, which they
// mostly follow to within a factor of two.
#include "model/quantize/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/parallel_job.h"
#include "kernels/quantize/quantize.h"
#include "model/quantize/row_reader.h"

namespace caravan::model::quantizer {
namespace {

// Later layers damp the noise of earlier ones. `depth` is from 0 to 1.
double ResidualGain(double depth) { return 1.6 + 2.8 * std::pow(depth, 4); }

// The last feed-forward matters more: its output goes straight to the head, and it cancels much of the residual.
constexpr double kLastGain = 3;

// The divergence per unit of variance of the noise in a logit. It would be a half if no token had a high probability.
constexpr double kLogitGain = 0.4;

constexpr int kSampleValues = 1 << 17, kMinSampleRows = 32;

// A few activations of a feed-forward are huge, but only for a sequence's first token, whose residual is then huge too.
// Their importance is capped at this many times the median.
constexpr float kMaxOutlierRatio = 100;

// A small positive sensitivity keeps the formats ranked, and so spare bytes used, where weights or inputs are all
// zeros.
constexpr double kMinSensitivity = 1e-9;

double WeightedSquares(std::span<const float> values, std::span<const float> less, std::span<const float> weights) {
  double total = 0;
  for (size_t first = 0; first < values.size(); first += weights.size()) {
    for (size_t col = 0; col < weights.size(); ++col) {
      const double difference = values[first + col] - (less.empty() ? 0 : less[first + col]);
      total += weights[col] * difference * difference;
    }
  }
  return total;
}

// Fills in the error of each candidate format, and returns the squared length of the tensor's output.
StatusOr<double> MeasureTensor(const Source& source, const Importance& importance, int tensor, bool neurons,
                               Candidates& candidates) {
  const TensorConversion& conversion = source.tensors()[tensor];
  const Stack stack(conversion);
  ASSIGN_OR_RETURN(std::vector<float> columns, importance.Of(tensor));
  if (columns.empty()) columns.assign(stack.cols, 1);
  std::vector<float> counted = columns;
  if (neurons) {
    std::ranges::nth_element(counted, counted.begin() + std::ssize(counted) / 2);
    const float most = kMaxOutlierRatio * counted[counted.size() / 2];
    std::ranges::transform(columns, counted.begin(), [&](float mean) { return std::min(mean, most); });
  }

  // Sample evenly spaced runs of rows. Each run lies within one matrix.
  const int run = std::min(kernels::kQuantizeBatchRows, stack.rows);
  const int64_t all_runs = int64_t{stack.count} * (stack.rows / run);
  const int64_t runs = std::min<int64_t>(std::max(kSampleValues / stack.cols, kMinSampleRows) / run, all_runs);
  RowReader reader(source);
  std::vector<std::byte> bytes(run * sizeof(float) * stack.cols);
  std::vector<double> errors(candidates.items.size());
  double energy = 0;
  for (int64_t i = 0; i < runs; ++i) {
    const int64_t place = (2 * i + 1) * all_runs / (2 * runs);
    const auto matrix = static_cast<int>(place / (stack.rows / run));
    const Slice rows{static_cast<int>(place % (stack.rows / run)) * run, run};
    ASSIGN_OR_RETURN(const std::span<const float> values, reader.Values(conversion, matrix, rows));
    const std::span<const float> weights = ColumnsOf(counted, matrix, stack.cols);
    energy += WeightedSquares(values, {}, weights);
    for (size_t item = 0; item < errors.size(); ++item) {
      const kernels::Format* format = candidates.items[item].format;
      if (format == LosslessFormat(conversion)) continue;
      if (!kernels::QuantizeRows(*format, values, stack.cols, bytes.data(), ColumnsOf(columns, matrix, stack.cols))) {
        return UnrepresentableValue(conversion, *format);
      }
      errors[item] += WeightedSquares(values, kernels::DecodeMatrix({format, run, stack.cols, bytes.data()}), weights);
    }
  }
  for (size_t item = 0; energy > 0 && item < errors.size(); ++item)
    candidates.items[item].error = errors[item] / energy;
  return energy * stack.count * stack.rows / static_cast<double>(runs * run);
}

// Gives each of a layer's matrices its sensitivity.
class SensitivityEstimator {
 public:
  SensitivityEstimator(const Source& source, std::span<const double> energies, std::span<Candidates> candidates)
      : source_(source), energies_(energies), candidates_(candidates) {}

  void EstimateLayer(int index, std::span<const double> residuals) {
    const Model& model = source_.model();
    const bool last = index + 1 == model.LayerCount();
    gain_ = ResidualGain(static_cast<double>(index) / std::max(model.LayerCount() - 1, 1));
    residual_ = residuals[index];
    measured_ = 0;
    const auto estimate = [this](const auto& kind) { EstimateSublayer(kind); };
    std::visit(estimate, model.layers[index].mixer);
    if (last) gain_ *= kLastGain;
    if (!last) measured_ = residuals[index + 1];
    std::visit(estimate, model.layers[index].feed_forward);
  }

 private:
  struct Feeder {
    int tensor;
    double sensitivity;  // relative to that of the output matrix that it feeds
  };

  void EstimateSublayer(const auto& kind) {
    std::vector<Feeder> feeders;
    kind.ForEachWeight([&](const Weight& weight, const WeightUse& use) {
      if (use.role != WeightRole::kMatrix) return;
      feeders.push_back({source_.TensorOf(weight), use.sensitivity});
      if (use.is_output) EstimateOutput(source_.TensorOf(weight), std::exchange(feeders, {}));
    });
    CARAVAN_CHECK(feeders.empty());
  }

  // `feeders` ends with the output matrix itself.
  void EstimateOutput(int output, const std::vector<Feeder>& feeders) {
    const double written = energies_[output];
    residual_ = measured_ > 0 ? std::max(measured_, written) : residual_ + written;
    const double sensitivity = gain_ * (residual_ > 0 ? written / residual_ : 0) + kMinSensitivity;
    for (const Feeder& feeder : feeders) candidates_[feeder.tensor].sensitivity = feeder.sensitivity * sensitivity;
  }

  const Source& source_;
  std::span<const double> energies_;
  std::span<Candidates> candidates_;
  double gain_ = 0;
  double residual_ = 0;  // the residual's squared length so far
  double measured_ = 0;  // its squared length as measured after the sublayer, or 0 if that is unknown
};

std::set<int> TensorsFedByNeurons(const Source& source) {
  std::set<int> tensors;
  ForEachWeight(source.model(), {0, source.model().LayerCount()}, [&](const Weight& weight, const WeightUse& use) {
    if (use.after_activation) tensors.insert(source.TensorOf(weight));
  });
  return tensors;
}

}  // namespace

Status MeasureCandidates(const Source& source, const Importance& importance, std::span<const double> residuals,
                         int threads, const ProgressCallback& progress, std::span<Candidates> candidates) {
  ParallelJob job("measuring", progress);
  std::vector<int> open;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    if (!IsProbed(source.role(tensor))) continue;
    open.push_back(tensor);
    job.Expect(candidates[tensor].items.back().bytes);
  }

  const std::set<int> after_neurons = TensorsFedByNeurons(source);
  std::vector<double> energies(source.count());
  const auto measure = [&](size_t task) -> Status {
    const int tensor = open[task];
    ASSIGN_OR_RETURN(energies[tensor],
                     MeasureTensor(source, importance, tensor, after_neurons.contains(tensor), candidates[tensor]));
    return job.Advance(candidates[tensor].items.back().bytes);
  };
  RETURN_IF_ERROR(job.Run(open.size(), threads, measure));

  const Model& model = source.model();
  SensitivityEstimator estimator(source, energies, candidates);
  for (int layer = 0; layer < model.LayerCount(); ++layer) estimator.EstimateLayer(layer, residuals);
  const int head = source.TensorOf(model.head);
  candidates[head].sensitivity = 0;
  candidates[source.TensorOf(model.embedding)].sensitivity = ResidualGain(0);
  candidates[head].sensitivity += kLogitGain * energies[head] / model.vocabulary + kMinSensitivity;
  return OkStatus();
}

}  // namespace caravan::model::quantizer
