#include "worker/disk/entry_file.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "base/arithmetic.h"

namespace caravan::worker {
namespace {

namespace fs = std::filesystem;

// Increase this whenever the file format changes, or the way in which a device lays out a page or a state.
constexpr uint64_t kVersion = 1;

constexpr int64_t kBlockBytes = 4096;
constexpr int64_t kSkipBytes = 1 << 20;  // the buffer for bytes that are only checksummed
constexpr int64_t kMaxLayoutBytes = 1 << 20;
constexpr std::string_view kUnfinished = ".unfinished";
constexpr std::string_view kLayout = "layout";

struct Header {
  std::array<char, 8> magic{'C', 'A', 'R', 'A', 'V', 'A', 'N', 'C'};
  uint64_t version = kVersion;
  uint64_t identity = 0;
  proto::CacheKey key{};
  uint64_t stamp = 0;
  uint64_t content_bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 80 && std::has_unique_object_representations_v<Header>);

Header HeaderOf(uint64_t identity, const EntryName& name, uint64_t bytes, uint64_t checksum) {
  return {.identity = identity, .key = name.key, .stamp = name.stamp, .content_bytes = bytes, .checksum = checksum};
}

std::string FolderPrefix() { return fmt::format("prompts-{}-", geteuid()); }

std::string FileNameOf(const EntryName& name) {
  return fmt::format("{:02x}-{:016x}", fmt::join(name.key, ""), name.stamp);
}

std::optional<EntryName> ParseName(const std::string& text) {
  EntryName name;
  if (text.size() != FileNameOf(name).size()) return std::nullopt;
  std::ranges::copy(absl::HexStringToBytes(text.substr(0, 2 * name.key.size())), name.key.begin());
  std::from_chars(&text[2 * name.key.size() + 1], text.data() + text.size(), name.stamp, 16);
  return FileNameOf(name) == text ? std::optional(name) : std::nullopt;
}

// A folder that cannot be listed counts as empty.
std::vector<fs::path> Contents(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool IsOwnFolder(const fs::path& path) {
  struct stat info {};
  return lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid();
}

// Entries must not push the weights out of the page cache.
void DropFromPageCache(const File& file) { posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED); }

}  // namespace

StatusOr<EntryFolder> EntryFolder::Open(const fs::path& root, std::string_view description) {
  const uint64_t identity = XXH3_64bits_withSeed(description.data(), description.size(), kVersion);
  const fs::path path = root / fmt::format("{}{:016x}", FolderPrefix(), identity);
  RETURN_IF_ERROR(CreateFolders(root));
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return SystemError("cannot create " + path.string());
  if (!IsOwnFolder(path)) return Invalid("{} is not a folder of this user's; remove it", path.string());
  if (chmod(path.c_str(), S_IRWXU) != 0) return SystemError("cannot protect " + path.string());
  EntryFolder folder(path, identity);
  RETURN_IF_ERROR(folder.Claim().status());
  return folder;
}

StatusOr<bool> EntryFolder::Claim() {
  ASSIGN_OR_RETURN(lock_, File::OpenToAppend(path_ / "lock"));
  ASSIGN_OR_RETURN(const bool alone, lock_.TryLock());
  if (!alone) return false;
  for (const fs::path& path : Contents(path_)) {
    if (path.extension() == kUnfinished) unlink(path.c_str());
  }
  return true;
}

int64_t EntryFolder::DiskBytes(int64_t content_bytes) {
  return RoundUp(content_bytes + int64_t{sizeof(Header)}, kBlockBytes);
}

fs::path EntryFolder::PathOf(const EntryName& name) const { return path_ / FileNameOf(name); }

std::vector<EntryFile> EntryFolder::List() const {
  std::vector<EntryFile> files;
  for (const fs::path& path : Contents(path_)) {
    const std::optional<EntryName> name = ParseName(path.filename());
    if (!name) continue;
    std::error_code error;
    const auto size = static_cast<int64_t>(fs::file_size(path, error));
    if (!error) files.push_back({*name, RoundUp(size, kBlockBytes), fs::last_write_time(path, error)});
  }
  return files;
}

bool EntryFolder::Touch(const EntryName& name, fs::file_time_type time) const {
  std::error_code error;
  last_write_time(PathOf(name), time, error);
  return !error;
}

std::vector<EntryFolder> EntryFolder::Others() const {
  std::vector<fs::path> paths = Contents(path_.parent_path());
  std::ranges::sort(paths);
  std::vector<EntryFolder> folders;
  for (const fs::path& path : paths) {
    const std::string name = path.filename();
    if (path == path_ || !name.starts_with(FolderPrefix()) || !IsOwnFolder(path)) continue;
    uint64_t identity = 0;
    std::from_chars(name.data() + FolderPrefix().size(), name.data() + name.size(), identity, 16);
    folders.push_back(EntryFolder(path, identity));
  }
  return folders;
}

std::string EntryFolder::ReadLayout() const { return ReadWholeFile(path_ / kLayout, kMaxLayoutBytes).value_or(""); }

Status EntryFolder::WriteLayout(std::string_view text) const {
  return ReadLayout() == text ? OkStatus() : ReplaceFile(path_ / kLayout, text);
}

std::vector<EntryFolder> EntryFolder::Abandoned() const {
  std::vector<EntryFolder> folders;
  for (EntryFolder& folder : Others()) {
    if (!folder.Claim().value_or(false)) continue;
    folder.lock_ = {};
    folders.push_back(std::move(folder));
  }
  return folders;
}

Status EntryFolder::Write(const EntryName& name, std::span<const std::byte> content) const {
  const fs::path path = PathOf(name);
  ASSIGN_OR_RETURN(const File file, File::OpenToAppend(fmt::format("{}.{}{}", path.native(), getpid(), kUnfinished)));
  const Header header = HeaderOf(identity_, name, content.size(), XXH3_64bits(content.data(), content.size()));
  Status status = fchmod(file.descriptor(), S_IRUSR | S_IWUSR) == 0
                      ? file.Append({reinterpret_cast<const char*>(&header), sizeof(header)})
                      : SystemError("cannot protect " + file.path().string());
  if (status.ok()) status = file.Append({reinterpret_cast<const char*>(content.data()), content.size()});
  if (status.ok()) status = file.PublishAs(path);
  if (!status.ok()) unlink(file.path().c_str());
  DropFromPageCache(file);
  return status;
}

Status EntryFolder::Read(const EntryName& name, int64_t content_bytes, std::span<const Excerpt> excerpts) const {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(PathOf(name)));
  Header header;
  RETURN_IF_ERROR(file.ReadAt(0, {reinterpret_cast<char*>(&header), sizeof(header)}));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  CARAVAN_CHECK(XXH3_64bits_reset(hash.get()) == XXH_OK);
  std::vector<std::byte> skipped;
  for (int64_t offset = 0; offset < content_bytes;) {
    const int64_t gap = (excerpts.empty() ? content_bytes : excerpts.front().offset) - offset;
    skipped.resize(std::min(gap, kSkipBytes));
    const std::span<std::byte> bytes = gap > 0 ? std::span(skipped) : excerpts.front().bytes;
    if (gap == 0) excerpts = excerpts.subspan(1);
    RETURN_IF_ERROR(
        file.ReadAt(offset + int64_t{sizeof(header)}, {reinterpret_cast<char*>(bytes.data()), bytes.size()}));
    XXH3_64bits_update(hash.get(), bytes.data(), bytes.size());
    offset += std::ssize(bytes);
  }
  DropFromPageCache(file);
  if (header == HeaderOf(identity_, name, content_bytes, XXH3_64bits_digest(hash.get()))) return OkStatus();
  return Error(StatusCode::kDataLoss, "{} is damaged, or is not this worker's", file.path().string());
}

}  // namespace caravan::worker
