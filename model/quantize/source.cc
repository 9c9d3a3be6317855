#include "model/quantize/source.h"

#include <algorithm>

#include "kernels/quantize/quantize.h"
#include "model/files/folder.h"

namespace caravan::model::quantizer {

namespace {

using enum TensorConversion::Change;

int64_t WriteTimeOf(const CheckpointFile& file) {
  std::error_code absent;
  return std::filesystem::last_write_time(file.path, absent).time_since_epoch().count();
}

}  // namespace

Stack::Stack(const TensorConversion& conversion) {
  if (conversion.change == kProduct || conversion.change == kNegatedExp || conversion.change == kComputed) {
    cols = static_cast<int>(conversion.shape.back());
    return;
  }
  count = static_cast<int>(conversion.parts.size());
  rows = conversion.parts.front().rows;
  cols = conversion.parts.front().cols;
  if (conversion.change == kTransposed) std::swap(rows, cols);
}

const kernels::Format* LosslessFormat(const TensorConversion& conversion) {
  if (conversion.change != kNone && conversion.change != kPairedHalves && conversion.change != kTransposed)
    return nullptr;
  const kernels::Format* format = conversion.parts.front().format;
  if (std::ranges::count(conversion.parts, format, &Weight::format) != std::ssize(conversion.parts)) return nullptr;
  return conversion.change == kTransposed && format->block_values > 1 ? nullptr : kernels::GgufEquivalentOf(*format);
}

Status UnrepresentableValue(const TensorConversion& conversion, const kernels::Format& format) {
  return Invalid("tensor {} has a value that is not finite, or is too large for {}; the checkpoint is probably corrupt",
                 conversion.name, format.name);
}

StatusOr<Source> Source::Open(const Folder& folder, const std::string& name, std::span<const FileHeader> supplied) {
  ExportMap export_map;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder, name, supplied, &export_map));
  return Source(std::move(checkpoint), std::move(export_map));
}

StatusOr<Source> Source::Open(const std::filesystem::path& path) {
  const LocalPath local(path);
  return Open(local.folder, local.name);
}

Source::Source(Checkpoint checkpoint, ExportMap export_map)
    : checkpoint_(std::move(checkpoint)), export_map_(std::move(export_map)), roles_(count(), WeightRole::kVector) {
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
