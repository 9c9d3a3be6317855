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

  // Reads the pages that hold these bytes and enters them in the page tables.
  Status Populate(int64_t offset, int64_t bytes) const;

  // Asks the kernel to copy those pages into huge ones, which last for as long as they are cached. What another program
  // wrote or read is often in small pages, and decoding from those is up to a quarter slower. False if it is no use
  // asking for more, because the kernel cannot do it or is short of memory.
  bool JoinPages(int64_t offset, int64_t bytes) const;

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
