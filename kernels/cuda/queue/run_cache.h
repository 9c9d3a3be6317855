#pragma once

#include <list>
#include <string>
#include <string_view>
#include <unordered_map>

namespace caravan::kernels::cuda {

// An LRU cache of runs of launches, with a `Value` for each run that has been seen more than once. Repeated runs and
// runs seen only once have separate limits, so a stream of new shapes evicts no graph.
template <class Value>
class RunCache {
 public:
  explicit RunCache(size_t max_launches) : max_launches_(max_launches) {}

  // Returns null for a new run. The result is valid until the next call.
  Value* Find(const std::string& run, size_t launches) {
    const auto found = index_.find(run);
    if (found == index_.end()) {
      once_.entries.push_front({run, launches});
      index_.emplace(once_.entries.front().run, once_.entries.begin());
      Grow(once_, launches);
      return nullptr;
    }
    Entry& entry = *found->second;
    again_.entries.splice(again_.entries.begin(), entry.repeated ? again_.entries : once_.entries, found->second);
    if (!entry.repeated) {
      entry.repeated = true;
      once_.launches -= launches;
      Grow(again_, launches);
    }
    return &entry.value;
  }

 private:
  struct Entry {
    std::string run;
    size_t launches = 0;
    bool repeated = false;
    Value value{};
  };
  struct Tier {
    std::list<Entry> entries;  // the latest first
    size_t launches = 0;
  };

  void Grow(Tier& tier, size_t launches) {
    for (tier.launches += launches; tier.launches > max_launches_ && tier.entries.size() > 1; tier.entries.pop_back()) {
      tier.launches -= tier.entries.back().launches;
      index_.erase(tier.entries.back().run);
    }
  }

  size_t max_launches_;
  Tier once_, again_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace caravan::kernels::cuda
