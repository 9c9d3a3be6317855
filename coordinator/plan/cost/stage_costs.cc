#include "coordinator/plan/cost/stage_costs.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/files/mapped_file.h"
#include "model/memory/scratch.h"
#include "model/slice.h"
#include "proto/group.h"

namespace caravan::plan {
namespace {

constexpr int64_t kFloat = sizeof(float);

// The program, its libraries, gRPC and thread stacks.
constexpr int64_t kProcessBytes = 96'000'000;

// The driver, the kernels and pinned buffers.
constexpr int64_t kCudaProcessBytes = 600'000'000;

// A worker describes the whole model and then its share, and its heap does not shrink after reading the headers.
constexpr int64_t kBytesPerDescribedWeight = 512;

// Page tables take eight bytes for each page of 4,096, and a cgroup is charged for them.
constexpr int64_t kBytesPerPageTableByte = 512;

// Returns how many bytes of other members' slices a member keeps in memory. Linux may cache and map a file in huge
// pages, which extend beyond the member's own slices.
int64_t HugePageOverhead(const model::Layer& layer) {
  constexpr int64_t kHugePage = MappedFile::kHugePageBytes;
  std::vector<std::tuple<int, int64_t, int64_t>> runs;  // a file, and a range of its huge pages
  int64_t own_bytes = 0;
  model::ForEachWeight(layer, [&](const model::Weight& weight, const model::WeightUse&) {
    if (weight.empty() || weight.stored_cols != 0) return;
    for (const model::Extent& extent : {weight.values, model::ScalesInUse(weight)}) {
      own_bytes += extent.bytes;
      if (extent.bytes > 0)
        runs.emplace_back(extent.file, extent.offset / kHugePage, CeilDiv(extent.offset + extent.bytes, kHugePage));
    }
  });
  std::ranges::stable_sort(runs);  // they are nearly in order, which suits a merge sort
  int64_t pages = 0;
  std::pair<int, int64_t> counted{0, 0};  // up to this page of this file
  for (const auto& [file, first, end] : runs) {
    counted = std::max(counted, {file, first});
    pages += std::max<int64_t>(0, end - counted.second);
    counted.second = std::max(counted.second, end);
  }
  return std::max<int64_t>(0, pages * kHugePage - own_bytes);
}

// Returns the disk cache's buffers: the write queue, and one more page or slot that is being transferred.
int64_t DiskBufferBytes(const model::Model& model, const StageSpec& spec) {
  constexpr int64_t kMinQueueBytes = 64 << 20;
  if (spec.disk_cache.folder.empty()) return 0;
  const int64_t entry =
      std::max(model::CacheBytes(model, {.layers = spec.layers, .kv_type = spec.kv_type, .pages = 1, .slots = 0}),
               model::CacheBytes(model, {.layers = spec.layers, .pages = 0, .slots = 1}));
  return std::max(kMinQueueBytes, entry) + entry;
}

}  // namespace

StageCosts::StageCosts(const model::Model& model, const GroupShare& share)
    : model_(model),
      before_(1),
      columns_before_(1),
      overhead_before_(1),
      embedding_(model::EmbeddingCost(model)),
      head_(model::HeadCost(model)),
      slots_(model),
      tied_(model::HasTiedHead(model)) {
  for (const model::Layer& layer : model.layers) {
    before_.push_back(model::LayerCost(layer) += before_.back());
    int64_t columns = columns_before_.back();
    model::ForEachWeight(layer, [&](const model::Weight& weight, const model::WeightUse&) {
      columns += weight.cols;
      ++weight_count_;
    });
    columns_before_.push_back(columns);
    overhead_before_.push_back(overhead_before_.back() + (share.size() > 1 ? HugePageOverhead(layer) : 0));
  }
}

int64_t StageCosts::WeightBytes(LayerRange layers) const { return OfStage(&model::WeightCost::bytes, layers); }

int64_t StageCosts::TokenBytes(LayerRange layers) const { return OfStage(&model::WeightCost::read_bytes, layers); }

int64_t StageCosts::ExpertBytes(LayerRange layers) const { return OfLayers(&model::WeightCost::expert_bytes, layers); }

int64_t StageCosts::LoadedBytes(const StageSpec& spec) const {
  return WeightBytes(spec.layers) - (spec.expert_cache_bytes == 0 ? 0 : ExpertBytes(spec.layers));
}

int64_t StageCosts::ExpertCacheBytes(const StageSpec& spec) const {
  return spec.expert_cache_bytes == 0 ? 0 : slots_.Bytes(spec.layers, spec.expert_cache_bytes);
}

int64_t StageCosts::PlannedBytes(const StageSpec& spec, const ClusterOverheads& overheads) const {
  const int64_t step_bytes = kFloat * spec.step_tokens * model_.hidden * model_.VectorsBefore(spec.layers.end);
  int64_t bytes = LoadedBytes(spec) + ExpertCacheBytes(spec) + model::WorkingBytes(model_, spec);
  bytes += overhead_before_[spec.layers.end] - overhead_before_[spec.layers.begin];
  bytes += kProcessBytes + overheads.described_weights * kBytesPerDescribedWeight;
  bytes += overheads.transit_steps * step_bytes + proto::ExchangeBytes(spec.share.size());
  bytes += DiskBufferBytes(model_, spec) + (spec.calibrate ? StatsBytes(spec.layers) : 0);
  bytes += spec.device == DeviceKind::kCpu ? model::CacheBytes(model_, spec)
                                           : kCudaProcessBytes - kFloat * model::ActivationFloats(model_, spec);
  return bytes + bytes / kBytesPerPageTableByte;
}

// Returns a bound on calibration's memory: a sum for each column of each matrix, and the piece that is being sent.
int64_t StageCosts::StatsBytes(LayerRange layers) const {
  constexpr int64_t kPieceBytes = 64'000'000;
  return kFloat * (columns_before_[layers.end] - columns_before_[layers.begin] + model_.hidden) + kPieceBytes;
}

int64_t StageCosts::OfLayers(int64_t model::WeightCost::*figure, LayerRange layers) const {
  return before_[layers.end].*figure - before_[layers.begin].*figure;
}

int64_t StageCosts::OfStage(int64_t model::WeightCost::*figure, LayerRange layers) const {
  const bool has_head = layers.end == model_.LayerCount();
  const bool has_embedding = layers.begin == 0 && !(tied_ && has_head);
  return OfLayers(figure, layers) + (has_embedding ? embedding_.*figure : 0) + (has_head ? head_.*figure : 0);
}

}  // namespace caravan::plan
