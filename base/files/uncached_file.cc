#include "base/files/uncached_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/arithmetic.h"

namespace caravan {

StatusOr<UncachedFile> UncachedFile::Open(const std::filesystem::path& path, bool direct) {
  UncachedFile opened;
  ASSIGN_OR_RETURN(opened.file_, File::OpenToRead(path));
  const int descriptor = opened.file_.descriptor();
  opened.direct_ = direct && fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);  // read-ahead pages would never be dropped
  return opened;
}

Status UncachedFile::ReadAt(int64_t offset, int64_t bytes, std::byte* out) const {
  const int64_t room = RoundUp(bytes, kAlignment);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.descriptor(), out + done, room - done, offset + done));
    if (count < 0) return SystemError(fmt::format("cannot read {}", file_.path().native()));
    done += count;
    // A direct read stops within a block only at the end of the file, and cannot go on from there.
    if (done < bytes && (count == 0 || (direct_ && done % kAlignment != 0))) {
      return Error(StatusCode::kDataLoss, "{} ends before byte {}; copy it again", file_.path().native(),
                   offset + bytes);
    }
  }
  if (!direct_) posix_fadvise(file_.descriptor(), offset, room, POSIX_FADV_DONTNEED);
  return OkStatus();
}

}  // namespace caravan
