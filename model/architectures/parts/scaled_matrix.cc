#include "model/architectures/parts/scaled_matrix.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace caravan::model {
namespace {

constexpr int kGroup = 32;  // values that share a scale, in all but block FP8
constexpr int kFp8Block = 128;
constexpr int kTileRows = 128;
constexpr int kTileCols = 4;

// Caravan's own config.json key, for a checkpoint that does not state the order of its scales.
constexpr std::string_view kOrderKey = "mxfp8_scale_order";

bool HoldsExponents(const Tensor& scales) { return scales.type == "U8" || scales.type == "F8_E8M0"; }

std::string_view TextOf(const Metadata& metadata, std::string_view key) { return metadata.String(key).value_or(""); }

Metadata ParseOrEmpty(std::string_view json) { return Metadata::FromJson(json).value_or(Metadata()); }

// Returns whether MXFP8 is declared as compressed-tensors or ModelOpt do it, for the whole model or a group of modules.
bool DeclaresMxfp8(const Metadata& metadata) {
  return std::ranges::any_of(metadata.values(), [&](const auto& item) {
    const std::string_view key = item.first, text = TextOf(metadata, key);
    return (key.ends_with(".format") && text == "mxfp8-quantized") || (key.ends_with(".quant_algo") && text == "MXFP8");
  });
}

}  // namespace

ScaledMatrices::ScaledMatrices(TensorTable& table)
    : table_(table), comfy_layers_(ParseOrEmpty(TextOf(table.stored().annotations, "_quantization_metadata"))) {
  const StoredCheckpoint& stored = table.stored();
  const std::string_view order = TextOf(*stored.config, kOrderKey);
  if (order == "linear" || DeclaresMxfp8(*stored.config) || DeclaresMxfp8(stored.annotations)) {
    configured_order_ = ScaleOrder::kLinear;
  } else if (order == "tiled") {
    configured_order_ = ScaleOrder::kTiled;
  }
}

std::optional<Weight> ScaledMatrices::Claim(const std::string& module, int rows, int cols) {
  if (const Tensor* packed = table_.Find(module + ".weight_packed")) return ClaimPacked(module, *packed, rows, cols);
  // The names of values and scales.
  for (const auto& [values_name, scales_name] : {std::pair(".weight", ".weight_scale_inv"),
                                                 {".weight", ".weight_scale"},
                                                 {"._weight_qdata", "._weight_scale"}}) {
    const Tensor* values = table_.Find(module + values_name);
    const Tensor* scales = table_.Find(module + scales_name);
    if (values == nullptr || scales == nullptr) continue;
    if (values->type != "F8_E4M3") return RefusePair(*values, *scales);
    return scales->name.ends_with("_inv") ? ClaimBlockFp8(*values, *scales, rows, cols)
                                          : ClaimMxfp8(module, *values, *scales, rows, cols);
  }
  const Tensor* foreign = table_.Find(module + ".qweight");
  if (foreign == nullptr) return std::nullopt;
  table_.Refuse(*foreign,
                "is quantized by AWQ or GPTQ, which Caravan does not support; use the model's BF16 or GGUF form");
  return Weight{};
}

Weight ScaledMatrices::ClaimPacked(const std::string& module, const Tensor& values, int rows, int cols) {
  const Tensor* scales = table_.Claim(module + ".weight_scale");
  if (scales == nullptr) return {};
  const bool int4 = values.type == "I32" && scales->type == "BF16";
  if (!int4 && !(values.type == "U8" && HoldsExponents(*scales))) return RefusePair(values, *scales);
  if (int4) table_.ClaimIfPresent(module + ".weight_shape");
  table_.ExpectShape(values, {rows, cols / (int4 ? 8 : 2)});
  table_.ExpectShape(*scales, {rows, cols / kGroup});
  return Pair(int4 ? "INT4_PACKED" : "MXFP4_PACKED", values, *scales, rows, cols);
}

Weight ScaledMatrices::ClaimBlockFp8(const Tensor& values, const Tensor& scales, int rows, int cols) {
  if (scales.type != "F32") return RefusePair(values, scales);
  table_.ExpectShape(values, {rows, cols});
  table_.ExpectShape(scales, {CeilDiv(rows, kFp8Block), CeilDiv(cols, kFp8Block)});
  return Pair("FP8_BLOCK", values, scales, rows, cols);
}

Weight ScaledMatrices::ClaimMxfp8(const std::string& module, const Tensor& values, const Tensor& scales, int rows,
                                  int cols) {
  if (!HoldsExponents(scales)) return RefusePair(values, scales);
  // Comfy pads the rows.
  const int padded_rows = RoundUp(rows, kGroup);
  table_.ExpectShape(values, {values.extent.bytes == int64_t{padded_rows} * cols ? padded_rows : rows, cols});

  const int64_t tiled_rows = RoundUp(rows, kTileRows), tiled_cols = RoundUp(cols / kGroup, kTileCols);
  const bool tiled_size = scales.extent.bytes == tiled_rows * tiled_cols;
  std::optional<ScaleOrder> order = DeclaredOrder(module, values);
  if (!order && tiled_size && scales.extent.bytes > int64_t{rows} * (cols / kGroup)) order = ScaleOrder::kTiled;
  if (!order) {
    table_.Refuse(scales,
                  fmt::format(R"(may be in tiled or in linear order, and nothing in the checkpoint says which; )"
                              R"(add "{}": "tiled" or "linear" to config.json)",
                              kOrderKey));
  } else if (order == ScaleOrder::kLinear) {
    table_.ExpectShape(scales, {rows, cols / kGroup});
  } else if (!tiled_size) {  // programs that write tiled scales give them different shapes, so only the size must match
    table_.ExpectShape(scales, {tiled_rows, tiled_cols});
  }
  return Pair(order == ScaleOrder::kTiled ? "MXFP8_TILED" : "MXFP8", values, scales, rows, cols);
}

std::optional<ScaledMatrices::ScaleOrder> ScaledMatrices::DeclaredOrder(const std::string& module,
                                                                        const Tensor& values) {
  std::string comfy_format(TextOf(comfy_layers_, "layers." + module + ".format"));
  if (const Tensor* marker = table_.Find(module + ".comfy_quant")) {
    table_.Claim(marker->name);
    comfy_format =
        table_.IsOnDisk(*marker) ? ParseOrEmpty(table_.Read(*marker)).String("format").value_or("unreadable") : "mxfp8";
  }
  if (!comfy_format.empty()) {
    if (comfy_format != "mxfp8") {
      table_.Refuse(values, fmt::format("is marked as Comfy format '{}', and only 'mxfp8' is supported",
                                        Printable(comfy_format)));
    }
    return ScaleOrder::kTiled;
  }
  const Metadata torchao = ParseOrEmpty(TextOf(table_.stored().annotations, module + ".weight"));
  if (const StatusOr<bool> tiled = torchao.Bool("_data.is_swizzled_scales"); tiled.ok()) {
    return *tiled ? ScaleOrder::kTiled : ScaleOrder::kLinear;
  }
  return configured_order_;
}

Weight ScaledMatrices::Pair(std::string_view format, const Tensor& values, const Tensor& scales, int rows, int cols) {
  Weight weight{.format = kernels::FindFormat(format),
                .rows = rows,
                .cols = cols,
                .values = values.extent,
                .scales = scales.extent};
  table_.Claim(values.name);
  table_.Claim(scales.name);
  weight.values.bytes = rows * weight.format->RowBytes(cols);
  return weight;
}

Weight ScaledMatrices::RefusePair(const Tensor& values, const Tensor& scales) {
  table_.Refuse(values,
                fmt::format("is {} with {} scales of shape {}, a quantization that Caravan does not support; use "
                            "the model's BF16 or GGUF form",
                            values.type, scales.type, FormatShape(scales.shape)));
  return {};
}

}  // namespace caravan::model
