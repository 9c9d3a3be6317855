#include "model/remote/write_times.h"

#include "model/remote/staged.h"

namespace caravan::model {
namespace {

constexpr std::string_view kPrefix = "/written/";

}  // namespace

std::vector<FileHeader> WithWriteTimes(const Checkpoint& checkpoint, std::vector<FileHeader> headers) {
  if (!std::filesystem::path(checkpoint.address()).is_absolute()) return headers;
  for (const CheckpointFile& file : checkpoint.files()) {
    if (const StatusOr<Version> version = Manifest::VersionOf(file.path); version.ok()) {
      headers.push_back({.name = std::string(kPrefix) + file.name, .size = version->size, .bytes = version->tag});
    }
  }
  return headers;
}

Status CheckWriteTimes(const RemoteFolder& staged, std::span<const FileHeader> supplied) {
  for (const FileHeader& header : supplied) {
    if (!header.name.starts_with(kPrefix)) continue;
    const std::string name = header.name.substr(kPrefix.size());
    const std::optional<Version> staged_version = PartialFile::RecordedVersion(staged.CachePath(name));
    if (staged_version && *staged_version != Version{header.size, header.bytes}) {
      return Error(StatusCode::kFailedPrecondition,
                   "the coordinator's {} has been written since this node was sent its share; run `caravan pull FILE` "
                   "again on the coordinator's machine, and then start the cluster again",
                   name);
    }
  }
  return OkStatus();
}

}  // namespace caravan::model
