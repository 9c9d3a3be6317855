// A file of which only some ranges have been downloaded.
//
//   .parts-v1/NAME.part/bytes-GENERATION   as long as the file, with each range in its place and holes between them
//   .parts-v1/NAME.part/record.json        the file's version, the generation, and the ranges that are whole
//   .parts-v1/NAME.part/lock               held to change the record
//
// A range is recorded only after its bytes are on the disk, and the record is replaced in one step. Starting over
// makes a new generation, so that no record, reader or writer of the old bytes ever meets the new holes. The file's
// first bytes, by which programs know its format, stay in the record until it is published.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/files/file.h"
#include "base/parallel_job.h"
#include "model/memory/range_set.h"
#include "model/remote/transfer.h"

namespace caravan {

inline constexpr const char* kPartsFolder = ".parts-v1";

// Any number of threads and processes may use one file at once. Once `target` exists, it holds every range.
class PartialFile {
 public:
  // Ranges are whole pages, so that two machines with one cache on network storage never write to the same page.
  static constexpr int64_t kPageBytes = 4096;

  struct Contents {
    std::filesystem::path path;  // of the bytes
    RangeSet held;
    bool checked = false;  // all of it has matched a checksum
    std::string start;     // what belongs over the first bytes at `path`
  };

  // The sole right to fill some bytes, until it is destroyed or its process ends.
  class Lease {
   public:
    // What the file held once the lease was granted.
    const Contents& contents() const { return contents_; }

    Status Write(int64_t offset, std::string_view bytes);

    // Records `range`, which has been written. kAborted if the file was started over meanwhile.
    Status Commit(ByteRange range, bool checked = false);

   private:
    friend class PartialFile;
    explicit Lease(const PartialFile& owner) : owner_(&owner) {}

    const PartialFile* owner_;
    File file_;
    Contents contents_;
  };

  // What was downloaded of another version counts for nothing, and the first lease discards it.
  PartialFile(std::filesystem::path target, Version version);

  static std::optional<Version> RecordedVersion(const std::filesystem::path& target);

  const Version& version() const { return version_; }
  RangeSet Whole() const { return RangeSet({{0, version_.size}}); }

  // Writes nothing, so it serves a read-only cache.
  Contents Inspect() const;

  // Last written when the generation began.
  std::filesystem::path LockPath() const { return folder_ / "lock"; }

  // kNotFound unless the range is held.
  StatusOr<std::string> Read(ByteRange range) const;

  // Waits for the leases that overlap `range`, while `job` goes on. The lease must not outlive this object.
  StatusOr<Lease> Take(ByteRange range, ParallelJob& job) const;

  // Gives the file, which is whole, its name.
  Status Publish() const;
  Status Discard() const;

 private:
  StatusOr<File> Lock() const;

  // These three are for the holder of the lock.
  StatusOr<File> StartOver(const File& lock) const;
  Status Save(const Contents& contents) const;
  void RemoveBytes() const;

  std::filesystem::path target_;
  Version version_;
  std::filesystem::path folder_;
};

// Sixteen hexadecimal digits, to name a file after any text.
std::string ShortHash(std::string_view text);

// False for a link that leads nowhere.
bool FileExists(const std::filesystem::path& path);

}  // namespace caravan
