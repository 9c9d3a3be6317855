// An output's files while they are being written. Each is named NAME.partial, and FIRST.resume, named after the first
// file, records how much of the work is safely on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/files/file.h"
#include "model/quantize/output.h"

namespace caravan::model::quantizer {

std::filesystem::path PartialPath(const Output& output, const OutputFile& file);

// Opens and locks a file that will be overwritten and then renamed. Refuses a link, because writing through it would
// overwrite another file.
StatusOr<File> OpenPartial(const std::filesystem::path& path);

// Returns the files that unfinished runs for `path` have left, however they were split.
std::vector<std::filesystem::path> PartialsOf(const std::filesystem::path& path);

class PartialOutput {
 public:
  // Resumes the files of an earlier run if that had the same `job`, a hash of everything that determines their bytes,
  // and otherwise starts them afresh. Only one process at a time can open them. `output` must outlive the result.
  static StatusOr<PartialOutput> Open(const Output& output, uint64_t job);

  // Returns how many tasks an earlier run has finished. Tasks have a fixed order.
  int64_t resumed_tasks() const { return resumed_tasks_; }

  // Thread-safe.
  Status Write(const Extent& place, std::string_view bytes) const;

  // Syncs the files to disk, and then records that the first `done_tasks` tasks are done. Only one thread may call it
  // at a time.
  Status Save(int64_t done_tasks) const;

  // Renames the files to their final names, the first file last.
  Status Publish() const;

  void Discard() const;

 private:
  PartialOutput(const Output& output, uint64_t job) : output_(output), job_(job) {}

  std::filesystem::path RecordPath() const;
  StatusOr<int64_t> ReadRecord() const;

  const Output& output_;
  uint64_t job_;
  std::vector<File> files_;
  int64_t resumed_tasks_ = 0;
};

}  // namespace caravan::model::quantizer
