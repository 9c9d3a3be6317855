// The entries that workers like this one, but for their layers, have left in the same `cache_dir`.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "worker/disk/entry_file.h"
#include "worker/disk/entry_layout.h"

namespace caravan {

// An entry is there if each of this worker's layers is in some folder's. A stamp of 0 stands for any.
class KinFolders {
 public:
  // Lists the folders now, and sees nothing that is added later.
  KinFolders(const EntryFolder& own, EntryLayout layout);

  // Counts as a use.
  bool Find(const EntryName& name, CacheOrder::Part part);
  bool Load(const EntryName& name, CacheOrder::Part part, std::span<std::byte> content);

  int64_t read_bytes() const { return read_bytes_; }

 private:
  struct Kin {
    EntryFolder folder;
    EntryLayout layout;
    std::map<CacheKey, uint64_t> stamps;
  };

  // Which folder gives each of the part's pieces, in their order. Nothing if one is missing.
  std::optional<std::vector<Kin*>> Sources(const EntryName& name, CacheOrder::Part part);

  EntryLayout layout_;
  std::vector<Kin> kin_;
  int64_t read_bytes_ = 0;
};

}  // namespace caravan
