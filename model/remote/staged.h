// The part of another machine's checkpoint that `caravan pull FILE` has put on this one. It is known by its
// fingerprint.
#pragma once

#include <cstdint>
#include <string>

#include "model/remote/remote_folder.h"

namespace caravan {

// Lists the names, sizes and times of writing of the files that a worker reads of `checkpoint`, which is whole and on
// this machine.
struct Manifest {
  static StatusOr<Manifest> Of(const Checkpoint& checkpoint);
  static StatusOr<Manifest> Decode(std::string_view text);
  std::string Encode() const;  // as one line

  // What its tag is for a file that is at `path`.
  static StatusOr<Version> VersionOf(const std::filesystem::path& path);

  std::string entry;
  std::map<std::string, Version> files;
};

// For adding what `courier` brings. What was staged of a file that has been written since is dropped.
StatusOr<RemotePath> StartStaging(uint64_t fingerprint, const Manifest& manifest, Courier courier,
                                  const ProgressCallback& progress);

// kNotFound if nothing of it has been staged. Fetching a range that is not there fails with kUnavailable.
StatusOr<RemotePath> OpenStaged(uint64_t fingerprint);

}  // namespace caravan
