#include "model/remote/remote_checkpoint.h"

#include <algorithm>

#include "model/files/layout.h"

namespace caravan::model {
namespace {

StatusOr<RequiredFiles> ListRequiredFiles(const RemotePath& remote) {
  const RemoteFolder& folder = *remote.folder;
  ASSIGN_OR_RETURN(const Entry entry, FindEntry(folder, remote.name));
  ASSIGN_OR_RETURN(const std::vector<std::string> weight_files, ListWeightFiles(folder, entry));
  RequiredFiles required{.entry = entry.name()};
  if (entry.container == Container::kSafetensors) {
    ASSIGN_OR_RETURN(required.side_files, ListSideFiles(folder, entry.subfolder));
  }
  if (entry.IsIndex()) required.side_files.push_back(entry.name());
  required.files = required.side_files;
  for (const std::string& file : weight_files) required.files.push_back(entry.subfolder + file);
  required.cached =
      std::ranges::all_of(required.files, [&](const std::string& name) { return FileExists(folder.CachePath(name)); });
  return required;
}

}  // namespace

StatusOr<std::vector<std::string>> ListSideFiles(const RemoteFolder& folder, const std::string& subfolder) {
  std::vector<std::string> names = {subfolder + kConfigFile, subfolder + kQuantizationFile};
  for (const char* file : kVocabularyFiles) names.push_back(subfolder + file);
  for (const char* file : kTokenizerSettingsFiles) names.push_back(subfolder + file);
  return folder.Existing(names);
}

StatusOr<RequiredFiles> RequiredFiles::Of(const RemotePath& remote) {
  StatusOr<RequiredFiles> required = ListRequiredFiles(remote);
  if (remote.outage.ok()) return required;
  const auto exists = [&](const std::string& name) { return remote.folder->Size(name).ok(); };
  const bool lacking =
      required.ok() ? !std::ranges::all_of(required->files, exists) : absl::IsNotFound(required.status());
  if (lacking) return remote.outage;
  return required;
}

StatusOr<RemoteCheckpoint> RemoteCheckpoint::Open(RemotePath remote) {
  RemoteFolder& folder = *remote.folder;
  folder.CacheReads();
  ASSIGN_OR_RETURN(const RequiredFiles required, RequiredFiles::Of(remote));
  remote.name = required.entry;
  // A complete copy is opened as a local checkpoint, which also runs the checks that need local files.
  const LocalFolder cache(folder.cache());
  ASSIGN_OR_RETURN(Checkpoint headers, required.cached ? Checkpoint::Open(cache, required.entry)
                                                       : Checkpoint::Open(folder, required.entry));
  RETURN_IF_ERROR(folder.Fetch(required.side_files));
  return RemoteCheckpoint(std::move(remote), std::move(headers));
}

Status RemoteCheckpoint::Fetch(uint64_t fingerprint, std::span<const RangeSet> ranges) const {
  const RemoteFolder& folder = *remote_.folder;
  if (headers_.fingerprint() != fingerprint || ranges.size() != headers_.files().size()) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} differs from the coordinator's checkpoint, as it does when the file has changed since one of them "
                 "downloaded it; delete {}, and the coordinator's folder of that name",
                 folder.Locate(remote_.name), folder.cache().native());
  }
  std::vector<std::string> names;
  for (const CheckpointFile& file : headers_.files()) names.push_back(file.name);
  return folder.Fetch(names, ranges);
}

StatusOr<Checkpoint> RemoteCheckpoint::Finish() && {
  const RemoteFolder& folder = *remote_.folder;
  std::vector<CheckpointFile> files;
  for (const CheckpointFile& file : headers_.files()) {
    ASSIGN_OR_RETURN(files.emplace_back(), folder.Find(file.name));
  }
  const TokenizerSource& tokenizer = headers_.tokenizer_source();
  std::filesystem::path tokenizer_path = tokenizer.gguf ? tokenizer.path : folder.CachePath(remote_.name).parent_path();
  return std::move(headers_).Cached(folder.AddressOf(remote_.name), std::move(files), std::move(tokenizer_path));
}

}  // namespace caravan::model
