#include "model/quantize/partial_output.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/log.h"

namespace caravan::model::quantizer {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordVersion = 1;
constexpr int64_t kMaxRecordBytes = 4096;
constexpr int64_t kAllTasks = INT64_MAX;

}  // namespace

fs::path PartialPath(const Output& output, const OutputFile& file) { return output.folder / (file.name + ".partial"); }

StatusOr<File> OpenPartial(const fs::path& path) {
  struct stat named {};
  struct stat opened {};
  if (lstat(path.c_str(), &named) == 0 && (!S_ISREG(named.st_mode) || named.st_nlink != 1)) {
    return Invalid("{} is a link or no plain file; remove it", path.string());
  }
  ASSIGN_OR_RETURN(File file, File::OpenToWrite(path));
  ASSIGN_OR_RETURN(const bool locked, file.TryLock());
  // The previous holder of the lock may have just renamed the file to its final name.
  if (!locked || lstat(path.c_str(), &named) != 0 || fstat(file.descriptor(), &opened) != 0 ||
      named.st_ino != opened.st_ino) {
    return Invalid("another process is writing {}; wait for it, or stop it", path.string());
  }
  return file;
}

std::vector<fs::path> PartialsOf(const fs::path& path) {
  const std::string stem = path.stem();
  std::vector<fs::path> partials;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(path.has_parent_path() ? path.parent_path() : ".", absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(stem)) continue;
    const char* rest = name.c_str() + stem.size();
    if (fnmatch(".gguf.partial", rest, 0) == 0 || fnmatch("-[0-9]*-of-[0-9]*.gguf.partial", rest, 0) == 0) {
      partials.push_back(entry.path());
    }
  }
  return partials;
}

StatusOr<PartialOutput> PartialOutput::Open(const Output& output, uint64_t job) {
  if (!output.folder.empty()) RETURN_IF_ERROR(CreateFolders(output.folder));
  PartialOutput partial_output(output, job);
  ASSIGN_OR_RETURN(const int64_t done, partial_output.ReadRecord());
  bool intact = true;
  for (const OutputFile& planned : output.files) {
    const fs::path partial = PartialPath(output, planned);
    // A run that was interrupted in Publish() has already renamed some files, so rename them back.
    std::error_code absent;
    if (done == kAllTasks && !fs::exists(partial, absent)) fs::rename(output.folder / planned.name, partial, absent);
    ASSIGN_OR_RETURN(File file, OpenPartial(partial));
    ASSIGN_OR_RETURN(const int64_t size, file.Size());
    intact &= size == planned.size;
    partial_output.files_.push_back(std::move(file));
  }
  partial_output.resumed_tasks_ = intact ? done : 0;
  if (partial_output.resumed_tasks_ > 0) return partial_output;

  RETURN_IF_ERROR(partial_output.Save(0));
  for (size_t i = 0; i < output.files.size(); ++i) {
    const OutputFile& planned = output.files[i];
    const File& file = partial_output.files_[i];
    RETURN_IF_ERROR(file.Truncate(0));
    RETURN_IF_ERROR(file.Truncate(planned.size));
    RETURN_IF_ERROR(file.WriteAt(0, planned.head));
    RETURN_IF_ERROR(file.WriteAt(planned.size - std::ssize(planned.tail), planned.tail));
  }
  return partial_output;
}

fs::path PartialOutput::RecordPath() const { return output_.folder / (output_.files.front().name + ".resume"); }

StatusOr<int64_t> PartialOutput::ReadRecord() const {
  const StatusOr<std::string> text = ReadWholeFile(RecordPath(), kMaxRecordBytes);
  if (absl::IsNotFound(text.status())) return 0;
  const Metadata record = Metadata::FromJson(text.value_or("")).value_or(Metadata());
  if (const int64_t version = record.Integer("version").value_or(kRecordVersion); version != kRecordVersion) {
    return Invalid("{} has version {}, and this Caravan knows {}; finish with the one that began it, or delete it",
                   RecordPath().string(), version, kRecordVersion);
  }
  if (record.String("job").value_or("") == fmt::format("{:016x}", job_)) return record.Integer("done").value_or(0);
  Log(LogLevel::kWarning, "{} is from another input or other settings; starting afresh", RecordPath().string());
  return 0;
}

Status PartialOutput::Write(const Extent& place, std::string_view bytes) const {
  if (bytes.empty()) return OkStatus();
  const File& file = files_[place.file];
  RETURN_IF_ERROR(file.WriteAt(place.offset, bytes));
  // Start writing to disk now, so that Save() has little to wait for.
  sync_file_range(file.descriptor(), place.offset, std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
  return OkStatus();
}

Status PartialOutput::Save(int64_t done_tasks) const {
  for (const File& file : files_) RETURN_IF_ERROR(file.Sync());
  return ReplaceFile(RecordPath(), fmt::format(R"({{"version": {}, "job": "{:016x}", "done": {}}})"
                                               "\n",
                                               kRecordVersion, job_, done_tasks));
}

Status PartialOutput::Publish() const {
  RETURN_IF_ERROR(Save(kAllTasks));
  // An older split checkpoint of the same name must not look complete while its parts are being replaced.
  std::error_code absent;
  if (files_.size() > 1) fs::remove(output_.folder / output_.files.front().name, absent);
  for (size_t i = files_.size(); i-- > 0;) RETURN_IF_ERROR(files_[i].PublishAs(output_.folder / output_.files[i].name));
  fs::remove(RecordPath(), absent);
  return OkStatus();
}

void PartialOutput::Discard() const {
  std::error_code absent;
  fs::remove(RecordPath(), absent);
  for (const File& file : files_) fs::remove(file.path(), absent);
}

}  // namespace caravan::model::quantizer
