// The stored form of the prompt cache: a private folder for each kind of worker, and a file for each page or state.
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

namespace caravan {

// Nobody else learns of it, and a worker that `caravan up` started shows nothing milder.
inline constexpr LogLevel kDiskTrouble = LogLevel::kError;

struct EntryName {
  CacheKey key{};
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
  // Creates the folder under `root` for workers that answer to `description`, or refuses one that is another user's.
  static StatusOr<EntryFolder> Open(const std::filesystem::path& root, std::string_view description);

  // What an entry of this size takes of a disk.
  static int64_t DiskBytes(int64_t content_bytes);

  std::filesystem::path PathOf(const EntryName& name) const;
  std::vector<EntryFile> List() const;

  // Sets the time of an entry's last use. Returns whether it is there.
  bool Touch(const EntryName& name, std::filesystem::file_time_type time) const;

  // This user's other folders under the root; and of those the ones that no worker has open, such as an earlier plan's.
  std::vector<EntryFolder> Others() const;
  std::vector<EntryFolder> Abandoned() const;

  // The spelling of an EntryLayout; empty if the folder has none.
  std::string ReadLayout() const;
  Status WriteLayout(std::string_view text) const;

  // The entry appears whole or not at all.
  Status Write(const EntryName& name, std::span<const std::byte> content) const;

  struct Excerpt {
    int64_t offset = 0;  // in the content
    std::span<std::byte> bytes;
  };

  // Fills `excerpts`, which ascend. Fails unless the whole file is what Write() made here of this name and size.
  Status Read(const EntryName& name, int64_t content_bytes, std::span<const Excerpt> excerpts) const;

 private:
  EntryFolder(std::filesystem::path path, uint64_t identity) : path_(std::move(path)), identity_(identity) {}

  // Takes the folder's lock if nobody has it, and then removes what a writer that died left behind.
  StatusOr<bool> Claim();

  std::filesystem::path path_;
  uint64_t identity_;
  File lock_;
};

}  // namespace caravan
