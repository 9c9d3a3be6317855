#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "cli/flags.h"
#include "coordinator/config/cluster_file.h"
#include "coordinator/config/cluster_keys.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

// The keys of a node that make sense for all nodes at once.
constexpr auto kNodeFlags = std::to_array<std::string_view>(
    {"workers", "threads", "memory", "expert_cache", "memory_bandwidth", "device", "load"});

std::string FlagName(std::string_view key) { return "--" + absl::StrReplaceAll(std::string(key), {{"_", "-"}}); }

template <class Config>
void DeclareKey(const config::Key<Config>& key, Options& options, ClusterFlags::Settings& settings) {
  const std::string initial = key.name == "model" ? "-m," : key.name == "context" ? "-c," : "";
  const auto note = [&settings, &key](const std::string& text) {
    settings[key.name] = text;
    return OkStatus();
  };
  options.AddCustom(initial + FlagName(key.name), std::string(key.placeholder), note, std::string(key.help));
}

template <class Config>
Status Apply(const ClusterFlags::Settings& settings, std::span<const config::Key<Config>> keys, Config& config) {
  for (const config::Key<Config>& key : keys) {
    const auto setting = settings.find(key.name);
    if (setting != settings.end()) RETURN_IF_ERROR(At(FlagName(key.name), key.set({setting->second}, config)));
  }
  return OkStatus();
}

// A flag that turns a feature off overrides what the file says of it too.
void DropWhatFlagsTurnOff(const ClusterFlags::Settings& flags, config::ClusterConfig& config) {
  const bool no_prefixes = flags.contains("prefix_cache") && !config.prefix_cache;
  if (no_prefixes && !flags.contains("cache_dir")) config.cache_dir.clear();
  const bool no_disk = config.cache_dir.empty() && (no_prefixes || flags.contains("cache_dir"));
  if (no_disk && !flags.contains("cache_disk")) config.cache_disk_bytes.reset();
  if (flags.contains("speculation") && !config.speculation && !flags.contains("draft_model"))
    config.draft_model.clear();
}

bool LooksLikeModel(const std::string& argument) {
  std::error_code ignored;
  return model::IsRemoteModel(argument) || argument.ends_with(".gguf") || argument.ends_with(".safetensors") ||
         std::filesystem::is_directory(argument, ignored);
}

}  // namespace

bool IsClusterFile(const std::string& argument) {
  if (LooksLikeModel(argument)) return false;
  return argument.ends_with(".yaml") || argument.ends_with(".yml") || config::ReadClusterFile(argument).ok();
}

void ClusterFlags::Declare(Options& options) {
  options.StartGroup("Cluster");
  options.Add("FILE", "", file_, "A cluster file; the flags below override it");
  for (const config::Key<config::NodeConfig>& key : config::NodeKeys()) {
    if (std::ranges::count(kNodeFlags, key.name) != 0) DeclareKey(key, options, node_settings_);
  }
  for (const config::Key<config::ClusterConfig>& key : config::ClusterKeys()) DeclareKey(key, options, settings_);
  options.AddInteger("--port", port_, 0, 65535, "The port of the HTTP API; 0 takes any free one");
}

StatusOr<config::ClusterConfig> ClusterFlags::Config() const {
  config::ClusterConfig config;
  if (!file_.empty()) {
    if (LooksLikeModel(file_)) return Invalid("{0} is not a cluster file; if it is a model, write -m {0}", file_);
    StatusOr<config::ClusterConfig> read = config::ReadClusterFile(file_);
    if (absl::IsNotFound(read.status()) && settings_.contains("model") && !std::filesystem::exists(file_)) {
      return Invalid("there is no cluster file '{}'; if that is a prompt for `caravan run`, write -p before it", file_);
    }
    ASSIGN_OR_RETURN(config, std::move(read));
  }
  RETURN_IF_ERROR(Apply(settings_, config::ClusterKeys(), config));
  DropWhatFlagsTurnOff(settings_, config);
  for (config::NodeConfig& node : config.nodes) {
    RETURN_IF_ERROR(Apply(node_settings_, config::NodeKeys(), node));
    if (settings_.contains("model")) node.model.clear();  // the node's path was for the file's model
  }
  config.listen.port = port_.value_or(config.listen.port);
  const Status agreed = config::CheckSettings(config);
  RETURN_IF_ERROR(file_.empty() ? agreed : At(file_, agreed));
  return config;
}

StatusOr<config::ClusterConfig> ClusterFlags::PrivateConfig() const {
  ASSIGN_OR_RETURN(config::ClusterConfig config, Config());
  if (!port_ && !settings_.contains("listen")) config.listen = {config::ClusterConfig().listen.host, 0};
  if (settings_.contains("tls_cert_file")) return Invalid("--tls-cert-file is for `caravan up` and `coordinator`");
  config.tls_cert_file = config.tls_key_file = "";
  return config;
}

}  // namespace caravan::cli
