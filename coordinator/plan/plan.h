// Which worker holds what, and the planner that decides it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/net/link_speed.h"
#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan {

struct Model;

// Routed experts, counted from 0: `begin` up to but not including `end`.
struct ExpertRange {
  int begin = 0;
  int end = 0;

  bool operator==(const ExpertRange&) const = default;
};

struct PlannedWorker {
  std::string name;  // WorkerName(node, index)
  std::string node;
  int index = 0;  // among its node's workers
  int stage = 0;  // the members of a group have the same, and follow each other in the order of spec.share.member
  StageSpec spec;
  std::optional<ExpertRange> experts;  // its share of them, which may be empty; none for a dense model
  int64_t weight_bytes = 0;            // that it loads, which leaves out the routed experts if it has a cache for them
  int64_t released_bytes = 0;          // of those, what goes to its GPU without ever being in RAM all at once
  int64_t expert_cache_bytes = 0;      // once it is full
  int64_t disk_expert_bytes = 0;       // what it reads into that on demand
  int64_t cache_bytes = 0;             // pages and recurrent state, once all are in use
  int64_t planned_bytes = 0;           // the most that the process holds: weights, caches, scratch and its own overhead
  int64_t token_bytes = 0;             // of weights, read to decode one token
  int64_t gpu_bytes = 0;  // the most that it holds on its GPU, which then has the cache in place of the process
  std::vector<int> cpus;  // to run on, as its machine numbers them; empty for any. Left for AssignCpus to fill
};

// In tokens a second, with the prefix cache and speculation off.
struct Prediction {
  double prefill = 0;         // of one prompt of `prompt_tokens`
  double decode = 0;          // of one stream
  double streams_decode = 0;  // of `streams` together
  int prompt_tokens = 0;
  int streams = 0;
  bool probed = false;  // whether every node's speed was measured; otherwise some rest on stated or assumed figures
};

// Every worker's spec has these `pages`, `chunk_tokens` as its step_tokens, and `max_sequences + snapshots` as its
// slots.
struct Plan {
  std::vector<PlannedWorker> workers;  // in pipeline order
  int context = 0;                     // the longest sequence; the pages hold at least one such
  int pages = 0;
  int chunk_tokens = 0;     // the most tokens in a step, of prompts and running streams together
  int max_sequences = 0;    // no more than `chunk_tokens`
  int snapshots = 0;        // slots for the prefix cache's and speculation's recurrent states; 0 if the model has none
  int64_t draft_bytes = 0;  // set aside on the coordinator's machine for the draft model's worker
  std::optional<Prediction> prediction;  // unless a node on this machine has neither a probe nor a stated bandwidth

  int StageCount() const { return workers.empty() ? 0 : workers.back().stage + 1; }
};

// The part of a machine that one worker keeps to.
struct NumaResources {
  int index = 0;  // as the kernel numbers NUMA nodes
  int64_t memory_bytes = 0;
  int cores = 0;
};

// What one worker may use of a GPU.
struct GpuResources {
  int index = 0;
  int64_t memory_bytes = 0;
  double bytes_per_second = 0;
};

struct NodeSpeed;

// What all the workers of one node have between them.
struct NodeResources {
  int64_t memory_bytes = 0;
  int cores = 0;                           // 0 when not known; then scratch is planned for a large machine
  std::vector<GpuResources> gpus;          // one for each worker, or none
  std::vector<NumaResources> numa;         // likewise, for when it has no GPUs or does not use them
  std::shared_ptr<const NodeSpeed> speed;  // if it was probed
};

// Such as "left-0".
std::string WorkerName(const std::string& node, int index);

// The member's part of its stage, from 0 to 1.
double FractionOf(const GroupShare& share);

// As the node states, or else one for each of its GPUs or NUMA nodes.
int WorkerCount(const NodeConfig& node, const NodeResources& resources);

const NodeConfig& NodeOf(const ClusterConfig& config, const PlannedWorker& worker);

// Forms the groups, cuts the layers to fit each node's memory and to balance the stages' time, and chooses what
// `config` leaves unset. A node's probed speed changes only the prediction, so that the same cluster always gets the
// same plan. `resources` has an entry for each of config.nodes; a node's own `memory` and `threads` take precedence
// over it. Nodes that leave `device` unset use their GPUs, unless only the CPUs can hold an ample context. Fails with
// the shortfall and the remedies when the model does not fit. Pure. `network` is the slowest link between nodes. The
// workers' names, nodes and order do not depend on it.
StatusOr<Plan> MakePlan(const Model& stored, const ClusterConfig& config, std::span<const NodeResources> resources,
                        const LinkSpeed& network = {});

// The same for a running cluster whose nodes or `workers` have changed since `current` was made. It keeps the context,
// `chunk_tokens`, `max_sequences`, the kinds of device, and each group whose members are all still there. It keeps the
// pages and snapshots too, unless they do not fit or there is now room for twice the pages. Of the cuts that are nearly
// as fast as the best, it takes the one that moves the fewest weights.
StatusOr<Plan> Replan(const Model& stored, const ClusterConfig& config, std::span<const NodeResources> resources,
                      const Plan& current, const LinkSpeed& network = {});

// What `plan --json` prints. `workers` is in the order of Plan::workers, so `status` can add to its entries.
nlohmann::ordered_json PlanJson(const Plan& plan);

}  // namespace caravan
