// One worker's prompt cache entries on disk. The store is bounded by LRU eviction, and a background thread writes the
// files.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/mutex.h"
#include "worker/disk/entry_file.h"

namespace caravan::worker {

// Only one thread may call it. A file error is logged and counts as a miss. A stamp of 0 matches any stamp.
class DiskStore {
 public:
  using Clock = std::chrono::steady_clock;

  DiskStore(EntryFolder folder, int64_t max_bytes);
  ~DiskStore();  // finishes the pending writes

  // Both mark the entry as recently used.
  bool Find(const EntryName& name);
  bool Load(const EntryName& name, std::span<std::byte> content);

  // Returns whether an entry of this size can be saved. If the write queue is full, it waits for room until `deadline`.
  // After one such wait has timed out, later calls do not wait until the queue has drained, unless `always_wait` is
  // set.
  bool MakeRoom(int64_t content_bytes, Clock::time_point deadline, bool always_wait);

  // Queues a write. MakeRoom must have succeeded, and the key must be new. The entry can be found and loaded at once.
  void Save(const EntryName& name, std::vector<std::byte> content);

  // Waits for the writes, until `deadline`.
  void Flush(Clock::time_point deadline);

  const EntryFolder& folder() const { return folder_; }
  DiskUse use() const;

 private:
  using Time = std::filesystem::file_time_type;

  // An entry from an abandoned folder counts against the limit until it is evicted, but is never found.
  struct Entry {
    EntryFile file;
    const EntryFolder* folder = nullptr;
  };
  using Entries = std::list<Entry>;

  struct Write {
    EntryName name;
    std::vector<std::byte> content;
  };

  bool HasRoomFor(int64_t content_bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Entry* Use(const EntryName& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(const proto::CacheKey& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictToFit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Time Now() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These run on the writer thread.
  void WriterLoop(const std::stop_token& stop);
  void AdoptAbandonedFolders();
  void WriteOut(const Write& write);
  void UpdateFiles();

  const EntryFolder folder_;
  const int64_t max_bytes_;
  // Only the writer thread uses these two.
  std::vector<EntryFolder> abandoned_;
  bool failing_ = false;

  mutable Mutex mutex_;
  std::condition_variable_any changed_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);  // least recently used first
  std::map<proto::CacheKey, Entries::iterator> index_ ABSL_GUARDED_BY(mutex_);
  DiskUse use_ ABSL_GUARDED_BY(mutex_);
  Time last_use_ ABSL_GUARDED_BY(mutex_) = Time::min();
  std::deque<Write> writes_ ABSL_GUARDED_BY(mutex_);  // the first may be in progress
  int64_t write_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Whether a wait for room has timed out, and the queue has not drained since.
  bool behind_ ABSL_GUARDED_BY(mutex_) = false;
  // After a failed write, nothing is saved before this time.
  Clock::time_point retry_at_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::filesystem::path> to_remove_ ABSL_GUARDED_BY(mutex_);
  std::set<proto::CacheKey> to_touch_ ABSL_GUARDED_BY(mutex_);

  std::jthread writer_;
};

}  // namespace caravan::worker
