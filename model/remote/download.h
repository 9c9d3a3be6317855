// Brings ranges of files from a server into a cache.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "base/parallel_job.h"
#include "model/remote/partial_file.h"

namespace caravan {

struct Download {
  std::string label;            // for messages
  std::filesystem::path cache;  // the model's folder
  std::function<Status(ByteRange range, const BodySink& sink)> transfer;
  PartialFile file;    // the tag of its version, if there is one, must not change
  std::string sha256;  // in hexadecimal; empty if unknown
  RangeSet wanted;     // whole pages

  // Fetches what is wanted and not held, one range after another.
  Status Run(ParallelJob& job) const;

  // `transfer`, which fails with kAborted rather than deliver bytes of another version.
  Status Receive(ByteRange range, const BodySink& sink) const;
};

// Runs them over several connections, if the disk has room. A range that another process is fetching is
// waited for, and taken over if that ends. Checks each file that is whole against its checksum.
Status RunDownloads(std::span<const Download> downloads, int connections, ParallelJob& job);

}  // namespace caravan
