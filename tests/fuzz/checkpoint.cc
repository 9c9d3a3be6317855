#include "tests/fuzz/checkpoint.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "model/architectures/export_map.h"
#include "model/files/folder.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "model/weights.h"

namespace caravan::test {
namespace {

using namespace model;

constexpr int64_t kWeightFileBytes = 1 << 30;

class MemoryFolder : public Folder {
 public:
  explicit MemoryFolder(std::map<std::string, std::string> files) : files_(std::move(files)) {}

  bool IsLocal() const override { return true; }
  std::string Locate(const std::string& name) const override { return "/fuzz/" + name; }

  StatusOr<std::vector<std::string>> List(const std::string& /*subfolder*/) const override {
    std::vector<std::string> names;
    for (const auto& [name, bytes] : files_) names.push_back(name);
    return names;
  }

  StatusOr<int64_t> Size(const std::string& name) const override {
    if (!files_.contains(name)) return Error(StatusCode::kNotFound, "{} does not exist", name);
    return name.ends_with(".json") ? std::ssize(files_.at(name)) : kWeightFileBytes;
  }

  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override {
    EXPECT_TRUE(offset >= 0 && bytes >= 0 && bytes <= *Size(name) - offset) << bytes << " bytes at " << offset;
    const std::string& file = files_.at(name);
    // A count that a mutation made huge would have a parser read zeros for seconds.
    if (bytes > std::ssize(file) + (1 << 16)) return Error(StatusCode::kUnavailable, "cannot read {}", name);
    std::string read = file.substr(std::min<size_t>(offset, file.size()), bytes);
    read.resize(bytes);
    return read;
  }

 private:
  std::map<std::string, std::string> files_;
};

// Whatever a worker maps and the planner adds up.
void CheckWeights(const Model& model, const std::vector<CheckpointFile>& files) {
  const StageSpec spec = {.layers = {0, model.LayerCount()}};
  ForEachWeight(model, spec.layers, [&](const Weight& weight, const WeightUse&) {
    if (weight.empty()) return;
    ASSERT_NE(weight.format, nullptr);
    EXPECT_EQ(weight.cols % weight.format->block_values, 0);
    const int stored_cols = weight.stored_cols == 0 ? weight.cols : weight.stored_cols;
    EXPECT_EQ(weight.values.bytes, weight.rows * weight.format->RowBytes(stored_cols));
    for (const Extent& extent : {weight.values, weight.scales}) {
      EXPECT_GE(extent.offset, 0);
      EXPECT_LE(extent.offset + extent.bytes, files.at(extent.file).size);
    }
  });
  EXPECT_GE(StageCost(model, spec.layers).bytes, 0);
  EXPECT_GE(CacheBytes(model, spec), 0);
  EXPECT_GE(WorkingBytes(model, spec), 0);
}

}  // namespace

std::vector<TinyModel> SeedModels() {
  using enum TinyModel::Architecture;
  return {{.architecture = kLlama, .layers = 1},
          {.architecture = kKimiK3, .layers = 3, .dense_layers = 2, .experts = 2},
          {.layers = 2, .experts = 2},
          {.layers = 1,
           .tied_head = true,
           .dense_layers = 0,
           .experts = 4,
           .expert_groups = 2,
           .joint_kv_up = true,
           .fused_gate_up = true}};
}

std::vector<Tensor> Placed(const std::vector<TensorData>& tensors, int alignment) {
  std::vector<Tensor> placed;
  for (int64_t offset = 0; const TensorData& tensor : tensors) {
    placed.push_back({tensor.name, tensor.type, tensor.shape, {0, offset, std::ssize(tensor.bytes)}});
    offset = RoundUp(offset + std::ssize(tensor.bytes), alignment);
  }
  return placed;
}

void CheckHeader(Container container, std::string_view file) {
  const auto read = [&](int64_t offset, int64_t bytes) {
    EXPECT_LE(bytes, std::ssize(file) - offset);
    return std::string(file.substr(offset, bytes));
  };
  const StatusOr<Header> header = ReadHeader(container, {std::ssize(file), read});
  if (!header.ok()) return;
  EXPECT_TRUE(file.starts_with(header->bytes));
  if (!CheckComplete(*header, std::ssize(file)).ok()) return;
  for (const Tensor& tensor : header->tensors) {
    EXPECT_GE(tensor.extent.offset, std::ssize(header->bytes));
    EXPECT_LE(tensor.extent.offset + tensor.extent.bytes, std::ssize(file));
  }
}

std::optional<Checkpoint> OpenAndCheck(std::map<std::string, std::string> files) {
  ExportMap export_map;
  StatusOr<Checkpoint> checkpoint = Checkpoint::Open(MemoryFolder(std::move(files)), "", {}, &export_map);
  if (!checkpoint.ok()) return std::nullopt;
  CheckWeights(checkpoint->model(), checkpoint->files());
  CheckWeights(ShareOf(checkpoint->model(), {.member = 1, .parts = {1, 2}}), checkpoint->files());
  return *std::move(checkpoint);
}

}  // namespace caravan::test
