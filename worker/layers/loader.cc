#include "worker/layers/loader.h"

#include <cstring>

namespace caravan {

Linear Loader::Load(std::span<const Weight> heads, Precision precision) {
  std::vector<Matrix> matrices;
  for (const Weight& head : heads) matrices.push_back(host_.View(head));
  return {Keep(device_.Place(matrices, precision)), heads.front().rows};
}

Linear Loader::LoadTransposed(std::span<const Weight> heads) {
  std::vector<Matrix> matrices;
  for (const Weight& head : heads) {
    // A BF16 is the upper half of its float. Other formats' values may need all of it.
    const Format* format = head.format == FindFormat("BF16") ? head.format : FindFormat("F32");
    const size_t size = format->block_bytes;
    const std::vector<float> values = Decode(head);
    std::byte* out = copies_.emplace_back(values.size() * size).data();
    matrices.push_back({format, head.cols, head.rows, out});
    for (int col = 0; col < head.cols; ++col) {
      for (int row = 0; row < head.rows; ++row, out += size) {
        std::memcpy(out, reinterpret_cast<const std::byte*>(&values[row * head.cols + col] + 1) - size, size);
      }
    }
  }
  return {Keep(device_.Place(matrices, spec_.precision)), heads.front().cols};
}

Experts* Loader::LoadExperts(std::span<const Mlp> experts) {
  return Keep(device_.PlaceExperts(host_.SourceOf(experts), spec_.precision));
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
