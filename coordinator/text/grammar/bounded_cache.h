// A cache that forgets what was least recently used.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace caravan::grammar {

// Thread-safe.
template <class Value>
class BoundedCache {
 public:
  explicit BoundedCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if it is not there.
  std::shared_ptr<const Value> Find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void Add(std::string key, std::shared_ptr<const Value> value, size_t value_bytes) {
    constexpr size_t kOverheadBytes = 256;
    const size_t bytes = kOverheadBytes + key.size() + value_bytes;
    const std::lock_guard lock(mutex_);
    if (bytes > max_bytes_ || places_.contains(key)) return;
    entries_.push_front({std::move(key), std::move(value), bytes});
    places_[entries_.front().key] = entries_.begin();
    for (bytes_ += bytes; bytes_ > max_bytes_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes;
      places_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    size_t bytes;
  };

  const size_t max_bytes_;
  std::mutex mutex_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // the latest used first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> places_;
};

}  // namespace caravan::grammar
