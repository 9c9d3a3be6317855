// Models with no file behind them, and machines that are not there, for testing the planner.
#pragma once

#include <string_view>
#include <vector>

#include "base/system/machine.h"
#include "coordinator/plan/plan.h"
#include "model/model.h"

namespace caravan::test {

inline constexpr int64_t kGB = 1'000'000'000;

// Kimi K2.6's shapes.
Model Kimi(int layers = 61, int experts = 384, std::string_view expert_format = "Q2_K");

// With KDA in three layers of four.
Model WithDeltaLayers(Model model);

// Nodes elsewhere, named n0, n1, ...
ClusterConfig Nodes(const std::vector<int64_t>& gigabytes);

// With 64 GB.
Machine FourCoresOfTwoThreads();

// Makes a plan for CPUs, and checks that it covers the model and keeps within memory.
StatusOr<Plan> SoundPlan(const Model& model, const ClusterConfig& config,
                         const Machine& machine = FourCoresOfTwoThreads(), const LinkSpeed& network = {});

// Likewise for a running cluster, and checks that its requests can go on.
StatusOr<Plan> SoundChange(const Model& model, const ClusterConfig& config, const Plan& current);

// This machine has GPUs with so many gigabytes free. Those of 48 are of an unproven architecture.
StatusOr<Plan> GpuPlan(const Model& model, const ClusterConfig& config, const std::vector<int64_t>& gigabytes = {});

// By stage.
std::vector<int> LayerCounts(const Plan& plan);

}  // namespace caravan::test
