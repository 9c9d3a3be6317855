// Brings a plan's workers from their first hello to serving, and back to that when one is lost.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/deployment.h"
#include "coordinator/link_survey.h"
#include "coordinator/roster.h"
#include "proto/transport.h"

namespace caravan {

// Not thread-safe. It has no thread, and learns of time only through Elapse.
class Supervisor {
 public:
  // Whoever runs requests on the workers. It is called from within the supervisor's own methods.
  class Client {
   public:
    virtual Epoch epoch() const = 0;
    virtual void Adopt(const Plan& plan) = 0;  // before the first Resume
    virtual void Resume() = 0;                 // every stage is linked for the epoch
    virtual void Interrupt() = 0;              // the epoch is over
    virtual void FailAll(const Status& reason) = 0;

    // Answers from a worker. A failure costs it its seat.
    virtual Status Take(StepReport report) = 0;
    virtual Status Take(const Seat& seat, TallyReport report) = 0;

   protected:
    ~Client() = default;
  };

  // The references must outlive it. With `replan`, no worker loads until all have joined and measured their links.
  Supervisor(Client& client, Transport& transport, const Deployment& deployment, Plan plan, Replanner replan,
             const Patience& patience);

  void Handle(Transport::Event event);
  void Elapse(std::chrono::milliseconds time);

  // Fails every request with `reason`, and dismisses the workers.
  void Halt(const Status& reason);

  ClusterState state() const { return state_; }
  const Plan& plan() const { return plan_; }
  const Roster& roster() const { return roster_; }

  // Why the cluster recovers or stops.
  const Status& trouble() const { return trouble_; }

  // Why a new request cannot even wait for its turn, if so.
  Status Refusal() const;

  // Unless it is ready: what it waits for, or why it stops.
  std::string Detail() const;

  // Whether it has halted, and the workers have hung up or had their time to.
  bool HasStopped() const;

 private:
  void On(ConnectionId connection, Transport::Opened opened);
  void On(ConnectionId connection, const Transport::Closed& closed);
  void On(ConnectionId connection, PeerMessage message);
  void Admit(ConnectionId connection, Hello hello);

  // What a seated worker may say. A failure costs it its seat.
  static Status Hear(Seat& seat, const PeerMessage& other);
  static Status Hear(Seat& seat, const Heartbeat& heartbeat);
  Status Hear(Seat& seat, const ProbeReport& report);
  Status Hear(Seat& seat, const LoadReport& report);
  Status Hear(Seat& seat, const LinkReport& report);
  Status Hear(Seat& seat, StepReport report);
  Status Hear(Seat& seat, TallyReport report);

  void ContinueSurvey();
  void OrderLoad(Seat& seat);
  void LinkIfLoaded();
  void BecomeReady();

  void GiveUp(const Seat* absent, std::chrono::duration<double> waited);
  void Lose(Seat& seat, const Status& reason);
  void Interrupt(const Status& reason);
  void Refuse(const Status& reason);
  void Enter(ClusterState state);
  bool In(ClusterState state) const { return state_ == state; }

  Client& client_;
  Transport& transport_;
  const Deployment& deployment_;
  const Replanner replan_;
  const Patience patience_;

  Plan plan_;
  Roster roster_;
  std::optional<LinkSurvey> survey_;  // until the plan is final
  uint64_t meetings_ = 0;
  ClusterState state_ = ClusterState::kStarting;
  Status trouble_;
  Status broken_link_;                   // acted on at the next Elapse
  bool refusing_ = false;                // requests fail at once, with `trouble_`
  std::chrono::milliseconds waited_{0};  // in this state
};

}  // namespace caravan
