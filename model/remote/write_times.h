// Detects a staged share that is stale because the checkpoint was since modified in bytes that the fingerprint does not
// sample. The coordinator sends its files' modification times as extra FileHeaders, under names that no real file can
// have.
#pragma once

#include <span>
#include <vector>

#include "base/files/file_header.h"
#include "base/status.h"

namespace caravan::model {

class Checkpoint;
class RemoteFolder;

// Returns `headers` plus the modification time of each weight file on this machine. Adds nothing for a remote
// checkpoint.
std::vector<FileHeader> WithWriteTimes(const Checkpoint& checkpoint, std::vector<FileHeader> headers);

// Fails with kFailedPrecondition if `staged` has bytes from a file whose modification time differs from the one in
// `supplied`.
Status CheckWriteTimes(const RemoteFolder& staged, std::span<const FileHeader> supplied);

}  // namespace caravan::model
