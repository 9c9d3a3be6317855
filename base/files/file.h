// Open files, and whole-file reads and writes. Errors name the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

// Owns a descriptor, which child processes do not inherit. Reads are thread-safe.
class File {
 public:
  // kNotFound if it does not exist. Refuses what is not a regular file, without waiting on a pipe.
  static StatusOr<File> OpenToRead(const std::filesystem::path& path);
  static StatusOr<File> OpenToAppend(const std::filesystem::path& path);  // creates it if need be
  static StatusOr<File> OpenToWrite(const std::filesystem::path& path);   // likewise, for WriteAt and ReadAt

  File() = default;
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::filesystem::path& path() const { return path_; }

  StatusOr<int64_t> Size() const;
  Status ReadAt(int64_t offset, std::span<char> out) const;      // fills `out` or fails
  Status WriteAt(int64_t offset, std::string_view bytes) const;  // thread-safe
  Status Append(std::string_view bytes) const;
  Status Truncate(int64_t size) const;
  Status Sync() const;
  Status PublishAs(const std::filesystem::path& path) const;  // syncs it, then renames it

  // Takes an exclusive advisory lock until the file is closed, or returns false if someone else holds it.
  StatusOr<bool> TryLock() const;
  Status Lock() const;  // waits for it instead

  // The same for some bytes of a file that is open for writing. Each File counts as someone else, in one process too.
  StatusOr<bool> TryLockRange(int64_t offset, int64_t bytes) const;
  bool IsRangeLocked(int64_t offset, int64_t bytes) const;

 private:
  static StatusOr<File> Open(const std::filesystem::path& path, int flags);
  Status Failure(std::string_view action) const;

  int descriptor_ = -1;
  std::filesystem::path path_;
};

// Refuses a file longer than `max_bytes`.
StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path, int64_t max_bytes);

// Readers see the old contents or the new, never a part. Creates the folders above it.
Status ReplaceFile(const std::filesystem::path& path, std::string_view contents);

Status CreateFolders(const std::filesystem::path& path);

}  // namespace caravan
