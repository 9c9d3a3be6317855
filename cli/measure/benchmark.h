// Times workloads on a running cluster, through its HTTP API.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>

#include "base/status.h"
#include "cli/client/endpoint.h"
#include "cli/measure/workload.h"

namespace caravan::cli {

// Returns the report that `caravan bench --json` prints, which docs/performance.md describes. It compares with this
// machine's limits only if the cluster is on this machine. Ctrl-C gives kCancelled.
StatusOr<nlohmann::ordered_json> RunBenchmark(const Endpoint& endpoint, std::span<const Workload> workloads,
                                              int repetitions);

}  // namespace caravan::cli
