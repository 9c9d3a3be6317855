#pragma once

#include <cstdint>
#include <string>

namespace caravan {

// What stands in for a file of weights on a machine that does not have it.
struct FileHeader {
  std::string name;  // within the checkpoint's folder
  int64_t size = 0;  // of the whole file
  std::string bytes;
  uint64_t sample_hash = 0;  // of a few pages of its weights
};

}  // namespace caravan
