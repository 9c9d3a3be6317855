// Writes checkpoint files for tests, valid or not. Link caravan_tiny_model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/metadata.h"

namespace caravan::test {

struct TensorData {
  std::string name;
  std::string type;            // a format's name, a safetensors dtype, or a GGUF type id in digits
  std::vector<int64_t> shape;  // row-major
  std::string bytes;
};

struct GgufContents {
  model::Metadata::Values keys;
  std::vector<TensorData> tensors;
};

struct SafetensorsContents {
  std::map<std::string, std::string> config;  // the JSON text of each value
  std::vector<TensorData> tensors;
  std::string metadata;  // the JSON text of __metadata__, if any
};

TensorData& FindTensor(std::vector<TensorData>& tensors, std::string_view name);

// Writes `stem`.gguf, or `stem`-00001-of-0000N.gguf and its siblings. Returns the first file's path.
std::filesystem::path WriteGguf(const std::filesystem::path& stem, const GgufContents& contents, int parts = 1,
                                int64_t hole_bytes = 0);

// Writes config.json and model.safetensors, or an index and model-00001-of-0000N.safetensors and its siblings.
// Returns `folder`.
std::filesystem::path WriteSafetensors(const std::filesystem::path& folder, const SafetensorsContents& contents,
                                       int parts = 1);

}  // namespace caravan::test
