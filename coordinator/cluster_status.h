// The status that a running cluster reports to `caravan status`, the monitoring page and the metrics.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/device_use.h"
#include "base/inference/stage_spec.h"
#include "coordinator/plan/plan.h"
#include "model/weights.h"

namespace caravan::coordinator {

enum class ClusterState { kStarting, kReady, kRecovering, kStopping };

// "starting", "ready", "recovering" or "stopping".
std::string_view StateName(ClusterState state);

// A worker's figures as of its last heartbeat. All but `busy` start again from zero when its process is replaced.
struct WorkerStatus {
  int pid = 0;        // 0 while the worker is absent
  double loaded = 0;  // the share of its weights that is in memory, from 0 to 1
  int64_t resident_bytes = 0;
  ExpertCacheUse expert_cache;
  DiskUse disk;
  int64_t pipeline_bytes = 0;        // sent to the next stage
  int64_t group_bytes = 0;           // sent to the other members of its group
  std::string group_link;            // the group's transport, such as "shared memory" or "tcp", or empty
  std::chrono::nanoseconds busy{0};  // spent computing the steps that have finished, since the cluster started
  int64_t major_faults = 0;          // major page faults since it loaded
  int64_t locked_bytes = 0;
  int64_t downloaded_bytes = 0;  // done so far in its latest download
  int64_t download_bytes = 0;    // the total size of that download
  DeviceUse device;
};

// Token totals since the cluster started.
struct TokenCounts {
  int64_t prompt = 0;     // prompt tokens that were prefilled
  int64_t cached = 0;     // prompt tokens that hit the prompt cache
  int64_t from_disk = 0;  // tokens that the prompt cache read back from disk
  int64_t generated = 0;
  int64_t drafted = 0;   // draft tokens that a step has checked
  int64_t accepted = 0;  // draft tokens that were accepted
};

struct ClusterStatus {
  ClusterState state = ClusterState::kStarting;
  std::string detail;  // unless ready: what it waits for, or why it stops
  double loaded = 0;   // the share of the weights that is in memory, from 0 to 1

  std::string model;
  int vocabulary = 0;
  model::WeightCost cost;  // of all the stages
  model::WeightCost head_cost;
  model::AttentionCost attention_cost = model::kNoAttention;

  plan::Plan plan;                    // has no workers until a first plan can be made
  std::vector<WorkerStatus> workers;  // one for each of plan.workers
  std::vector<std::string> standby;   // the workers that have joined and have no part in the plan
  std::string change;                 // the rescale that is under way, such as "adding left-1"

  bool prefix_cache = false;
  bool speculation = false;
  std::string draft_model;  // its name; empty if drafts come only from a sequence's own text

  int running = 0;  // requests that hold pages
  int waiting = 0;
  int free_pages = 0;    // KV cache pages that no running request holds
  int cached_pages = 0;  // free pages that keep a cached prefix until they are reused
  TokenCounts tokens;
  int64_t steps = 0;        // finished since the cluster started
  int64_t preemptions = 0;  // since the cluster started
  int64_t pauses = 0;       // how often serving has paused, for a failure or a rescale
};

// Returns the status of a cluster that no worker has joined yet.
ClusterStatus StartingStatus(const model::Model& model, const plan::Plan& plan);

// Returns PlanJson with the rest of the status added. docs/operating.md explains the main fields.
nlohmann::ordered_json StatusJson(const ClusterStatus& status);

}  // namespace caravan::coordinator
