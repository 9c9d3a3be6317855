// Reads entries from the other folders of a `cache_dir` whose workers differ from this one only in their range of
// layers. This keeps the prompt cache useful after a change of plan.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "worker/disk/entry_file.h"
#include "worker/disk/entry_layout.h"

namespace caravan::worker {

// An entry is found if each of this worker's layers is in at least one of the folders. A stamp of 0 matches any stamp.
class CompatibleFolders {
 public:
  // Lists the folders once, so entries that are added later are not seen.
  CompatibleFolders(const EntryFolder& own, EntryLayout layout);

  // Marks the entry as recently used.
  bool Find(const EntryName& name, proto::CacheOrder::Part part);
  bool Load(const EntryName& name, proto::CacheOrder::Part part, std::span<std::byte> content);

  int64_t read_bytes() const { return read_bytes_; }

 private:
  struct Source {
    EntryFolder folder;
    EntryLayout layout;
    std::map<proto::CacheKey, uint64_t> stamps;
  };

  // Returns the folder to read each of the part's pieces from, in order, or nullopt if a piece is in none.
  std::optional<std::vector<Source*>> Sources(const EntryName& name, proto::CacheOrder::Part part);

  EntryLayout layout_;
  std::vector<Source> sources_;
  int64_t read_bytes_ = 0;
};

}  // namespace caravan::worker
