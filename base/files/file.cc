#include "base/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "base/size.h"

namespace caravan {

StatusOr<File> File::Open(const std::filesystem::path& path, int flags) {
  File file;
  file.path_ = path;
  // O_NONBLOCK means nothing to a regular file, and keeps a named pipe from blocking the call.
  file.descriptor_ = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  struct stat info {};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) return file.Failure("open");
  if (!S_ISREG(info.st_mode)) return Invalid("{} is not a regular file", path.string());
  return file;
}

StatusOr<File> File::OpenToRead(const std::filesystem::path& path) { return Open(path, O_RDONLY); }

StatusOr<File> File::OpenToAppend(const std::filesystem::path& path) { return Open(path, O_RDWR | O_CREAT | O_APPEND); }

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status File::Failure(std::string_view action) const {
  return SystemError(fmt::format("cannot {} {}", action, path_.native()));
}

StatusOr<File> File::OpenToWrite(const std::filesystem::path& path) { return Open(path, O_RDWR | O_CREAT); }

StatusOr<int64_t> File::Size() const {
  struct stat info {};
  if (fstat(descriptor_, &info) != 0) return Failure("examine");
  return info.st_size;
}

Status File::ReadAt(int64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, out.data(), out.size(), offset));
    if (count < 0) return Failure("read");
    if (count == 0) return Error(StatusCode::kDataLoss, "{} ends before byte {}", path_.string(), offset + out.size());
    out = out.subspan(count);
    offset += count;
  }
  return OkStatus();
}

Status File::Append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) return Failure("write");
    bytes.remove_prefix(count);
  }
  return OkStatus();
}

Status File::WriteAt(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failure("write");
    offset += count;
    bytes.remove_prefix(count);
  }
  return OkStatus();
}

Status File::Truncate(int64_t size) const { return ftruncate(descriptor_, size) == 0 ? OkStatus() : Failure("resize"); }

Status File::Sync() const { return fdatasync(descriptor_) == 0 ? OkStatus() : Failure("write"); }

StatusOr<bool> File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return Failure("lock");
}

Status File::Lock() const {
  return TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) == 0 ? OkStatus() : Failure("lock");
}

StatusOr<bool> File::TryLockRange(int64_t offset, int64_t bytes) const {
  const struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = bytes};
  if (fcntl(descriptor_, F_OFD_SETLK, &range) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  return Failure("lock");
}

bool File::IsRangeLocked(int64_t offset, int64_t bytes) const {
  struct flock range = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = bytes};
  return fcntl(descriptor_, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

Status File::PublishAs(const std::filesystem::path& path) const {
  RETURN_IF_ERROR(Sync());
  return rename(path_.c_str(), path.c_str()) == 0 ? OkStatus() : Failure("rename");
}

StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path, int64_t max_bytes) {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  if (size > max_bytes) {
    return Invalid("{} has {}, and the limit is {}", path.string(), FormatBytes(size), FormatBytes(max_bytes));
  }
  std::string contents(size, 0);
  RETURN_IF_ERROR(file.ReadAt(0, contents));
  return contents;
}

Status ReplaceFile(const std::filesystem::path& path, std::string_view contents) {
  static std::atomic<int> serial = 0;
  if (path.has_parent_path()) RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  ASSIGN_OR_RETURN(const File temporary,
                   File::OpenToAppend(fmt::format("{}.{}-{}.tmp", path.native(), getpid(), serial++)));
  Status status = temporary.Truncate(0);
  if (status.ok()) status = temporary.Append(contents);
  if (status.ok()) status = temporary.PublishAs(path);
  if (!status.ok()) unlink(temporary.path().c_str());
  return status;
}

Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Error(StatusCode::kFailedPrecondition, "cannot create {}: {}", path.string(), error.message());
  return OkStatus();
}

}  // namespace caravan
