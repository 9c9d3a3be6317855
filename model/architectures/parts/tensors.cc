#include "model/architectures/parts/tensors.h"

#include <algorithm>

#include "model/slice.h"

namespace caravan::model {

std::string Tensors::FullName(Name name) const {
  const Container container = table_.stored().entry.container;
  return std::string(Name{gguf_prefix_, safetensors_prefix_}.In(container)).append(name.In(container));
}

Tensors Tensors::Within(Name prefix) const {
  Tensors inner = *this;
  inner.gguf_prefix_ += prefix.gguf;
  inner.safetensors_prefix_ += prefix.safetensors;
  return inner;
}

Tensors Tensors::Within(Name prefix, int index) const {
  const std::string number = fmt::format("{}.", index);
  return Within(prefix).Within({number, number});
}

void Tensors::Record(Name name, TensorConversion tensor) const {
  if (export_map_ == nullptr || name.gguf.empty()) return;
  tensor.name = gguf_prefix_ + std::string(name.gguf);
  std::erase_if(export_map_->gguf_tensors, [&](const TensorConversion& other) { return other.name == tensor.name; });
  export_map_->gguf_tensors.push_back(std::move(tensor));
}

void Tensors::RecordModule(Name module, TensorConversion tensor) const {
  if (!module.gguf.empty()) Record({std::string(module.gguf) + ".weight"}, std::move(tensor));
}

void Tensors::OmitModule(Name module) const {
  const std::string name = fmt::format("{}{}.weight", gguf_prefix_, module.gguf);
  if (export_map_ != nullptr)
    std::erase_if(export_map_->gguf_tensors, [&](const auto& other) { return other.name == name; });
}

void Tensors::RecordStack(Name tensor, std::vector<Weight> matrices, bool transposed) const {
  std::vector<int64_t> shape{std::ssize(matrices), matrices.front().rows, matrices.front().cols};
  if (transposed) std::swap(shape[1], shape[2]);
  Record(tensor, {.shape = std::move(shape),
                  .parts = std::move(matrices),
                  .change = transposed ? TensorConversion::Change::kTransposed : TensorConversion::Change::kNone});
}

Weight Tensors::Recorded(Name tensor, std::string_view ending, const Weight& weight, std::vector<int64_t> shape) const {
  if (export_map_ == nullptr || !ok()) return weight;
  if (!IsGguf()) {
    const std::string name = FullName(tensor).append(ending);
    const Tensor* stored = table_.Find(name);
    export_map_->safetensors_tensors.push_back(
        {name, stored != nullptr && weight.scales.bytes == 0 ? stored->shape : shape, {weight}});
  }
  if (!tensor.gguf.empty()) {
    Record({std::string(tensor.gguf).append(ending)}, {.shape = std::move(shape), .parts = {weight}});
  }
  return weight;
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

// Claims a tensor that has no separate scales, and returns its first matrix. `shape` ends with the matrices' shape.
Weight Tensors::Plain(const std::string& name, std::initializer_list<int64_t> shape) const {
  const Tensor* tensor = table_.Claim(name);
  if (tensor == nullptr) return {};
  const kernels::Format* format = kernels::FindFormat(tensor->type);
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
  const std::string name = FullName(module);
  if (!IsUsable(name, rows, cols, kernels::kColumnMultiple)) return {};
  const std::optional<Weight> scaled = scaled_.Claim(name, static_cast<int>(rows), static_cast<int>(cols));
  return Recorded(module, ".weight", scaled ? *scaled : Plain(name + ".weight", {rows, cols}), {rows, cols});
}

std::vector<Weight> Tensors::Stack(Name tensor, int count, int64_t rows, int64_t cols) const {
  const std::string name = FullName(tensor);
  Weight matrix = IsUsable(name, rows, cols, kernels::kColumnMultiple) ? Plain(name, {count, rows, cols}) : Weight{};
  std::vector<Weight> matrices;
  for (int i = 0; i < count; ++i, matrix.values.offset += matrix.values.bytes) matrices.push_back(matrix);
  if (export_map_ != nullptr) RecordStack(tensor, matrices);
  return matrices;
}

Weight Tensors::Table(Name tensor, int64_t rows, int64_t cols) const {
  return Recorded(tensor, "", Plain(FullName(tensor), {rows, cols}), {rows, 1, cols});
}

Weight Tensors::Vector(Name tensor, int64_t size) const {
  return Recorded(tensor, "", Plain(FullName(tensor), {size}), {size});
}

std::vector<float> Tensors::ReadVector(Name tensor, int64_t size) const {
  const Weight weight = Plain(FullName(tensor), {size});
  const std::string bytes = ok() ? table_.Read(*Find(tensor)) : "";
  if (!ok()) return {};
  std::vector<float> values(size);
  kernels::DecodeRow({weight.format, 1, weight.cols, reinterpret_cast<const std::byte*>(bytes.data())}, 0, values);
  return values;
}

Weight SliceRows(const Weight& weight, int first, int rows) {
  if (weight.format == nullptr) return {};
  Weight slice = RowsOf(weight, {first, rows});
  slice.first_row = 0;  // to the model, it is a whole matrix
  return slice;
}

}  // namespace caravan::model
