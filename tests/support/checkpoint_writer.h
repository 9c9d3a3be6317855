// Writes checkpoint files for tests, valid or not. Link caravan_tiny_model.
#pragma once

#include <cstdint>
#include <filesystem>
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
  Metadata::Values keys;
  std::vector<TensorData> tensors;
};

TensorData& FindTensor(std::vector<TensorData>& tensors, std::string_view name);

// Writes `stem`.gguf, or `stem`-00001-of-0000N.gguf and its siblings. Returns the first file's path.
std::filesystem::path WriteGguf(const std::filesystem::path& stem, const GgufContents& contents, int parts = 1,
                                int64_t hole_bytes = 0);

// `metadata` is the JSON text of the header's __metadata__, if any.
void WriteSafetensors(const std::filesystem::path& path, const std::vector<TensorData>& tensors,
                      std::string_view metadata = {});

}  // namespace caravan::test
