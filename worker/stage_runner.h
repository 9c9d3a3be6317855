#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/mutex.h"
#include "base/status.h"
#include "model/memory/nccl_footprint.h"
#include "proto/messages.h"
#include "worker/inbox.h"
#include "worker/link.h"
#include "worker/nccl/unique_ids.h"

namespace caravan::worker {

class Exchange;
struct Membership;
class Stage;
namespace nccl {
class Routes;
}

// The connections and queues that a stage uses during one epoch.
struct EpochContext {
  // The runner sends its reports through the membership, and is the only user of its GroupPort.
  std::shared_ptr<const Membership> membership;
  std::shared_ptr<Inbox> inbox;  // closing it ends the epoch
  std::optional<proto::Rendezvous> group;
  std::unique_ptr<StreamLink> next;  // null unless this worker leads a stage before the last
  proto::NcclRoutes nccl;
  std::shared_ptr<const nccl::UniqueIds> unique_ids;
};

// Loads a stage and runs its steps, on a compute thread that is separate from the network thread. Thread-safe.
class StageRunner {
 public:
  explicit StageRunner(proto::LoadOrder order) : order_(std::move(order)) {}

  // The body of the compute thread. It unloads the stage and returns if the load fails or on `stop`. A stop cancels the
  // load and every wait, but lets a running step finish.
  void Run(const std::stop_token& stop);

  // Calls `callback` with the outcome of the load, now or when the load ends. It replaces any earlier callback that has
  // not been called.
  void WhenLoaded(std::function<void(const Status&)> callback);

  // Queues an epoch, which starts once the previous one has ended.
  void BeginEpoch(EpochContext context);

  // Returns a heartbeat with the fields about the stage filled in.
  proto::Heartbeat Progress() const;

  // Returns the outcome of the load, or nullopt while it is in progress.
  std::optional<Status> outcome() const;

 private:
  Status LoadAndServe(const std::stop_token& stop);
  void EndLoad(const Status& outcome);
  Status Serve(Stage& stage, const EpochContext& context, const model::NcclSizes& sizes,
               std::unique_ptr<Exchange>& exchange, std::unique_ptr<nccl::Routes>& routes);
  Status RunStep(Stage& stage, const EpochContext& context, Exchange* exchange, nccl::Routes& routes,
                 proto::StageInput input);
  void RecordStep();
  void RecordIdle(const Stage& stage);

  // Only the compute thread uses these two.
  proto::LoadOrder order_;
  bool step_failed_ = false;  // a step of this epoch has failed

  mutable Mutex mutex_;
  std::condition_variable_any epoch_queued_;
  std::optional<EpochContext> next_epoch_ ABSL_GUARDED_BY(mutex_);
  proto::Heartbeat progress_ ABSL_GUARDED_BY(mutex_){.working = true};
  std::optional<Status> outcome_ ABSL_GUARDED_BY(mutex_);
  std::function<void(const Status&)> on_loaded_ ABSL_GUARDED_BY(mutex_);
  int64_t faults_at_load_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace caravan::worker
