#include "base/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string>

#include "base/arithmetic.h"
#include "base/files/file.h"
#include "base/mutex.h"

namespace caravan {
namespace {

int64_t PageBytes() { return sysconf(_SC_PAGESIZE); }

std::string Unreadable(const File& file) {
  return fmt::format("{} can no longer be read: it was cut short or overwritten, or its storage failed",
                     file.path().native());
}

// A mapping as the SIGBUS handler sees it. The handler cannot take a lock, so entries are reused and never freed.
struct WatchedMapping {
  std::atomic<const std::byte*> begin = nullptr;  // null while the entry is free
  int64_t size = 0;
  std::string message;
  WatchedMapping* next = nullptr;
};

std::atomic<WatchedMapping*> watches = nullptr;
struct sigaction previous_action;

void OnBusError(int number, siginfo_t* info, void*) {
  for (const WatchedMapping* watch = watches; watch != nullptr; watch = watch->next) {
    const std::byte* begin = watch->begin;
    if (begin != nullptr && info->si_addr >= begin && info->si_addr < begin + watch->size) {
      std::ignore = write(STDERR_FILENO, watch->message.data(), watch->message.size());
      _exit(EXIT_FAILURE);
    }
  }
  sigaction(number, &previous_action, nullptr);
  raise(number);
}

WatchedMapping* StartWatching(const std::byte* begin, int64_t size, const File& file) {
  static Mutex mutex;  // serializes the writers of `watches`; the signal handler reads it without a lock
  const MutexLock lock(mutex);
  if (watches == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_action);
  }
  WatchedMapping* watch = watches;
  while (watch != nullptr && watch->begin != nullptr) watch = watch->next;
  if (watch == nullptr) watches = watch = new WatchedMapping{.next = watches};
  watch->size = size;
  watch->message = fmt::format("caravan: {}\n", Unreadable(file));
  watch->begin = begin;
  return watch;
}

}  // namespace

struct MappedFile::Mapping {
  File file;
  std::byte* data;
  int64_t size;
  WatchedMapping* watch = StartWatching(data, size, file);

  ~Mapping() {
    watch->begin = nullptr;
    munmap(data, size);
  }
};

StatusOr<MappedFile> MappedFile::Open(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  MappedFile mapped;
  if (size == 0) return mapped;
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) return SystemError(fmt::format("cannot map {}", path.native()));
  // Where the file system can, this reads 2 MiB pages and maps each with one TLB entry. Elsewhere it does nothing.
  madvise(data, size, MADV_HUGEPAGE);
  mapped.mapping_.reset(new Mapping{std::move(file), static_cast<std::byte*>(data), size});
  return mapped;
}

MappedFile::MappedFile() = default;
MappedFile::MappedFile(MappedFile&&) noexcept = default;
MappedFile& MappedFile::operator=(MappedFile&&) noexcept = default;
MappedFile::~MappedFile() = default;

const std::byte* MappedFile::data() const { return mapping_ ? mapping_->data : nullptr; }

int64_t MappedFile::size() const { return mapping_ ? mapping_->size : 0; }

Status MappedFile::Populate(int64_t offset, int64_t bytes) const {
  CARAVAN_CHECK(offset >= 0 && bytes > 0 && bytes <= size() - offset);
  const int64_t page = PageBytes();
  const int64_t begin = offset / page * page;
  const int64_t end = offset + bytes;
  if (TEMP_FAILURE_RETRY(madvise(mapping_->data + begin, end - begin, MADV_POPULATE_READ)) == 0) return OkStatus();
  if (errno == EFAULT) return Error(StatusCode::kDataLoss, "{}", Unreadable(mapping_->file));
  if (errno != EINVAL) return SystemError(fmt::format("cannot load {}", mapping_->file.path().native()));
  // Linux before 5.14 lacks MADV_POPULATE_READ, so touch each page instead.
  for (int64_t at = begin; at < end; at += page) {
    [[maybe_unused]] const std::byte touched = static_cast<const volatile std::byte*>(mapping_->data)[at];
  }
  return OkStatus();
}

bool MappedFile::JoinPages(int64_t offset, int64_t bytes) const {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 lacks
  const int64_t begin = RoundUp(offset, kHugePageBytes);
  const int64_t length = (offset + bytes) / kHugePageBytes * kHugePageBytes - begin;
  if (length <= 0 || madvise(mapping_->data + begin, length, kCollapse) == 0) return true;
  const bool busy = errno == EAGAIN;                            // only these pages are busy, so others may succeed
  madvise(mapping_->data + begin, length, MADV_POPULATE_READ);  // a failure may have unmapped some
  return busy;
}

void MappedFile::Prefetch(int64_t offset, int64_t bytes) const {
  posix_fadvise(mapping_->file.descriptor(), offset, bytes, POSIX_FADV_WILLNEED);
}

void MappedFile::Release(int64_t offset, int64_t bytes) const {
  CARAVAN_CHECK(offset >= 0 && bytes >= 0 && bytes <= size() - offset);
  const int64_t page = PageBytes();
  const int64_t begin = RoundUp(offset, page);
  const int64_t end = (offset + bytes) / page * page;
  if (begin >= end) return;
  munlock(mapping_->data + begin, end - begin);  // the mlock of an adjacent range may cover these pages
  madvise(mapping_->data + begin, end - begin, MADV_DONTNEED);
  posix_fadvise(mapping_->file.descriptor(), begin, end - begin, POSIX_FADV_DONTNEED);
}

}  // namespace caravan
