// A worker's place in a cluster, which outlasts processes and plans. Pure: it learns of time only through Elapse.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/members/patience.h"
#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan {

// A plan numbers a node's workers without gaps, so while one is left out, the later ones have lower numbers there.
struct SeatId {
  std::string node;
  int index = 0;

  std::strong_ordering operator<=>(const SeatId&) const = default;
};

using Team = std::set<SeatId>;

enum class MemberState { kAbsent, kIdle, kMeasuring, kReleasing, kLoading, kLoaded, kLinking, kServing };

// The process that is connected.
struct Holder {
  bool IsDownloading() const { return heartbeat.downloaded_bytes < heartbeat.download_bytes; }

  MemberState state = MemberState::kAbsent;
  ConnectionId connection = ConnectionId::kNone;
  Hello hello;
  Heartbeat heartbeat;
  uint64_t digest = 0;  // of what it holds or loads; 0 for nothing
  uint64_t ticket = 0;  // of the order whose LoadReport is due
  uint64_t tenure = 0;
  uint64_t fetch_digest = 0;  // of its last FetchOrder
  uint64_t fetch_ticket = 0;  // 0 once that is answered
  bool leaving = false;
  std::chrono::milliseconds silent{0};
  std::chrono::milliseconds stalled{0};
};

struct Seat {
  // Of a seat that is not external, as far as the coordinator knows.
  enum class Process { kNone, kRunning, kEnding, kRetiring };

  bool IsExternal() const { return node.launch == Launch::kExternal; }
  bool IsTaken() const { return holder.state != MemberState::kAbsent; }

  // Such as "worker left-0 on node left".
  std::string Title() const;

  // Its title, `what` befell it, and in which state.
  Status Blame(std::string_view what) const;

  void Hear(const Heartbeat& heartbeat);
  void Elapse(std::chrono::milliseconds time);

  // Notes a failure, and holds the next start back by more for each in a row. One that will `recur` skips the retries
  // that come at once.
  void Strike(const Status& reason, bool recur = false);

  SeatId id;
  NodeConfig node;
  bool pooled = false;
  bool wanted = true;   // unless it has been scaled away
  bool needed = false;  // by the plan in force, or by the other of a change
  Holder holder;
  uint64_t instance = 0;  // of its last holder

  Status trouble;                        // its last failure
  int strikes = 0;                       // since it last served well
  std::chrono::milliseconds absent{0};   // since a holder last loaded its stage
  std::chrono::milliseconds barred{0};   // until it may be started again
  std::chrono::milliseconds shunned{0};  // until it is a candidate again, after other workers could not reach it
  std::chrono::nanoseconds busy{0};

  Process process = Process::kNone;
  bool false_start = false;              // one has failed to join or to load, since the last that loaded
  std::chrono::milliseconds awaited{0};  // for that process to join, or to end
};

}  // namespace caravan
