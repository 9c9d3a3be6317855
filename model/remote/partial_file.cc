#include "model/remote/partial_file.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <thread>

#include "model/files/folder.h"
#include "model/metadata.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecordFile = "record.json";
constexpr int64_t kMaxRecordBytes = 64 << 20;
constexpr int64_t kStartBytes = 8;
constexpr auto kLeasePollPeriod = std::chrono::milliseconds(20);

fs::path FolderOf(const fs::path& target) {
  return target.parent_path() / kPartsFolder / target.filename().concat(".part");
}

struct Record {
  Version version;
  PartialFile::Contents contents;
};

StatusOr<Record> ReadRecord(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::string json, ReadWholeFile(folder / kRecordFile, kMaxRecordBytes));
  ASSIGN_OR_RETURN(const Metadata fields, Metadata::FromJson(json));
  const auto bytes_of = [&](const char* key) {
    return absl::HexStringToBytes(std::string(fields.String(key).value_or("")));
  };
  Record record{.version = {.tag = bytes_of("tag")}, .contents = {.start = bytes_of("start")}};
  ASSIGN_OR_RETURN(record.version.size, fields.Integer("size"));
  ASSIGN_OR_RETURN(record.contents.checked, fields.Bool("checked"));
  ASSIGN_OR_RETURN(const std::string_view name, fields.String("file"));
  if (!IsSafeName(name)) return Invalid("it names another folder's file");
  record.contents.path = folder / name;
  const std::span<const int64_t> edges = fields.Integers("ranges").value_or(std::span<const int64_t>());
  std::vector<ByteRange> ranges;
  for (size_t i = 1; i < edges.size(); i += 2) ranges.push_back({edges[i - 1], edges[i]});
  record.contents.downloaded = RangeSet(std::move(ranges));
  return record;
}

// Returns -1 if the file does not exist.
int64_t SizeOf(const fs::path& path) {
  std::error_code absent;
  return static_cast<int64_t>(fs::file_size(path, absent));
}

Status StartedOver(const fs::path& target) {
  return Error(StatusCode::kAborted, "what was downloaded of {} has been discarded meanwhile; try again",
               target.native());
}

}  // namespace

Status PartialFile::Lease::Write(int64_t offset, std::string_view bytes) {
  // If something truncated the file, a write near its end would restore its size, and the holes would pass for recorded
  // ranges.
  ASSIGN_OR_RETURN(const int64_t size, file_.Size());
  if (size != owner_->version_.size) return StartedOver(owner_->target_);
  if (offset == 0) {
    contents_.start = bytes.substr(0, kStartBytes);
    offset = std::ssize(contents_.start);
    bytes.remove_prefix(offset);
  }
  return file_.WriteAt(offset, bytes);
}

Status PartialFile::Lease::Commit(ByteRange range, bool checked) {
  RETURN_IF_ERROR(file_.Sync());
  ASSIGN_OR_RETURN(const File lock, owner_->Lock());
  Contents latest = owner_->Inspect();
  if (latest.path == owner_->target_) return OkStatus();
  if (latest.path != contents_.path) return StartedOver(owner_->target_);
  latest.downloaded = latest.downloaded.With(RangeSet({range}));
  latest.checked |= checked;
  if (range.begin == 0) latest.start = contents_.start;
  return owner_->Save(latest);
}

PartialFile::PartialFile(fs::path target, Version version)
    : target_(std::move(target)), version_(std::move(version)), folder_(FolderOf(target_)) {}

std::optional<Version> PartialFile::RecordedVersion(const fs::path& target) {
  const StatusOr<Record> record = ReadRecord(FolderOf(target));
  return record.ok() ? std::optional(record->version) : std::nullopt;
}

PartialFile::Contents PartialFile::Inspect() const {
  const StatusOr<Record> record = ReadRecord(folder_);
  if (record.ok() && record->version == version_ && SizeOf(record->contents.path) == version_.size) {
    return record->contents;
  }
  return FileExists(target_) ? Contents{.path = target_, .downloaded = Whole(), .checked = true} : Contents{};
}

StatusOr<std::string> PartialFile::Read(ByteRange range) const {
  const Contents contents = Inspect();
  if (!contents.downloaded.Covers(range)) return Error(StatusCode::kNotFound, "{} lacks a range", target_.native());
  StatusOr<std::string> bytes = LocalFolder("").Read(contents.path, range.begin, range.bytes());
  if (!bytes.ok() && FileExists(target_)) return LocalFolder("").Read(target_, range.begin, range.bytes());
  if (bytes.ok() && range.begin < std::ssize(contents.start)) {
    contents.start.copy(bytes->data(), bytes->size(), range.begin);
  }
  return bytes;
}

StatusOr<PartialFile::Lease> PartialFile::Take(ByteRange range, ParallelJob& job) const {
  Lease lease(*this);
  {
    ASSIGN_OR_RETURN(const File lock, Lock());
    lease.contents_ = Inspect();
    const fs::path& path = lease.contents_.path;
    if (path == target_) return lease;
    ASSIGN_OR_RETURN(lease.file_, path.empty() ? StartOver(lock) : File::OpenToWrite(path));
  }
  while (true) {
    ASSIGN_OR_RETURN(const bool granted, lease.file_.TryLockRange(range.begin, range.bytes()));
    if (granted) break;
    RETURN_IF_ERROR(job.Advance());
    std::this_thread::sleep_for(kLeasePollPeriod);
  }
  lease.contents_ = Inspect();
  if (lease.contents_.path != lease.file_.path() && lease.contents_.path != target_) return StartedOver(target_);
  return lease;
}

Status PartialFile::Publish() const {
  ASSIGN_OR_RETURN(const File lock, Lock());
  const Contents contents = Inspect();
  if (contents.path == target_) return OkStatus();
  if (contents.downloaded != Whole()) return StartedOver(target_);
  ASSIGN_OR_RETURN(const File file, contents.path.empty() ? StartOver(lock) : File::OpenToWrite(contents.path));
  RETURN_IF_ERROR(file.WriteAt(0, contents.start));
  RETURN_IF_ERROR(file.PublishAs(target_));
  RemoveBytes();
  return OkStatus();
}

Status PartialFile::Discard() const {
  ASSIGN_OR_RETURN(const File lock, Lock());
  RemoveBytes();
  return OkStatus();
}

StatusOr<File> PartialFile::Lock() const {
  RETURN_IF_ERROR(CreateFolders(folder_));
  ASSIGN_OR_RETURN(File lock, File::OpenToWrite(LockPath()));
  RETURN_IF_ERROR(lock.Lock());
  return lock;
}

StatusOr<File> PartialFile::StartOver(const File& lock) const {
  RemoveBytes();
  std::random_device random;
  const std::string name = fmt::format("bytes-{:08x}{:08x}", random(), random());
  RETURN_IF_ERROR(lock.WriteAt(0, name));
  const Contents contents{.path = folder_ / name};
  ASSIGN_OR_RETURN(File file, File::OpenToWrite(contents.path));
  RETURN_IF_ERROR(file.Truncate(version_.size));
  RETURN_IF_ERROR(Save(contents));
  return file;
}

Status PartialFile::Save(const Contents& contents) const {
  std::vector<int64_t> edges;
  for (const ByteRange& range : contents.downloaded.ranges()) edges.insert(edges.end(), {range.begin, range.end});
  return ReplaceFile(
      folder_ / kRecordFile,
      fmt::format(R"({{"file": "{}", "size": {}, "tag": "{}", "start": "{}", "checked": {}, "ranges": [{}]}})",
                  contents.path.filename().native(), version_.size, absl::BytesToHexString(version_.tag),
                  absl::BytesToHexString(contents.start), contents.checked, fmt::join(edges, ", ")));
}

void PartialFile::RemoveBytes() const {
  std::error_code ignored;
  for (const std::string& name : LocalFolder(folder_).List("").value_or(std::vector<std::string>())) {
    if (folder_ / name != LockPath()) fs::remove(folder_ / name, ignored);
  }
}

std::string ShortHash(std::string_view text) { return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size())); }

bool FileExists(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

}  // namespace caravan::model
