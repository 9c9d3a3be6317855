#include "model/remote/disk_reservation.h"

#include <algorithm>

#include "base/size.h"
#include "model/files/folder.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

// A reservation is a file that holds its byte count. It is live while the file's first byte is locked.
int64_t ReservedBy(const fs::path& path) {
  const StatusOr<File> file = File::OpenToRead(path);
  int64_t bytes = 0;
  const bool live = file.ok() && file->IsRangeLocked(0, 1);
  return live && file->ReadAt(0, {reinterpret_cast<char*>(&bytes), sizeof bytes}).ok() ? bytes : 0;
}

}  // namespace

Status DiskReservation::Reserve(const fs::path& folder, const std::string& name, int64_t bytes) {
  RETURN_IF_ERROR(CreateFolders(folder));
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(file_, File::OpenToWrite(folder / name));
  bytes_ = bytes;
  const Status written = Save();
  RETURN_IF_ERROR(file_.TryLockRange(0, 1).status());

  std::error_code unknown;
  const auto available = static_cast<int64_t>(fs::space(folder, unknown).available);
  int64_t others = 0;
  for (const std::string& other : LocalFolder(folder).List("").value_or(std::vector<std::string>())) {
    if (other != name) others += ReservedBy(folder / other);
  }
  if (unknown || bytes <= available - others) return written;
  return Error(StatusCode::kResourceExhausted,
               "the download needs {}{}, and {} has {} free; make room, or set HF_HOME to a folder on a larger disk",
               FormatBytes(bytes), others > 0 ? fmt::format(" beside {} for other workers", FormatBytes(others)) : "",
               folder.parent_path().parent_path().native(), FormatBytes(available));
}

Status DiskReservation::Reduce(int64_t bytes) {
  const MutexLock lock(mutex_);
  bytes_ = std::max<int64_t>(bytes_ - bytes, 0);
  return file_.descriptor() < 0 ? OkStatus() : Save();
}

Status DiskReservation::Save() { return file_.WriteAt(0, {reinterpret_cast<const char*>(&bytes_), sizeof bytes_}); }

}  // namespace caravan::model
