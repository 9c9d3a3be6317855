#include "model/architectures/parts/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace caravan::model {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr Name kFactor{"factor", "factor"};
constexpr Name kOriginalContext{"original_context_length", "original_max_position_embeddings"};

// A GGUF stores Llama 3's RoPE scaling as this tensor, with a divisor for each frequency.
constexpr Name kDivisors{"rope_freqs.weight", ""};

// A share of 0 keeps the frequency, and 1 divides it by `factor`.
void InterpolateFrequency(double& frequency, double factor, double share) {
  frequency *= std::lerp(1.0, 1 / factor, std::clamp(share, 0.0, 1.0));
}

void ApplyYarn(const Config& scaling, double theta, int context, RopeConfig& rope_config) {
  std::vector<double>& frequencies = rope_config.rope.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const double factor = scaling.Positive(kFactor);
  const int original_context = scaling.Count(kOriginalContext, context);
  const auto correction_dim = [&](double rotations) {
    return pairs * std::log(original_context / (kTwoPi * rotations)) / std::log(theta);
  };
  double first = correction_dim(scaling.Positive({"yarn_beta_fast", "beta_fast"}, 32));
  double last = correction_dim(scaling.Positive({"yarn_beta_slow", "beta_slow"}, 1));
  if (scaling.Flag({"yarn_truncate", "truncate"}, true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  for (int i = 0; double& frequency : frequencies)
    InterpolateFrequency(frequency, factor, (i++ - first) / std::max(last - first, 0.001));

  // GGUF stores a tenth of mscale_all_dim, and no mscale since the two are equal.
  constexpr Name kAllDim{"yarn_log_multiplier", "mscale_all_dim"}, kAmplitude{"yarn_attn_factor", "attention_factor"};
  const double all_dim = scaling.Real(kAllDim, 0) * (scaling.IsGguf() ? 10 : 1);
  const double rotated = scaling.Real({"", "mscale"}, scaling.IsGguf() ? all_dim : 0);
  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double amplitude = all_dim != 0 && rotated != 0 ? magnitude(rotated) / magnitude(all_dim) : magnitude(1);
  rope_config.rope.amplitude = static_cast<float>(scaling.Positive(kAmplitude, amplitude));
  if (all_dim != 0) scaling.Record(kAllDim, all_dim / 10);
  if (all_dim != 0 && rotated != all_dim) scaling.Record(kAmplitude, rope_config.rope.amplitude);
  rope_config.softmax_gain = magnitude(all_dim) * magnitude(all_dim);
}

void ApplyLlama3(const Config& scaling, const Tensors& tensors, std::vector<double>& frequencies) {
  constexpr Name kHigh{"", "high_freq_factor"};
  const double factor = scaling.Positive({"", kFactor.safetensors});
  const double low = scaling.Positive({"", "low_freq_factor"}), high = scaling.Positive(kHigh);
  scaling.Require(high >= low, kHigh, "must be at least low_freq_factor");
  const int original_context = scaling.Count({"", kOriginalContext.safetensors});
  TensorConversion divisors{.shape = {std::ssize(frequencies)}, .change = TensorConversion::Change::kComputed};
  for (double& frequency : frequencies) {
    const double plain = frequency;
    InterpolateFrequency(frequency, factor,
                         (high - original_context * frequency / kTwoPi) / std::max(high - low, 1e-9));
    divisors.values.push_back(static_cast<float>(plain / frequency));
  }
  tensors.Record(kDivisors, std::move(divisors));
}

void ApplyDivisors(const Tensors& tensors, std::vector<double>& frequencies) {
  const Tensor* tensor = tensors.Find(kDivisors);
  if (tensor == nullptr) return;
  tensors.Vector(kDivisors, std::ssize(frequencies));  // records the tensor, so that `quantize` writes it
  for (int i = 0; const float divisor : tensors.ReadVector(kDivisors, std::ssize(frequencies))) {
    if (!(divisor > 0)) tensors.table().Refuse(*tensor, "holds a value that is not positive; the file is corrupt");
    frequencies[i++] /= divisor;
  }
}

}  // namespace

RopeConfig ReadRopeConfig(const Decoder& decoder, int dim, bool adjacent) {
  const Config& config = decoder.config();
  const Tensors& tensors = decoder.tensors();

  // Since version 5, transformers saves rope_theta and rope_scaling as one object, rope_parameters. A rope_scaling that
  // was added to such a file takes precedence.
  const bool apart = config.Has(config.Either({"", "rope_scaling.rope_type"}, {"", "rope_scaling.type"}));
  const Config scaling = config.Within({"rope.scaling.", apart ? "rope_scaling." : "rope_parameters."});
  const Name theta_name = config.Either({"rope.freq_base", "rope_parameters.rope_theta"}, {"", "rope_theta"});
  const double theta = config.Real(theta_name, 10000);
  config.Require(theta > 1, theta_name, "must be above 1");
  for (const Config& holder : {config, scaling}) {
    constexpr Name kPartial{"", "partial_rotary_factor"};
    holder.Require(holder.Real(kPartial, 1) == 1, kPartial, "Caravan rotates whole heads only");
  }

  RopeConfig rope_config{.rope = {.adjacent = adjacent}};
  std::vector<double>& frequencies = rope_config.rope.frequencies;
  for (int i = 0; i < dim / 2; ++i) frequencies.push_back(std::pow(theta, -2.0 * i / dim));

  const Name type_name = scaling.Either({"type", "rope_type"}, {"", "type"});
  const std::string_view type = scaling.Text(type_name, "linear");
  constexpr Name kUntyped{"", "rope_scaling.factor"};
  config.Require(apart || !config.Has(kUntyped), kUntyped, "rope_scaling has no rope_type");
  if (scaling.Has(type_name) && (type == "yarn" || type == "linear")) scaling.Record(type_name, std::string(type));
  if (type == "yarn") {
    ApplyYarn(scaling, theta, decoder.context(), rope_config);
  } else if (type == "llama3") {
    ApplyLlama3(scaling, tensors, frequencies);
  } else if (type == "linear") {
    const double factor = scaling.Positive(kFactor, config.Positive({"rope.scale_linear", ""}, 1));
    for (double& frequency : frequencies) frequency /= factor;
  } else {
    scaling.Require(type == "default" || type == "none", type_name, "Caravan supports linear, yarn and llama3 scaling");
  }
  rope_config.rope.amplitude *= static_cast<float>(scaling.Positive({"attn_factor", ""}, 1));
  ApplyDivisors(tensors, frequencies);
  return rope_config;
}

}  // namespace caravan::model
