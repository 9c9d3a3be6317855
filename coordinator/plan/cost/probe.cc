#include "coordinator/plan/cost/probe.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <future>
#include <limits>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "base/ratio.h"
#include "base/system/machine.h"
#include "kernels/cpu/device.h"

namespace caravan::plan {
namespace {

// Sample sizes, in weights for each thread: the total, which the shapes divide in proportion to their work, and the
// bounds for one shape.
constexpr double kSampleWeights = 40e6;
constexpr double kMinWeights = 1e6;
constexpr double kMaxWeights = 8e6;

// A shape with less than this fraction of a token's work is timed only if no timed shape has its format.
constexpr double kNegligible = 0.02;

// Returns a size that exceeds the CPU's caches, so that the weights come from RAM as a model's do.
int64_t ColdBytes(int threads) { return std::max<int64_t>(96 << 20, int64_t{threads} * (12 << 20)); }

// In every format, this bit pattern gives values and scales that are finite and not subnormal.
constexpr int kFillPattern = 0x3c3c3c3c;

// How much of a token's work is in matrices of one shape.
struct ShapeUse {
  ProductShape shape;
  double weights = 0;
  double bytes = 0;
  int at_once = 1;  // the most matrices of this shape that a token uses together in one layer
};

// Returns the shapes in descending order of work.
std::vector<ShapeUse> UsesOf(const ModelWork& work) {
  std::vector<ShapeUse> uses;
  const auto add = [&](std::span<const Products> list, int times) {
    for (const auto& [shape, count, bytes] : list) {
      auto use = std::ranges::find(uses, shape, &ShapeUse::shape);
      if (use == uses.end()) use = uses.insert(use, {shape});
      use->weights += static_cast<double>(shape.weights() * count * times);
      use->bytes += static_cast<double>(bytes * times);
      use->at_once = std::max(use->at_once, count * times);
    }
  };
  for (const LayerWork& layer : work.layers) {
    add(layer.mixer, 1);
    add(layer.feed_forward, 1);
    add(layer.expert, work.used_experts);
  }
  add(work.head, 1);
  std::ranges::sort(uses, std::greater(), &ShapeUse::weights);
  return uses;
}

double Total(std::span<const ShapeUse> uses, double ShapeUse::*figure) {
  double total = 0;
  for (const ShapeUse& use : uses) total += use.*figure;
  return total;
}

// Returns the lower quartile of several runs' times. The first run also allocates memory, and other programs slow some
// runs down.
double Time(const auto& run) {
  constexpr size_t kMinRuns = 3;
  constexpr size_t kMaxRuns = 12;
  constexpr double kEnoughSeconds = 0.004;
  std::vector<double> times;
  while (times.size() < kMinRuns ||
         (times.size() < kMaxRuns && std::reduce(times.begin(), times.end()) < kEnoughSeconds)) {
    const auto start = std::chrono::steady_clock::now();
    run();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return std::max(times[times.size() / 4], 1e-9);
}

class Probe {
 public:
  Probe(kernels::Device& device, int threads, int64_t token_bytes)
      : device_(device), threads_(threads), cold_bytes_(std::min(token_bytes, ColdBytes(threads))) {}

  int threads() const { return threads_; }

  // Returns the seconds per weight of a matrix product for `tokens` tokens.
  StatusOr<double> Product(const ShapeUse& use, double weights, int tokens) {
    constexpr int kRowUnit = 32;
    const ProductShape& shape = use.shape;
    const int rows = std::min(shape.rows, RoundUp(static_cast<int>(weights / shape.cols) + 1, kRowUnit * threads_));
    const int count = std::clamp(static_cast<int>(weights / rows / shape.cols), 1, use.at_once);
    const int64_t value_bytes = RoundUp<int64_t>(rows * shape.format->RowBytes(shape.cols), 64);
    const int64_t scale_bytes =
        shape.format->ggml_id < 0 ? RoundUp<int64_t>(rows, 128) * RoundUp(shape.cols, 128) / 16 : 0;
    const int64_t bytes = count * (value_bytes + scale_bytes);
    ASSIGN_OR_RETURN(const auto* pool, Reserve(weights_, std::max(cold_bytes_, bytes) / 4));
    const int decode_count = tokens < TimeCurve::kTokens.back() ? tokens : 0;
    ASSIGN_OR_RETURN(const kernels::Rows in, Take(inputs_, tokens, count * shape.cols, decode_count));
    ASSIGN_OR_RETURN(const kernels::Rows out, Take(outputs_, tokens, count * rows, decode_count));

    Status status;
    std::vector<kernels::Matrix> matrices(count, {shape.format, rows, shape.cols});
    const double seconds = Time([&] {
      if (offset_ + bytes > 4 * weights_.floats) offset_ = 0;
      for (kernels::Matrix& matrix : matrices) {
        matrix.values = reinterpret_cast<const std::byte*>(pool) + offset_;
        matrix.scales = matrix.values + value_bytes;
        offset_ += value_bytes + scale_bytes;
      }
      const auto placed = device_.Place(matrices, shape.precision);
      status.Update(placed.status());
      if (placed.ok()) device_.ProjectHeads(kernels::Heads::Of(in, count), **placed, kernels::Heads::Of(out, count));
    });
    RETURN_IF_ERROR(status);
    return seconds / count / rows / shape.cols;
  }

  // Returns the memory bandwidth in bytes a second. A product with float32 weights does little but read them.
  StatusOr<double> ReadBandwidth() {
    constexpr int kCols = 1024;
    const int rows = static_cast<int>(CeilDiv<int64_t>(cold_bytes_ / 8, kCols * 4));
    ASSIGN_OR_RETURN(const double seconds,
                     Product({{kernels::FindFormat("F32"), Precision::kFloat, rows, kCols}}, 1.0 * rows * kCols, 1));
    return 4 / seconds;
  }

  // Returns the multiply-adds a second of attention over the KV cache.
  StatusOr<double> Attention(const LayerWork& layer, int tokens, int position) {
    const kernels::CacheShape& shape = layer.cache;
    std::vector<PageId> pages(CeilDiv(position + tokens, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    ASSIGN_OR_RETURN(const auto cache, device_.NewKvCache(shape, static_cast<int>(pages.size())));
    const auto heads = static_cast<int>(layer.attention_multiply_adds / (shape.key_dim + shape.value_dim));
    ASSIGN_OR_RETURN(const kernels::Rows in, Take(inputs_, tokens, heads * shape.key_dim));
    ASSIGN_OR_RETURN(const kernels::Rows out, Take(outputs_, tokens, heads * shape.value_dim));
    const kernels::Heads keys = kernels::Heads::Of(in.Columns(0, shape.heads * shape.key_dim), shape.heads);
    const std::vector<TokenId> ids(tokens);
    const kernels::SequenceRows sequence{0, position, tokens, pages};
    device_.Begin({ids, {&sequence, 1}});
    const double seconds = Time([&] {
      device_.StoreKv(keys, keys, *cache);
      device_.Attend(kernels::Heads::Of(in, heads), *cache, {}, kernels::Heads::Of(out, heads));
    });
    return Ratio(layer.attention_multiply_adds * tokens * (position + (tokens + 1) / 2), seconds);
  }

  // Returns the multiply-adds a second of the delta rule.
  StatusOr<double> Delta(const LayerWork& layer, int tokens) {
    const kernels::DeltaShape& shape = layer.delta;
    const int width = shape.heads * shape.head_dim;
    ASSIGN_OR_RETURN(const auto state, device_.NewDeltaState(shape, 1));
    ASSIGN_OR_RETURN(const float* weights, Reserve(weights_, int64_t{3} * shape.conv_taps * width));
    ASSIGN_OR_RETURN(const kernels::Rows in, Take(inputs_, tokens, width));
    ASSIGN_OR_RETURN(const kernels::Rows written, Take(outputs_, tokens, 2 * width));
    const kernels::Rows decay = written.Columns(0, width);
    const kernels::Rows out = written.Columns(width, width);
    const std::vector<TokenId> ids(tokens);
    const std::vector<PageId> pages(CeilDiv(tokens + 1, kPageTokens));
    const kernels::SequenceRows sequence{0, 1, tokens, pages};
    device_.Begin({ids, {&sequence, 1}});
    const double seconds = Time([&] {
      device_.Decay({weights, weights, -1}, kernels::Heads::Of(decay, shape.heads));
      device_.Delta({in, in, in, decay, in.Columns(0, shape.heads)}, weights, *state, out);
    });
    return Ratio(layer.recurrent_multiply_adds * tokens, seconds);
  }

  // Returns the logits that sampling processes in a second.
  StatusOr<double> Sampling(int vocabulary) {
    ASSIGN_OR_RETURN(const kernels::Rows row, Take(outputs_, 1, vocabulary));
    std::vector<float> logits(vocabulary);
    std::minstd_rand random(1);
    for (float& logit : logits) logit = static_cast<float>(random() % 1024) / 128;
    const SamplingParams params;
    const kernels::Draw draw{&params};
    Status status;
    const double seconds = Time([&] {
      device_.Write(logits, row);
      status.Update(device_.Sample(row, {&draw, 1}).status());
    });
    RETURN_IF_ERROR(status);
    return vocabulary / seconds;
  }

 private:
  struct Floats {
    std::unique_ptr<kernels::Buffer> buffer;
    int64_t floats = 0;
  };

  // Grows `storage` to at least `floats`. All threads take part in filling it, so that each has pages on its own NUMA
  // node.
  StatusOr<float*> Reserve(Floats& storage, int64_t floats) {
    constexpr int kRowFloats = 16384;
    if (floats > storage.floats) {
      const auto rows = static_cast<int>(CeilDiv<int64_t>(floats, kRowFloats));
      storage = {nullptr, int64_t{rows} * kRowFloats};
      ASSIGN_OR_RETURN(storage.buffer, device_.Allocate(storage.floats));
      std::vector<float> row(kRowFloats, std::bit_cast<float>(kFillPattern));
      device_.Copy({row.data(), rows, kRowFloats, 0}, {storage.buffer->data, rows, kRowFloats, kRowFloats});
    }
    return storage.buffer->data;
  }

  StatusOr<kernels::Rows> Take(Floats& storage, int tokens, int width, int decode_count) {
    ASSIGN_OR_RETURN(float* data, Reserve(storage, int64_t{tokens} * width));
    return kernels::Rows{data, tokens, width, width, decode_count};
  }

  StatusOr<kernels::Rows> Take(Floats& storage, int tokens, int width) {
    return Take(storage, tokens, width, tokens == 1 ? 1 : 0);
  }

  kernels::Device& device_;
  int threads_;
  int64_t cold_bytes_;
  Floats weights_, inputs_, outputs_;
  int64_t offset_ = 0;  // where the least recently read weights start
};

// Runs `measure` on a thread and a device that are pinned to the site's CPUs.
Status RunAt(const ProbeSite& site, std::span<const ShapeUse> uses, const std::function<Status(Probe&)>& measure) {
  return std::async(std::launch::async,
                    [&]() -> Status {
                      RETURN_IF_ERROR(PinThread(site.cpus));
                      const int threads =
                          std::min(site.threads, static_cast<int>(site.cpus.size()));  // more would add no speed
                      ASSIGN_OR_RETURN(const std::unique_ptr<kernels::Device> device, kernels::MakeCpuDevice(threads));
                      Probe probe(*device, threads, static_cast<int64_t>(Total(uses, &ShapeUse::bytes)));
                      return measure(probe);
                    })
      .get();
}

Status MeasureProducts(Probe& probe, std::span<const ShapeUse> uses, NodeSpeed& speed) {
  for (const ShapeUse& use : uses) {
    const double share = use.weights / Total(uses, &ShapeUse::weights);
    const auto same_format = [&](const ProbedProduct& other) {
      return other.shape.format == use.shape.format && other.shape.precision == use.shape.precision;
    };
    if (share < kNegligible && std::ranges::any_of(speed.products, same_format)) continue;
    const double weights = probe.threads() * std::clamp(share * kSampleWeights, kMinWeights, kMaxWeights);
    TimeCurve curve;
    for (size_t i = 0; i < curve.seconds.size(); ++i) {
      const int tokens = TimeCurve::kTokens[i];
      ASSIGN_OR_RETURN(curve.seconds[i], probe.Product(use, tokens == 1 ? 2 * weights : weights, tokens));
      if (i > 0) curve.seconds[i] = std::max(curve.seconds[i], curve.seconds[i - 1]);
    }
    speed.products.push_back({use.shape, curve});
  }
  return OkStatus();
}

Status MeasureMixers(Probe& probe, const ModelWork& work, NodeSpeed& speed) {
  const int tokens = std::min(16 * probe.threads(), 256);
  if (const auto layer = std::ranges::find_if(work.layers, &LayerWork::attention_multiply_adds);
      layer != work.layers.end()) {
    ASSIGN_OR_RETURN(speed.attention.decode, probe.Attention(*layer, 1, 2 * kPageTokens - 1));
    ASSIGN_OR_RETURN(speed.attention.prefill, probe.Attention(*layer, tokens, 3 * kPageTokens));
  }
  if (const auto layer = std::ranges::find_if(work.layers, &LayerWork::recurrent_multiply_adds);
      layer != work.layers.end()) {
    ASSIGN_OR_RETURN(speed.delta.decode, probe.Delta(*layer, 1));
    ASSIGN_OR_RETURN(speed.delta.prefill, probe.Delta(*layer, tokens));
  }
  return OkStatus();
}

}  // namespace

StatusOr<NodeSpeed> ProbeSpeed(const ModelWork& work, const ProbeSite& worker, const ProbeSite& node) {
  const std::vector<ShapeUse> uses = UsesOf(work);
  NodeSpeed speed = AssumedCpuSpeed(worker.threads, AssumedBandwidth(worker.threads));
  // A compute-bound product with the same work for each thread. It is timed on one worker and then on the whole node.
  const auto compute_bound = [&](Probe& probe) {
    return probe.Product(uses.front(), probe.threads() * kMaxWeights / 2, 16);
  };
  double alone = 0;
  const auto measure_worker = [&](Probe& probe) -> Status {
    RETURN_IF_ERROR(MeasureProducts(probe, uses, speed));
    RETURN_IF_ERROR(MeasureMixers(probe, work, speed));
    ASSIGN_OR_RETURN(speed.read_bytes, probe.ReadBandwidth());
    ASSIGN_OR_RETURN(speed.sampled_logits, probe.Sampling(work.vocabulary));
    ASSIGN_OR_RETURN(alone, compute_bound(probe));
    return OkStatus();
  };
  RETURN_IF_ERROR(RunAt(worker, uses, measure_worker));
  if (node.threads == worker.threads) return speed;

  const double workers = Ratio(node.threads, worker.threads);
  const auto measure_node = [&](Probe& probe) -> Status {
    // New threads may share a core until the kernel has spread them, so the best of several rounds counts.
    constexpr int kRounds = 6;
    double read_bytes = 0;
    double together = std::numeric_limits<double>::infinity();
    for (int round = 0; round < kRounds; ++round) {
      ASSIGN_OR_RETURN(const double rate, probe.ReadBandwidth());
      ASSIGN_OR_RETURN(const double seconds, compute_bound(probe));
      read_bytes = std::max(read_bytes, rate);
      together = std::min(together, seconds);
    }
    speed.contended_read_bytes = read_bytes / workers;
    speed.contention_factor = std::max(1.0, together * workers / alone);
    return OkStatus();
  };
  RETURN_IF_ERROR(RunAt(node, uses, measure_node));
  return speed;
}

}  // namespace caravan::plan
