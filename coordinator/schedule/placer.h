// Keeps jobs' pages and states in step with their tokens: finds them a start, shares what they compute, and takes
// wrong guesses back.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "coordinator/schedule/job.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/prefix_cache.h"

namespace caravan {

class Placer {
 public:
  explicit Placer(const SchedulerLimits& limits);

  enum class Admission {
    kAdmitted,
    kLater,   // it waits for the disks' answer, or for another job to compute what they have in common
    kNoRoom,  // it waits for pages
  };

  // Gives a waiting job a slot and pages for its known tokens. Fewer than the limit are `running`.
  Admission Admit(Job& job, Jobs& running);

  // Whether it could be given pages for `tokens`.
  bool Grow(Job& job, int tokens);

  // How many guesses can be added to its next segment, up to `most`; and the room for that many.
  int RoomForGuesses(const Job& job, int most, const Jobs& running) const;
  void PrepareGuesses(Job& job, int count);

  // The most tokens that its next segment can have without passing a place where its state is to be kept.
  static int UntilSnapshot(const Job& job);

  // Follows the closing of a step in which it has a segment.
  void AfterCut(Job& job);

  // Follows a result. `wrong` is the position of a wrong guess.
  void AfterResult(Job& job, std::optional<int> wrong);

  // Follows the result of its disk orders. Returns false if it has to be released and to start again.
  bool AfterDisk(Job& job, const std::vector<bool>& missed);

  // What it has computed stays cached.
  void Release(Job& job);

  // The contents of all pages and slots are lost. No job is running.
  void Forget();

  std::vector<CacheOrder> TakeOrders() { return std::exchange(cache_.orders(), {}); }
  const PrefixCache& cache() const { return cache_; }
  int64_t loaded_tokens() const { return loaded_tokens_; }

  void CheckInvariants(const Jobs& running) const;

 private:
  bool FindLeader(Job& job, int cached, Jobs& running) const;
  void ChooseSnapshots(Job& job, int common) const;
  void TakeBack(Job& job, int position);
  void Publish(Job& job);

  SchedulerLimits limits_;
  PrefixCache cache_;
  int64_t loaded_tokens_ = 0;
};

}  // namespace caravan
