// Synthetic models and machines for testing the planner.
#pragma once

#include <string_view>
#include <vector>

#include "base/system/machine.h"
#include "coordinator/plan/plan.h"
#include "model/model.h"

namespace caravan::test {

inline constexpr int64_t kGB = 1'000'000'000;

// Returns a model with Kimi K2.6's shapes and no weights.
model::Model Kimi(int layers = 61, int experts = 384, std::string_view expert_format = "Q2_K");

// Replaces the attention with KDA in three of every four layers.
model::Model WithDeltaLayers(model::Model model);

// Returns a cluster of remote nodes with this much memory each, named n0, n1 and so on.
config::ClusterConfig Nodes(const std::vector<int64_t>& gigabytes);

// The machine has 64 GB of memory.
Machine FourCoresOfTwoThreads();

// Makes a plan for CPUs, and checks that it covers the model and keeps within memory.
StatusOr<plan::Plan> SoundPlan(const model::Model& model, const config::ClusterConfig& config,
                               const Machine& machine = FourCoresOfTwoThreads(), const LinkSpeed& network = {});

// Replans a running cluster with the same checks, and also checks that its requests can continue.
StatusOr<plan::Plan> SoundChange(const model::Model& model, const config::ClusterConfig& config,
                                 const plan::Plan& current);

// Plans for a machine whose GPUs have this many gigabytes free each. A GPU of 48 GB has an unproven architecture.
StatusOr<plan::Plan> GpuPlan(const model::Model& model, const config::ClusterConfig& config,
                             const std::vector<int64_t>& gigabytes = {});

// Returns the number of layers in each stage.
std::vector<int> LayerCounts(const plan::Plan& plan);

}  // namespace caravan::test
