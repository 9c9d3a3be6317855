#include "model/architectures/tensors.h"

#include <algorithm>

namespace caravan {

std::string Tensors::Spell(Name name) const { return prefix_ + std::string(name.In(table_.stored().entry.container)); }

Tensors Tensors::Within(Name prefix) const { return {table_, scaled_, Spell(prefix)}; }

Tensors Tensors::Within(Name prefix, int index) const {
  return {table_, scaled_, fmt::format("{}{}.", Spell(prefix), index)};
}

// Whether the kernels can work with a matrix of this shape.
bool Tensors::IsUsable(const std::string& name, int64_t rows, int64_t cols, int column_multiple) const {
  if (std::max(rows, cols) > Config::kMaxCount || cols % column_multiple != 0) {
    table_.Refuse(name, fmt::format("should have shape [{}, {}], but Caravan needs rows that are a multiple of {} "
                                    "long, and no dimension above {}",
                                    rows, cols, column_multiple, Config::kMaxCount));
  }
  return ok();
}

// The first of the matrices in a tensor that needs no other. `shape` ends with theirs.
Weight Tensors::Plain(const std::string& name, std::initializer_list<int64_t> shape) const {
  const Tensor* tensor = table_.Claim(name);
  if (tensor == nullptr) return {};
  const Format* format = FindFormat(tensor->type);
  if (format == nullptr) {
    table_.Refuse(*tensor, fmt::format("is {} with no scales that Caravan knows; use the model's BF16 or GGUF form",
                                       tensor->type));
    return {};
  }
  const int64_t rows = shape.size() > 1 ? shape.end()[-2] : 1, cols = shape.end()[-1];
  if (!table_.ExpectShape(*tensor, shape) || !IsUsable(name, rows, cols, format->block_values)) return {};
  return {.format = format,
          .rows = static_cast<int>(rows),
          .cols = static_cast<int>(cols),
          .values = {tensor->extent.file, tensor->extent.offset, rows * format->RowBytes(cols)}};
}

Weight Tensors::Matrix(Name module, int64_t rows, int64_t cols) const {
  const std::string name = Spell(module);
  if (!IsUsable(name, rows, cols, kColumnMultiple)) return {};
  const std::optional<Weight> scaled = scaled_.Claim(name, static_cast<int>(rows), static_cast<int>(cols));
  return scaled ? *scaled : Plain(name + ".weight", {rows, cols});
}

std::vector<Weight> Tensors::Stack(Name module, int count, int64_t rows, int64_t cols) const {
  const std::string name = Spell(module);
  Weight matrix = IsUsable(name, rows, cols, kColumnMultiple) ? Plain(name + ".weight", {count, rows, cols}) : Weight{};
  std::vector<Weight> matrices;
  for (int i = 0; i < count; ++i, matrix.values.offset += matrix.values.bytes) matrices.push_back(matrix);
  return matrices;
}

Weight Tensors::Table(Name tensor, int64_t rows, int64_t cols) const { return Plain(Spell(tensor), {rows, cols}); }

Weight Tensors::Vector(Name tensor, int64_t size) const { return Plain(Spell(tensor), {size}); }

std::vector<float> Tensors::ReadVector(Name tensor, int64_t size) const {
  const Weight weight = Vector(tensor, size);
  const std::string bytes = ok() ? table_.Read(*Find(tensor)) : "";
  if (!ok()) return {};
  std::vector<float> values(size);
  DecodeRow({weight.format, 1, weight.cols, reinterpret_cast<const std::byte*>(bytes.data())}, 0, values);
  return values;
}

Weight SliceRows(const Weight& weight, int first, int rows) {
  if (weight.format == nullptr) return {};
  const int64_t row_bytes = weight.format->RowBytes(weight.cols);
  Weight slice = weight;
  slice.rows = rows;
  slice.values.offset += first * row_bytes;
  slice.values.bytes = rows * row_bytes;
  if (weight.scales.bytes > 0) slice.scale_row += first;
  return slice;
}

}  // namespace caravan
