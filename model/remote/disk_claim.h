#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

#include "base/files/file.h"

namespace caravan {

// Tells the other processes that download into a folder how much this one has yet to write, so that a node's workers
// do not each count on the same free space. It ends with its process. Thread-safe.
class DiskClaim {
 public:
  // Fails unless the disk has room for this claim and the others. Claims of one `name` are for the same bytes.
  Status Make(const std::filesystem::path& folder, const std::string& name, int64_t bytes);

  Status Reduce(int64_t bytes);

 private:
  std::mutex mutex_;
  File file_;
  int64_t bytes_ = 0;
};

}  // namespace caravan
