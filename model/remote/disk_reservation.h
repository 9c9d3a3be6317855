#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/files/file.h"
#include "base/mutex.h"

namespace caravan::model {

// Tells the other processes that download into a folder how many bytes this one has yet to write, so that a node's
// workers do not all count on the same free space. A reservation ends with its object or its process. Thread-safe.
class DiskReservation {
 public:
  // Fails unless the disk has room for this reservation and all the others. Reservations with the same `name` are for
  // the same bytes, and count once.
  Status Reserve(const std::filesystem::path& folder, const std::string& name, int64_t bytes);

  Status Reduce(int64_t bytes);

 private:
  Status Save() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  File file_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace caravan::model
