#include "model/files/folder.h"

#include <algorithm>

#include "base/files/file.h"
#include "base/size.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

// This is deep enough for snapshots/COMMIT/QUANTIZATION/ in the Hugging Face cache.
constexpr int kMaxDepth = 3;
constexpr int kMaxEntries = 100'000;

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

}  // namespace

StatusOr<std::string> Folder::ReadAll(const std::string& name, int64_t max_bytes) const {
  ASSIGN_OR_RETURN(const int64_t size, Size(name));
  if (size > max_bytes) {
    return Invalid("{} has {}, and the limit is {}", Locate(name), FormatBytes(size), FormatBytes(max_bytes));
  }
  return Read(name, 0, size);
}

std::string LocalFolder::Locate(const std::string& name) const { return name.empty() ? root_ : root_ / name; }

StatusOr<std::vector<std::string>> LocalFolder::List(const std::string& subfolder) const {
  std::vector<std::string> names;
  std::error_code error;
  int entries = 0;
  const fs::path root = root_.empty() ? "." : root_;
  const auto options = fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator at(root / subfolder, options, error), end; !error && at != end;
       at.increment(error)) {
    if (++entries > kMaxEntries) {
      return Invalid("{} holds more than {} files; name the checkpoint's own folder", Locate(subfolder), kMaxEntries);
    }
    const bool hidden = at->path().filename().native().starts_with('.');
    if (hidden || at.depth() == kMaxDepth) at.disable_recursion_pending();
    if (!hidden && !IsFolder(at->path())) names.push_back(at->path().lexically_relative(root));
  }
  if (error) return Invalid("cannot list {}: {}", Locate(subfolder), error.message());
  return names;
}

StatusOr<int64_t> LocalFolder::Size(const std::string& name) const {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(Locate(name)));
  return file.Size();
}

StatusOr<std::string> LocalFolder::Read(const std::string& name, int64_t offset, int64_t bytes) const {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(Locate(name)));
  std::string contents(bytes, 0);
  RETURN_IF_ERROR(file.ReadAt(offset, contents));
  return contents;
}

LocalPath::LocalPath(const fs::path& path)
    : name(IsFolder(path) ? "" : path.filename()), folder(name.empty() ? path : path.parent_path()) {}

bool IsSafeName(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && path.is_relative() && name.find('\0') == std::string_view::npos &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".." || part == "."; });
}

}  // namespace caravan::model
