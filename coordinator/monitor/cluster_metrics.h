// A cluster's status as Prometheus metrics.
#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "coordinator/cluster_status.h"

namespace caravan::monitor {

// Leaves out what does not apply, such as the disk cache of a worker that has none.
std::vector<prometheus::MetricFamily> ClusterMetrics(const coordinator::ClusterStatus& cluster);

}  // namespace caravan::monitor
