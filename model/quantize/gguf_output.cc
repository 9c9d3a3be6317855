#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/size.h"
#include "model/files/gguf.h"
#include "model/files/header_writer.h"
#include "model/quantize/output.h"

namespace caravan::model::quantizer {
namespace {

constexpr int kQuantizationVersion = 2;

// Returns llama.cpp's general.file_type for the format that has the most values.
std::optional<int> FileTypeOf(const Source& source, const Formats& formats) {
  static const std::map<std::string_view, int> kLabels{{"F32", 0},     {"F16", 1},     {"Q4_0", 2},  {"Q4_1", 3},
                                                       {"Q8_0", 7},    {"Q5_0", 8},    {"Q5_1", 9},  {"Q2_K", 10},
                                                       {"Q3_K", 12},   {"Q4_K", 15},   {"Q5_K", 17}, {"Q6_K", 18},
                                                       {"IQ4_NL", 25}, {"IQ4_XS", 30}, {"BF16", 32}, {"MXFP4", 38}};
  std::map<std::string_view, int64_t> values;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    values[formats[tensor]->name] += Stack(source.tensors()[tensor]).Values();
  }
  const auto label = kLabels.find(std::ranges::max_element(values, {}, &decltype(values)::value_type::second)->first);
  return label == kLabels.end() ? std::nullopt : std::optional(label->second);
}

Metadata::Values KeysOf(const Source& source, const Formats& formats, const Metadata::Values& text) {
  Metadata::Values keys = source.export_map().keys;
  std::erase_if(keys, [](const auto& item) {
    const std::string& key = item.first;
    return key.starts_with("split.") || key.starts_with("quantize.") || key == "general.alignment" ||
           key == "general.file_type" || key == "general.quantized_by";
  });
  keys.insert(text.begin(), text.end());
  keys["general.quantization_version"] = kQuantizationVersion;
  if (const std::optional<int> label = FileTypeOf(source, formats)) keys["general.file_type"] = *label;
  return keys;
}

int64_t RoomOf(const Tensor& tensor) { return RoundUp(tensor.extent.bytes, kGgufAlignment); }

// Returns the tensors of each file. The first file has the keys, and may have no room for any tensor.
StatusOr<std::vector<std::vector<Tensor>>> Split(const std::vector<Tensor>& tensors, const Metadata::Values& keys,
                                                 int64_t split_bytes) {
  if (split_bytes == 0) return std::vector<std::vector<Tensor>>{tensors};
  const auto keys_bytes = [&](int part) { return std::ssize(GgufHeader(KeysOfPart(keys, part, 2, 0), {})); };
  const auto too_small = [&](std::string_view what, int64_t bytes) {
    return Invalid("{} alone needs a file of {}, which is more than --split-size", what, FormatBytes(bytes));
  };
  std::vector<std::vector<Tensor>> parts(1);
  int64_t used = keys_bytes(0);
  if (used > split_bytes) return too_small("the tokenizer", used);
  for (const Tensor& tensor : tensors) {
    const int64_t needed = RoomOf(tensor) + std::ssize(GgufHeader({}, {&tensor, 1}));
    if (used + needed > split_bytes) parts.emplace_back(), used = keys_bytes(1);
    used += needed;
    if (used > split_bytes) return too_small(tensor.name, used);
    parts.back().push_back(tensor);
  }
  return parts;
}

}  // namespace

StatusOr<Output> LayOutGguf(const Source& source, const Formats& formats, const Metadata::Values& text,
                            const std::filesystem::path& path, int64_t split_bytes) {
  std::vector<Tensor> tensors;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const TensorConversion& conversion = source.tensors()[tensor];
    tensors.push_back({conversion.name,
                       std::string(formats[tensor]->name),
                       conversion.shape,
                       {0, 0, Stack(conversion).Bytes(*formats[tensor])}});
  }
  const Metadata::Values keys = KeysOf(source, formats, text);
  ASSIGN_OR_RETURN(std::vector<std::vector<Tensor>> parts, Split(tensors, keys, split_bytes));

  Output output{.folder = path.parent_path()};
  const auto count = static_cast<int>(parts.size());
  for (int part = 0; part < count; ++part) {
    int64_t data_bytes = 0;
    for (Tensor& tensor : parts[part]) tensor.extent.offset = std::exchange(data_bytes, data_bytes + RoomOf(tensor));
    std::string head = GgufHeader(KeysOfPart(keys, part, count, source.count()), parts[part]);
    const int64_t start = std::ssize(head);
    output.files.push_back(
        {path.stem().string() + PartSuffix(part, count) + ".gguf", start + data_bytes, std::move(head)});
    for (const Tensor& tensor : parts[part]) {
      const auto index = static_cast<int>(output.tensors.size());
      output.tensors.push_back(
          {&source.tensors()[index], index, formats[index], {part, start + tensor.extent.offset, tensor.extent.bytes}});
    }
  }
  return output;
}

}  // namespace caravan::model::quantizer
