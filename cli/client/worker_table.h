// A running cluster's workers, for a person to read.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

namespace caravan::cli {

// `workers` is that field of the cluster's status.
std::string WorkerTable(const nlohmann::ordered_json& workers);

}  // namespace caravan::cli
