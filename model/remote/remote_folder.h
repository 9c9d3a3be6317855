// A folder on a server, with a cache on this machine.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "model/checkpoint.h"
#include "model/files/folder.h"
#include "model/remote/download.h"

namespace caravan::model {

struct ListedFile {
  Version version;
  std::string sha256;
  std::filesystem::path copy;  // a copy that another program has already downloaded, if any
};

// Delivers a range of the named file, as Transfer does.
using RangeReader = std::function<Status(const std::string& name, ByteRange range, const BodySink& sink)>;

struct Origin {
  std::string label;   // the prefix of a file's name in messages
  Resource base;       // its URL is the prefix of each file's URL
  std::string query;   // the suffix of each file's URL
  std::string pinned;  // if not empty, the prefix of addresses that name a fixed commit
  RangeReader reader;  // if set, it replaces HTTP as the source of the bytes
  int connections = 8;
  std::filesystem::path cache;
  std::string access_remedy;  // appended to the message for a 401 or 403

  // The hub's list of files, whose URLs name a commit and so never change. A plain server has no list.
  std::optional<std::map<std::string, ListedFile>> listing;

  // `pin` is written to `pin_path` before the first download, so that later runs use the same commit without asking the
  // hub.
  std::filesystem::path pin_path;
  std::string pin;
};

// Reads a range from the cache if it is there, and otherwise requests just that range from the server. A partly cached
// file stays at the cached version. After one download has failed, all later ones fail.
class RemoteFolder : public Folder {
 public:
  RemoteFolder(Origin origin, ProgressCallback progress)
      : origin_(std::move(origin)), job_("the download", std::move(progress)) {}

  // Makes Read add what it reads to the cache. Call it before any other method.
  void CacheReads() { caches_reads_ = true; }

  // Makes a file that has changed on a plain server download again. Call it before any other method.
  void FollowChanges() { follows_changes_ = true; }

  bool IsLocal() const override { return false; }
  bool IsSampled() const override { return caches_reads_; }
  std::string Locate(const std::string& name) const override { return origin_.label + name; }
  StatusOr<std::vector<std::string>> List(const std::string& subfolder) const override;
  StatusOr<int64_t> Size(const std::string& name) const override;
  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override;

  const std::filesystem::path& cache() const { return origin_.cache; }
  std::filesystem::path CachePath(const std::string& name) const { return origin_.cache / name; }

  // Returns the address at which another machine finds the same file.
  std::string AddressOf(const std::string& name) const;

  // Returns those of `names` that exist. Records the missing ones in the cache, so that it can answer again offline.
  StatusOr<std::vector<std::string>> Existing(std::span<const std::string> names) const;

  // Downloads the files to their CachePath, if the disk has room for all of them.
  Status Fetch(std::span<const std::string> names) const;

  // Downloads only ranges[i] of each names[i].
  Status Fetch(std::span<const std::string> names, std::span<const RangeSet> ranges) const;

  // Returns where the cache stores the file's bytes, and which ranges it has.
  StatusOr<CheckpointFile> Find(const std::string& name) const;

 private:
  Status Send(const std::string& name, ByteRange range, bool retry_outages, const BodySink& sink) const;
  std::string UrlOf(const std::string& name) const;
  std::optional<std::filesystem::path> FindCopy(const std::string& name) const;
  std::filesystem::path AbsenceMarker(const std::string& name) const;
  StatusOr<Version> Probe(const std::string& name) const;
  StatusOr<Version> AskForVersion(const std::string& name) const;
  StatusOr<Download> Prepare(const std::string& name, const std::optional<RangeSet>& ranges = {}) const;
  Status Run(std::span<const Download> downloads) const;
  Status Explain(const Status& status) const;

  Origin origin_;
  bool caches_reads_ = false;
  bool follows_changes_ = false;
  mutable ParallelJob job_;
  mutable std::atomic<bool> server_responded_ = false;
  mutable Mutex mutex_;
  mutable std::map<std::string, Version> versions_ ABSL_GUARDED_BY(mutex_);
};

// What an address names: either a file in `folder`, or a subfolder, whose name is empty or ends in '/'.
struct RemotePath {
  std::unique_ptr<RemoteFolder> folder;
  std::string name;

  // The hub's error, if it gave no list of files and `folder` therefore has only what is in huggingface_hub's cache.
  Status outage;
};

}  // namespace caravan::model
