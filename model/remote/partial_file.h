// A file of which only some ranges have been downloaded.
//
//   .parts-v1/NAME.part/bytes-GENERATION   a sparse file of the full size, with each downloaded range in its place
//   .parts-v1/NAME.part/record.json        the file's version, the generation, and the ranges that are complete
//   .parts-v1/NAME.part/lock               locked while the record is changed
//
// A range is recorded only after its bytes are synced to disk, and the record is replaced atomically. Starting over
// creates a new generation, so that no record, reader or writer of the old bytes ever sees the new file's holes. The
// file's magic bytes stay in the record until it is published, so no program mistakes a partial file for a model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/files/file.h"
#include "base/parallel_job.h"
#include "model/memory/range_set.h"
#include "model/remote/transfer.h"

namespace caravan::model {

inline constexpr const char* kPartsFolder = ".parts-v1";

// Any number of threads and processes may use one file at once. If `target` exists, the file is complete.
class PartialFile {
 public:
  // Ranges are whole pages, so that two machines with one cache on network storage never write to the same page.
  static constexpr int64_t kPageBytes = 4096;

  struct Contents {
    std::filesystem::path path;  // the file that holds the bytes
    RangeSet downloaded;
    bool checked = false;  // the whole file has matched its checksum
    std::string start;     // the file's first bytes, which are withheld from `path`
  };

  // The exclusive right to write a range of the file. It ends when it is destroyed or its process exits.
  class Lease {
   public:
    // Returns what the file contained when the lease was granted.
    const Contents& contents() const { return contents_; }

    Status Write(int64_t offset, std::string_view bytes);

    // Records that `range` has been written. Fails with kAborted if the download was started over in the meantime.
    Status Commit(ByteRange range, bool checked = false);

   private:
    friend class PartialFile;
    explicit Lease(const PartialFile& owner) : owner_(&owner) {}

    const PartialFile* owner_;
    File file_;
    Contents contents_;
  };

  // Bytes that were downloaded from another version are ignored, and the first lease discards them.
  PartialFile(std::filesystem::path target, Version version);

  static std::optional<Version> RecordedVersion(const std::filesystem::path& target);

  const Version& version() const { return version_; }
  RangeSet Whole() const { return RangeSet({{0, version_.size}}); }

  // Returns what has been downloaded. It writes nothing, so it works on a read-only cache.
  Contents Inspect() const;

  // The lock file's modification time is when the current generation began.
  std::filesystem::path LockPath() const { return folder_ / "lock"; }

  // Fails with kNotFound unless the range has been downloaded.
  StatusOr<std::string> Read(ByteRange range) const;

  // Waits for the leases that overlap `range` to end, unless `job` is cancelled or fails. The lease must not outlive
  // this object.
  StatusOr<Lease> Take(ByteRange range, ParallelJob& job) const;

  // Renames the complete file to `target`.
  Status Publish() const;
  Status Discard() const;

 private:
  StatusOr<File> Lock() const;

  // The caller of these three must hold the lock.
  StatusOr<File> StartOver(const File& lock) const;
  Status Save(const Contents& contents) const;
  void RemoveBytes() const;

  std::filesystem::path target_;
  Version version_;
  std::filesystem::path folder_;
};

// Returns a hash of `text` as 16 hexadecimal digits, for use as a file name.
std::string ShortHash(std::string_view text);

// Returns false for a dangling symbolic link.
bool FileExists(const std::filesystem::path& path);

}  // namespace caravan::model
