// Brings a cluster's workers from their first hello to serving, back to that when one is lost, and from one plan to the
// next. After each event it compares what is with what should be, so a fault in the midst of a recovery or of a change
// needs no case of its own.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/members/keeper.h"
#include "coordinator/members/link_survey.h"
#include "coordinator/members/orders.h"
#include "coordinator/members/rescaler.h"
#include "coordinator/schedule/loss.h"
#include "proto/transport/transport.h"

namespace caravan {

// Not thread-safe. It has no thread, and learns of time only through Elapse. Its parts are in supervisor.cc (events and
// linking), and in members/: losing.cc (failures), starting.cc (the first plan) and changing.cc (the later ones).
class Supervisor {
 public:
  // Whoever runs requests on the workers, as a Scheduler does. It is called from within the supervisor's own methods.
  class Client {
   public:
    virtual Epoch epoch() const = 0;
    virtual bool idle() const = 0;  // it has no request
    virtual bool settled() const = 0;

    virtual void Adopt(SchedulerLimits limits) = 0;  // before the first Resume, too
    virtual void Resume() = 0;
    virtual void Settle() = 0;
    virtual void Interrupt(const Loss& loss) = 0;
    virtual void FailAll(const Status& reason) = 0;
    virtual void Answer(uint64_t ticket, const Status& outcome) = 0;  // once for each ScaleRequest

    // Answers from a worker. A failure costs it its seat.
    virtual Status Take(StepReport report) = 0;
    virtual Status Take(LoopTokens tokens) = 0;
    virtual Status Take(ConnectionId connection, TallyReport report) = 0;

   protected:
    ~Client() = default;
  };

  // As in CoordinatorOptions.
  struct Options {
    Patience patience;
    Crew* crew = nullptr;
    bool recovers = true;
    bool weigh_links = false;
  };

  enum class Farewell { kDismissAll, kKeepExternal };

  // The references must outlive it. `plan` is as in Coordinator::Start. No process is started before the first Elapse.
  Supervisor(Client& client, Transport& transport, Deployment deployment, ClusterConfig config, Plan plan,
             const Options& options);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  void Handle(Transport::Event event);
  void Elapse(std::chrono::milliseconds time);
  void Scale(ScaleRequest request);  // taken up at an Elapse

  // Fails every request with `reason`, and dismisses the workers.
  void Halt(const Status& reason, Farewell farewell = Farewell::kKeepExternal);

  ClusterState state() const { return state_; }
  const Roster& roster() const { return roster_; }

  // The plan in force. It has no workers until the first is made.
  const Lineup& lineup() const { return lineup_; }

  // Where steps and masks go, while it is ready.
  const std::vector<ConnectionId>& first_stage() const { return first_stage_; }
  ConnectionId sampler() const { return sampler_; }

  // Why the cluster recovers or stops.
  const Status& trouble() const { return trouble_; }

  // Why a new request cannot even wait for its turn, if so.
  Status Refusal() const;

  // Unless it is ready: what it waits for, or why it stops.
  std::string Detail() const;

  // The change of plan that is under way, in a few words, or nothing.
  std::string DescribeChange() const;

  // Whether it has halted, and the dismissed workers have hung up or had their time to.
  bool HasStopped() const;

 private:
  // How a seat loses its holder.
  enum class Cause {
    kExit,       // its connection has closed
    kDisplaced,  // another connection takes the seat
    kSilence,
    kStall,
    kBreach,  // of the protocol
    kUnfit,   // it cannot load
    kLeave,   // it has asked to
  };

  struct Arrival {
    ConnectionId connection = ConnectionId::kNone;
    Hello hello;
    std::chrono::milliseconds waited{0};
  };

  struct BrokenLink {
    Status reason;
    SeatId suspect;
    std::chrono::milliseconds age{0};
  };

  struct Change {
    enum class Step {
      kPreparing,  // the old plan serves, while workers start, download and perhaps load
      kSettling,   // the running requests come to a stop
      kSwitching,  // the new plan is in force, but has yet to serve
    };

    Step step = Step::kPreparing;
    Lineup other;  // the new plan, and from the switch on the old one
    std::optional<ScaleRequest> request;
    Team candidates;  // when it began
    std::string title;
    std::chrono::milliseconds waited{0};  // in this step, without progress
  };

  // supervisor.cc
  void On(ConnectionId connection, Transport::Opened opened);
  void On(ConnectionId connection, const Transport::Closed& closed);
  void On(ConnectionId connection, PeerMessage message);
  void Greet(ConnectionId connection, Hello hello);
  bool TryToSeat(Arrival& arrival);
  void TurnAway(ConnectionId connection, const Hello& hello, const Status& reason);

  // What a seated worker may say. A failure costs it its seat.
  static Status Hear(Seat& seat, const PeerMessage& other);
  static Status Hear(Seat& seat, const Heartbeat& heartbeat);
  Status Hear(Seat& seat, const ProbeReport& report);
  Status Hear(Seat& seat, const FetchReport& report);
  Status Hear(Seat& seat, const LoadReport& report);
  Status Hear(Seat& seat, const LinkReport& report);
  Status Hear(Seat& seat, StepReport report);
  Status Hear(Seat& seat, LoopTokens tokens);
  Status Hear(Seat& seat, TallyReport report);
  Status Hear(Seat& seat, Leave leave);

  void Advance();
  void LinkIfLoaded();
  void TellLosses();
  void BecomeReady();
  void NoteHealthy();
  void Interrupt(const Status& reason, const Loss& loss = {});
  void Refuse(const Status& reason);

  // members/losing.cc
  void WatchSeats();
  void WatchLinks(std::chrono::milliseconds time);
  void WatchRecovery(std::chrono::milliseconds time);
  void Bury(const std::vector<Death>& deaths);
  void Lose(Seat& seat, const Status& reason, Cause cause);
  bool IsFatal(const Seat& seat, Cause cause) const;

  // members/starting.cc
  bool SettleFirstPlan();
  bool Inherit();
  void Gather();
  void ContinueSurvey();
  std::optional<std::string> UnheardNode() const;

  // members/changing.cc
  void SteerChange(std::chrono::milliseconds time);
  void BeginChange();
  void ContinueChange(std::chrono::milliseconds time);
  Status Obstacle() const;
  void Switch();
  void FinishChange();
  void GoBack(const Status& reason);
  void CallOff();
  void Retire();
  void AnswerAll(const Status& outcome);
  void Enforce(Lineup lineup);
  void MarkNeeded();

  bool In(ClusterState state) const { return state_ == state; }
  bool In(Change::Step step) const { return change_ && change_->step == step; }
  const Lineup& OldLineup() const { return In(Change::Step::kSwitching) ? change_->other : lineup_; }  // of the change
  const Lineup& NewLineup() const { return In(Change::Step::kSwitching) ? lineup_ : change_->other; }
  const Seat* FirstIn(MemberState state) const;  // of the plan in force
  bool AllIn(MemberState state) const;

  Client& client_;
  Transport& transport_;
  const Deployment deployment_;
  const ClusterConfig config_;
  const Patience patience_;
  Crew* const crew_;
  const bool recovers_;

  Roster roster_;
  Casting casting_{config_, deployment_, roster_, crew_};
  Rescaler rescaler_{config_, roster_, casting_, patience_};
  Orders orders_{transport_, deployment_, roster_};
  std::vector<Arrival> arrivals_;  // that wait to learn whether a holder is stale
  Lineup lineup_;

  ClusterState state_ = ClusterState::kStarting;
  Farewell farewell_ = Farewell::kKeepExternal;
  Status trouble_;
  bool refusing_ = false;                // requests fail at once, with `trouble_`
  std::chrono::milliseconds waited_{0};  // to serve, since the cluster last worked; or for the workers to hang up
  std::chrono::milliseconds served_{0};  // in this epoch

  // Until the first plan is final.
  bool may_inherit_;
  bool must_weigh_;
  std::optional<LinkSurvey> survey_;
  std::optional<Team> last_gathered_;
  Team last_holders_;

  // Of the last linking.
  uint64_t meetings_ = 0;
  std::vector<uint64_t> linked_digests_;
  std::vector<uint64_t> linked_tenures_;
  uint64_t linked_rounding_ = 0;
  std::vector<ConnectionId> first_stage_;
  ConnectionId sampler_ = ConnectionId::kNone;
  std::chrono::milliseconds linking_{0};
  std::optional<BrokenLink> broken_link_;
  int link_failures_ = 0;  // in a row

  std::optional<Change> change_;
  std::deque<ScaleRequest> requests_;
  std::optional<uint64_t> granted_;  // answered once the processes that it retired have ended
};

}  // namespace caravan
