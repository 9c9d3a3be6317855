// The part of another machine's checkpoint that `caravan pull FILE` has staged on this one. It is looked up by
// fingerprint.
#pragma once

#include <cstdint>
#include <string>

#include "model/remote/remote_folder.h"

namespace caravan::model {

// The name, size and modification time of each file that a worker reads from a checkpoint. `Of` needs a complete local
// checkpoint.
struct Manifest {
  static StatusOr<Manifest> Of(const Checkpoint& checkpoint);
  static StatusOr<Manifest> Decode(std::string_view text);
  std::string Encode() const;  // as one line

  // Returns a local file's size, with its modification time as the tag.
  static StatusOr<Version> VersionOf(const std::filesystem::path& path);

  std::string entry;
  std::map<std::string, Version> files;
};

// Opens the staging folder, to be filled from `reader`. Staged ranges of a file that has since been modified are
// dropped.
StatusOr<RemotePath> StartStaging(uint64_t fingerprint, const Manifest& manifest, RangeReader reader,
                                  const ProgressCallback& progress);

// Fails with kNotFound if nothing of the checkpoint has been staged. Fetching a range that was not staged fails with
// kUnavailable.
StatusOr<RemotePath> OpenStaged(uint64_t fingerprint);

}  // namespace caravan::model
