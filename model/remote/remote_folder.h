// A folder on a server, with a cache on this machine.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/files/folder.h"
#include "model/remote/download.h"

namespace caravan {

struct ListedFile {
  Version version;
  std::string sha256;
  std::filesystem::path copy;  // one that another program has already downloaded
};

// Delivers a range of the named file, as Transfer does.
using Courier = std::function<Status(const std::string& name, ByteRange range, const BodySink& sink)>;

struct Origin {
  std::string label;   // a file's name follows it in messages
  Resource base;       // a file's name follows its URL
  std::string query;   // and this follows the name
  std::string pinned;  // if not empty, a file's name follows it in an address that never changes its meaning
  Courier courier;     // if not empty, it takes the server's place
  int connections = 8;
  std::filesystem::path cache;
  std::string access_remedy;  // for a 401 or 403

  // A plain server lists no files. A hub's URLs name a commit, so they never change.
  std::optional<std::map<std::string, ListedFile>> listing;

  // Written before the first download, so that later runs choose the same commit without asking.
  std::filesystem::path pin_path;
  std::string pin;
};

// Reads from the cache where it has the range, and otherwise asks the server for just that. A file stays at the version
// of which the cache has a part. After a download has failed, all later ones do.
class RemoteFolder : public Folder {
 public:
  RemoteFolder(Origin origin, ProgressCallback progress)
      : origin_(std::move(origin)), job_("the download", std::move(progress)) {}

  // Before any other use. From now on, whatever is read is added to the cache.
  void KeepWhatIsRead() { keeps_ = true; }

  // Before any other use. A file on a plain server that has changed is downloaded anew.
  void FollowChanges() { follows_changes_ = true; }

  bool IsLocal() const override { return false; }
  bool IsSampled() const override { return keeps_; }
  std::string Locate(const std::string& name) const override { return origin_.label + name; }
  StatusOr<std::vector<std::string>> List(const std::string& subfolder) const override;
  StatusOr<int64_t> Size(const std::string& name) const override;
  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override;

  const std::filesystem::path& cache() const { return origin_.cache; }
  std::filesystem::path CachePath(const std::string& name) const { return origin_.cache / name; }

  // By which another machine finds the same file.
  std::string AddressOf(const std::string& name) const;

  // Those of `names` that exist. Remembers those that do not, so that it can answer again without the server.
  StatusOr<std::vector<std::string>> Existing(std::span<const std::string> names) const;

  // Puts the files at their CachePath, if the disk has room for all of them.
  Status Fetch(std::span<const std::string> names) const;

  // Likewise puts the `ranges` of each in the cache.
  Status Fetch(std::span<const std::string> names, std::span<const RangeSet> ranges) const;

  // Where the cache has the file's bytes, and which.
  StatusOr<CheckpointFile> Find(const std::string& name) const;

 private:
  Status Send(const std::string& name, ByteRange range, bool patient, const BodySink& sink) const;
  std::string UrlOf(const std::string& name) const;
  std::optional<std::filesystem::path> FindCopy(const std::string& name) const;
  std::filesystem::path AbsenceMark(const std::string& name) const;
  StatusOr<Version> Probe(const std::string& name) const;
  StatusOr<Version> AskForVersion(const std::string& name) const;
  StatusOr<Download> Prepare(const std::string& name, const std::optional<RangeSet>& ranges = {}) const;
  Status Run(std::span<const Download> downloads) const;
  Status Explain(const Status& status) const;

  Origin origin_;
  bool keeps_ = false;
  bool follows_changes_ = false;
  mutable ParallelJob job_;
  mutable std::atomic<bool> heard_ = false;  // from the server
  mutable std::mutex mutex_;
  mutable std::map<std::string, Version> versions_;
};

// What an address names: a file of `folder`, or a subfolder that is empty or ends in '/'.
struct RemotePath {
  std::unique_ptr<RemoteFolder> folder;
  std::string name;

  // Why the hub gave no list of files, if `folder` is only what its own client happens to have downloaded.
  Status outage;
};

}  // namespace caravan
