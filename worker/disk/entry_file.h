// The prompt cache's format on disk: a private folder for each worker configuration, and a file for each page or state.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files/file.h"
#include "base/log.h"
#include "base/status.h"
#include "proto/step.h"

namespace caravan::worker {

// Disk trouble is logged as an error, because nothing else reports it and a worker that `caravan up` started logs only
// errors.
inline constexpr LogLevel kDiskLogLevel = LogLevel::kError;

struct EntryName {
  proto::CacheKey key{};
  uint64_t stamp = 0;
};

struct EntryFile {
  EntryName name;
  int64_t bytes = 0;
  std::filesystem::file_time_type used;
};

// Thread-safe.
class EntryFolder {
 public:
  // Opens or creates the folder under `root` for workers with this `description`. Refuses a folder that another user
  // owns.
  static StatusOr<EntryFolder> Open(const std::filesystem::path& root, std::string_view description);

  // Returns the disk space that an entry of this size occupies.
  static int64_t DiskBytes(int64_t content_bytes);

  std::filesystem::path PathOf(const EntryName& name) const;
  std::vector<EntryFile> List() const;

  // Sets the time of an entry's last use. Returns whether the entry exists.
  bool Touch(const EntryName& name, std::filesystem::file_time_type time) const;

  // Others returns this user's other folders under the same root. Abandoned returns those of them that no worker has
  // open, such as an earlier plan's.
  std::vector<EntryFolder> Others() const;
  std::vector<EntryFolder> Abandoned() const;

  // Returns the text of the folder's EntryLayout, or an empty string if it has none.
  std::string ReadLayout() const;
  Status WriteLayout(std::string_view text) const;

  // Writes the entry atomically.
  Status Write(const EntryName& name, std::span<const std::byte> content) const;

  struct Excerpt {
    int64_t offset = 0;  // from the start of the content
    std::span<std::byte> bytes;
  };

  // Fills `excerpts`, which must be sorted by offset. Verifies the whole file's checksum, and fails unless Write
  // created the file in this folder with this name and size.
  Status Read(const EntryName& name, int64_t content_bytes, std::span<const Excerpt> excerpts) const;

 private:
  EntryFolder(std::filesystem::path path, uint64_t identity) : path_(std::move(path)), identity_(identity) {}

  // Takes the folder's lock if it is free, and then deletes the unfinished files of a writer that crashed. Returns
  // whether it got the lock.
  StatusOr<bool> Claim();

  std::filesystem::path path_;
  uint64_t identity_;
  File lock_;
};

}  // namespace caravan::worker
