#pragma once

#include <chrono>

namespace caravan {

// How long the coordinator waits for its workers.
struct Patience {
  std::chrono::milliseconds join = std::chrono::seconds(60);     // for one to join, once it is started or awaited
  std::chrono::milliseconds rejoin = std::chrono::seconds(60);   // to serve again after a loss, before requests fail
  std::chrono::milliseconds silence = std::chrono::seconds(8);   // for a heartbeat
  std::chrono::milliseconds stall = std::chrono::minutes(30);    // for a step to end, or a load to advance
  std::chrono::milliseconds replan = std::chrono::seconds(10);   // for a lost one, before a plan is made without it
  std::chrono::milliseconds displace = std::chrono::seconds(2);  // for a heartbeat, while another wants the seat
  std::chrono::milliseconds settle = std::chrono::seconds(2);    // for more to come or go, before the plan follows
  std::chrono::milliseconds link = std::chrono::seconds(20);     // for idle workers to reach each other
};

inline double InSeconds(std::chrono::milliseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace caravan
