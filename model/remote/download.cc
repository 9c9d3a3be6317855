#include "model/remote/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <xxhash.h>

#include <array>
#include <memory>
#include <thread>

#include "base/file.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;
using Progress = std::function<bool(int64_t)>;

constexpr auto kLockPollInterval = std::chrono::milliseconds(50);
constexpr int64_t kRereadBytes = 8 << 20;

class Sha256 {
 public:
  Sha256() { CARAVAN_CHECK(EVP_DigestInit(context_.get(), EVP_sha256()) == 1); }

  void Add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string Finish() {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    EVP_DigestFinal(context_.get(), digest.data(), nullptr);
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

// Hidden, so that a listing of the folder never takes what is in it for a checkpoint.
fs::path WorkFolder(const Download& download) {
  return download.target.parent_path() / ".partial" / ShortHash(download.target.filename().native());
}

// Named after the version, so that bytes of two versions are never joined.
fs::path PartialPath(const Download& download) {
  return WorkFolder(download) / ShortHash(fmt::format("{} {}", download.version.size, download.version.tag));
}

Status Report(const Progress& progress, int64_t done_bytes) {
  return progress(done_bytes) ? OkStatus() : Error(StatusCode::kCancelled, "the download was cancelled");
}

StatusOr<File> Lock(const Download& download, const Progress& progress) {
  ASSIGN_OR_RETURN(File lock, File::OpenToAppend(WorkFolder(download).concat(".lock")));
  while (true) {
    ASSIGN_OR_RETURN(const bool locked, lock.TryLock());
    if (locked) return lock;
    RETURN_IF_ERROR(Report(progress, download.PartialBytes()));
    std::this_thread::sleep_for(kLockPollInterval);
  }
}

// Appends the rest of the file, and checks the whole.
Status Complete(const Download& download, const File& partial, const Progress& progress) {
  const Version& version = download.version;
  ASSIGN_OR_RETURN(int64_t done, partial.Size());
  const bool checked = !download.sha256.empty();
  Sha256 hash;
  std::string earlier;
  for (int64_t at = 0; checked && at < done; at += kRereadBytes) {
    earlier.resize(std::min(kRereadBytes, done - at));
    RETURN_IF_ERROR(partial.ReadAt(at, earlier));
    hash.Add(earlier);
    RETURN_IF_ERROR(Report(progress, done));
  }
  const auto append = [&](const Version& sent, std::string_view piece) {
    if (!piece.empty() && (sent.size != version.size || (!version.tag.empty() && sent.tag != version.tag))) {
      return Error(StatusCode::kAborted, "the file on the server changed during the download; try again");
    }
    RETURN_IF_ERROR(partial.Append(piece));
    if (checked) hash.Add(piece);
    return Report(progress, done += std::ssize(piece));
  };
  if (done < version.size) RETURN_IF_ERROR(Transfer(download.resource, done, version.size - done, append));
  if (done == version.size && (!checked || hash.Finish() == download.sha256)) return OkStatus();
  RETURN_IF_ERROR(partial.Truncate(0));
  return Error(StatusCode::kDataLoss, "the download does not match its checksum, and was discarded; try again");
}

}  // namespace

int64_t Download::PartialBytes() const {
  std::error_code absent;
  const uintmax_t size = fs::file_size(PartialPath(*this), absent);
  return absent ? 0 : static_cast<int64_t>(size);
}

Status Download::Run(const Progress& progress) const {
  RETURN_IF_ERROR(CreateFolders(WorkFolder(*this).parent_path()));
  ASSIGN_OR_RETURN(const File lock, Lock(*this, progress));
  if (FileExists(target)) return OkStatus();
  RETURN_IF_ERROR(CreateFolders(WorkFolder(*this)));
  ASSIGN_OR_RETURN(const File partial, File::OpenToAppend(PartialPath(*this)));
  RETURN_IF_ERROR(Complete(*this, partial, progress));
  RETURN_IF_ERROR(partial.PublishAs(target));
  // Writing left it in the page cache in small pages. Read back through a mapping, it gets huge ones.
  posix_fadvise(partial.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  std::error_code ignored;
  fs::remove_all(WorkFolder(*this), ignored);
  return OkStatus();
}

std::string ShortHash(std::string_view text) { return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size())); }

bool FileExists(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

}  // namespace caravan
