// What a running cluster tells of itself.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/plan.h"
#include "model/weights.h"

namespace caravan {

enum class ClusterState { kStarting, kReady, kRecovering, kStopping };

// "starting", "ready", "recovering" or "stopping".
std::string_view StateName(ClusterState state);

struct WorkerStatus {
  int pid = 0;                       // 0 while the worker is absent
  int64_t resident_bytes = 0;        // as of its last heartbeat
  ExpertCacheUse expert_cache;       // likewise
  std::chrono::nanoseconds busy{0};  // spent computing the steps that have finished, since the cluster started
};

// Multiply-adds for each token that a token attends to, over all layers, in the cheapest form of attention.
struct AttentionCost {
  int64_t prompt = 0;
  int64_t decode = 0;
};

struct ClusterStatus {
  ClusterState state = ClusterState::kStarting;
  std::string detail;  // unless ready: what it waits for, or why it stops
  double loaded = 0;   // the share of the weights that is in memory, from 0 to 1

  std::string model;
  int vocabulary = 0;
  WeightCost cost;  // of all the stages
  WeightCost head_cost;
  AttentionCost attention_cost;

  Plan plan;                          // has the context
  std::vector<WorkerStatus> workers;  // one for each of plan.workers

  int running = 0;  // requests that hold pages
  int waiting = 0;
  int free_pages = 0;
  int64_t steps = 0;        // finished since the cluster started
  int64_t preemptions = 0;  // likewise
};

// Before any worker has joined.
ClusterStatus StartingStatus(const Model& model, const Plan& plan);

// What `status --json` prints: PlanJson, with `state`, `detail`, `loaded`, `model`, `vocabulary`, `running`, `waiting`,
// `free_pages`, `steps`, `preemptions` and `token_cost`, and with `pid` (null while absent), `resident_bytes` and
// `busy_seconds` for each worker, and `hits`, `misses` and `read_bytes` in its `expert_cache`.
nlohmann::ordered_json StatusJson(const ClusterStatus& status);

}  // namespace caravan
