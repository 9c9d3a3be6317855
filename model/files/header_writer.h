// Makes the header of a file of weights. The tensors' bytes follow it at once, and their offsets count from there.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "model/files/header.h"

namespace caravan {

// Keys get the types that llama.cpp requires of them. A tensor's type is a format's name, or else its id in digits.
std::string GgufHeader(const Metadata::Values& keys, std::span<const Tensor> tensors);

// The keys of one file of a set that has these `keys` and `tensors` tensors in all.
Metadata::Values KeysOfPart(const Metadata::Values& keys, int part, int parts, int64_t tensors);

// Such as "-00001-of-00003". Empty for a set of one.
std::string PartSuffix(int part, int parts);

// `metadata` is the JSON text of __metadata__, or empty. Names need no escapes.
std::string SafetensorsHeader(std::span<const Tensor> tensors, std::string_view metadata);

}  // namespace caravan
