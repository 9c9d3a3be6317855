// Tells a staged share from that of a checkpoint which has since been rewritten where the fingerprint does not look.
// The coordinator's times of writing travel among the headers that it supplies, under names that no file can have.
#pragma once

#include <span>
#include <vector>

#include "base/files/file_header.h"
#include "base/status.h"

namespace caravan {

class Checkpoint;
class RemoteFolder;

// `headers`, and the time of each file of weights that this machine has. A download adds none.
std::vector<FileHeader> WithWriteTimes(const Checkpoint& checkpoint, std::vector<FileHeader> headers);

// kFailedPrecondition if `staged` holds bytes that were read at another time of writing than `supplied` gives.
Status CheckWriteTimes(const RemoteFolder& staged, std::span<const FileHeader> supplied);

}  // namespace caravan
