#include "model/source.h"

#include <algorithm>

#include "model/memory/mapped_weights.h"
#include "model/remote/address.h"
#include "model/remote/redacted.h"
#include "model/remote/remote_checkpoint.h"
#include "model/remote/staged.h"
#include "model/remote/write_times.h"
#include "model/share.h"
#include "model/weights.h"

namespace caravan::model {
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

ProgressCallback OrBar(const ProgressCallback& progress, std::string_view model) {
  if (progress) return progress;
  const fs::path place = Redacted(model);
  const auto bar = std::make_shared<ProgressBar>(
      "downloading " + (place.has_filename() ? place : place.parent_path()).filename().string());
  return [bar](int64_t done_bytes, int64_t total_bytes) {
    bar->Update(done_bytes, total_bytes);
    return true;
  };
}

StatusOr<Checkpoint> FetchShare(StatusOr<RemotePath> remote, uint64_t fingerprint, const StageSpec& spec) {
  RETURN_IF_ERROR(remote.status());
  ASSIGN_OR_RETURN(RemoteCheckpoint checkpoint, RemoteCheckpoint::Open(*std::move(remote)));
  // `spec` may not fit a checkpoint with another fingerprint, so leave it to Fetch to report the mismatch.
  std::vector<RangeSet> ranges;
  if (checkpoint.headers().fingerprint() == fingerprint) {
    ASSIGN_OR_RETURN(ranges, RangesOfShare(checkpoint.headers(), spec));
  }
  RETURN_IF_ERROR(checkpoint.Fetch(fingerprint, ranges));
  return std::move(checkpoint).Finish();
}

StatusOr<Checkpoint> OpenRemoteShare(std::string_view model, uint64_t fingerprint, const StageSpec& spec,
                                     const ProgressCallback& progress) {
  if (StatusOr<Checkpoint> staged = FetchShare(OpenStaged(fingerprint), fingerprint, spec); staged.ok()) return staged;
  StatusOr<Checkpoint> fetched = FetchShare(OpenAddress(model, progress), fingerprint, spec);
  if (!absl::IsUnavailable(fetched.status())) return fetched;
  return Error(StatusCode::kUnavailable,
               "{}. If this node cannot reach the server, `caravan pull --send FILE` sends it what it lacks over ssh",
               Message(fetched.status()));
}

StatusOr<Checkpoint> OpenOwnCopy(std::string_view model, uint64_t fingerprint, const StageSpec& spec,
                                 std::span<const FileHeader> supplied) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(model, supplied));
  if (checkpoint.fingerprint() != fingerprint) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} differs from the coordinator's checkpoint; give every node a copy of the same files", model);
  }
  ASSIGN_OR_RETURN(const std::vector<RangeSet> ranges, RangesOfShare(checkpoint, spec));
  RETURN_IF_ERROR(CheckPresent(checkpoint, ranges));
  return checkpoint;
}

StatusOr<Checkpoint> OpenLocalShare(std::string_view model, uint64_t fingerprint, const StageSpec& spec,
                                    std::span<const FileHeader> supplied) {
  StatusOr<Checkpoint> own = OpenOwnCopy(model, fingerprint, spec, supplied);
  if (own.ok()) return own;
  StatusOr<RemotePath> staged = OpenStaged(fingerprint);
  if (staged.ok()) RETURN_IF_ERROR(CheckWriteTimes(*staged->folder, supplied));
  if (!absl::IsNotFound(staged.status())) return FetchShare(std::move(staged), fingerprint, spec);
  if (!absl::IsNotFound(own.status()) && !absl::IsFailedPrecondition(own.status())) return own;
  return Error(own.status().code(), "{}; `caravan pull FILE` puts each node's share on it", Message(own.status()));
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
  ASSIGN_OR_RETURN(const RemotePath remote, OpenAddress(model, OrBar(progress, model)));
  remote.folder->FollowChanges();
  ASSIGN_OR_RETURN(const RequiredFiles required, RequiredFiles::Of(remote));
  if (!required.cached) {
    // Refuse an unsupported model before the long download.
    RETURN_IF_ERROR(Checkpoint::Open(*remote.folder, required.entry).status());
    RETURN_IF_ERROR(remote.folder->Fetch(required.files));
  }
  return remote.folder->CachePath(required.entry);
}

StatusOr<Checkpoint> PinModel(std::string_view model, const ProgressCallback& progress) {
  if (!IsRemoteModel(model)) {
    ASSIGN_OR_RETURN(const fs::path path, FindLocal(model));
    return Checkpoint::Open(path);
  }
  ASSIGN_OR_RETURN(RemotePath remote, OpenAddress(model, progress));
  ASSIGN_OR_RETURN(RemoteCheckpoint checkpoint, RemoteCheckpoint::Open(std::move(remote)));
  return std::move(checkpoint).Finish();
}

StatusOr<Checkpoint> OpenShare(std::string_view model, uint64_t fingerprint, const StageSpec& spec,
                               std::span<const FileHeader> supplied, const ProgressCallback& progress) {
  return IsRemoteModel(model) ? OpenRemoteShare(model, fingerprint, spec, progress)
                              : OpenLocalShare(model, fingerprint, spec, supplied);
}

StatusOr<std::vector<RangeSet>> RangesOfShare(const Checkpoint& checkpoint, const StageSpec& spec) {
  const Model& whole = checkpoint.model();
  RETURN_IF_ERROR(CheckStageSpec(whole, spec));
  const auto ranges_of = [&](const Model& model) {
    return RangesOf(StageWeights(model, spec.layers), checkpoint.files().size());
  };
  return spec.share.size() > 1 ? ranges_of(ShareOf(whole, spec.share, spec.dense_type)) : ranges_of(whole);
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
  ASSIGN_OR_RETURN(const RequiredFiles required, RequiredFiles::Of(remote));
  if (required.cached) return LocationOf(remote.folder->CachePath(required.entry));
  return ModelLocation{std::move(remote.folder), required.entry};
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
  ASSIGN_OR_RETURN(const RemotePath remote, OpenAddress(model, OrBar({}, model)));
  ASSIGN_OR_RETURN(TokenizerSource source, FindTokenizerSource(*remote.folder, remote.name));
  if (source.gguf != nullptr) return source;
  const std::string subfolder = source.path.native().substr(remote.folder->Locate("").size());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListSideFiles(*remote.folder, subfolder));
  RETURN_IF_ERROR(remote.folder->Fetch(names));
  return TokenizerSource{remote.folder->CachePath(subfolder)};
}

}  // namespace caravan::model
