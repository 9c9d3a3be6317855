// The groups of options that several commands share. A command holds one as a member and calls its Declare.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "cli/client/endpoint.h"
#include "cli/command.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::cli {

// Tells a cluster file from a model, for an argument that may name either.
bool IsClusterFile(const std::string& argument);

// Describes a cluster: a FILE or -m MODEL, with a flag for each top-level key, which overrides the file.
class ClusterFlags {
 public:
  using Settings = std::map<std::string_view, std::string>;  // by key

  void Declare(Options& options);

  // Whether the command line has any of these.
  bool given() const { return !file_.empty() || !settings_.empty() || !node_settings_.empty() || port_.has_value(); }

  StatusOr<config::ClusterConfig> Config() const;

  // For a cluster that only this process uses: its API takes a free loopback port, unless a flag names another.
  StatusOr<config::ClusterConfig> PrivateConfig() const;

 private:
  std::string file_;
  Settings settings_;
  Settings node_settings_;
  std::optional<int> port_;
};

// The sampling and generation options. The server's defaults apply to those that are unset. Each command declares its
// own prompt option.
struct GenerationFlags {
  std::optional<int> max_new_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int> top_k;
  std::optional<double> min_p;
  std::optional<int64_t> seed;
  std::optional<std::string> system;
  std::optional<std::string> reasoning_effort;

  void Declare(Options& options);
};

// Finds a running cluster.
class ClientFlags {
 public:
  void Declare(Options& options);

  bool given() const { return url_.has_value(); }

  // Returns the endpoint from the flags, or else from $CARAVAN_URL, $CARAVAN_API_KEY and $CARAVAN_CACERT. Its URL has a
  // scheme and no trailing slash.
  Endpoint endpoint() const;

 private:
  std::optional<std::string> url_;
  std::optional<std::string> ca_file_;
};

}  // namespace caravan::cli
