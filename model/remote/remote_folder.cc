#include "model/remote/remote_folder.h"

#include "base/file.h"
#include "base/size.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

Status CheckRoom(const fs::path& folder, int64_t bytes) {
  RETURN_IF_ERROR(CreateFolders(folder));
  std::error_code unknown;
  const uintmax_t available = fs::space(folder, unknown).available;
  if (unknown || available >= static_cast<uintmax_t>(bytes)) return OkStatus();
  return Error(StatusCode::kResourceExhausted,
               "the download needs {}, and {} has {} free; make room, or set HF_HOME to a folder on a larger disk",
               FormatBytes(bytes), folder.string(), FormatBytes(static_cast<int64_t>(available)));
}

Status Link(const fs::path& copy, const fs::path& link) {
  RETURN_IF_ERROR(CreateFolders(link.parent_path()));
  std::error_code error;
  if (!FileExists(link) && fs::is_symlink(link, error)) fs::remove(link, error);
  fs::create_symlink(copy, link, error);
  return FileExists(link)
             ? OkStatus()
             : Error(StatusCode::kFailedPrecondition, "cannot create {}: {}", link.string(), error.message());
}

}  // namespace

Resource RemoteFolder::ResourceOf(const std::string& name) const {
  Resource resource = origin_.base;
  for (const char* separator = ""; const fs::path& part : fs::path(name)) {
    resource.url += std::exchange(separator, "/") + EscapeSegment(part.native());
  }
  resource.url += origin_.query;
  return resource;
}

std::optional<fs::path> RemoteFolder::FindCopy(const std::string& name) const {
  if (FileExists(CachePath(name))) return CachePath(name);
  if (!origin_.listing || !origin_.listing->contains(name)) return std::nullopt;
  const fs::path& copy = origin_.listing->at(name).copy;
  return copy.empty() ? std::nullopt : std::optional(copy);
}

fs::path RemoteFolder::AbsenceMark(const std::string& name) const {
  return origin_.cache / ".absent" / ShortHash(name);
}

Status RemoteFolder::Explain(const std::string& name, const Status& status) const {
  if (!absl::IsPermissionDenied(status)) return At(Locate(name), status);
  return Error(status.code(), "{}: {}{}", Locate(name), Message(status), origin_.access_remedy);
}

StatusOr<Version> RemoteFolder::Probe(const std::string& name) const {
  if (origin_.listing ? !origin_.listing->contains(name) : FileExists(AbsenceMark(name))) {
    return Error(StatusCode::kNotFound, "{} does not exist", Locate(name));
  }
  if (origin_.listing && origin_.listing->at(name).size >= 0) return Version{origin_.listing->at(name).size};
  if (const std::scoped_lock lock(mutex_); versions_.contains(name)) return versions_.at(name);
  Version version;
  RETURN_IF_ERROR(Explain(name, Transfer(ResourceOf(name), 0, 1, [&](const Version& sent, std::string_view piece) {
                            if (!piece.empty()) version = sent;
                            return OkStatus();
                          })));
  if (version.size < 0)
    return Invalid("{}: the server does not say how long it is; download it yourself", Locate(name));
  if (origin_.listing) version.tag.clear();
  const std::scoped_lock lock(mutex_);
  return versions_[name] = version;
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
    if (FindCopy(name)) return std::vector{name};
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
  // An index can have 60 MB, and is read more than once.
  if (name.ends_with(".index.json") && !FindCopy(name))
    RETURN_IF_ERROR(Fetch({&name, 1}, [](int64_t, int64_t) { return true; }));
  if (const std::optional<fs::path> copy = FindCopy(name)) return LocalFolder("").Read(*copy, offset, bytes);
  std::string contents;
  RETURN_IF_ERROR(Explain(name, Transfer(ResourceOf(name), offset, bytes, [&](const Version&, std::string_view piece) {
                            contents += piece;
                            return OkStatus();
                          })));
  return contents;
}

StatusOr<std::vector<std::string>> RemoteFolder::Existing(std::span<const std::string> names) const {
  std::vector<std::string> existing;
  for (const std::string& name : names) {
    const Status status = Size(name).status();
    if (!absl::IsNotFound(status)) {
      RETURN_IF_ERROR(status);
      existing.push_back(name);
    } else if (!origin_.listing && !FileExists(AbsenceMark(name))) {
      RETURN_IF_ERROR(ReplaceFile(AbsenceMark(name), ""));
    }
  }
  return existing;
}

StatusOr<Download> RemoteFolder::Prepare(const std::string& name) const {
  ASSIGN_OR_RETURN(Version version, Probe(name));
  return Download{ResourceOf(name), std::move(version), origin_.listing ? origin_.listing->at(name).sha256 : "",
                  CachePath(name)};
}

Status RemoteFolder::Fetch(std::span<const std::string> names, const ProgressCallback& progress) const {
  std::map<std::string, Download> downloads;
  int64_t total_bytes = 0, missing_bytes = 0;
  for (const std::string& name : names) {
    if (FileExists(CachePath(name))) continue;
    if (const std::optional<fs::path> copy = FindCopy(name)) {
      RETURN_IF_ERROR(Link(*copy, CachePath(name)));
      continue;
    }
    ASSIGN_OR_RETURN(const Download& download, Prepare(name));
    if (__builtin_add_overflow(total_bytes, download.version.size, &total_bytes))
      return Invalid("{} has an impossible size", Locate(name));
    missing_bytes += std::max<int64_t>(download.version.size - download.PartialBytes(), 0);
    downloads.emplace(name, download);
  }
  RETURN_IF_ERROR(CheckRoom(origin_.cache, missing_bytes));
  if (!origin_.pin.empty() && !FileExists(origin_.pin_path))
    RETURN_IF_ERROR(ReplaceFile(origin_.pin_path, origin_.pin));
  int64_t done_bytes = 0;
  for (auto& [name, download] : downloads) {
    download.resource.midway = done_bytes > 0;
    RETURN_IF_ERROR(
        Explain(name, download.Run([&](int64_t bytes) { return progress(done_bytes + bytes, total_bytes); })));
    done_bytes += download.version.size;
  }
  return OkStatus();
}

}  // namespace caravan
