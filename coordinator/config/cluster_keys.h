// The keys of the cluster file. The file's reader, the command line and its help all work from these tables.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::config {

// A value as it was typed.
struct Setting {
  std::string text;
  std::filesystem::path folder;  // what a relative path is relative to
};

template <class Config>
struct Key {
  std::string_view name;
  Status (*set)(const Setting& value, Config& config);  // a failure names neither the key nor the place
  std::string_view placeholder;                         // for the help
  std::string_view help;
};

// Returns the top-level keys, except `nodes`.
std::span<const Key<ClusterConfig>> ClusterKeys();

std::span<const Key<NodeConfig>> NodeKeys();

// Checks that the settings agree with each other.
Status CheckSettings(const ClusterConfig& config);

// Fails unless the node's `ports` are enough for that many workers.
Status CheckPorts(const NodeConfig& node, int workers);

// Returns the type's name as the `kv_type` key spells it.
std::string_view KvTypeName(KvType type);

}  // namespace caravan::config
