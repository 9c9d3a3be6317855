// A folder on a server, with a cache on this machine.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "model/files/folder.h"
#include "model/remote/download.h"

namespace caravan {

struct ListedFile {
  int64_t size = -1;  // -1 if unknown
  std::string sha256;
  std::filesystem::path copy;  // one that another program has already downloaded
};

struct Origin {
  std::string label;  // a file's name follows it in messages
  Resource base;      // a file's name follows its URL
  std::string query;  // and this follows the name
  std::filesystem::path cache;
  std::string access_remedy;  // for a 401 or 403

  // Only a hub lists its files. Its URLs name a commit, so they never change.
  std::optional<std::map<std::string, ListedFile>> listing;

  // Written before the first download, so that later runs choose the same commit without asking.
  std::filesystem::path pin_path;
  std::string pin;
};

// Reads from the cache where it has the file, and otherwise asks the server for just that range.
class RemoteFolder : public Folder {
 public:
  explicit RemoteFolder(Origin origin) : origin_(std::move(origin)) {}

  bool IsLocal() const override { return false; }
  std::string Locate(const std::string& name) const override { return origin_.label + name; }
  StatusOr<std::vector<std::string>> List(const std::string& subfolder) const override;
  StatusOr<int64_t> Size(const std::string& name) const override;
  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override;

  std::filesystem::path CachePath(const std::string& name) const { return origin_.cache / name; }

  // Those of `names` that exist. Remembers those that do not, so that it can answer again without the server.
  StatusOr<std::vector<std::string>> Existing(std::span<const std::string> names) const;

  // Puts the files in the cache, if the disk has room for all of them.
  Status Fetch(std::span<const std::string> names, const ProgressCallback& progress) const;

 private:
  Resource ResourceOf(const std::string& name) const;
  std::optional<std::filesystem::path> FindCopy(const std::string& name) const;
  std::filesystem::path AbsenceMark(const std::string& name) const;
  StatusOr<Version> Probe(const std::string& name) const;
  StatusOr<Download> Prepare(const std::string& name) const;
  Status Explain(const std::string& name, const Status& status) const;

  Origin origin_;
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
