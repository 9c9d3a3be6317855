// Open files, and whole-file reads and writes. Errors name the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

// An open file. Child processes do not inherit its descriptor. Reads are thread-safe.
class File {
 public:
  // Fails with kNotFound if the file does not exist. Refuses anything but a regular file, and never blocks on a pipe.
  static StatusOr<File> OpenToRead(const std::filesystem::path& path);
  static StatusOr<File> OpenToAppend(const std::filesystem::path& path);  // creates the file if it is missing
  static StatusOr<File> OpenToWrite(const std::filesystem::path& path);   // also creates it; for WriteAt and ReadAt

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
  Status PublishAs(const std::filesystem::path& path) const;  // syncs the file, then renames it

  // Takes an exclusive advisory lock, which lasts until the file is closed. Returns false if another File has the lock.
  StatusOr<bool> TryLock() const;
  Status Lock() const;  // blocks until the lock is free

  // Locks a range of bytes in a file that is open for writing. Two File objects exclude each other even within one
  // process.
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

// Replaces the file atomically, so readers see the old contents or the new. Creates missing parent folders.
Status ReplaceFile(const std::filesystem::path& path, std::string_view contents);

Status CreateFolders(const std::filesystem::path& path);

}  // namespace caravan
