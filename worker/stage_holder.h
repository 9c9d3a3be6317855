// What a worker keeps from one plan and one coordinator to the next: at most one stage, and a download for the next.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "proto/messages.h"
#include "worker/errand.h"
#include "worker/stage_runner.h"

namespace caravan {

// For one thread, which none of its methods makes wait.
class StageHolder {
 public:
  // Takes the answer to an order, on any thread.
  using Reporter = std::function<void(PeerMessage)>;

  // With `pinned`, the process keeps to the CPUs that it has, whatever an order says.
  explicit StageHolder(bool pinned);

  void Load(LoadOrder order, Reporter report);
  void Unload(const Release& release, Reporter report);  // also ends a download
  void Fetch(LoadOrder order, Reporter report);

  std::optional<Holding> holding() const;

  // Null if it holds nothing.
  StageRunner* runner() const { return runner_.get(); }

  // Why the stage of its last order could not be loaded, if so.
  Status failure() const;

  // What it knows of a heartbeat.
  Heartbeat Progress() const;

 private:
  const bool pinned_;
  const std::vector<int> allowed_cpus_;  // at the start
  std::shared_ptr<StageRunner> runner_;
  Holding holding_;
  uint64_t tenure_ = 0;

  mutable std::mutex mutex_;
  int releasing_ = 0;
  int64_t fetched_bytes_ = 0;  // these two are 0 between downloads
  int64_t fetch_bytes_ = 0;

  Errand stage_;
  Errand fetch_;
};

// Different each time, in any process.
uint64_t NewIdentity();

}  // namespace caravan
