// Keeps a process running for each seat that is not external and is wanted or needed, and none for the others.
#pragma once

#include <vector>

#include "base/status.h"
#include "coordinator/members/crew.h"
#include "coordinator/members/roster.h"

namespace caravan {

// The end of a seat's process, which nobody had asked for.
struct Death {
  Seat* seat = nullptr;
  Status how;
  bool noticed = false;  // its connection had closed before
};

// Takes the crew's news, and kills the processes that are overdue to join or to end.
std::vector<Death> CollectDeaths(Roster& roster, Crew& crew, const Patience& patience);

// Starts the missing processes that are not held back, and returns those that could not be started.
std::vector<Death> StartMissing(Roster& roster, Crew& crew);

// Ends the seat's process at once.
void Kill(Seat& seat, Crew& crew);

// Gives the seat's process, which has lost its seat, a little time to end by itself: kEnding or kRetiring.
void AwaitEnd(Seat& seat, Seat::Process as);

}  // namespace caravan
