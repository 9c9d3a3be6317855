// The plan says which worker holds which layers, and how much memory it uses. The planner makes one for a cluster.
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

namespace caravan::model {
struct Model;
}  // namespace caravan::model

namespace caravan::plan {

// A range of routed experts, counted from 0: `begin` up to but not including `end`.
struct ExpertRange {
  int begin = 0;
  int end = 0;

  bool operator==(const ExpertRange&) const = default;
};

struct PlannedWorker {
  std::string name;  // WorkerName(node, index)
  std::string node;
  int index = 0;  // among its node's workers
  int stage = 0;  // a group's members share a stage, and are listed in the order of spec.share.member
  StageSpec spec;
  std::optional<ExpertRange> experts;  // the routed experts that it holds, possibly none; unset for a dense model
  int64_t weight_bytes = 0;            // weights that it loads; with an expert cache, without the routed experts
  int64_t released_bytes = 0;          // the part of those that streams to its GPU and takes no RAM
  int64_t expert_cache_bytes = 0;      // the expert cache's size when full
  int64_t disk_expert_bytes = 0;       // experts that stay on disk and are read on demand
  int64_t cache_bytes = 0;             // KV cache and recurrent state, when all are in use
  int64_t planned_bytes = 0;           // peak RAM: weights, caches, scratch and the process's overhead
  int64_t token_bytes = 0;             // weights that are read to decode one token
  int64_t gpu_bytes = 0;               // peak GPU memory; with a GPU, the KV cache is there and not in RAM
  std::vector<int> cpus;               // the CPUs to pin it to, or empty for any; filled in later by AssignCpus
};

// Predicted speeds in tokens a second, with the prefix cache and speculation off.
struct Prediction {
  double prefill = 0;         // for one prompt of `prompt_tokens`
  double decode = 0;          // for one request alone
  double streams_decode = 0;  // the total for `streams` concurrent requests
  int prompt_tokens = 0;
  int streams = 0;
  bool probed = false;  // whether every node's speed was measured; if not, stated or assumed figures were used
};

// In every worker's StageSpec, `pages` is the plan's `pages`, `step_tokens` is `chunk_tokens`, and `slots` is
// `max_sequences + snapshots`.
struct Plan {
  std::vector<PlannedWorker> workers;  // in pipeline order
  int context = 0;                     // the longest sequence; the pages hold at least one of this length
  int pages = 0;
  int chunk_tokens = 0;                  // a step's token budget, for prefill and decode together
  int max_sequences = 0;                 // no more than `chunk_tokens`
  int snapshots = 0;                     // extra slots for the prefix cache and for drafts; 0 without recurrent state
  int64_t draft_bytes = 0;               // set aside on the coordinator's machine for the draft model's worker
  std::optional<Prediction> prediction;  // unset if a local node's speed is neither probed nor stated

  int StageCount() const { return workers.empty() ? 0 : workers.back().stage + 1; }
};

// The NUMA node that one worker is bound to.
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

// The resources that a node's workers share.
struct NodeResources {
  int64_t memory_bytes = 0;
  int cores = 0;                           // 0 if unknown; scratch is then planned for a large machine
  std::vector<GpuResources> gpus;          // one for each worker, or none
  std::vector<NumaResources> numa;         // one for each worker, or none; used only without GPUs
  std::shared_ptr<const NodeSpeed> speed;  // null unless the node was probed
};

// Returns a name such as "left-0".
std::string WorkerName(const std::string& node, int index);

// Returns a group member's fraction of its stage's work, from 0 to 1.
double FractionOf(const GroupShare& share);

// Returns the node's `workers` setting, or by default its number of GPUs or NUMA nodes.
int WorkerCount(const config::NodeConfig& node, const NodeResources& resources);

const config::NodeConfig& NodeOf(const config::ClusterConfig& config, const PlannedWorker& worker);

// Forms the groups, splits the layers to fit each node's memory and to balance the stages' time, and chooses the
// settings that `config` leaves unset. If the model does not fit, the error gives the shortfall and the remedies.
//
// `resources` has an entry for each of config.nodes, and a node's own `memory` and `threads` take precedence over it.
// Nodes that leave `device` unset use their GPUs, unless only the CPUs can hold a long enough context. `network` is the
// slowest link between nodes; the workers' names, nodes and order do not depend on it.
//
// This is a pure function. A node's probed speed changes only the prediction, so a cluster always gets the same plan.
StatusOr<Plan> MakePlan(const model::Model& stored, const config::ClusterConfig& config,
                        std::span<const NodeResources> resources, const LinkSpeed& network = {});

// Plans for a running cluster whose nodes or `workers` have changed since `current` was made. The new plan keeps the
// context, `chunk_tokens`, `max_sequences`, the kinds of device, and each group whose members are all still there. It
// keeps the pages and snapshots too, unless they do not fit or twice the pages now would. Of the layer splits that are
// nearly as fast as the best, it takes the one that moves the fewest weights.
StatusOr<Plan> Replan(const model::Model& stored, const config::ClusterConfig& config,
                      std::span<const NodeResources> resources, const Plan& current, const LinkSpeed& network = {});

// Returns what `plan --json` prints. `workers` is in the order of Plan::workers, so `status` can add to its entries.
nlohmann::ordered_json PlanJson(const Plan& plan);

}  // namespace caravan::plan
