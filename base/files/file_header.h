#pragma once

#include <cstdint>
#include <string>

namespace caravan {

// The header of a weight file. It lets a machine open a checkpoint without having that file.
struct FileHeader {
  std::string name;  // relative to the checkpoint's folder
  int64_t size = 0;  // the size of the whole file
  std::string bytes;
  uint64_t sample_hash = 0;  // a hash of a few pages of the weights
};

}  // namespace caravan
