// What the fuzz targets of the two containers share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint.h"
#include "model/files/header.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {

// The fewest layers and experts with which each architecture and way of storing it has all its parts.
std::vector<TinyModel> SeedModels();

// The headers of the tensors, when each starts at a multiple of `alignment`.
std::vector<model::Tensor> Placed(const std::vector<TensorData>& tensors, int alignment);

// Reads the header of a file that has only these bytes, and checks what it says.
void CheckHeader(model::Container container, std::string_view file);

// Opens a folder of these files, by name, and checks the model. Zeros make each file of weights a gigabyte long.
std::optional<model::Checkpoint> OpenAndCheck(std::map<std::string, std::string> files);

}  // namespace caravan::test
