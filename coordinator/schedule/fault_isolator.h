// Finds a poison request: one whose own tokens crash a worker or fail a step, so that retrying it would never end.
//
// A range of a request's tokens becomes suspect once it has been in flight at two faults. The request then goes through
// that range in isolated steps, each of which has one small slice of it and the pipeline to itself. The request is
// poison once the same slice has failed on the same stage three times in a row. After a worker's death in an isolated
// step a canary request runs first, to show that the workers can compute anything at all.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/schedule/in_flight_step.h"
#include "coordinator/schedule/loss.h"
#include "coordinator/schedule/sequence.h"

namespace caravan::schedule {

// Clients' requests are numbered from 1.
inline constexpr coordinator::RequestId kCanaryId = 0;

// What was in flight at a fault.
struct LostWork {
  std::map<coordinator::RequestId, TokenRange> tokens;
  std::set<coordinator::RequestId> disk_readers;
  bool isolated = false;  // whether it was an isolated step
};

class FaultIsolator {
 public:
  void AddRequest(coordinator::RequestId id) { furthest_.emplace(id, 0); }
  void RemoveRequest(coordinator::RequestId id);

  // A step has computed the request's tokens up to `end`.
  void OnProgress(coordinator::RequestId id, int end);

  // Counts `fault` against the requests in `lost`. Returns those that have proved to be poison, each with its error.
  std::map<coordinator::RequestId, Status> OnFault(const LostWork& lost, const Fault& fault);

  // Returns the canary that must finish before the next isolated step, if `fault` calls for one. Call it after OnFault,
  // once the poison requests have been removed.
  std::optional<coordinator::Request> CanaryAfter(const Fault& fault) const;

  // False means that no request needs an isolated step.
  bool has_faults() const { return !histories_.empty(); }

  // Returns how many more tokens the sequence may schedule in ordinary steps before it reaches a suspect range.
  int TokensBeforeSuspectRange(const Sequence& sequence) const;

  // Returns the size of the sequence's next isolated slice, or 0 if its next token is not in a suspect range.
  int NextSliceSize(const Sequence& sequence) const;

 private:
  struct FaultyRange {
    TokenRange tokens;
    int num_faults = 0;
  };

  struct History {
    std::vector<FaultyRange> ranges;
    int num_isolated_faults = 0;  // in a row, all of them in this slice and on this stage:
    TokenRange slice;
    int stage = 0;

    void AddFault(const TokenRange& tokens);
    void AddIsolatedFault(const TokenRange& tokens, int failed_stage);
  };

  std::unordered_map<coordinator::RequestId, int> furthest_;  // how far each request has ever been computed
  std::map<coordinator::RequestId, History> histories_;  // only for the requests that have not yet got past a fault
};

}  // namespace caravan::schedule
