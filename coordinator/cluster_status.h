// What a running cluster tells of itself.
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

namespace caravan {

enum class ClusterState { kStarting, kReady, kRecovering, kStopping };

// "starting", "ready", "recovering" or "stopping".
std::string_view StateName(ClusterState state);

// As of its last heartbeat, but for `busy`. Its counts start again with a process that replaces it.
struct WorkerStatus {
  int pid = 0;        // 0 while the worker is absent
  double loaded = 0;  // the share of its weights that is in memory, from 0 to 1
  int64_t resident_bytes = 0;
  ExpertCacheUse expert_cache;
  DiskUse disk;
  int64_t pipeline_bytes = 0;        // sent to the next stage
  int64_t group_bytes = 0;           // sent to the other members of its group
  std::string group_link;            // how those travel, such as "shared memory" or "tcp"; empty outside a group
  std::chrono::nanoseconds busy{0};  // spent computing the steps that have finished, since the cluster started
  int64_t major_faults = 0;          // pages that it has had to wait for since it loaded
  int64_t locked_bytes = 0;
  int64_t downloaded_bytes = 0;  // of its latest download
  int64_t download_bytes = 0;    // the whole of that
  DeviceUse device;
};

// Since the cluster started.
struct TokenCounts {
  int64_t prompt = 0;     // of prompts, computed
  int64_t cached = 0;     // of prompts, taken from the prompt cache
  int64_t from_disk = 0;  // that the prompt cache read back from disk
  int64_t generated = 0;
  int64_t drafted = 0;   // guessed, and checked by a step
  int64_t accepted = 0;  // among `drafted`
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

  Plan plan;                          // has the context; it has no workers until a first plan can be made
  std::vector<WorkerStatus> workers;  // one for each of plan.workers
  std::vector<std::string> standby;   // the workers that have joined and have no part in it
  std::string change;                 // of plan, such as "adding left-1", while one is under way

  bool prefix_cache = false;  // whether each is on
  bool speculation = false;
  std::string draft_model;  // its name; empty where drafts come from a sequence's own text alone

  int running = 0;  // requests that hold pages
  int waiting = 0;
  int free_pages = 0;    // that no running request holds
  int cached_pages = 0;  // among the free ones: they keep a prefix until they are needed
  TokenCounts tokens;
  int64_t steps = 0;        // finished since the cluster started
  int64_t preemptions = 0;  // likewise
  int64_t pauses = 0;       // likewise: the times that it has stopped serving, for a loss or for a new plan
};

// Before any worker has joined.
ClusterStatus StartingStatus(const Model& model, const Plan& plan);

// PlanJson, with all the rest. docs/operating.md explains the main fields.
nlohmann::ordered_json StatusJson(const ClusterStatus& status);

}  // namespace caravan
