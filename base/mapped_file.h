#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "base/status.h"

namespace caravan {

// A whole file, mapped read-only. Thread-safe.
//
// Touching a page that can no longer be read, because the file shrank or its disk failed, ends the process with a
// message that names the file.
class MappedFile {
 public:
  static StatusOr<MappedFile> Open(const std::filesystem::path& path);

  MappedFile();  // maps nothing
  MappedFile(MappedFile&&) noexcept;
  MappedFile& operator=(MappedFile&&) noexcept;
  ~MappedFile();

  const std::byte* data() const;
  int64_t size() const;

  // Reads the pages that hold these bytes and enters them in the page tables.
  Status Populate(int64_t offset, int64_t bytes) const;

  // Starts reading them, and does not wait.
  void Prefetch(int64_t offset, int64_t bytes) const;

  // Unlocks and drops the pages that lie wholly within these bytes, from the page cache too unless another process maps
  // them.
  void Release(int64_t offset, int64_t bytes) const;

 private:
  struct Mapping;
  std::unique_ptr<Mapping> mapping_;
};

}  // namespace caravan
