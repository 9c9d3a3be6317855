#include "worker/disk/disk_store.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace caravan::worker {
namespace {

constexpr int64_t kMaxWriteBytes = 64 << 20;  // the write queue's limit, unless a single entry is larger
constexpr std::chrono::seconds kRetryAfter{1};
constexpr size_t kMaxEntries = 1 << 17;  // bounds the index

constexpr auto kUsedEarlier = [](const auto& a, const auto& b) { return a.file.used < b.file.used; };

}  // namespace

DiskStore::DiskStore(EntryFolder folder, int64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {
  for (const EntryFile& file : folder_.List()) {
    Remove(file.name.key);
    index_[file.name.key] = entries_.insert(entries_.end(), {file, &folder_});
    use_.held_bytes += file.bytes;
  }
  entries_.sort(kUsedEarlier);
  EvictToFit();
  writer_ = std::jthread([this](const std::stop_token& stop) { WriterLoop(stop); });
}

DiskStore::~DiskStore() = default;

DiskUse DiskStore::use() const {
  const MutexLock lock(mutex_);
  return use_;
}

bool DiskStore::Find(const EntryName& name) {
  const MutexLock lock(mutex_);
  return Use(name) != nullptr;
}

bool DiskStore::Load(const EntryName& name, std::span<std::byte> content) {
  MutexLock lock(mutex_);
  const Entry* entry = Use(name);
  if (entry == nullptr) return false;
  const EntryName stored = entry->file.name;
  for (const Write& write : writes_) {
    if (write.name.key != stored.key || write.name.stamp != stored.stamp) continue;
    if (write.content.size() != content.size()) return false;
    std::ranges::copy(write.content, content.begin());
    return true;
  }
  lock.unlock();
  const EntryFolder::Excerpt whole{0, content};
  const Status status = folder_.Read(stored, std::ssize(content), {&whole, 1});
  if (!status.ok()) Log(kDiskLogLevel, "{}; its tokens are computed again", Message(status));
  lock.lock();
  use_.read_bytes += std::ssize(content);
  if (!status.ok()) Remove(name.key);
  return status.ok();
}

bool DiskStore::MakeRoom(int64_t content_bytes, Clock::time_point deadline, bool always_wait) {
  if (EntryFolder::DiskBytes(content_bytes) > max_bytes_) return false;
  MutexLock lock(mutex_);
  const auto fits = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return HasRoomFor(content_bytes); };
  if ((always_wait || !behind_) && !changed_.wait_until(lock, deadline, fits) && !std::exchange(behind_, true)) {
    Log(kDiskLogLevel, "the disk cache cannot keep up at {}; some of this prompt is not saved until it is used again",
        folder_.PathOf(writes_.front().name).string());
  }
  return HasRoomFor(content_bytes) && Clock::now() >= retry_at_;
}

void DiskStore::Flush(Clock::time_point deadline) {
  MutexLock lock(mutex_);
  changed_.wait_until(lock, deadline, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return writes_.empty(); });
}

void DiskStore::Save(const EntryName& name, std::vector<std::byte> content) {
  const MutexLock lock(mutex_);
  const EntryFile file{name, EntryFolder::DiskBytes(std::ssize(content)), Now()};
  CARAVAN_CHECK(index_.emplace(name.key, entries_.insert(entries_.end(), {file, &folder_})).second);
  use_.held_bytes += file.bytes;
  EvictToFit();
  write_bytes_ += std::ssize(content);
  writes_.push_back({name, std::move(content)});
  changed_.notify_all();
}

bool DiskStore::HasRoomFor(int64_t content_bytes) const {
  return writes_.empty() || write_bytes_ + content_bytes <= kMaxWriteBytes;
}

DiskStore::Entry* DiskStore::Use(const EntryName& name) {
  const auto found = index_.find(name.key);
  if (found == index_.end() || (name.stamp != 0 && name.stamp != found->second->file.name.stamp)) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  entries_.back().file.used = Now();
  to_touch_.insert(name.key);
  changed_.notify_all();
  return &entries_.back();
}

void DiskStore::Remove(Entries::iterator entry) {
  if (entry->folder == &folder_) index_.erase(entry->file.name.key);
  to_remove_.push_back(entry->folder->PathOf(entry->file.name));
  use_.held_bytes -= entry->file.bytes;
  entries_.erase(entry);
  changed_.notify_all();
}

void DiskStore::Remove(const proto::CacheKey& key) {
  if (const auto found = index_.find(key); found != index_.end()) Remove(found->second);
}

void DiskStore::EvictToFit() {
  while (use_.held_bytes > max_bytes_ || entries_.size() > kMaxEntries) Remove(entries_.begin());
}

// Returns strictly increasing times, so that the files' modification times preserve the LRU order across a restart.
DiskStore::Time DiskStore::Now() { return last_use_ = std::max(Time::clock::now(), last_use_ + Time::duration(1)); }

void DiskStore::WriterLoop(const std::stop_token& stop) {
  bool adopted = false;
  MutexLock lock(mutex_);
  const auto has_work = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !writes_.empty() || !to_remove_.empty() || !to_touch_.empty();
  };
  while (changed_.wait(lock, stop, has_work)) {
    const Write* write = writes_.empty() ? nullptr : &writes_.front();
    lock.unlock();
    // This waits for the first write, because by then the cluster's other workers have opened and locked their folders.
    if (write != nullptr && !std::exchange(adopted, true)) AdoptAbandonedFolders();
    UpdateFiles();
    if (write != nullptr) WriteOut(*write);
    lock.lock();
  }
}

void DiskStore::AdoptAbandonedFolders() {
  abandoned_ = folder_.Abandoned();
  Entries others;
  for (const EntryFolder& folder : abandoned_) {
    for (const EntryFile& file : folder.List()) others.push_back({file, &folder});
  }
  others.sort(kUsedEarlier);
  const MutexLock lock(mutex_);
  for (const Entry& entry : others) use_.held_bytes += entry.file.bytes;
  entries_.merge(others, kUsedEarlier);
  EvictToFit();
}

void DiskStore::WriteOut(const Write& write) {
  MutexLock lock(mutex_);
  const auto found = index_.find(write.name.key);
  if (found != index_.end() && found->second->file.name.stamp == write.name.stamp) {
    lock.unlock();
    const Status status = folder_.Write(write.name, write.content);
    if (!status.ok() && !failing_) {
      Log(kDiskLogLevel, "{}; prompts are not saved until there is room, so free some or lower `cache_disk`",
          Message(status));
    }
    failing_ = !status.ok();
    lock.lock();
    if (failing_) {
      Remove(write.name.key);
      retry_at_ = Clock::now() + kRetryAfter;
    } else {
      to_touch_.insert(write.name.key);
      use_.written_bytes += std::ssize(write.content);
    }
  }
  write_bytes_ -= std::ssize(write.content);
  writes_.pop_front();
  if (writes_.empty()) behind_ = false;
  changed_.notify_all();
}

// Deletes the files of evicted entries, and updates the modification times of those that were used.
void DiskStore::UpdateFiles() {
  MutexLock lock(mutex_);
  const std::vector<std::filesystem::path> removals = std::exchange(to_remove_, {});
  std::vector<EntryFile> touches;
  for (const proto::CacheKey& key : std::exchange(to_touch_, {})) {
    if (const auto found = index_.find(key); found != index_.end()) touches.push_back(found->second->file);
  }
  lock.unlock();
  std::error_code ignored;  // the file may not have been written, or someone may have removed it
  for (const std::filesystem::path& path : removals) remove(path, ignored);
  for (const EntryFile& file : touches) folder_.Touch(file.name, file.used);
}

}  // namespace caravan::worker
