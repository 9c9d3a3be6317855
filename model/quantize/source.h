// A checkpoint that is being quantized or calibrated, viewed as the tensors that it has in a GGUF.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "model/architectures/export_map.h"
#include "model/checkpoint.h"
#include "model/slice.h"
#include "model/weights.h"

namespace caravan::model::quantizer {

// The shape of a conversion's tensor: `count` consecutive matrices of equal shape.
struct Stack {
  explicit Stack(const TensorConversion& conversion);

  int64_t Values() const { return int64_t{count} * rows * cols; }
  int64_t Bytes(const kernels::Format& format) const { return int64_t{count} * rows * format.RowBytes(cols); }

  int count = 1;
  int rows = 1;
  int cols = 0;
};

// Returns the GGUF format that holds the tensor's values, or at least its quantized codes, unchanged. Returns null if
// there is none.
const kernels::Format* LosslessFormat(const TensorConversion& conversion);

// Returns the error for a tensor with a value that `format` cannot represent.
Status UnrepresentableValue(const TensorConversion& conversion, const kernels::Format& format);

// Immutable, and so thread-safe.
class Source {
 public:
  // A matrix of one of tensors().
  struct Place {
    int tensor = 0;
    int matrix = 0;
  };

  // Reads no weights. `name` is as for Checkpoint::Open.
  static StatusOr<Source> Open(const Folder& folder, const std::string& name,
                               std::span<const FileHeader> supplied = {});
  static StatusOr<Source> Open(const std::filesystem::path& path);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Model& model() const { return checkpoint_.model(); }
  const ExportMap& export_map() const { return export_map_; }

  std::span<const TensorConversion> tensors() const { return export_map_.gguf_tensors; }
  int count() const { return static_cast<int>(tensors().size()); }
  WeightRole role(int tensor) const { return roles_[tensor]; }

  // Returns each file's modification time as of Open().
  const std::vector<int64_t>& write_times() const { return write_times_; }

  // Fails if a file has been modified or replaced since Open().
  Status CheckUnchanged() const;

  // Returns the tensor and the matrix that contain the start of `extent`.
  std::optional<Place> Find(const Extent& extent) const;

  // Returns the index of the tensor that contains one of the model's weights.
  int TensorOf(const Weight& weight) const { return Find(weight.values).value().tensor; }

 private:
  Source(Checkpoint checkpoint, ExportMap export_map);

  Checkpoint checkpoint_;
  ExportMap export_map_;
  std::vector<WeightRole> roles_;
  std::vector<int64_t> write_times_;
  std::map<std::pair<int, int64_t>, Place> places_;  // by file and offset
};

}  // namespace caravan::model::quantizer
