// One worker's entries on disk: bounded by dropping those unused for longest, and written by a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "base/inference/stage_spec.h"
#include "worker/disk/entry_file.h"

namespace caravan {

// One thread uses it. Trouble with a file is logged, and is only a miss. A stamp of 0 stands for any.
class DiskStore {
 public:
  using Clock = std::chrono::steady_clock;

  DiskStore(EntryFolder folder, int64_t most_bytes);
  ~DiskStore();  // finishes the writes

  // Both count as a use.
  bool Find(const EntryName& name);
  bool Load(const EntryName& name, std::span<std::byte> content);

  // Whether an entry of this size can be saved. Waits for memory until `deadline`, but not while the disk is still
  // behind from a wait that was in vain, unless `patient`.
  bool MakeRoom(int64_t content_bytes, Clock::time_point deadline, bool patient);

  // Follows MakeRoom(), for a key that is not there. It can be found and loaded at once.
  void Save(const EntryName& name, std::vector<std::byte> content);

  // Waits for the writes, until `deadline`.
  void Flush(Clock::time_point deadline);

  const EntryFolder& folder() const { return folder_; }
  DiskUse use() const;

 private:
  using Time = std::filesystem::file_time_type;

  // Another kind of worker's entry takes room until its turn comes, but is never found.
  struct Entry {
    EntryFile file;
    const EntryFolder* folder = nullptr;
  };
  using Entries = std::list<Entry>;

  struct Write {
    EntryName name;
    std::vector<std::byte> content;
  };

  // These need the mutex.
  Entry* Use(const EntryName& name);
  void Forget(Entries::iterator entry);
  void Forget(const CacheKey& key);
  void Trim();
  Time Now();

  void Serve(const std::stop_token& stop);
  void CountAbandoned();
  void WriteOut(const Write& write);
  void Tidy();

  const EntryFolder folder_;
  const int64_t most_bytes_;
  std::vector<EntryFolder> abandoned_;  // the writer's, like the next
  bool failing_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Entries entries_;  // least recently used first
  std::map<CacheKey, Entries::iterator> index_;
  DiskUse use_;
  Time last_use_ = Time::min();
  std::deque<Write> writes_;  // the first may be under way
  int64_t write_bytes_ = 0;
  bool behind_ = false;      // a wait for memory was in vain, and the writes have not all ended since
  Clock::time_point retry_;  // nothing is saved before this, since a write has failed
  std::vector<std::filesystem::path> to_remove_;
  std::set<CacheKey> to_touch_;

  std::jthread writer_;
};

}  // namespace caravan
