// Which process serves as each of a plan's workers, how far it has come, and whether it is overdue. Pure: it learns of
// time only through Elapse.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/plan.h"
#include "proto/messages.h"
#include "proto/transport.h"

namespace caravan {

// How long the coordinator waits for a worker.
struct Patience {
  std::chrono::milliseconds join = std::chrono::seconds(60);     // to join at the start
  std::chrono::milliseconds rejoin = std::chrono::seconds(60);   // to replace a lost one, before requests fail
  std::chrono::milliseconds silence = std::chrono::seconds(10);  // for a heartbeat
  std::chrono::milliseconds stall = std::chrono::minutes(30);    // for a step to end, or a load to advance
};

// Refuses a worker of another build, or of a node that is not among `nodes`.
Status CheckHello(const Hello& hello, const std::vector<std::string>& nodes);

enum class Phase { kAbsent, kMeasuring, kLoading, kLoaded, kLinking, kServing };

// A place in the plan, and its holder.
class Seat {
 public:
  explicit Seat(PlannedWorker planned) : planned_(std::move(planned)) {}

  const PlannedWorker& planned() const { return planned_; }
  Phase phase() const { return holder_.phase; }
  ConnectionId connection() const { return holder_.connection; }
  const Hello& hello() const { return holder_.hello; }
  const Heartbeat& heartbeat() const { return holder_.heartbeat; }

  // Such as "worker left-0 on node left".
  std::string Title() const;

  // Its title, `what` befell it, and in which phase.
  Status Blame(std::string_view what) const;

  // The share of its weights that is in memory.
  double LoadedShare() const;

  void Replan(PlannedWorker planned) { planned_ = std::move(planned); }
  void Take(ConnectionId connection, Hello hello);
  void Enter(Phase phase);
  void Hear(const Heartbeat& heartbeat);
  void Vacate() { holder_ = {}; }

  // Fails once the holder has outlasted `patience`.
  Status Elapse(std::chrono::milliseconds time, const Patience& patience);

 private:
  struct Holder {
    Phase phase = Phase::kAbsent;
    ConnectionId connection = ConnectionId::kNone;
    Hello hello;
    Heartbeat heartbeat;
    std::chrono::milliseconds in_phase{0};
    std::chrono::milliseconds silent{0};
    std::chrono::milliseconds stalled{0};
  };

  PlannedWorker planned_;
  Holder holder_;
};

class Roster {
 public:
  explicit Roster(const Plan& plan);

  // In pipeline order.
  std::vector<Seat>& seats() { return seats_; }
  const std::vector<Seat>& seats() const { return seats_; }

  size_t IndexOf(const Seat& seat) const { return &seat - seats_.data(); }

  // In member order. None past the last stage.
  std::span<const Seat> Members(int stage) const;

  // The leader of the last stage.
  const Seat& Sampler() const { return Members(seats_.back().planned().stage).front(); }

  // Keeps the holders, for a plan with the same workers.
  void Adopt(const Plan& plan);

  // Whom a seat's holder is to reach. Members of one node share memory. Every seat must be taken.
  LinkOrder LinkOrderFor(const Seat& seat, Epoch epoch, uint64_t meeting) const;

  // The vacant seat for a worker that has just dialled, or why there is none.
  StatusOr<Seat*> SeatFor(const Hello& hello);

  // Null for a connection that holds no seat.
  Seat* Find(ConnectionId connection);

  // Null if no seat is in that phase.
  const Seat* FirstIn(Phase phase) const;
  bool AllIn(Phase phase) const;

  // The share of the plan's weights that is in memory.
  double LoadedShare() const;

 private:
  std::vector<Seat> seats_;
};

}  // namespace caravan
