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
  static constexpr int64_t kHugePageBytes = 2 << 20;

  static StatusOr<MappedFile> Open(const std::filesystem::path& path);

  MappedFile();  // maps nothing
  MappedFile(MappedFile&&) noexcept;
  MappedFile& operator=(MappedFile&&) noexcept;
  ~MappedFile();

  const std::byte* data() const;
  int64_t size() const;

  // Reads the pages that hold these bytes from disk, and maps them so that touching them causes no fault.
  Status Populate(int64_t offset, int64_t bytes) const;

  // Asks the kernel to collapse the pages of this range into huge pages, which last while they stay in the page cache.
  // A file that another program wrote or read is often cached in small pages, and decoding from those is up to a
  // quarter slower. Returns false if further calls are pointless, because the kernel lacks the feature or is short of
  // memory.
  bool JoinPages(int64_t offset, int64_t bytes) const;

  // Starts reading this range in the background.
  void Prefetch(int64_t offset, int64_t bytes) const;

  // Unlocks and drops the pages that lie wholly within these bytes, from the page cache too unless another process maps
  // them.
  void Release(int64_t offset, int64_t bytes) const;

 private:
  struct Mapping;
  std::unique_ptr<Mapping> mapping_;
};

}  // namespace caravan
