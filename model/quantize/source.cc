#include "model/quantize/source.h"

#include <algorithm>

#include "kernels/quantize/quantize.h"
#include "model/files/folder.h"

namespace caravan::model::quantizer {

namespace {

using enum Recipe::Change;

int64_t WriteTimeOf(const CheckpointFile& file) {
  std::error_code absent;
  return std::filesystem::last_write_time(file.path, absent).time_since_epoch().count();
}

}  // namespace

Stack::Stack(const Recipe& recipe) {
  if (recipe.change == kProduct || recipe.change == kNegatedExp || recipe.change == kComputed) {
    cols = static_cast<int>(recipe.shape.back());
    return;
  }
  count = static_cast<int>(recipe.parts.size());
  rows = recipe.parts.front().rows;
  cols = recipe.parts.front().cols;
  if (recipe.change == kTransposed) std::swap(rows, cols);
}

const kernels::Format* LosslessFormat(const Recipe& recipe) {
  if (recipe.change != kNone && recipe.change != kPairedHalves && recipe.change != kTransposed) return nullptr;
  const kernels::Format* format = recipe.parts.front().format;
  if (std::ranges::count(recipe.parts, format, &Weight::format) != std::ssize(recipe.parts)) return nullptr;
  return recipe.change == kTransposed && format->block_values > 1 ? nullptr : kernels::GgufEquivalentOf(*format);
}

Status UnrepresentableValue(const Recipe& recipe, const kernels::Format& format) {
  return Invalid("tensor {} has a value that is not finite, or is too large for {}; the checkpoint is probably corrupt",
                 recipe.name, format.name);
}

StatusOr<Source> Source::Open(const Folder& folder, const std::string& name, std::span<const FileHeader> supplied) {
  Transcript transcript;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder, name, supplied, &transcript));
  return Source(std::move(checkpoint), std::move(transcript));
}

StatusOr<Source> Source::Open(const std::filesystem::path& path) {
  const LocalPath local(path);
  return Open(local.folder, local.name);
}

Source::Source(Checkpoint checkpoint, Transcript transcript)
    : checkpoint_(std::move(checkpoint)), transcript_(std::move(transcript)), roles_(count(), WeightRole::kVector) {
  for (int tensor = 0; tensor < count(); ++tensor) {
    for (int matrix = 0; const Weight& part : tensors()[tensor].parts) {
      places_[{part.values.file, part.values.offset}] = {tensor, matrix++};
    }
  }
  ForEachWeight(model(), {0, model().LayerCount()},
                [&](const Weight& weight, const WeightUse& use) { roles_[TensorOf(weight)] = use.role; });
  for (const CheckpointFile& file : checkpoint_.files()) write_times_.push_back(WriteTimeOf(file));
}

Status Source::CheckUnchanged() const {
  for (size_t i = 0; const CheckpointFile& file : checkpoint_.files()) {
    if (WriteTimeOf(file) != write_times_[i++])
      return Invalid("{} changed while it was read; run again", file.path.string());
  }
  return OkStatus();
}

std::optional<Source::Place> Source::Find(const Extent& extent) const {
  const auto after = places_.upper_bound({extent.file, extent.offset});
  if (after == places_.begin()) return std::nullopt;
  const Place place = std::prev(after)->second;
  const Extent& whole = tensors()[place.tensor].parts[place.matrix].values;
  if (whole.file != extent.file || extent.offset >= whole.offset + whole.bytes) return std::nullopt;
  return place;
}

}  // namespace caravan::model::quantizer
