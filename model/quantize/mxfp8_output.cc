#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/files/file.h"
#include "model/files/header_writer.h"
#include "model/files/layout.h"
#include "model/quantize/output.h"

namespace caravan::model::quantizer {
namespace {

constexpr std::string_view kMarker = R"({"format": "mxfp8"})";
constexpr int kBlock = 32, kTileRows = 128, kTileScales = 4;

// Returns the text of config.json without the source's quantization_config.
StatusOr<std::string> PlainConfig(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(folder / kConfigFile, kMaxHeaderBytes));
  auto config = nlohmann::ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) return text;
  size_t erased = config.erase("quantization_config");
  if (config.contains("text_config") && config["text_config"].is_object()) {
    erased += config["text_config"].erase("quantization_config");
  }
  return erased == 0 ? text : config.dump(2) + "\n";
}

Status AddSmallFiles(const std::filesystem::path& folder, Output& output) {
  const auto add = [&](const std::string& name, std::string text) {
    const int64_t size = std::ssize(text);
    output.files.push_back({name, size, std::move(text)});
  };
  ASSIGN_OR_RETURN(std::string config, PlainConfig(folder));
  add(kConfigFile, std::move(config));
  for (const auto names : {std::span<const char* const>(kVocabularyFiles), {kTokenizerSettingsFiles}}) {
    for (const char* name : names) {
      StatusOr<std::string> text = ReadWholeFile(folder / name, kMaxHeaderBytes);
      if (absl::IsNotFound(text.status())) continue;
      RETURN_IF_ERROR(text.status());
      add(name, *std::move(text));
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Output> LayOutMxfp8(const Source& source, const std::filesystem::path& path) {
  const TokenizerSource& beside = source.checkpoint().tokenizer_source();
  if (beside.gguf != nullptr) {
    return Invalid("{} is a GGUF, and --type mxfp8 needs the model's safetensors form, with its config.json",
                   beside.path.string());
  }
  const bool named = path.extension() == ".safetensors";
  Output output{.folder = named ? path.parent_path() : path};
  OutputFile file{.name = named ? path.filename() : "model.safetensors"};

  std::vector<Tensor> tensors;
  const auto add = [&](std::string name, std::string_view type, std::vector<int64_t> shape, int64_t bytes) {
    tensors.push_back({std::move(name), std::string(type), std::move(shape), {0, file.size, bytes}});
    file.size += bytes;
    return tensors.back().extent;
  };
  std::vector<std::string> modules;
  for (const TensorConversion& conversion : source.export_map().safetensors_tensors) {
    const Weight& weight = conversion.parts.front();
    const WeightRole role = source.role(source.TensorOf(weight));
    if (role == WeightRole::kVector || role == WeightRole::kRouter) {
      const kernels::Format* format = weight.format->block_values == 1 ? weight.format : kernels::FindFormat("F32");
      output.tensors.push_back(
          {&conversion, -1, format,
           add(conversion.name, format->name, conversion.shape, Stack(conversion).Bytes(*format))});
      continue;
    }
    const int64_t rows = RoundUp(weight.rows, kBlock);
    const int64_t scale_rows = RoundUp(weight.rows, kTileRows), scale_cols = RoundUp(weight.cols / kBlock, kTileScales);
    output.tensors.push_back(
        {&conversion, -1, kernels::FindFormat("MXFP8_TILED"),
         add(conversion.name, "F8_E4M3", {rows, weight.cols}, rows * weight.cols),
         add(conversion.name + "_scale", "U8", {scale_rows, scale_cols}, scale_rows * scale_cols)});
    modules.push_back(conversion.name.substr(0, conversion.name.rfind('.')));
  }
  // The markers come last, since their odd length would leave other tensors unaligned.
  for (const std::string& module : modules) {
    add(module + ".comfy_quant", "U8", {std::ssize(kMarker)}, std::ssize(kMarker));
    file.tail += kMarker;
  }

  file.head = SafetensorsHeader(tensors, R"({"format":"pt"})");
  file.size += std::ssize(file.head);
  for (OutputTensor& tensor : output.tensors) {
    tensor.values.offset += std::ssize(file.head);
    tensor.scales.offset += std::ssize(file.head);
  }
  output.files.push_back(std::move(file));
  RETURN_IF_ERROR(AddSmallFiles(beside.path, output));
  return output;
}

}  // namespace caravan::model::quantizer
