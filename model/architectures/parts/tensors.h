// Turns tensors into Weights, by names that cover both containers, checking each against the shape that it should have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/architectures/parts/config.h"
#include "model/architectures/parts/scaled_matrix.h"
#include "model/architectures/parts/tensor_table.h"
#include "model/architectures/transcript.h"

namespace caravan::model {

// The tensors whose names start with one prefix. After a problem the Weights are empty, as with Config.
// A module's name lacks the ".weight" of its tensor.
class Tensors {
 public:
  // Each tensor that is read is also noted in `transcript`, unless that is null.
  Tensors(TensorTable& table, ScaledMatrices& scaled, Name prefix, Transcript* transcript)
      : table_(table),
        scaled_(scaled),
        gguf_prefix_(prefix.gguf),
        safetensors_prefix_(prefix.safetensors),
        transcript_(transcript) {}

  Tensors Within(Name prefix) const;
  Tensors Within(Name prefix, int index) const;  // goes on with the index and a dot

  bool IsGguf() const { return table_.stored().entry.container == Container::kGguf; }
  bool ok() const { return table_.ok(); }
  TensorTable& table() const { return table_; }

  const Tensor* Find(Name tensor) const { return table_.Find(Spell(tensor)); }
  bool HasModule(Name module) const { return table_.Find(Spell(module) + ".weight") != nullptr; }

  Weight Matrix(Name module, int64_t rows, int64_t cols) const;

  // `count` matrices in one tensor.
  std::vector<Weight> Stack(Name tensor, int count, int64_t rows, int64_t cols) const;

  // The taps of a convolution, which are used one by one, so rows may have any length.
  Weight Table(Name tensor, int64_t rows, int64_t cols) const;
  Weight Vector(Name tensor, int64_t size) const;

  // The values of a small vector, which is not noted. Empty after a problem.
  std::vector<float> ReadVector(Name tensor, int64_t size) const;

  // Accepts whatever tensors have this prefix, and uses none.
  void Ignore() const { table_.ClaimAllStartingWith(Spell({})); }
  void IgnoreModule(Name module) const { table_.ClaimIfPresent(Spell(module) + ".weight"); }

  // Gives the model's GGUF form a tensor that was not read as such, in place of any of that name.
  void Note(Name name, Recipe tensor) const;
  void NoteModule(Name module, Recipe tensor) const;

  // The same for matrices that a GGUF holds in one tensor.
  void NoteStack(Name tensor, std::vector<Weight> matrices, bool transposed = false) const;

  // Records a matrix as if Matrix() had read it from `module`.
  void NoteMatrix(Name module, const Weight& weight) const {
    Noted(module, ".weight", weight, {weight.rows, weight.cols});
  }

  // Takes a module out of the GGUF form.
  void OmitModule(Name module) const;

 private:
  std::string Spell(Name name) const;
  Weight Noted(Name tensor, std::string_view ending, const Weight& weight, std::vector<int64_t> shape) const;
  bool IsUsable(const std::string& name, int64_t rows, int64_t cols, int column_multiple) const;
  Weight Plain(const std::string& name, std::initializer_list<int64_t> shape) const;

  TensorTable& table_;
  ScaledMatrices& scaled_;
  std::string gguf_prefix_, safetensors_prefix_;
  Transcript* transcript_;
};

// `rows` rows of `weight`, from `first`.
Weight SliceRows(const Weight& weight, int first, int rows);

}  // namespace caravan::model
