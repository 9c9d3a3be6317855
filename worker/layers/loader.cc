#include "worker/layers/loader.h"

#include <cstring>

#include "worker/calibration/calibration.h"

namespace caravan {

Linear Loader::Load(std::span<const Weight> heads, Precision precision) {
  if (heads.empty() || heads.front().empty()) return {};
  std::vector<Matrix> matrices;
  for (const Weight& head : heads) matrices.push_back(Observed(host_.View(head), head));
  return {Keep(device_.Place(matrices, precision)), heads.front().rows, heads.front().first_row};
}

Linear Loader::LoadTable(const Weight& table) {
  if (table.empty()) return {};
  return {Keep(device_.PlaceTable(host_.View(table))), table.rows, table.first_row};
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
  return {Keep(device_.Place(matrices, spec_.precision)), heads.front().cols};
}

Experts* Loader::LoadExperts(std::span<const Mlp> experts) {
  if (experts.empty()) return nullptr;
  std::unique_ptr<ExpertSource> source = host_.SourceOf(experts);
  if (calibration_ != nullptr) source = calibration_->Watch(std::move(source), experts);
  return Keep(device_.PlaceExperts(std::move(source), spec_.precision));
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
