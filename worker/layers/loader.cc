#include "worker/layers/loader.h"

#include <algorithm>
#include <cstring>

#include "model/weights.h"
#include "worker/calibration/calibration.h"

namespace caravan {
namespace {

std::array<const Weight*, 3> MatricesOf(const Mlp& mlp) { return {&mlp.gate, &mlp.up, &mlp.down}; }

}  // namespace

// A layer of experts that a GPU copies once. They are read from their files a few at a time, ahead of their turn.
class Loader::ExpertsForGpu : public ExpertSource {
 public:
  ExpertsForGpu(Loader& loader, std::span<const Mlp> experts)
      : loader_(loader), experts_(experts), source_(loader.host_.SourceOf(experts)), noted_(experts.size()) {}

  int count() const override { return source_->count(); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    constexpr size_t kAtOnce = 8;
    const auto first_few = [](std::span<const int> all) { return all.first(std::min(all.size(), size_t{kAtOnce})); };
    Prefetch(first_few(wanted));
    while (!wanted.empty()) {
      const std::span<const int> few = first_few(wanted);
      wanted = wanted.subspan(few.size());
      Prefetch(first_few(wanted));
      RETURN_IF_ERROR(source_->Visit(few, visit));
      for (const int index : few) RETURN_IF_ERROR(Note(index));
    }
    return OkStatus();
  }

 private:
  void Prefetch(std::span<const int> indices) const {
    for (const int index : indices) {
      for (const Weight* weight : MatricesOf(experts_[index])) loader_.host_.Prefetch(*weight);
    }
  }

  Status Note(int index) {
    if (noted_[index]) return OkStatus();
    noted_[index] = true;
    for (const Weight* weight : MatricesOf(experts_[index])) RETURN_IF_ERROR(loader_.NoteRead(*weight));
    return OkStatus();
  }

  Loader& loader_;
  std::span<const Mlp> experts_;
  std::unique_ptr<ExpertSource> source_;
  std::vector<bool> noted_;
};

// The host has counted the weights that it converted or cut.
Status Loader::NoteRead(const Weight& weight) {
  const bool counted =
      weight.stored_cols != 0 || (!spec_.dense_type.empty() && host_.View(weight).format != weight.format);
  if (progress_(counted ? 0 : StoredBytes(weight))) return OkStatus();
  return Error(StatusCode::kCancelled, "loading was cancelled");
}

// For a weight that the device has copied. A tied head stays for as long as the device reads it as the embedding.
void Loader::Retire(const Weight& weight) {
  if (reads_table_ && host_.View(weight).values == host_.View(host_.model().embedding).values) return;
  if (for_gpu()) status_.Update(NoteRead(weight));
  host_.Release(weight);
}

Linear Loader::Load(std::span<const Weight> heads, Precision precision) {
  if (heads.empty() || heads.front().empty()) return {};
  Linear linear{nullptr, heads.front().rows, heads.front().first_row};
  if (!status_.ok()) return linear;
  std::vector<Matrix> matrices;
  for (const Weight& head : heads) {
    if (for_gpu()) host_.Prefetch(head);
    matrices.push_back(Observed(host_.View(head), head));
  }
  linear.weights = Keep(device_.Place(matrices, precision));
  if (!linear || !linear.weights->copied) return linear;
  for (const Weight& head : heads) Retire(head);
  return linear;
}

Linear Loader::LoadTable(const Weight& table) {
  if (table.empty()) return {};
  if (for_gpu()) host_.Prefetch(table);
  const Weights* placed = Keep(device_.PlaceTable(host_.View(table)));
  reads_table_ = placed == nullptr || !placed->copied;
  if (!reads_table_ && !HasTiedHead(host_.model())) Retire(table);  // a tied one goes with the head
  return {placed, table.rows, table.first_row};
}

Linear Loader::LoadTransposed(std::span<const Weight> heads) {
  if (heads.empty()) return {};
  std::vector<Matrix> matrices;
  for (const Weight& head : heads) {
    // A BF16 is the upper half of its float. Other formats' values may need all of it.
    const Format* format = head.format == FindFormat("BF16") ? head.format : FindFormat("F32");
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
  const Weights* placed = Keep(device_.Place(matrices, spec_.precision));
  if (placed != nullptr && placed->copied) {
    copies_.resize(copies_.size() - heads.size());
    for (const Weight& head : heads) Retire(head);
  }
  return {placed, heads.front().cols};
}

Experts* Loader::LoadExperts(std::span<const Mlp> experts) {
  if (experts.empty() || !status_.ok()) return nullptr;
  std::unique_ptr<ExpertSource> source = for_gpu() && expert_layers_++ < spec_.gpu.expert_layers
                                             ? std::make_unique<ExpertsForGpu>(*this, experts)
                                             : host_.SourceOf(experts);
  if (calibration_ != nullptr) source = calibration_->Watch(std::move(source), experts);
  Experts* placed = Keep(device_.PlaceExperts(std::move(source), spec_.precision));
  if (placed == nullptr || !placed->copied) return placed;
  for (const Mlp& expert : experts) {
    for (const Weight* weight : MatricesOf(expert)) host_.Release(*weight);
  }
  return placed;
}

Experts* Loader::LoadAsExperts(std::span<const Mlp> mlps) {
  const auto view = [this](const Weight& weight) { return Observed(host_.View(weight), weight); };
  return Keep(device_.PlaceExperts(ResidentExperts(mlps, view), spec_.precision));
}

Cache* Loader::NewCache(const CacheShape& shape) {
  if (shape.heads == 0) return nullptr;
  Cache* cache = Keep(device_.NewCache(shape, spec_.pages));
  if (cache != nullptr) pages_.push_back(cache->storage);
  return cache;
}

DeltaState* Loader::NewDeltaState(const DeltaShape& shape) {
  DeltaState* state = Keep(device_.NewDeltaState(shape, spec_.slots));
  if (state != nullptr) states_.push_back(state->storage);
  return state;
}

Matrix Loader::Observed(Matrix matrix, const Weight& origin) const {
  if (calibration_ != nullptr) matrix.observer = calibration_->Watch(origin, origin.first_col, matrix.cols);
  return matrix;
}

float* Loader::Allocate(int64_t floats) {
  const Buffer* buffer = Keep(device_.Allocate(floats));
  return buffer == nullptr ? nullptr : buffer->data;
}

const float* Loader::Upload(std::span<const float> values) {
  const int count = static_cast<int>(values.size());
  float* data = Allocate(count);
  if (data != nullptr) device_.Write(values, {data, 1, count, count});
  return data;
}

}  // namespace caravan
