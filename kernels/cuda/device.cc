#include "kernels/cuda/device.h"

#include <algorithm>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/mixers.h"
#include "kernels/cuda/moves.h"
#include "kernels/cuda/queue/looper.h"
#include "kernels/cuda/queue/streams.h"
#include "kernels/cuda/sampler.h"
#include "kernels/cuda/table.h"

namespace caravan::kernels {
namespace {

using namespace cuda;
using Kind = MapArgs::Kind;

struct GpuBuffer : Buffer {
  explicit GpuBuffer(Gpu& gpu) : memory(gpu) {}

  Memory memory;
};

struct GpuWeights : Weights {
  explicit GpuWeights(Gpu& gpu) : memory(gpu) { copied = true; }

  GpuMatrices placed;
  Memory memory;
};

Factor FactorOf(const Weights& weights, const Heads& out) {
  return {&static_cast<const GpuWeights&>(weights).placed, out};
}

class CudaDevice : public Device {
 public:
  CudaDevice(std::unique_ptr<Queue> queue, const CudaOptions& options)
      : queue_(std::move(queue)),
        gpu_{*queue_, options.bytes},
        uploader_(gpu_, options.threads),
        experts_(gpu_, uploader_, multiplier_, scratch_, options.threads),
        streams_(*queue_, options.index),
        loops_(options.loops) {}

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { queue_->Drain(); }

  DeviceUse use() const override { return {.peak_gpu_bytes = gpu_.peak_bytes, .syncs = queue_->syncs()}; }

  StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t floats) override {
    auto buffer = std::make_unique<GpuBuffer>(gpu_);
    RETURN_IF_ERROR(buffer->memory.Reserve(floats * int64_t{sizeof(float)}));
    buffer->data = reinterpret_cast<float*>(buffer->memory.data());
    return buffer;
  }

  StatusOr<std::unique_ptr<Weights>> Place(std::span<const Matrix> matrices, Precision precision) override {
    auto weights = std::make_unique<GpuWeights>(gpu_);
    GpuMatrices& placed = weights->placed = GpuMatrices::Like(matrices.front(), precision);
    if (!std::ranges::all_of(matrices, [&](const Matrix& matrix) { return placed.Fits(matrix); })) {
      return Invalid("the heads of a matrix differ in format; use `device: cpu`");
    }
    RETURN_IF_ERROR(weights->memory.Reserve(std::ssize(matrices) * placed.matrix_bytes));
    placed.data = weights->memory.data();
    for (int index = 0; const Matrix& matrix : matrices) uploader_.Add(matrix, placed, index++);
    uploader_.Send();
    RETURN_IF_ERROR(queue_->Finish());
    if (matrices.size() == 1) multiplier_.SelectAlgorithm(placed);
    return weights;
  }

  StatusOr<std::unique_ptr<Weights>> PlaceTable(const Matrix& matrix) override {
    auto table = std::make_unique<EmbeddingTable>(matrix);
    if (loops_) RETURN_IF_ERROR(table->Pin());
    return table;
  }

  StatusOr<std::unique_ptr<Experts>> PlaceExperts(std::unique_ptr<ExpertSource> source,
                                                  const ExpertPlacement& placement) override {
    hybrid_ = hybrid_ || placement.in_ram;
    return experts_.Place(std::move(source), placement);
  }

  StatusOr<std::unique_ptr<RopeTable>> PlaceRope(const Rope& rope) override { return mixers_.PlaceRope(rope); }

  StatusOr<std::unique_ptr<KvCache>> NewKvCache(const CacheShape& shape, int pages) override {
    return mixers_.NewKvCache(shape, pages);
  }

  StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots) override {
    return mixers_.NewDeltaState(shape, slots);
  }

  void Write(std::span<const float> host, Rows out) override { WriteRows(*queue_, host, out, Kind::kCopy); }
  Status Read(Rows in, std::span<float> host) override { return ReadRows(*queue_, in, host); }
  void Copy(Rows in, Rows out) override { Map(*queue_, Kind::kCopy, in, out); }
  void Zero(Rows out) override { Map(*queue_, Kind::kZero, {}, out); }

  void Gather(Rows in, std::span<const int> rows, Rows out) override {
    const std::byte* sources =
        Upload(*queue_, incoming_, static_cast<int64_t>(rows.size_bytes()),
               [&](std::byte* bytes) { std::ranges::copy(rows, reinterpret_cast<int*>(bytes)); });
    Map(*queue_, Kind::kCopy, in, out, reinterpret_cast<const int*>(sources));
  }

  void Begin(const Batch& batch) override {
    tokens_ = batch.tokens;
    mixers_.Begin(batch);
  }

  void Embed(const Weights& weights, Rows out) override {
    const auto& table = static_cast<const EmbeddingTable&>(weights);
    if (looper_.token() != nullptr) return table.Embed(*queue_, incoming_, looper_.token(), out);
    table.Embed(*queue_, incoming_, tokens_, out);
  }

  void RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) override {
    multiplier_.Normalize(in, gain, gain_stride, epsilon, out);
  }

  void Project(Rows in, std::initializer_list<Projection> projections) override {
    factors_.clear();
    for (const Projection& projection : projections)
      factors_.push_back(FactorOf(projection.weights, OneHead(projection.out)));
    multiplier_.Run({OneHead(in), factors_});
    for (const Projection& projection : projections) AddBias(projection);
  }

  void ProjectAdd(Rows in, const Projection& projection) override {
    multiplier_.Run({OneHead(in), std::array{FactorOf(projection.weights, OneHead(projection.out))}, Epilogue::kAdd});
    AddBias(projection);
  }

  void ProjectHeads(Heads in, const Weights& weights, Heads out) override {
    multiplier_.Run({in, std::array{FactorOf(weights, out)}});
  }

  void ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) override {
    multiplier_.Run({OneHead(in), std::array{FactorOf(gate, OneHead(out))}, Epilogue::kGated, FactorOf(up, {}).weights,
                     activation});
  }

  void Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out) override {
    experts_.Route(logits, bias, routing, out);
  }

  void AddExperts(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out) override {
    experts_.Add(in, choices, experts, activation, out);
  }

  void Rotate(Heads in, const RopeTable& rope, Heads out) override { mixers_.Rotate(in, rope, out); }
  void StoreKv(Heads keys, Heads values, KvCache& cache) override { mixers_.StoreKv(keys, values, cache); }

  void Attend(Heads queries, const KvCache& cache, const AttentionOptions& options, Heads out) override {
    mixers_.Attend(queries, cache, options, out);
  }

  void Decay(const DecayWeights& weights, Heads values) override { mixers_.Decay(weights, values); }

  void Delta(const DeltaInputs& in, const float* conv, DeltaState& state, Rows out) override {
    mixers_.Delta(in, conv, state, out);
  }

  void Scale(float factor, Rows values) override {
    queue_->Launch(kScaleKernel, {values.count, CeilDiv(values.width, kRowChunk), 1, kRowThreads},
                   {ViewOf(values), values.width, factor}, {{}, {values}});
  }

  void Gate(Rows gate, Rows values) override { Map(*queue_, Kind::kGate, gate, values); }

  void MixBank(Heads entries, const float* score, float epsilon, Rows out) override {
    const int threads = std::min(CeilDiv(out.width, kPiece) * kWarp, 1024);
    queue_->Launch(kMixKernel, {out.count, 1, 1, threads, 4 * entries.count},
                   {ViewOf(entries), ViewOf(out), score, entries.count, out.width, epsilon},
                   {{entries, Region(score, 4 * int64_t{out.width})}, {out}});
  }

  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows logits, std::span<const Draw> draws) override {
    return sampler_.Sample(logits, draws);
  }

  Streams* streams() override { return &streams_; }

  StatusOr<bool> Loop(const DecodeLoop& loop) override {
    if (!loops_ || hybrid_) return false;
    return looper_.Run(loop);
  }

 private:
  // A stride of 0 repeats the bias for every row.
  void AddBias(const Projection& projection) {
    const Rows& out = projection.out;
    if (projection.bias == nullptr) return;
    Map(*queue_, Kind::kAdd, {const_cast<float*>(projection.bias), out.count, out.width, 0}, out);
  }

  std::unique_ptr<Queue> queue_;
  Gpu gpu_;
  Memory scratch_{gpu_}, incoming_{gpu_};
  Uploader uploader_;
  Multiplier multiplier_{gpu_, scratch_};
  ExpertRunner experts_;
  Mixers mixers_{gpu_, scratch_};
  Sampler sampler_{gpu_};
  QueueStreams streams_;
  Looper looper_{gpu_, mixers_, sampler_};

  const bool loops_;
  bool hybrid_ = false;  // some experts are in RAM
  std::span<const TokenId> tokens_;
  std::vector<Factor> factors_;
};

}  // namespace

StatusOr<std::unique_ptr<Device>> MakeCudaDevice(const CudaOptions& options) {
  ASSIGN_OR_RETURN(auto queue, Queue::Open(options.index));
  return std::make_unique<CudaDevice>(std::move(queue), options);
}

}  // namespace caravan::kernels
