// Downloads ranges of files from a server into the cache.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "base/parallel_job.h"
#include "model/remote/partial_file.h"

namespace caravan::model {

struct Download {
  std::string label;            // for messages
  std::filesystem::path cache;  // the model's folder
  std::function<Status(ByteRange range, const BodySink& sink)> transfer;
  PartialFile file;    // its version's tag, if any, must match the server's
  std::string sha256;  // in hexadecimal; empty if unknown
  RangeSet wanted;     // aligned to pages

  // Fetches the wanted ranges that are not yet in the cache, one after another.
  Status Run(ParallelJob& job) const;

  // Calls `transfer`, but fails with kAborted instead of delivering bytes of another version of the file.
  Status Receive(ByteRange range, const BodySink& sink) const;
};

// Runs the downloads over several connections, if the disk has room. If another process is fetching a range, waits for
// it, and takes over if that process exits. Verifies the checksum of each file that is complete.
Status RunDownloads(std::span<const Download> downloads, int connections, ParallelJob& job);

}  // namespace caravan::model
