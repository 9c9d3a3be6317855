// What a supervisor needs of whoever runs requests on its workers. The coordinator implements it with a Scheduler.
#pragma once

#include <cstdint>

#include "base/status.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/loss.h"
#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// The supervisor calls these only from within its own methods. Most are explained by the Scheduler's of the same name.
class SupervisorClient {
 public:
  virtual proto::Epoch epoch() const = 0;
  virtual bool idle() const = 0;  // no request runs or waits
  virtual bool drained() const = 0;

  virtual void Adopt(schedule::SchedulerLimits limits) = 0;  // is also called before the first Resume
  virtual void Resume() = 0;
  virtual void DrainRequests() = 0;
  virtual void Interrupt(const schedule::Loss& loss) = 0;
  virtual void FailAll(const Status& reason) = 0;

  // Is called once for each ScaleRequest.
  virtual void FinishScale(uint64_t ticket, const Status& outcome) = 0;

  // These pass on a worker's results. If one fails, the supervisor drops that worker.
  virtual Status OnResult(proto::StepReport report) = 0;
  virtual Status OnResult(proto::LoopTokens tokens) = 0;
  virtual Status OnResult(proto::ConnectionId connection, proto::StatsReport report) = 0;

 protected:
  ~SupervisorClient() = default;
};

}  // namespace caravan::coordinator
