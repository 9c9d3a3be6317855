// A place that holds a checkpoint's files, on this machine or on a server.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"

namespace caravan::model {

// Names are relative, with '/' between their parts. Implementations are thread-safe.
class Folder {
 public:
  virtual ~Folder() = default;

  virtual bool IsLocal() const = 0;

  // Returns whether a checkpoint's fingerprint includes samples of its weights.
  virtual bool IsSampled() const { return IsLocal(); }

  // Returns the path or URL of a file, as the user would write it.
  virtual std::string Locate(const std::string& name) const = 0;

  // Lists the files in `subfolder` and below it. `subfolder` is empty or ends in '/'.
  virtual StatusOr<std::vector<std::string>> List(const std::string& subfolder) const = 0;

  // Fails with kNotFound if there is no such file.
  virtual StatusOr<int64_t> Size(const std::string& name) const = 0;

  // The range must lie within the file.
  virtual StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const = 0;

  // Refuses a file longer than `max_bytes`.
  StatusOr<std::string> ReadAll(const std::string& name, int64_t max_bytes) const;
};

class LocalFolder : public Folder {
 public:
  explicit LocalFolder(std::filesystem::path root) : root_(std::move(root)) {}

  bool IsLocal() const override { return true; }
  std::string Locate(const std::string& name) const override;
  StatusOr<std::vector<std::string>> List(const std::string& subfolder) const override;
  StatusOr<int64_t> Size(const std::string& name) const override;
  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override;

 private:
  std::filesystem::path root_;
};

// A path split into a folder and a name in it. The name is empty if the path is itself a folder.
struct LocalPath {
  explicit LocalPath(const std::filesystem::path& path);

  std::string name;
  LocalFolder folder;
};

// Returns whether a name from an untrusted file or server stays inside the folder that it is joined to.
bool IsSafeName(std::string_view name);

}  // namespace caravan::model
