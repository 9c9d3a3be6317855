// An output's files while they are being written: each is NAME.partial, and FIRST.resume says how far they are sound.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/files/file.h"
#include "model/quantize/output.h"

namespace caravan::model::quantizer {

std::filesystem::path PartialPath(const Output& output, const OutputFile& file);

// Opens and locks a file that is to be overwritten and then renamed. Refuses a link, through which another would be.
StatusOr<File> OpenPartial(const std::filesystem::path& path);

// The files that unfinished runs for `path` have left, however they were split.
std::vector<std::filesystem::path> PartialsOf(const std::filesystem::path& path);

class Draft {
 public:
  // Goes on with the files of an earlier run if that had the same `job`, a hash of all that decides their bytes, and
  // otherwise starts them afresh. Only one process at a time can have it. `output` must outlive it.
  static StatusOr<Draft> Open(const Output& output, uint64_t job);

  // The work is done in a fixed order of tasks, of which this many were done before.
  int64_t resumed_tasks() const { return resumed_tasks_; }

  // Thread-safe.
  Status Write(const Extent& place, std::string_view bytes) const;

  // Makes sure of all that was written, and then records that these tasks are done. For one thread at a time.
  Status Save(int64_t done_tasks) const;

  // Gives the files their names, the first one last.
  Status Publish() const;

  void Discard() const;

 private:
  Draft(const Output& output, uint64_t job) : output_(output), job_(job) {}

  std::filesystem::path RecordPath() const;
  StatusOr<int64_t> ReadRecord() const;

  const Output& output_;
  uint64_t job_;
  std::vector<File> files_;
  int64_t resumed_tasks_ = 0;
};

}  // namespace caravan::model::quantizer
