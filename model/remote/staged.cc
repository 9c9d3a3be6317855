#include "model/remote/staged.h"

#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include "model/files/layout.h"
#include "model/remote/address.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxManifestBytes = 16 << 20;

// Two threads suffice: one receives a piece while the other waits for the disk.
constexpr int kConnections = 2;

StatusOr<fs::path> FolderOf(uint64_t fingerprint) {
  ASSIGN_OR_RETURN(const fs::path downloads, DownloadsFolder());
  return downloads / "staged" / fmt::format("{:016x}", fingerprint);
}

fs::path ManifestPath(const fs::path& folder) { return folder / ".manifest.json"; }

RemotePath PathOf(const fs::path& folder, const Manifest& manifest, RangeReader reader,
                  const ProgressCallback& progress) {
  Origin origin{.label = folder / "", .reader = std::move(reader), .connections = kConnections, .cache = folder};
  origin.listing.emplace();
  for (const auto& [name, version] : manifest.files) (*origin.listing)[name].version = version;
  return {std::make_unique<RemoteFolder>(std::move(origin), progress), manifest.entry};
}

}  // namespace

StatusOr<Version> Manifest::VersionOf(const fs::path& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) return SystemError(fmt::format("cannot examine {}", path.native()));
  return Version{info.st_size, fmt::format("{}.{:09}", info.st_mtim.tv_sec, info.st_mtim.tv_nsec)};
}

StatusOr<Manifest> Manifest::Of(const Checkpoint& checkpoint) {
  const LocalPath local(checkpoint.files().front().path);
  ASSIGN_OR_RETURN(const Entry entry, FindEntry(local.folder, local.name));
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListWeightFiles(local.folder, entry));
  names.push_back(entry.name());
  for (const char* name : {kConfigFile, kQuantizationFile}) {
    if (entry.container == Container::kSafetensors && local.folder.Size(name).ok()) names.emplace_back(name);
  }
  Manifest manifest{.entry = entry.name()};
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(manifest.files[name], VersionOf(local.folder.Locate(name)));
  }
  return manifest;
}

// Names are escaped, since they need not be UTF-8.
std::string Manifest::Encode() const {
  nlohmann::json json = {{"entry", EscapeSegment(entry)}};
  for (const auto& [name, version] : files) {
    json["files"].push_back({{"name", EscapeSegment(name)}, {"size", version.size}, {"tag", version.tag}});
  }
  return json.dump();
}

StatusOr<Manifest> Manifest::Decode(std::string_view text) {
  ASSIGN_OR_RETURN(const Metadata fields, Metadata::FromJson(text));
  Manifest manifest{.entry = Unescape(fields.String("entry").value_or(""))};
  for (int i = 0; fields.Has(fmt::format("files.{}.name", i)); ++i) {
    const auto key = [i](std::string_view field) { return fmt::format("files.{}.{}", i, field); };
    const std::string name = Unescape(fields.String(key("name")).value_or(""));
    Version& version = manifest.files[name];
    ASSIGN_OR_RETURN(version.size, fields.Integer(key("size")));
    ASSIGN_OR_RETURN(version.tag, fields.String(key("tag")));
    if (!IsSafeName(name) || version.size < 0) return Invalid("it lists the impossible file '{}'", Printable(name));
  }
  if (!manifest.files.contains(manifest.entry)) return Invalid("it names no checkpoint");
  return manifest;
}

StatusOr<RemotePath> StartStaging(uint64_t fingerprint, const Manifest& manifest, RangeReader reader,
                                  const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const fs::path folder, FolderOf(fingerprint));
  RETURN_IF_ERROR(ReplaceFile(ManifestPath(folder), manifest.Encode()));
  return PathOf(folder, manifest, std::move(reader), progress);
}

StatusOr<RemotePath> OpenStaged(uint64_t fingerprint) {
  const StatusOr<fs::path> folder = FolderOf(fingerprint);
  if (!folder.ok()) return absl::NotFoundError(folder.status().message());
  ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(ManifestPath(*folder), kMaxManifestBytes));
  const StatusOr<Manifest> manifest = Manifest::Decode(text);
  if (!manifest.ok()) {
    return Invalid("{} is damaged ({}); run `caravan pull FILE` again", ManifestPath(*folder).native(),
                   Message(manifest.status()));
  }
  const auto absent = [](const std::string&, ByteRange, const BodySink&) {
    return Error(
        StatusCode::kUnavailable,
        "this node lacks some of what the plan gives it, since `caravan pull FILE` was interrupted or staged "
        "the shares of another plan; run it with a cluster file that gives this plan, which sends only what is "
        "missing");
  };
  return PathOf(*folder, *manifest, absent, {});
}

}  // namespace caravan::model
