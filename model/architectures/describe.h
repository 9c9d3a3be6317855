// Builds a Model from a checkpoint's settings and tensors. To add an architecture, see architectures.inc.
#pragma once

#include "model/files/stored_checkpoint.h"
#include "model/model.h"

namespace caravan::model {

class Config;
class Tensors;

struct ExportMap;

// Also fills `export_map`, unless it is null.
StatusOr<Model> DescribeModel(const StoredCheckpoint& stored, ExportMap* export_map = nullptr);

#define CARAVAN_ARCHITECTURE(describe, gguf, safetensors) Model describe(const Config& config, const Tensors& tensors);
#include "model/architectures/architectures.inc"
#undef CARAVAN_ARCHITECTURE

}  // namespace caravan::model
