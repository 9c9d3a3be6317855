// A checkpoint in a RemoteFolder, of which only the requested parts are downloaded.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/remote/remote_folder.h"

namespace caravan::model {

// Lists the configuration and tokenizer files that exist.
StatusOr<std::vector<std::string>> ListSideFiles(const RemoteFolder& folder, const std::string& subfolder);

// The files that are needed to serve a checkpoint.
struct RequiredFiles {
  // If the hub was unreachable and huggingface_hub's cache has only some of the files, returns the hub's error.
  static StatusOr<RequiredFiles> Of(const RemotePath& remote);

  std::string entry;
  std::vector<std::string> side_files;  // including the index of shards
  std::vector<std::string> files;       // the side files and the weight files
  bool cached = false;                  // all of `files` are completely downloaded
};

class RemoteCheckpoint {
 public:
  // Downloads all that is needed to open the checkpoint again offline: the side files, the headers and the
  // fingerprint's samples.
  static StatusOr<RemoteCheckpoint> Open(RemotePath remote);

  const Checkpoint& headers() const { return headers_; }

  // Checks that the checkpoint has the coordinator's `fingerprint`, and then fetches `ranges`, which is indexed by
  // Extent::file.
  Status Fetch(uint64_t fingerprint, std::span<const RangeSet> ranges) const;

  // Returns the checkpoint, backed by the files that are now in the cache.
  StatusOr<Checkpoint> Finish() &&;

 private:
  RemoteCheckpoint(RemotePath remote, Checkpoint headers) : remote_(std::move(remote)), headers_(std::move(headers)) {}

  RemotePath remote_;  // its name is that of the entry file
  Checkpoint headers_;
};

}  // namespace caravan::model
