#include "worker/disk/disk_store.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace caravan {
namespace {

constexpr int64_t kMostWriteBytes = 64 << 20;  // waiting in memory, unless one entry is larger
constexpr std::chrono::seconds kRetryAfter{1};
constexpr size_t kMostEntries = 1 << 17;  // bounds the index

constexpr auto kUsedEarlier = [](const auto& a, const auto& b) { return a.file.used < b.file.used; };

}  // namespace

DiskStore::DiskStore(EntryFolder folder, int64_t most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {
  for (const EntryFile& file : folder_.List()) {
    Forget(file.name.key);
    index_[file.name.key] = entries_.insert(entries_.end(), {file, &folder_});
    use_.held_bytes += file.bytes;
  }
  entries_.sort(kUsedEarlier);
  Trim();
  writer_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

DiskStore::~DiskStore() = default;

DiskUse DiskStore::use() const {
  const std::lock_guard lock(mutex_);
  return use_;
}

bool DiskStore::Find(const EntryName& name) {
  const std::lock_guard lock(mutex_);
  return Use(name) != nullptr;
}

bool DiskStore::Load(const EntryName& name, std::span<std::byte> content) {
  std::unique_lock lock(mutex_);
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
  if (!status.ok()) Log(kDiskTrouble, "{}; its tokens are computed again", Message(status));
  lock.lock();
  use_.read_bytes += std::ssize(content);
  if (!status.ok()) Forget(name.key);
  return status.ok();
}

bool DiskStore::MakeRoom(int64_t content_bytes, Clock::time_point deadline, bool patient) {
  if (EntryFolder::DiskBytes(content_bytes) > most_bytes_) return false;
  std::unique_lock lock(mutex_);
  const auto fits = [&] { return writes_.empty() || write_bytes_ + content_bytes <= kMostWriteBytes; };
  if ((patient || !behind_) && !changed_.wait_until(lock, deadline, fits) && !std::exchange(behind_, true)) {
    Log(kDiskTrouble, "the disk cache cannot keep up at {}; some of this prompt is not saved until it is used again",
        folder_.PathOf(writes_.front().name).string());
  }
  return fits() && Clock::now() >= retry_;
}

void DiskStore::Flush(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return writes_.empty(); });
}

void DiskStore::Save(const EntryName& name, std::vector<std::byte> content) {
  const std::lock_guard lock(mutex_);
  const EntryFile file{name, EntryFolder::DiskBytes(std::ssize(content)), Now()};
  CARAVAN_CHECK(index_.emplace(name.key, entries_.insert(entries_.end(), {file, &folder_})).second);
  use_.held_bytes += file.bytes;
  Trim();
  write_bytes_ += std::ssize(content);
  writes_.push_back({name, std::move(content)});
  changed_.notify_all();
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

void DiskStore::Forget(Entries::iterator entry) {
  if (entry->folder == &folder_) index_.erase(entry->file.name.key);
  to_remove_.push_back(entry->folder->PathOf(entry->file.name));
  use_.held_bytes -= entry->file.bytes;
  entries_.erase(entry);
  changed_.notify_all();
}

void DiskStore::Forget(const CacheKey& key) {
  if (const auto found = index_.find(key); found != index_.end()) Forget(found->second);
}

void DiskStore::Trim() {
  while (use_.held_bytes > most_bytes_ || entries_.size() > kMostEntries) Forget(entries_.begin());
}

// No two uses are at the same time, so the files' times keep their order for the next start.
DiskStore::Time DiskStore::Now() { return last_use_ = std::max(Time::clock::now(), last_use_ + Time::duration(1)); }

void DiskStore::Serve(const std::stop_token& stop) {
  bool counted = false;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !writes_.empty() || !to_remove_.empty() || !to_touch_.empty(); })) {
    const Write* write = writes_.empty() ? nullptr : &writes_.front();
    lock.unlock();
    // Not before the first write, by when the cluster's other workers have opened their folders.
    if (write != nullptr && !std::exchange(counted, true)) CountAbandoned();
    Tidy();
    if (write != nullptr) WriteOut(*write);
    lock.lock();
  }
}

void DiskStore::CountAbandoned() {
  abandoned_ = folder_.Abandoned();
  Entries others;
  for (const EntryFolder& folder : abandoned_) {
    for (const EntryFile& file : folder.List()) others.push_back({file, &folder});
  }
  others.sort(kUsedEarlier);
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : others) use_.held_bytes += entry.file.bytes;
  entries_.merge(others, kUsedEarlier);
  Trim();
}

void DiskStore::WriteOut(const Write& write) {
  std::unique_lock lock(mutex_);
  const auto found = index_.find(write.name.key);
  if (found != index_.end() && found->second->file.name.stamp == write.name.stamp) {
    lock.unlock();
    const Status status = folder_.Write(write.name, write.content);
    if (!status.ok() && !failing_) {
      Log(kDiskTrouble, "{}; prompts are not saved until there is room, so free some or lower `cache_disk`",
          Message(status));
    }
    failing_ = !status.ok();
    lock.lock();
    if (failing_) {
      Forget(write.name.key);
      retry_ = Clock::now() + kRetryAfter;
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

// Brings the files into line with the index.
void DiskStore::Tidy() {
  std::unique_lock lock(mutex_);
  const std::vector<std::filesystem::path> removals = std::exchange(to_remove_, {});
  std::vector<EntryFile> touches;
  for (const CacheKey& key : std::exchange(to_touch_, {})) {
    if (const auto found = index_.find(key); found != index_.end()) touches.push_back(found->second->file);
  }
  lock.unlock();
  std::error_code ignored;  // the file may not have been written, or someone may have removed it
  for (const std::filesystem::path& path : removals) remove(path, ignored);
  for (const EntryFile& file : touches) folder_.Touch(file.name, file.used);
}

}  // namespace caravan
