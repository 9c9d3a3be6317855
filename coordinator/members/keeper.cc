#include "coordinator/members/keeper.h"

#include <chrono>
#include <utility>

namespace caravan {
namespace {

using Process = Seat::Process;

constexpr std::chrono::seconds kTimeForLastWords{1};
constexpr std::chrono::seconds kTimeToRetire{10};

}  // namespace

std::vector<Death> CollectDeaths(Roster& roster, Crew& crew, const Patience& patience) {
  std::vector<Death> deaths;
  for (const Crew::Ending& ending : crew.TakeEndings()) {
    Seat* seat = roster.Find(SeatId{ending.node, ending.index});
    const Process was = seat == nullptr ? Process::kNone : std::exchange(seat->process, Process::kNone);
    if (was != Process::kRunning && was != Process::kEnding) continue;
    const Status how =
        ending.how.ok() ? seat->Blame("it has exited") : Status(StatusCode::kUnavailable, ending.how.message());
    deaths.push_back({seat, how, was == Process::kEnding});
  }
  for (Seat& seat : roster.seats()) {
    if (seat.IsTaken()) continue;
    if (seat.process == Process::kRunning && seat.awaited > patience.join) {
      deaths.push_back({&seat, Error(StatusCode::kUnavailable,
                                     "{} has not joined in {:g} s; check that its node can reach cluster_listen",
                                     seat.Title(), InSeconds(patience.join))});
    } else if (seat.process == Process::kEnding && seat.awaited > kTimeForLastWords) {
      deaths.push_back({&seat, seat.trouble, true});
    } else if (seat.process != Process::kRetiring || seat.awaited <= kTimeToRetire) {
      continue;
    }
    Kill(seat, crew);
  }
  return deaths;
}

std::vector<Death> StartMissing(Roster& roster, Crew& crew) {
  std::vector<Death> failures;
  for (Seat& seat : roster.seats()) {
    if (seat.IsExternal() || seat.process != Process::kNone || !(seat.wanted || seat.needed) ||
        seat.barred.count() > 0) {
      continue;
    }
    seat.awaited = {};
    if (const Status status = crew.Start(seat.node, seat.id.index); status.ok()) {
      seat.process = Process::kRunning;
    } else {
      failures.push_back({&seat, Error(StatusCode::kUnavailable, "{}: {}", seat.Title(), Message(status))});
    }
  }
  return failures;
}

void Kill(Seat& seat, Crew& crew) {
  if (std::exchange(seat.process, Process::kNone) != Process::kNone) crew.Kill(seat.id.node, seat.id.index);
}

void AwaitEnd(Seat& seat, Process as) {
  if (seat.process != Process::kRunning) return;
  seat.process = as;
  seat.awaited = {};
}

}  // namespace caravan
