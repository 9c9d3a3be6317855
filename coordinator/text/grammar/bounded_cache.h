// An LRU cache with a limit in bytes.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/mutex.h"

namespace caravan::text::grammar {

// Thread-safe.
template <class Value>
class BoundedCache {
 public:
  explicit BoundedCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Returns null on a miss.
  std::shared_ptr<const Value> Find(std::string_view key) {
    const MutexLock lock(mutex_);
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void Add(std::string key, std::shared_ptr<const Value> value, size_t value_bytes) {
    constexpr size_t kOverheadBytes = 256;
    const size_t bytes = kOverheadBytes + key.size() + value_bytes;
    const MutexLock lock(mutex_);
    if (bytes > max_bytes_ || positions_.contains(key)) return;
    entries_.push_front({std::move(key), std::move(value), bytes});
    positions_[entries_.front().key] = entries_.begin();
    for (bytes_ += bytes; bytes_ > max_bytes_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes;
      positions_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    size_t bytes;
  };

  const size_t max_bytes_;
  Mutex mutex_;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // the most recently used first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> positions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace caravan::text::grammar
