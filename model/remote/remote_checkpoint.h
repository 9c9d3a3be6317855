// A checkpoint in a RemoteFolder, of which the cache has as much as has been asked for.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/remote/remote_folder.h"

namespace caravan {

// The configuration and the tokenizer's files, as far as they exist.
StatusOr<std::vector<std::string>> ListSideFiles(const RemoteFolder& folder, const std::string& subfolder);

// The files that serving a checkpoint takes, and no others.
struct Needs {
  // Where the hub's client has only some of them, the error is why the hub could not be asked for the rest.
  static StatusOr<Needs> Of(const RemotePath& remote);

  std::string entry;
  std::vector<std::string> side_files;  // with the index
  std::vector<std::string> files;       // those, and the weights
  bool cached = false;                  // each is whole, under its own name
};

class RemoteCheckpoint {
 public:
  // Brings into the cache all that opening it again takes: the side files, the headers and the fingerprint's samples.
  static StatusOr<RemoteCheckpoint> Open(RemotePath remote);

  const Checkpoint& headers() const { return headers_; }

  // Checks that it is the coordinator's, and then fetches `ranges`, which go by Extent::file.
  Status Fetch(uint64_t fingerprint, std::span<const RangeSet> ranges) const;

  // With the files of the cache, as they are now.
  StatusOr<Checkpoint> Finish() &&;

 private:
  RemoteCheckpoint(RemotePath remote, Checkpoint headers) : remote_(std::move(remote)), headers_(std::move(headers)) {}

  RemotePath remote_;  // names the entry
  Checkpoint headers_;
};

}  // namespace caravan
