// Owns what a worker keeps across plans and coordinators: at most one stage, and a download for the next plan.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "proto/messages.h"
#include "worker/background_task.h"
#include "worker/stage_runner.h"

namespace caravan::worker {

// Only one thread may call it, and no method blocks.
class StageManager {
 public:
  // Receives the report for an order. It may be called on any thread.
  using Reporter = std::function<void(proto::PeerMessage)>;

  // If `pinned` is set, the process keeps its current CPU affinity, whatever an order says.
  explicit StageManager(bool pinned);

  void Load(proto::LoadOrder order, Reporter report);
  void Unload(const proto::Release& release, Reporter report);  // also cancels a download
  void Fetch(proto::LoadOrder order, Reporter report);

  std::optional<proto::LoadedStage> loaded_stage() const;

  // Returns null if there is no stage.
  StageRunner* runner() const { return runner_.get(); }

  // Returns the error of the last LoadOrder, or OK if it has not failed.
  Status failure() const;

  // Returns a heartbeat with the fields about the stage and the download filled in.
  proto::Heartbeat Progress() const;

 private:
  const bool pinned_;
  const std::vector<int> allowed_cpus_;  // the affinity that the process started with
  std::shared_ptr<StageRunner> runner_;
  proto::LoadedStage loaded_stage_;
  uint64_t load_id_ = 0;

  mutable Mutex mutex_;
  int unloading_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t fetched_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // this and `fetch_bytes_` are 0 between downloads
  int64_t fetch_bytes_ ABSL_GUARDED_BY(mutex_) = 0;

  BackgroundTask stage_task_;
  BackgroundTask fetch_task_;
};

// Returns a random id, which is never 0.
uint64_t RandomId();

}  // namespace caravan::worker
