// Decides when a running cluster should change its plan, and to which. Pure, but for the crew's planning.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/members/casting.h"

namespace caravan {

// What `caravan scale` asks for.
struct ScaleRequest {
  uint64_t ticket = 0;
  std::string node;
  int workers = 0;
};

// The references must outlive it.
class Rescaler {
 public:
  Rescaler(const ClusterConfig& config, Roster& roster, const Casting& casting, const Patience& patience)
      : config_(config), roster_(roster), casting_(casting), patience_(patience) {}

  // Events.
  void NoteArrival();  // of a worker that the plan has no part for
  void NoteLeave();
  void NoteFailure(const Team& team);  // of a change to it, which is then put off for longer each time
  void NoteSuccess() { setbacks_.clear(); }
  void Elapse(std::chrono::milliseconds time);

  bool ArrivalsHaveSettled() const { return since_arrival_ >= patience_.settle; }
  bool LeavesHaveSettled() const { return since_leave_ >= patience_.settle; }

  // Whether a plan should no longer wait for the seat.
  bool IsMissing(const Seat& seat) const;

  // The seats that a plan may count on: the wanted ones that are there, or that `current` has lost only just now.
  Team Candidates(const Lineup& current) const;

  // The change that follows from who has come and gone, if one is due and fits.
  std::optional<Lineup> Propose(const Lineup& current);

  // The change that grants a request, which is `current` if nothing need change, or the refusal.
  StatusOr<Lineup> Grant(const ScaleRequest& request, const Lineup& current);

  // Once `granted` serves: of the request's node, only its seats are wanted from now on.
  void Commit(const ScaleRequest& request, const Lineup& granted);

 private:
  struct Setback {
    bool refused = false;  // until a worker arrives, which may bring more memory
    int failures = 0;
    std::chrono::milliseconds pause{0};
  };

  StatusOr<Team> SeatsFor(const ScaleRequest& request, const Lineup& current) const;

  const ClusterConfig& config_;
  Roster& roster_;
  const Casting& casting_;
  const Patience& patience_;
  std::map<Team, Setback> setbacks_;
  std::chrono::milliseconds since_arrival_{0};
  std::chrono::milliseconds since_leave_ = patience_.settle;
};

}  // namespace caravan
