#include "worker/layers/loader.h"

#include <algorithm>
#include <cstring>

#include "model/memory/scratch.h"
#include "model/weights.h"
#include "worker/calibration/calibration.h"

namespace caravan::worker {
// A layer of experts that is copied to a GPU once. The experts are read from their files a few at a time, with
// read-ahead.
class Loader::ExpertsForGpu : public kernels::ExpertSource {
 public:
  ExpertsForGpu(Loader& loader, std::span<const model::Mlp> experts)
      : loader_(loader), experts_(experts), source_(loader.host_.SourceOf(experts)), reported_(experts.size()) {}

  int count() const override { return source_->count(); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    constexpr size_t kAtOnce = 8;
    const auto first_few = [](std::span<const int> all) { return all.first(std::min(all.size(), size_t{kAtOnce})); };
    ReadAhead(first_few(wanted));
    while (!wanted.empty()) {
      const std::span<const int> few = first_few(wanted);
      wanted = wanted.subspan(few.size());
      ReadAhead(first_few(wanted));
      RETURN_IF_ERROR(source_->Visit(few, visit));
      for (const int index : few) RETURN_IF_ERROR(Report(index));
    }
    return OkStatus();
  }

 private:
  void ReadAhead(std::span<const int> indices) const {
    for (const int index : indices) {
      for (const model::Weight* weight : experts_[index].Matrices()) loader_.host_.Prefetch(*weight);
    }
  }

  Status Report(int index) {
    if (reported_[index]) return OkStatus();
    reported_[index] = true;
    for (const model::Weight* weight : experts_[index].Matrices()) RETURN_IF_ERROR(loader_.ReportRead(*weight));
    return OkStatus();
  }

  Loader& loader_;
  std::span<const model::Mlp> experts_;
  std::unique_ptr<kernels::ExpertSource> source_;
  std::vector<bool> reported_;
};

// Reports progress. The host has already counted the bytes of weights that it converted or sliced.
Status Loader::ReportRead(const model::Weight& weight) {
  const bool counted =
      weight.stored_cols != 0 || (!spec_.dense_type.empty() && host_.View(weight).format != weight.format);
  if (progress_(counted ? 0 : model::StoredBytes(weight))) return OkStatus();
  return Error(StatusCode::kCancelled, "loading was cancelled");
}

// Releases a weight that the device has copied. A tied head is kept if the device reads it as the embedding.
void Loader::ReleaseFromHost(const model::Weight& weight) {
  if (reads_table_ && host_.View(weight).values == host_.View(host_.model().embedding).values) return;
  if (for_gpu()) status_.Update(ReportRead(weight));
  host_.Release(weight);
}

Linear Loader::Load(std::span<const model::Weight> heads, Precision precision) {
  if (heads.empty() || heads.front().empty()) return {};
  Linear linear{nullptr, heads.front().rows, heads.front().first_row};
  if (!status_.ok()) return linear;
  std::vector<kernels::Matrix> matrices;
  for (const model::Weight& head : heads) {
    if (for_gpu()) host_.Prefetch(head);
    matrices.push_back(Observed(host_.View(head), head));
  }
  linear.weights = Keep(device_.Place(matrices, precision));
  if (!linear || !linear.weights->copied) return linear;
  for (const model::Weight& head : heads) ReleaseFromHost(head);
  return linear;
}

// The bias is stored whole, even where the member has only some of the matrix's rows.
Linear Loader::Load(const model::Weight& weight, const std::optional<model::Weight>& bias) {
  Linear linear = Load(weight);
  if (!bias || weight.empty()) return linear;
  const std::vector<float> whole = Decode(*bias);
  linear.bias = Upload(std::span(whole).subspan(linear.first_output, linear.outputs));
  return linear;
}

Linear Loader::LoadTable(const model::Weight& table) {
  if (table.empty()) return {};
  if (for_gpu()) host_.Prefetch(table);
  const kernels::Weights* placed = Keep(device_.PlaceTable(host_.View(table)));
  reads_table_ = placed == nullptr || !placed->copied;
  // A tied table is released with the head.
  if (!reads_table_ && !model::HasTiedHead(host_.model())) ReleaseFromHost(table);
  return {placed, table.rows, table.first_row};
}

Linear Loader::LoadTransposed(std::span<const model::Weight> heads) {
  if (heads.empty()) return {};
  std::vector<kernels::Matrix> matrices;
  for (const model::Weight& head : heads) {
    // A BF16 value is exactly the upper half of its float. Other formats' values may need the whole float.
    const kernels::Format* format =
        head.format == kernels::FindFormat("BF16") ? head.format : kernels::FindFormat("F32");
    const size_t size = format->block_bytes;
    const std::vector<float> values = Decode(head);
    std::byte* out = copies_.emplace_back(values.size() * size).data();
    matrices.push_back(Observed({format, head.cols, head.rows, out}, head));
    for (int col = 0; col < head.cols; ++col) {
      for (int row = 0; row < head.rows; ++row, out += size) {
        std::memcpy(out, reinterpret_cast<const std::byte*>(&values[row * head.cols + col] + 1) - size, size);
      }
    }
  }
  const kernels::Weights* placed = Keep(device_.Place(matrices, spec_.precision));
  if (placed != nullptr && placed->copied) {
    copies_.resize(copies_.size() - heads.size());
    for (const model::Weight& head : heads) ReleaseFromHost(head);
  }
  return {placed, heads.front().cols};
}

bool Loader::IsInRam(const model::RoutedMlp& mlp) const {
  const model::Model& model = host_.model();
  const LayerRange hybrid = model::HybridLayers(model, spec_);
  return std::ranges::count(std::span(model.layers).subspan(hybrid.begin, hybrid.size()), &mlp, &model::Layer::Routed) >
         0;
}

kernels::Experts* Loader::LoadExperts(const model::RoutedMlp& mlp) {
  const std::span<const model::Mlp> experts = mlp.experts;
  if (experts.empty() || !status_.ok()) return nullptr;
  const kernels::ExpertPlacement placement{.precision = spec_.precision,
                                           .first = mlp.first_expert,
                                           .layer_total = mlp.routing.experts,
                                           .in_ram = IsInRam(mlp)};
  std::unique_ptr<kernels::ExpertSource> source =
      for_gpu() && !placement.in_ram ? std::make_unique<ExpertsForGpu>(*this, experts) : host_.SourceOf(experts);
  if (calibration_ != nullptr) source = calibration_->Watch(std::move(source), experts);
  kernels::Experts* placed = Keep(device_.PlaceExperts(std::move(source), placement));
  if (placed == nullptr || !placed->copied) return placed;
  for (const model::Mlp& expert : experts) {
    for (const model::Weight* weight : expert.Matrices()) host_.Release(*weight);
  }
  return placed;
}

kernels::Experts* Loader::LoadAsExperts(std::span<const model::Mlp> mlps) {
  const auto view = [this](const model::Weight& weight) { return Observed(host_.View(weight), weight); };
  return Keep(device_.PlaceExperts(ResidentExperts(mlps, view),
                                   {.precision = spec_.precision, .layer_total = static_cast<int>(mlps.size())}));
}

const kernels::RopeTable* Loader::LoadRope(const kernels::Rope& rope) {
  for (const auto& [known, table] : ropes_) {
    if (known == rope) return table;
  }
  return ropes_.emplace_back(rope, Keep(device_.PlaceRope(rope))).second;
}

kernels::KvCache* Loader::NewKvCache(const kernels::CacheShape& shape) {
  if (shape.heads == 0) return nullptr;
  kernels::KvCache* cache = Keep(device_.NewKvCache(shape, spec_.pages));
  if (cache != nullptr) pages_.push_back(cache->storage);
  return cache;
}

kernels::DeltaState* Loader::NewDeltaState(const kernels::DeltaShape& shape) {
  if (shape.heads == 0) return nullptr;
  kernels::DeltaState* state = Keep(device_.NewDeltaState(shape, spec_.slots));
  if (state != nullptr) states_.push_back(state->storage);
  return state;
}

kernels::Matrix Loader::Observed(kernels::Matrix matrix, const model::Weight& origin) const {
  if (calibration_ != nullptr) matrix.observer = calibration_->Watch(origin, origin.first_col, matrix.cols);
  return matrix;
}

float* Loader::Allocate(int64_t floats) {
  const kernels::Buffer* buffer = Keep(device_.Allocate(floats));
  return buffer == nullptr ? nullptr : buffer->data;
}

const float* Loader::Upload(std::span<const float> values) {
  const int count = static_cast<int>(values.size());
  float* data = Allocate(count);
  if (data != nullptr) device_.Write(values, {data, 1, count, count});
  return data;
}

}  // namespace caravan::worker
