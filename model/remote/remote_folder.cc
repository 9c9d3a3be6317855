#include "model/remote/remote_folder.h"

#include <algorithm>

#include "base/files/file.h"
#include "model/files/layout.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

// This is larger than any real file, yet small enough to round up to pages without overflow.
constexpr int64_t kMaxFileBytes = int64_t{1} << 62;

Status Link(const fs::path& copy, const fs::path& link) {
  RETURN_IF_ERROR(CreateFolders(link.parent_path()));
  std::error_code error;
  if (!FileExists(link) && fs::is_symlink(link, error)) fs::remove(link, error);
  fs::create_symlink(copy, link, error);
  return FileExists(link)
             ? OkStatus()
             : Error(StatusCode::kFailedPrecondition, "cannot create {}: {}", link.string(), error.message());
}

// Returns the marker file that holds the VersionText that a plain server's file had when it was published.
fs::path VersionMarker(const fs::path& cache, const std::string& name) {
  return cache / ".versions-v1" / ShortHash(name);
}

std::string VersionText(const Version& version) { return fmt::format("{} {}", version.size, version.tag); }

constexpr int64_t kMaxMarkerBytes = 1 << 20;

// Returns whether `folder` has the configuration and a vocabulary, without which nothing can be served.
bool HasEssentials(const fs::path& folder) {
  return FileExists(folder / kConfigFile) &&
         std::ranges::any_of(kVocabularyFiles, [&](const char* name) { return FileExists(folder / name); });
}

}  // namespace

std::string RemoteFolder::UrlOf(const std::string& name) const {
  std::string url = origin_.base.url;
  for (const char* separator = ""; const fs::path& part : fs::path(name)) {
    url += std::exchange(separator, "/") + EscapeSegment(part.native());
  }
  return url + origin_.query;
}

std::string RemoteFolder::AddressOf(const std::string& name) const {
  return origin_.pinned.empty() ? UrlOf(name) : origin_.pinned + name;
}

Status RemoteFolder::Send(const std::string& name, ByteRange range, bool retry_outages, const BodySink& sink) const {
  if (origin_.reader) return origin_.reader(name, range, sink);
  Resource resource = origin_.base;
  resource.url = UrlOf(name);
  resource.responded_before = retry_outages && server_responded_;
  return Transfer(resource, range.begin, range.bytes(), [&](const Response& response, std::string_view piece) {
    if (piece.empty()) return job_.Advance();
    server_responded_ = true;
    return sink(response, piece);
  });
}

std::optional<fs::path> RemoteFolder::FindCopy(const std::string& name) const {
  if (FileExists(CachePath(name))) return CachePath(name);
  if (!origin_.listing || !origin_.listing->contains(name)) return std::nullopt;
  const fs::path& copy = origin_.listing->at(name).copy;
  return copy.empty() ? std::nullopt : std::optional(copy);
}

fs::path RemoteFolder::AbsenceMarker(const std::string& name) const {
  return origin_.cache / ".absent" / ShortHash(name);
}

Status RemoteFolder::Explain(const Status& status) const {
  if (absl::IsPermissionDenied(status)) return Error(status.code(), "{}{}", Message(status), origin_.access_remedy);
  if (!absl::IsAborted(status) || origin_.listing || follows_changes_) return status;
  return Error(status.code(), "{}; to move to the new file, delete {} on every machine of the cluster", Message(status),
               origin_.cache.native());
}

StatusOr<Version> RemoteFolder::AskForVersion(const std::string& name) const {
  Version version;
  const Status status = Send(name, {0, 1}, /*retry_outages=*/false, [&](const Response& response, std::string_view) {
    version = response.version;
    return OkStatus();
  });
  RETURN_IF_ERROR(Explain(At(Locate(name), status)));
  if (version.size < 0)
    return Invalid("{}: the server does not say how long it is; download it yourself", Locate(name));
  if (origin_.listing) version.tag.clear();
  return version;
}

StatusOr<Version> RemoteFolder::Probe(const std::string& name) const {
  const auto absent = [&] { return Error(StatusCode::kNotFound, "{} does not exist", Locate(name)); };
  const bool was_absent = origin_.listing ? !origin_.listing->contains(name) : FileExists(AbsenceMarker(name));
  // Ask again for an essential file: the user may have uploaded it after being told that it was missing.
  const bool asks_again = follows_changes_ && !origin_.listing && !HasEssentials(CachePath(name).parent_path());
  if (was_absent && !asks_again) return absent();
  if (origin_.listing && origin_.listing->at(name).version.size >= 0) return origin_.listing->at(name).version;
  if (const MutexLock lock(mutex_); versions_.contains(name)) return versions_.at(name);
  const std::optional<Version> recorded = PartialFile::RecordedVersion(CachePath(name));
  StatusOr<Version> version = recorded && !follows_changes_ ? *recorded : AskForVersion(name);
  if (recorded && absl::IsUnavailable(version.status())) version = *recorded;
  if (was_absent && !version.ok() && !absl::IsCancelled(version.status())) return absent();
  RETURN_IF_ERROR(version.status());
  if (std::error_code ignored; was_absent) fs::remove(AbsenceMarker(name), ignored);
  const MutexLock lock(mutex_);
  return versions_[name] = *version;
}

StatusOr<std::vector<std::string>> RemoteFolder::List(const std::string& subfolder) const {
  std::vector<std::string> names;
  if (origin_.listing) {
    for (const auto& [name, file] : *origin_.listing) {
      if (name.starts_with(subfolder)) names.push_back(name);
    }
    return names;
  }
  names = {subfolder + "model.safetensors.index.json", subfolder + "model.safetensors"};
  for (const std::string& name : names) {
    if (FindCopy(name) || PartialFile::RecordedVersion(CachePath(name))) return std::vector{name};
  }
  std::erase_if(names, [&](const std::string& name) { return absl::IsNotFound(Probe(name).status()); });
  return names;
}

StatusOr<int64_t> RemoteFolder::Size(const std::string& name) const {
  if (const std::optional<fs::path> copy = FindCopy(name)) return LocalFolder("").Size(*copy);
  ASSIGN_OR_RETURN(const Version version, Probe(name));
  return version.size;
}

StatusOr<std::string> RemoteFolder::Read(const std::string& name, int64_t offset, int64_t bytes) const {
  // Cache an index whole, because it can have 60 MB and is read more than once.
  if (name.ends_with(".index.json") && !FindCopy(name)) RETURN_IF_ERROR(Fetch({&name, 1}));
  if (const std::optional<fs::path> copy = FindCopy(name)) return LocalFolder("").Read(*copy, offset, bytes);
  const ByteRange range{offset, offset + bytes};
  ASSIGN_OR_RETURN(const Download download, Prepare(name, RangeSet({range})));
  if (caches_reads_) RETURN_IF_ERROR(Explain(download.Run(job_)));
  if (StatusOr<std::string> cached = download.file.Read(range); !absl::IsNotFound(cached.status())) return cached;
  std::string contents;
  const Status status = download.Receive(range, [&](const Response&, std::string_view piece) {
    contents += piece;
    return OkStatus();
  });
  RETURN_IF_ERROR(Explain(At(Locate(name), status)));
  return contents;
}

StatusOr<std::vector<std::string>> RemoteFolder::Existing(std::span<const std::string> names) const {
  std::vector<std::string> existing;
  for (const std::string& name : names) {
    const Status status = Size(name).status();
    if (!absl::IsNotFound(status)) {
      RETURN_IF_ERROR(status);
      existing.push_back(name);
    } else if (!origin_.listing && !FileExists(AbsenceMarker(name))) {
      RETURN_IF_ERROR(ReplaceFile(AbsenceMarker(name), ""));
    }
  }
  return existing;
}

StatusOr<Download> RemoteFolder::Prepare(const std::string& name, const std::optional<RangeSet>& ranges) const {
  ASSIGN_OR_RETURN(const Version version, Probe(name));
  if (version.size > kMaxFileBytes) return Invalid("{} has an impossible size", Locate(name));
  const PartialFile file(CachePath(name), version);
  const bool retry_outages = caches_reads_ || !ranges;
  return Download{
      .label = Locate(name),
      .cache = origin_.cache,
      .transfer = [this, name, retry_outages](ByteRange range,
                                              const BodySink& sink) { return Send(name, range, retry_outages, sink); },
      .file = file,
      .sha256 = origin_.listing ? origin_.listing->at(name).sha256 : "",
      .wanted = ranges ? ranges->Aligned(PartialFile::kPageBytes, version.size) : file.Whole()};
}

Status RemoteFolder::Run(std::span<const Download> downloads) const {
  if (!origin_.pin.empty() && !FileExists(origin_.pin_path))
    RETURN_IF_ERROR(ReplaceFile(origin_.pin_path, origin_.pin));
  return Explain(RunDownloads(downloads, origin_.connections, job_));
}

Status RemoteFolder::Fetch(std::span<const std::string> names) const {
  std::vector<Download> downloads;
  std::vector<std::string> published, wanted;
  std::vector<PartialFile> outdated;
  for (const std::string& name : names) {
    if (FileExists(CachePath(name))) {
      published.push_back(name);
      continue;
    }
    if (const std::optional<fs::path> copy = FindCopy(name)) {
      RETURN_IF_ERROR(Link(*copy, CachePath(name)));
      continue;
    }
    ASSIGN_OR_RETURN(Download download, Prepare(name));
    const Version& version = download.file.version();
    if (PartialFile::RecordedVersion(CachePath(name)).value_or(version) != version) outdated.push_back(download.file);
    wanted.push_back(name);
    downloads.push_back(std::move(download));
  }
  if (follows_changes_ && !origin_.listing && !downloads.empty()) {
    // New files must not be mixed with published files of an earlier checkpoint. A published file whose version cannot
    // be compared counts as changed if any partial file has changed.
    for (const std::string& name : published) {
      const StatusOr<std::string> then = ReadWholeFile(VersionMarker(origin_.cache, name), kMaxMarkerBytes);
      const StatusOr<Version> now = AskForVersion(name);
      if (absl::IsCancelled(now.status())) return now.status();
      if (then.ok() && now.ok() ? *then == VersionText(*now) : outdated.empty()) continue;
      return Error(StatusCode::kAborted,
                   "{}: the checkpoint on the server has changed since this file was downloaded; to move to the new "
                   "one, delete {} on every machine of the cluster",
                   Locate(name), origin_.cache.native());
    }
    // Discard them all first, so that an interruption cannot leave parts of two versions.
    for (const PartialFile& file : outdated) RETURN_IF_ERROR(file.Discard());
  }
  RETURN_IF_ERROR(Run(downloads));
  for (size_t i = 0; i < downloads.size(); ++i) {
    const PartialFile& file = downloads[i].file;
    if (!origin_.listing)
      RETURN_IF_ERROR(ReplaceFile(VersionMarker(origin_.cache, wanted[i]), VersionText(file.version())));
    RETURN_IF_ERROR(file.Publish());
  }
  return OkStatus();
}

Status RemoteFolder::Fetch(std::span<const std::string> names, std::span<const RangeSet> ranges) const {
  std::vector<Download> downloads;
  for (size_t i = 0; i < names.size(); ++i) {
    if (ranges[i].empty() || FindCopy(names[i])) continue;
    ASSIGN_OR_RETURN(Download download, Prepare(names[i], ranges[i]));
    downloads.push_back(std::move(download));
  }
  return Run(downloads);
}

StatusOr<CheckpointFile> RemoteFolder::Find(const std::string& name) const {
  ASSIGN_OR_RETURN(const int64_t size, Size(name));
  if (const std::optional<fs::path> copy = FindCopy(name)) return CheckpointFile{*copy, size, name, *copy};
  ASSIGN_OR_RETURN(const Download download, Prepare(name));
  PartialFile::Contents contents = download.file.Inspect();
  return CheckpointFile{contents.path, size, name, download.file.LockPath(), std::move(contents.downloaded)};
}

}  // namespace caravan::model
