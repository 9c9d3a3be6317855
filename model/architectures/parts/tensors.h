// Turns tensors into Weights, by names that cover both containers, checking each against the shape that it should have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/architectures/export_map.h"
#include "model/architectures/parts/config.h"
#include "model/architectures/parts/scaled_matrix.h"
#include "model/architectures/parts/tensor_table.h"

namespace caravan::model {

// A view of the tensors whose names start with one prefix. Errors are handled as in Config, and after one the Weights
// are empty. A module's name is its tensor's name without ".weight".
class Tensors {
 public:
  // Each tensor that is read is also recorded in `export_map`, unless that is null.
  Tensors(TensorTable& table, ScaledMatrices& scaled, Name prefix, ExportMap* export_map)
      : table_(table),
        scaled_(scaled),
        gguf_prefix_(prefix.gguf),
        safetensors_prefix_(prefix.safetensors),
        export_map_(export_map) {}

  Tensors Within(Name prefix) const;
  Tensors Within(Name prefix, int index) const;  // appends `prefix`, the index and a dot

  bool IsGguf() const { return table_.stored().entry.container == Container::kGguf; }
  bool ok() const { return table_.ok(); }
  TensorTable& table() const { return table_; }

  const Tensor* Find(Name tensor) const { return table_.Find(FullName(tensor)); }
  bool HasModule(Name module) const { return table_.Find(FullName(module) + ".weight") != nullptr; }

  Weight Matrix(Name module, int64_t rows, int64_t cols) const;

  // Reads `count` matrices that are stacked in one tensor.
  std::vector<Weight> Stack(Name tensor, int count, int64_t rows, int64_t cols) const;

  // Reads the taps of a convolution. They are used one by one, so the rows may have any length.
  Weight Table(Name tensor, int64_t rows, int64_t cols) const;
  Weight Vector(Name tensor, int64_t size) const;

  // Returns the values of a small vector, or nothing after an error. The tensor is not recorded in the export map.
  std::vector<float> ReadVector(Name tensor, int64_t size) const;

  // Accepts whatever tensors have this prefix, and uses none.
  void Ignore() const { table_.ClaimAllStartingWith(FullName({})); }
  void IgnoreModule(Name module) const { table_.ClaimIfPresent(FullName(module) + ".weight"); }

  // Records a tensor for writing the model as a GGUF, replacing any of the same name. Use it for a tensor that was not
  // read in that form.
  void Record(Name name, TensorConversion tensor) const;
  void RecordModule(Name module, TensorConversion tensor) const;

  // Does the same for matrices that a GGUF stacks in one tensor.
  void RecordStack(Name tensor, std::vector<Weight> matrices, bool transposed = false) const;

  // Records a matrix as if Matrix() had read it from `module`.
  void RecordMatrix(Name module, const Weight& weight) const {
    Recorded(module, ".weight", weight, {weight.rows, weight.cols});
  }

  // Leaves a module out when the model is written as a GGUF.
  void OmitModule(Name module) const;

 private:
  std::string FullName(Name name) const;
  Weight Recorded(Name tensor, std::string_view ending, const Weight& weight, std::vector<int64_t> shape) const;
  bool IsUsable(const std::string& name, int64_t rows, int64_t cols, int column_multiple) const;
  Weight Plain(const std::string& name, std::initializer_list<int64_t> shape) const;

  TensorTable& table_;
  ScaledMatrices& scaled_;
  std::string gguf_prefix_, safetensors_prefix_;
  ExportMap* export_map_;
};

// Returns `rows` rows of `weight`, starting at `first`.
Weight SliceRows(const Weight& weight, int first, int rows);

}  // namespace caravan::model
