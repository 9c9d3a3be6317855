// How long the coordinator waits for its workers.
#pragma once

#include <chrono>

namespace caravan::coordinator {

struct Timeouts {
  // For a worker to join, from when it is launched or expected.
  std::chrono::milliseconds join = std::chrono::seconds(60);

  // For the cluster to serve again after a failure. After that, requests fail instead of waiting.
  std::chrono::milliseconds recovery = std::chrono::seconds(60);

  // For a worker's next heartbeat.
  std::chrono::milliseconds heartbeat = std::chrono::seconds(8);

  // For a step to end, or for a load to advance.
  std::chrono::milliseconds stall = std::chrono::minutes(30);

  // For a lost worker to return, before a plan is made without it.
  std::chrono::milliseconds replan = std::chrono::seconds(10);

  // For a worker's next heartbeat while another process is waiting to take over its id.
  std::chrono::milliseconds takeover = std::chrono::seconds(2);

  // For more workers to join or leave, so that one change of plan covers them all.
  std::chrono::milliseconds debounce = std::chrono::seconds(2);

  // For idle workers to connect to each other.
  std::chrono::milliseconds link = std::chrono::seconds(20);
};

inline double InSeconds(std::chrono::milliseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace caravan::coordinator
