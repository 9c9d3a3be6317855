// The cluster file, in YAML.
#pragma once

#include <filesystem>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::config {

// A failure gives the file and the line. Flags may yet change the result, so CheckSettings is left to the caller.
StatusOr<ClusterConfig> ReadClusterFile(const std::filesystem::path& path);

}  // namespace caravan::config
