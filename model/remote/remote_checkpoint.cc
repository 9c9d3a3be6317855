#include "model/remote/remote_checkpoint.h"

#include <algorithm>

#include "model/files/layout.h"

namespace caravan {
namespace {

StatusOr<Needs> ListNeeds(const RemotePath& remote) {
  const RemoteFolder& folder = *remote.folder;
  ASSIGN_OR_RETURN(const Entry entry, FindEntry(folder, remote.name));
  ASSIGN_OR_RETURN(const std::vector<std::string> weight_files, ListWeightFiles(folder, entry));
  Needs needs{.entry = entry.name()};
  if (entry.container == Container::kSafetensors) {
    ASSIGN_OR_RETURN(needs.side_files, ListSideFiles(folder, entry.subfolder));
  }
  if (entry.IsIndex()) needs.side_files.push_back(entry.name());
  needs.files = needs.side_files;
  for (const std::string& file : weight_files) needs.files.push_back(entry.subfolder + file);
  needs.cached =
      std::ranges::all_of(needs.files, [&](const std::string& name) { return FileExists(folder.CachePath(name)); });
  return needs;
}

}  // namespace

StatusOr<std::vector<std::string>> ListSideFiles(const RemoteFolder& folder, const std::string& subfolder) {
  std::vector<std::string> names = {subfolder + kConfigFile, subfolder + kQuantizationFile};
  for (const char* file : kVocabularyFiles) names.push_back(subfolder + file);
  for (const char* file : kTokenizerSettingsFiles) names.push_back(subfolder + file);
  return folder.Existing(names);
}

StatusOr<Needs> Needs::Of(const RemotePath& remote) {
  StatusOr<Needs> needs = ListNeeds(remote);
  if (remote.outage.ok()) return needs;
  const auto exists = [&](const std::string& name) { return remote.folder->Size(name).ok(); };
  const bool lacking = needs.ok() ? !std::ranges::all_of(needs->files, exists) : absl::IsNotFound(needs.status());
  if (lacking) return remote.outage;
  return needs;
}

StatusOr<RemoteCheckpoint> RemoteCheckpoint::Open(RemotePath remote) {
  RemoteFolder& folder = *remote.folder;
  folder.KeepWhatIsRead();
  ASSIGN_OR_RETURN(const Needs needs, Needs::Of(remote));
  remote.name = needs.entry;
  // Reading a whole copy as a local one also checks what only a local one can.
  const LocalFolder cache(folder.cache());
  ASSIGN_OR_RETURN(Checkpoint headers,
                   needs.cached ? Checkpoint::Open(cache, needs.entry) : Checkpoint::Open(folder, needs.entry));
  RETURN_IF_ERROR(folder.Fetch(needs.side_files));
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

}  // namespace caravan
