#include "model/source.h"

#include <algorithm>

#include "model/files/layout.h"
#include "model/remote/address.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

StatusOr<fs::path> FindLocal(std::string_view model) {
  const fs::path path(model);
  std::error_code error;
  if (fs::exists(path, error) || error) return path;
  const bool like_repository =
      path.is_relative() && std::ranges::count(model, '/') == 1 && !model.starts_with('.') && !model.ends_with(".gguf");
  return Error(StatusCode::kNotFound, "model '{}' does not exist; {}", model,
               like_repository ? fmt::format("for the Hugging Face repository, write hf://{}", model)
                               : "name a .gguf file, a checkpoint's folder, or hf://OWNER/REPO");
}

StatusOr<std::vector<std::string>> ListSideFiles(const RemoteFolder& folder, const std::string& subfolder) {
  std::vector<std::string> names = {subfolder + kConfigFile, subfolder + kQuantizationFile};
  for (const char* file : kVocabularyFiles) names.push_back(subfolder + file);
  for (const char* file : kTokenizerSettingsFiles) names.push_back(subfolder + file);
  return folder.Existing(names);
}

// The files that serving a remote checkpoint takes, and no others.
struct Needs {
  // Where the hub's client has only some of them, the error is why the hub could not be asked for the rest.
  static StatusOr<Needs> Of(const RemotePath& remote) {
    StatusOr<Needs> needs = List(remote);
    if (remote.outage.ok()) return needs;
    const auto exists = [&](const std::string& name) { return remote.folder->Size(name).ok(); };
    const bool lacking = needs.ok() ? !std::ranges::all_of(needs->files, exists) : absl::IsNotFound(needs.status());
    if (lacking) return remote.outage;
    return needs;
  }

  static StatusOr<Needs> List(const RemotePath& remote) {
    const RemoteFolder& folder = *remote.folder;
    ASSIGN_OR_RETURN(const Entry entry, FindEntry(folder, remote.name));
    ASSIGN_OR_RETURN(const std::vector<std::string> weight_files, ListWeightFiles(folder, entry));
    Needs needs{.entry = entry.name()};
    if (entry.container == Container::kSafetensors) {
      ASSIGN_OR_RETURN(needs.files, ListSideFiles(folder, entry.subfolder));
    }
    if (entry.IsIndex()) needs.files.push_back(entry.name());
    for (const std::string& file : weight_files) needs.files.push_back(entry.subfolder + file);
    needs.cached =
        std::ranges::all_of(needs.files, [&](const std::string& name) { return FileExists(folder.CachePath(name)); });
    return needs;
  }

  std::string entry;
  std::vector<std::string> files;
  bool cached = false;
};

Status Fetch(const RemotePath& remote, std::span<const std::string> names, const ProgressCallback& progress) {
  const fs::path place = remote.folder->Locate(remote.name);
  ProgressBar bar("downloading " + (place.has_filename() ? place : place.parent_path()).filename().string());
  return remote.folder->Fetch(
      names, progress ? progress : [&](int64_t done_bytes, int64_t total_bytes) {
        bar.Update(done_bytes, total_bytes);
        return true;
      });
}

ModelLocation LocationOf(const fs::path& path) {
  const LocalPath local(path);
  return {std::make_unique<LocalFolder>(local.folder), local.name};
}

}  // namespace

bool IsRemoteModel(std::string_view model) {
  const size_t scheme_end = model.find("://");
  return scheme_end != std::string_view::npos && model.find('/') > scheme_end;
}

StatusOr<fs::path> FetchModel(std::string_view model, const ProgressCallback& progress) {
  if (!IsRemoteModel(model)) return FindLocal(model);
  ASSIGN_OR_RETURN(const RemotePath remote, OpenAddress(model));
  ASSIGN_OR_RETURN(const Needs needs, Needs::Of(remote));
  if (!needs.cached) {
    // What could not be served is refused before the long wait.
    RETURN_IF_ERROR(Checkpoint::Open(*remote.folder, needs.entry).status());
    RETURN_IF_ERROR(Fetch(remote, needs.files, progress));
  }
  return remote.folder->CachePath(needs.entry);
}

StatusOr<Checkpoint> PinModel(std::string_view model, const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const fs::path path, FetchModel(model, progress));
  return Checkpoint::Open(path);
}

StatusOr<Checkpoint> OpenShare(std::string_view model, uint64_t fingerprint, const StageSpec& /*spec*/,
                               std::span<const FileHeader> supplied, const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const fs::path path, FetchModel(model, progress));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(path, supplied));
  if (checkpoint.fingerprint() == fingerprint) return checkpoint;
  return Error(StatusCode::kFailedPrecondition,
               "{} differs from the coordinator's checkpoint; give every node a copy of the same files", model);
}

StatusOr<std::vector<std::string>> HubVariables(std::string_view model) {
  if (!IsRemoteModel(model)) return std::vector<std::string>();
  return VariablesFor(model);
}

StatusOr<ModelLocation> LocateModel(std::string_view model) {
  if (!IsRemoteModel(model)) {
    ASSIGN_OR_RETURN(const fs::path path, FindLocal(model));
    return LocationOf(path);
  }
  ASSIGN_OR_RETURN(RemotePath remote, OpenAddress(model));
  ASSIGN_OR_RETURN(const Needs needs, Needs::Of(remote));
  if (needs.cached) return LocationOf(remote.folder->CachePath(needs.entry));
  return ModelLocation{std::move(remote.folder), needs.entry};
}

StatusOr<Checkpoint> OpenHeaders(std::string_view model) {
  ASSIGN_OR_RETURN(const ModelLocation location, LocateModel(model));
  return Checkpoint::Open(*location.folder, location.name);
}

StatusOr<TokenizerSource> FetchTokenizer(std::string_view model) {
  if (!IsRemoteModel(model)) {
    ASSIGN_OR_RETURN(const fs::path path, FindLocal(model));
    return FindTokenizerSource(path);
  }
  ASSIGN_OR_RETURN(const RemotePath remote, OpenAddress(model));
  ASSIGN_OR_RETURN(TokenizerSource source, FindTokenizerSource(*remote.folder, remote.name));
  if (source.gguf != nullptr) return source;
  const std::string subfolder = source.path.native().substr(remote.folder->Locate("").size());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListSideFiles(*remote.folder, subfolder));
  RETURN_IF_ERROR(Fetch(remote, names, {}));
  return TokenizerSource{remote.folder->CachePath(subfolder)};
}

}  // namespace caravan
