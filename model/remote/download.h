// Brings one file from a server into a cache.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "model/remote/transfer.h"

namespace caravan {

struct Download {
  Resource resource;
  Version version;     // a tag, if there is one, must not change
  std::string sha256;  // in hexadecimal; empty if unknown
  std::filesystem::path target;

  // What an earlier attempt left to build on.
  int64_t PartialBytes() const;

  // `target` appears only once it is whole, checked and on disk. If another process is at the same file, this waits for
  // it, and takes over if it ends. Returning false from `progress` ends it with kCancelled.
  Status Run(const std::function<bool(int64_t done_bytes)>& progress) const;
};

// Sixteen hexadecimal digits, to name a file after any text.
std::string ShortHash(std::string_view text);

// False for a link that leads nowhere.
bool FileExists(const std::filesystem::path& path);

}  // namespace caravan
