// Keeps jobs' pages and states in step with their tokens: finds them a start, shares what they compute, and takes
// wrong guesses back.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "coordinator/schedule/cache/prefix_cache.h"
#include "coordinator/schedule/job.h"
#include "coordinator/schedule/limits.h"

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

  // Gives it pages for a loop after its ready token, and returns Segment::loop. EndLoop takes back those not used.
  int PrepareLoop(Job& job);
  void EndLoop(Job& job);

  // Step::depth for a segment that has just been cut from it.
  int DepthOf(const Job& job, const Segment& segment) const;

  // Follows the closing of a step in which it has a segment.
  void AfterCut(Job& job);

  // Follows a result. `wrong` is the position of a wrong guess.
  void AfterResult(Job& job, std::optional<int> wrong);

  // Follows the result of its disk orders. Returns false if it has to be released and to start again.
  bool AfterDisk(Job& job, const std::vector<bool>& missed);

  // What it has computed stays cached.
  void Release(Job& job);

  // Follows the release of a job that has ended.
  void Dismiss(const Job& job) { cache_.Dismiss(job.sequence.id()); }

  // Before a planned change: has it stop where all of it can be saved; and, once it has no step in flight, saves it.
  void Hold(Job& job) const;
  void Store(Job& job);

  // No job is running for any of these. The first says that the steps with these writes are lost, and the second that
  // the pages and slots of `stage` are.
  void Spoil(Writes writes) { cache_.Spoil(std::move(writes)); }
  void Forget(int stage, Jobs& waiting);
  void Adopt(const SchedulerLimits& limits, Jobs& waiting);

  std::vector<CacheOrder> TakeOrders() { return std::exchange(cache_.orders(), {}); }
  const PrefixCache& cache() const { return cache_; }
  int64_t loaded_tokens() const { return loaded_tokens_; }

  void CheckInvariants(const Jobs& running) const;

 private:
  bool FindLeader(Job& job, int cached, Jobs& running) const;
  void ChooseSnapshots(Job& job, int common) const;
  void TakeBack(Job& job, int position);
  void Publish(Job& job);
  void Checkpoint(Job& job);
  void SavePages(Job& job, CacheOrder::Action action, int first_page);
  bool Saves(const Job& job) const { return limits_.disk_cache && job.shares; }

  SchedulerLimits limits_;
  PrefixCache cache_;
  int depth_ = 0;           // the stages after this many have the jobs' remnants
  bool untouched_ = false;  // no job has been admitted since those were found
  int64_t loaded_tokens_ = 0;
};

}  // namespace caravan
