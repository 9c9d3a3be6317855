// Gives a checkpoint's tensors their meaning. A new architecture is one function here and one line in describe.cc.
#pragma once

#include "model/files/stored_checkpoint.h"
#include "model/model.h"

namespace caravan {

class Config;
class Tensors;

struct Transcript;

// Also fills `transcript`, unless it is null.
StatusOr<Model> DescribeModel(const StoredCheckpoint& stored, Transcript* transcript = nullptr);

Model DescribeDeepseek(const Config& config, const Tensors& tensors);
Model DescribeKimiK3(const Config& config, const Tensors& tensors);
Model DescribeLlama(const Config& config, const Tensors& tensors);
Model DescribeK2Horizon(const Config& config, const Tensors& tensors);
Model DescribeQwen2(const Config& config, const Tensors& tensors);

}  // namespace caravan
