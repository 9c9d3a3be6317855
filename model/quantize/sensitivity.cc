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

// The last feed-forward writes what the head reads, and cancels much of the residual as it does.
constexpr double kLastGain = 3;

// Of the variance of the noise in a logit. It would be a half if no token were likely.
constexpr double kLogitGain = 0.4;

constexpr int kSampleValues = 1 << 17, kLeastSampleRows = 32;

// A few neurons of a feed-forward are huge, but only for a sequence's first token, whose residual is then huge too.
// They count as no more than this many times the median one.
constexpr float kMostNeuronShare = 100;

// Keeps the order of formats, and so a use for bytes, where weights or inputs are all zeros.
constexpr double kTrace = 1e-9;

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

// Fills in the menu's errors, and returns the squared length of the tensor's output.
StatusOr<double> MeasureTensor(const Source& source, const Importance& importance, int tensor, bool neurons,
                               Menu& menu) {
  const Recipe& recipe = source.tensors()[tensor];
  const Stack stack(recipe);
  ASSIGN_OR_RETURN(std::vector<float> columns, importance.Of(tensor));
  if (columns.empty()) columns.assign(stack.cols, 1);
  std::vector<float> counted = columns;
  if (neurons) {
    std::ranges::nth_element(counted, counted.begin() + std::ssize(counted) / 2);
    const float most = kMostNeuronShare * counted[counted.size() / 2];
    std::ranges::transform(columns, counted.begin(), [&](float mean) { return std::min(mean, most); });
  }

  // Rows at even distances, in runs from one matrix.
  const int run = std::min(kernels::kQuantizedTogether, stack.rows);
  const int64_t all_runs = int64_t{stack.count} * (stack.rows / run);
  const int64_t runs = std::min<int64_t>(std::max(kSampleValues / stack.cols, kLeastSampleRows) / run, all_runs);
  RowReader reader(source);
  std::vector<std::byte> bytes(run * sizeof(float) * stack.cols);
  std::vector<double> errors(menu.items.size());
  double energy = 0;
  for (int64_t i = 0; i < runs; ++i) {
    const int64_t place = (2 * i + 1) * all_runs / (2 * runs);
    const auto matrix = static_cast<int>(place / (stack.rows / run));
    const Slice rows{static_cast<int>(place % (stack.rows / run)) * run, run};
    ASSIGN_OR_RETURN(const std::span<const float> values, reader.Values(recipe, matrix, rows));
    const std::span<const float> weights = ColumnsOf(counted, matrix, stack.cols);
    energy += WeightedSquares(values, {}, weights);
    for (size_t item = 0; item < errors.size(); ++item) {
      const kernels::Format* format = menu.items[item].format;
      if (format == KeptFormat(recipe)) continue;
      if (!kernels::QuantizeRows(*format, values, stack.cols, bytes.data(), ColumnsOf(columns, matrix, stack.cols))) {
        return UnfitValue(recipe, *format);
      }
      errors[item] += WeightedSquares(values, kernels::DecodeMatrix({format, run, stack.cols, bytes.data()}), weights);
    }
  }
  for (size_t item = 0; energy > 0 && item < errors.size(); ++item) menu.items[item].error = errors[item] / energy;
  return energy * stack.count * stack.rows / static_cast<double>(runs * run);
}

// Gives each of a layer's matrices its sensitivity.
class Weigher {
 public:
  Weigher(const Source& source, std::span<const double> energies, std::span<Menu> menus)
      : source_(source), energies_(energies), menus_(menus) {}

  void Weigh(int index, std::span<const double> residuals) {
    const Model& model = source_.model();
    const bool last = index + 1 == model.LayerCount();
    gain_ = ResidualGain(static_cast<double>(index) / std::max(model.LayerCount() - 1, 1));
    residual_ = residuals[index];
    measured_ = 0;
    const auto weigh = [this](const auto& kind) { WeighSublayer(kind); };
    std::visit(weigh, model.layers[index].mixer);
    if (last) gain_ *= kLastGain;
    if (!last) measured_ = residuals[index + 1];
    std::visit(weigh, model.layers[index].feed_forward);
  }

 private:
  struct Feeder {
    int tensor;
    double sensitivity;  // relative to that of the output matrix that it feeds
  };

  void WeighSublayer(const auto& kind) {
    std::vector<Feeder> feeders;
    kind.ForEachWeight([&](const Weight& weight, const WeightUse& use) {
      if (use.role != WeightRole::kMatrix) return;
      feeders.push_back({source_.TensorOf(weight), use.sensitivity});
      if (use.is_output) WeighOutput(source_.TensorOf(weight), std::exchange(feeders, {}));
    });
    CARAVAN_CHECK(feeders.empty());
  }

  // `feeders` ends with the output matrix itself.
  void WeighOutput(int output, const std::vector<Feeder>& feeders) {
    const double written = energies_[output];
    residual_ = measured_ > 0 ? std::max(measured_, written) : residual_ + written;
    const double sensitivity = gain_ * (residual_ > 0 ? written / residual_ : 0) + kTrace;
    for (const Feeder& feeder : feeders) menus_[feeder.tensor].sensitivity = feeder.sensitivity * sensitivity;
  }

  const Source& source_;
  std::span<const double> energies_;
  std::span<Menu> menus_;
  double gain_ = 0;
  double residual_ = 0;  // its squared length so far
  double measured_ = 0;  // as measured after the sublayer, or 0
};

std::set<int> TensorsFedByNeurons(const Source& source) {
  std::set<int> tensors;
  ForEachWeight(source.model(), {0, source.model().LayerCount()}, [&](const Weight& weight, const WeightUse& use) {
    if (use.after_activation) tensors.insert(source.TensorOf(weight));
  });
  return tensors;
}

}  // namespace

Status MeasureMenus(const Source& source, const Importance& importance, std::span<const double> residuals, int threads,
                    const ProgressCallback& progress, std::span<Menu> menus) {
  ParallelJob job("measuring", progress);
  std::vector<int> open;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    if (!IsProbed(source.role(tensor))) continue;
    open.push_back(tensor);
    job.Expect(menus[tensor].items.back().bytes);
  }

  const std::set<int> after_neurons = TensorsFedByNeurons(source);
  std::vector<double> energies(source.count());
  const auto measure = [&](size_t task) -> Status {
    const int tensor = open[task];
    ASSIGN_OR_RETURN(energies[tensor],
                     MeasureTensor(source, importance, tensor, after_neurons.contains(tensor), menus[tensor]));
    return job.Advance(menus[tensor].items.back().bytes);
  };
  RETURN_IF_ERROR(job.Run(open.size(), threads, measure));

  const Model& model = source.model();
  Weigher weigher(source, energies, menus);
  for (int layer = 0; layer < model.LayerCount(); ++layer) weigher.Weigh(layer, residuals);
  const int head = source.TensorOf(model.head);
  menus[head].sensitivity = 0;
  menus[source.TensorOf(model.embedding)].sensitivity = ResidualGain(0);
  menus[head].sensitivity += kLogitGain * energies[head] / model.vocabulary + kTrace;
  return OkStatus();
}

}  // namespace caravan::model::quantizer
