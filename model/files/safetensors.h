// The safetensors container, and the index of a sharded checkpoint.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/files/header.h"

namespace caravan::model {

StatusOr<Header> ReadSafetensorsHeader(const ByteSource& source);

// Returns the sorted names of the shards that hold the text model. `index` is the text of model.safetensors.index.json.
StatusOr<std::vector<std::string>> ReadShardNames(std::string_view index);

// Whether a tensor belongs to an image encoder, which is never loaded.
bool IsVisionTensor(std::string_view name);

}  // namespace caravan::model
