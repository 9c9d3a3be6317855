// Divides this machine among the nodes and workers that share it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/system/machine.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/plan.h"
#include "kernels/cuda/device.h"

namespace caravan::config {

// Returns what MakePlan needs to know of each node. Nodes without a `host` are on `machine`. Those of them that do not
// state their memory or cores share what the others leave, in proportion to their workers. No other node is contacted,
// so each must state its memory. A node whose CPUs are known to span NUMA nodes has its workers divided among those, if
// their number allows.
StatusOr<std::vector<plan::NodeResources>> SurveyNodes(const ClusterConfig& config, const Machine& machine);

// Adds each worker's GPU to what SurveyNodes found. The workers on this machine take its GPUs in turn, and those on one
// GPU share it equally; `probe` is called at most once. A node elsewhere has GPUs if it states its `gpu_memory`.
// A node without `workers` gets one for each of its `gpus`, or for each GPU here if no other node here may use them.
Status SurveyGpus(const ClusterConfig& config, std::span<plan::NodeResources> resources,
                  const std::function<StatusOr<std::vector<kernels::GpuInfo>>()>& probe = kernels::ProbeGpus);

// Adds the speed of the nodes on this machine that have none and state no `memory_bandwidth`, by a probe of the
// kernels.
Status SurveySpeeds(const model::Model& stored, const ClusterConfig& config, const Machine& machine,
                    std::span<plan::NodeResources> resources);

// Returns the CPUs of each of plan.workers, and none for a worker on another machine. Workers get whole cores of their
// own, in their NUMA node, where there are enough for their threads, and between them all the cores, so that two
// clusters do not crowd onto the first few.
std::vector<std::vector<int>> AssignCpus(const ClusterConfig& config, const plan::Plan& plan, const Machine& machine);

// Refuses a plan that counts on more memory than `machine` has, which stating a node's `memory` makes possible.
Status CheckFitsMachine(const ClusterConfig& config, const plan::Plan& plan, const Machine& machine);

}  // namespace caravan::config
