#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "base/files/file.h"
#include "base/status.h"

namespace caravan {

// A file whose reads leave no copy in the page cache. Thread-safe.
class UncachedFile {
 public:
  static constexpr int64_t kAlignment = 4096;

  // Uses O_DIRECT if `direct` is set and the file system allows it. Otherwise reads pass through the page cache, and
  // are dropped from it afterwards.
  static StatusOr<UncachedFile> Open(const std::filesystem::path& path, bool direct = true);

  UncachedFile() = default;

  bool is_open() const { return file_.descriptor() >= 0; }

  // `offset` and `out` must be multiples of kAlignment, and `out` must have room for `bytes` rounded up to kAlignment.
  Status ReadAt(int64_t offset, int64_t bytes, std::byte* out) const;

 private:
  File file_;
  bool direct_ = false;
};

}  // namespace caravan
