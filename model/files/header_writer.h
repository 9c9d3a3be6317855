// Builds the header of a weight file. The tensor data follows it directly, and tensor offsets count from there.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "model/files/header.h"

namespace caravan::model {

// Each key gets the type that llama.cpp requires for it. A tensor's type is a format's name, or a ggml type id in
// digits.
std::string GgufHeader(const Metadata::Values& keys, std::span<const Tensor> tensors);

// Returns the keys for one file of a split GGUF, which has these `keys` and a total of `tensors` tensors.
Metadata::Values KeysOfPart(const Metadata::Values& keys, int part, int parts, int64_t tensors);

// Returns a suffix such as "-00001-of-00003", or an empty one if the GGUF is not split.
std::string PartSuffix(int part, int parts);

// `metadata` is the JSON text of __metadata__, or empty. Tensor names must need no JSON escapes.
std::string SafetensorsHeader(std::span<const Tensor> tensors, std::string_view metadata);

}  // namespace caravan::model
