#include "coordinator/config/cluster_keys.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/files/text_file.h"
#include "base/inference/stage_spec.h"
#include "base/parse.h"
#include "base/size.h"
#include "base/system/environment.h"
#include "coordinator/text/text_model.h"
#include "kernels/quantize/quantize.h"
#include "model/source.h"

namespace caravan::config {
namespace {

constexpr int kMaxTokens = 1 << 30;
constexpr int kMaxChunkTokens = 1 << 16;
constexpr int kMaxSequences = 4096;
constexpr int kMaxWorkers = 256;
constexpr int kMaxThreads = 1024;
constexpr int kPortsOfWorker = 2;  // for the pipeline, and for its group

// Each list is in the order of its enumeration.
constexpr std::array<std::string_view, 2> kPrecisions{"fast", "float"};
constexpr std::array<std::string_view, 4> kKvTypes{"f32", "f16", "bf16", "fp8"};
constexpr std::array<std::string_view, 3> kDevices{"auto", "cpu", "cuda"};
constexpr std::array<std::string_view, 3> kLaunches{"local", "ssh", "external"};
constexpr std::array<std::string_view, 2> kGpuLinks{"grpc", "nccl"};
constexpr std::array<std::string_view, 2> kLoads{"mmap", "read"};

bool Is(const Setting& value, std::string_view word) { return absl::AsciiStrToLower(value.text) == word; }

template <class T, class Target>
Status Store(const StatusOr<T>& parsed, Target& target) {
  if (parsed.ok()) target = *parsed;
  return parsed.status();
}

// "auto" leaves a setting to be chosen.
template <class T>
Status StoreUnlessAuto(const Setting& value, const StatusOr<T>& parsed, std::optional<T>& target) {
  target.reset();
  return Is(value, "auto") ? OkStatus() : Store(parsed, target);
}

Status StoreCount(const Setting& value, int most, std::optional<int>& target) {
  return StoreUnlessAuto(value, ParseInteger(value.text, 1, most), target);
}

template <class Enum>
StatusOr<Enum> ParseChoice(const Setting& value, std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, absl::AsciiStrToLower(value.text));
  if (found == words.end()) return Invalid("'{}' is not one of {}", value.text, fmt::join(words, ", "));
  return static_cast<Enum>(found - words.begin());
}

StatusOr<std::filesystem::path> ParsePath(const Setting& value) {
  if (value.text.empty()) return Invalid("the path is empty");
  return std::filesystem::absolute(value.folder / ExpandHome(value.text));
}

// "none" turns a setting off.
template <class T, class Target>
Status StoreUnlessNone(const Setting& value, const StatusOr<T>& parsed, Target& target) {
  target = Target();
  return Is(value, "none") ? OkStatus() : Store(parsed, target);
}

StatusOr<std::string> ParseModel(const Setting& value) {
  if (model::IsRemoteModel(value.text)) return value.text;
  ASSIGN_OR_RETURN(const std::filesystem::path path, ParsePath(value));
  return path.string();
}

// Words such as `true` and `off` are refused, since they would otherwise become a folder's name.
Status SetCacheDir(const Setting& value, ClusterConfig& config) {
  if (ParseBool(value.text).ok()) return Invalid("'{}' is not a folder; give a path, or 'none'", value.text);
  return StoreUnlessNone(value, ParsePath(value), config.cache_dir);
}

Status SetWorkersPerStage(const Setting& value, ClusterConfig& config) {
  config.workers_per_stage = kMeasureLinks;
  if (Is(value, "auto") || Store(ParseInteger(value.text, 1, kMaxGroupSize), config.workers_per_stage).ok())
    return OkStatus();
  return Invalid("'{}' is neither a whole number from 1 to {} nor 'auto'", value.text, kMaxGroupSize);
}

Status SetNodeModel(const Setting& value, NodeConfig& node) {
  if (!model::IsRemoteModel(value.text)) return Store(ParsePath(value), node.model);
  return Invalid("'{}' is not a path; give the one that `caravan pull` prints on that node", value.text);
}

Status SetApiKey(const Setting& value, ClusterConfig& config) {
  ASSIGN_OR_RETURN(const std::filesystem::path path, ParsePath(value));
  ASSIGN_OR_RETURN(config.api_key, ReadTextFile(path, 4096));
  absl::StripAsciiWhitespace(&config.api_key);
  if (!config.api_key.empty() && std::ranges::all_of(config.api_key, absl::ascii_isgraph)) return OkStatus();
  return Invalid("{} must hold the key alone, as one word of ASCII characters", path.string());
}

Status SetChatTemplate(const Setting& value, ClusterConfig& config) {
  config.chat_template.clear();
  if (Is(value, "none")) return OkStatus();
  if (value.text.find("{%") != std::string::npos || value.text.find("{{") != std::string::npos) {
    return Invalid("this is a template and not a path; save it in a file, and give that file's path");
  }
  ASSIGN_OR_RETURN(const std::filesystem::path path, ParsePath(value));
  return Store(text::ReadChatTemplate(path), config.chat_template);
}

// Names appear in logs, tables and command lines, so they may not hold control characters or look like a flag.
Status StoreName(const Setting& value, std::string& target) {
  const auto is_control = [](unsigned char c) { return absl::ascii_iscntrl(c); };
  if (value.text.empty() || value.text.starts_with('-') || std::ranges::any_of(value.text, is_control)) {
    return Invalid("'{}' cannot be a name; use one line of text that does not start with '-'", value.text);
  }
  target = value.text;
  return OkStatus();
}

Status SetLayers(const Setting& value, NodeConfig& node) {
  ASSIGN_OR_RETURN(const InclusiveRange range, ParseRange(value.text));
  node.layers = LayerRange{range.first, range.last + 1};
  return OkStatus();
}

Status SetBandwidth(const Setting& value, NodeConfig& node) {
  std::string_view size = value.text;
  if (size.ends_with("/s") || size.ends_with("/S")) size.remove_suffix(2);
  return Store(ParseBytes(size), node.bytes_per_second);
}

Status SetDenseType(const Setting& value, ClusterConfig& config) {
  config.dense_type.clear();
  if (Is(value, "none")) return OkStatus();
  ASSIGN_OR_RETURN(const kernels::Format* format, kernels::FindQuantizedFormat(value.text));
  config.dense_type = format->name;
  return OkStatus();
}

// Stores the items of a comma-separated list, in lower case.
Status StoreList(const Setting& value, StatusOr<std::string> (*parse)(std::string_view),
                 std::vector<std::string>& target) {
  target.clear();
  for (std::string item : std::vector<std::string>(absl::StrSplit(value.text, ',', absl::SkipWhitespace()))) {
    absl::StripAsciiWhitespace(&item);
    ASSIGN_OR_RETURN(target.emplace_back(), parse(absl::AsciiStrToLower(item)));
  }
  return OkStatus();
}

Status SetShutdownTimeout(const Setting& value, ClusterConfig& config) {
  config.shutdown_timeout = {};
  return Is(value, "0") || Is(value, "0s") ? OkStatus() : Store(ParseDuration(value.text), config.shutdown_timeout);
}

Status SetNodeAddress(const Setting& value, NodeConfig& node) {
  ASSIGN_OR_RETURN(node.address, ParseHost(value.text));
  if (!Address{node.address}.IsWildcard()) return OkStatus();
  return Invalid("'{}' cannot be dialled; give one of the node's own addresses", value.text);
}

Status SetDevice(const Setting& value, NodeConfig& node) {
  ASSIGN_OR_RETURN(const int choice, ParseChoice<int>(value, kDevices));
  node.device = choice == 0 ? std::nullopt : std::optional(static_cast<DeviceKind>(choice - 1));
  return OkStatus();
}

Status SetGpus(const Setting& value, NodeConfig& node) {
  if (Store(ParseCpuList(value.text), node.gpus).ok()) return OkStatus();
  return Invalid("'{}' is not a list of GPU numbers such as 0,2-3", value.text);
}

using Cluster = ClusterConfig;
using Node = NodeConfig;

constexpr auto kClusterKeys = std::to_array<Key<Cluster>>({
    {"model", [](const Setting& v, Cluster& c) { return Store(ParseModel(v), c.model); }, "MODEL",
     "A GGUF file, a folder, https://... or hf://OWNER/REPO"},
    {"context", [](const Setting& v, Cluster& c) { return StoreCount(v, kMaxTokens, c.context); }, "N",
     "The longest sequence (default: the model's, or the most that fits)"},
    {"chat_template", SetChatTemplate, "FILE", "A Jinja file that replaces the checkpoint's chat template"},
    {"listen", [](const Setting& v, Cluster& c) { return Store(ParseAddress(v.text), c.listen); }, "HOST:PORT",
     "The address of the HTTP API"},
    {"cluster_listen", [](const Setting& v, Cluster& c) { return Store(ParseAddress(v.text), c.cluster_listen); },
     "HOST:PORT", "Where workers dial (default: a free loopback port, or port 7400 if a node is elsewhere)"},
    {"api_key_file", SetApiKey, "FILE", "Holds the key that clients must present"},
    {"tls_cert_file", [](const Setting& v, Cluster& c) { return Store(ParsePath(v), c.tls_cert_file); }, "FILE",
     "A certificate in PEM, with which the API serves HTTPS"},
    {"tls_key_file", [](const Setting& v, Cluster& c) { return Store(ParsePath(v), c.tls_key_file); }, "FILE",
     "Its private key"},
    {"allowed_hosts", [](const Setting& v, Cluster& c) { return StoreList(v, ParseHost, c.allowed_hosts); }, "LIST",
     "Further host names by which an API without a key may be reached"},
    {"shutdown_timeout", SetShutdownTimeout, "TIME", "How long SIGTERM lets running requests finish (default: 30s)"},
    {"worker_timeout", [](const Setting& v, Cluster& c) { return Store(ParseDuration(v.text), c.worker_timeout); },
     "TIME", "How long to wait for a worker to join, or for a lost one to return (default: 60s)"},
    {"precision",
     [](const Setting& v, Cluster& c) { return Store(ParseChoice<Precision>(v, kPrecisions), c.precision); }, "WORD",
     "fast, or float for float32 activations and cache"},
    {"kv_type",
     [](const Setting& v, Cluster& c) { return StoreUnlessAuto(v, ParseChoice<KvType>(v, kKvTypes), c.kv_type); },
     "TYPE", "The cache's values: auto, f32, f16, bf16 or fp8"},
    {"dense_type", SetDenseType, "TYPE", "Convert the always-active weights while loading: q8_0, or q6_k to q2_k"},
    {"cache_tokens", [](const Setting& v, Cluster& c) { return StoreCount(v, kMaxTokens, c.cache_tokens); }, "N",
     "The size of the cache that all sequences share"},
    {"chunk_tokens", [](const Setting& v, Cluster& c) { return StoreCount(v, kMaxChunkTokens, c.chunk_tokens); }, "N",
     "The most prompt tokens in a step"},
    {"max_sequences", [](const Setting& v, Cluster& c) { return StoreCount(v, kMaxSequences, c.max_sequences); }, "N",
     "Requests that run at once; more wait"},
    {"max_token_gap",
     [](const Setting& v, Cluster& c) { return StoreUnlessAuto(v, ParseDuration(v.text), c.max_token_gap); }, "TIME",
     "The longest that a stream should wait for a token while prompts are read (default: 2s)"},
    {"workers_per_stage", SetWorkersPerStage, "N", "Workers that share a stage as a group: 1 to 8, or auto"},
    {"prefix_cache", [](const Setting& v, Cluster& c) { return Store(ParseBool(v.text), c.prefix_cache); }, "BOOL",
     "false computes every prompt afresh"},
    {"cache_dir", SetCacheDir, "DIR", "Where each node keeps prompts across restarts (default: nowhere)"},
    {"cache_disk",
     [](const Setting& v, Cluster& c) { return StoreUnlessAuto(v, ParseBytes(v.text), c.cache_disk_bytes); }, "SIZE",
     "The most that each node keeps there (default: 50GB)"},
    {"speculation", [](const Setting& v, Cluster& c) { return Store(ParseBool(v.text), c.speculation); }, "BOOL",
     "false checks no drafts"},
    {"draft_model", [](const Setting& v, Cluster& c) { return StoreUnlessNone(v, ParseModel(v), c.draft_model); },
     "MODEL", "A small model with the same vocabulary, to write the drafts"},
    {"gpu_loop", [](const Setting& v, Cluster& c) { return Store(ParseBool(v.text), c.gpu_loop); }, "BOOL",
     "true lets a GPU that holds the whole model decode several tokens in one launch"},
    {"gpu_link", [](const Setting& v, Cluster& c) { return Store(ParseChoice<GpuLink>(v, kGpuLinks), c.gpu_link); },
     "WORD", "How activations pass between GPUs: grpc, or nccl, which is not encrypted"},
});

constexpr auto kNodeKeys = std::to_array<Key<Node>>({
    {"name", [](const Setting& v, Node& n) { return StoreName(v, n.name); }, "NAME", "What messages call the node"},
    {"host", [](const Setting& v, Node& n) { return StoreName(v, n.host); }, "HOST", "The machine, if not this one"},
    {"launch", [](const Setting& v, Node& n) { return Store(ParseChoice<Launch>(v, kLaunches), n.launch); }, "WORD",
     "local, ssh or external"},
    {"workers", [](const Setting& v, Node& n) { return StoreCount(v, kMaxWorkers, n.workers); }, "N",
     "Worker processes on each node (default: one for each NUMA node or GPU)"},
    {"threads", [](const Setting& v, Node& n) { return StoreCount(v, kMaxThreads, n.threads); }, "N",
     "Threads for each worker (default: an equal share of the cores)"},
    {"cpus", [](const Setting& v, Node& n) { return Store(ParseCpuList(v.text), n.cpus); }, "LIST",
     "The CPUs to use, such as 0-15,32"},
    {"memory", [](const Setting& v, Node& n) { return StoreUnlessAuto(v, ParseBytes(v.text), n.memory_bytes); }, "SIZE",
     "The most that each node's workers may use together (default: detected)"},
    {"expert_cache",
     [](const Setting& v, Node& n) { return StoreUnlessNone(v, ParseBytes(v.text), n.expert_cache_bytes); }, "SIZE",
     "Keep only this much of the routed experts in each node's memory"},
    {"memory_bandwidth", SetBandwidth, "RATE", "Predict for nodes that read their memory this fast, such as 400GB/s"},
    {"device", SetDevice, "WORD", "auto, cpu or cuda"},
    {"gpus", SetGpus, "LIST", "The GPUs to use, such as 0,1"},
    {"gpu_memory", [](const Setting& v, Node& n) { return StoreUnlessAuto(v, ParseBytes(v.text), n.gpu_memory_bytes); },
     "SIZE", "The most that a worker may use of its GPU (default: what is free)"},
    {"gpu_experts", [](const Setting& v, Node& n) { return Store(ParseBool(v.text), n.gpu_experts); }, "BOOL",
     "false keeps every routed expert in RAM"},
    {"model", SetNodeModel, "PATH", "The node's own path to the checkpoint"},
    {"hf_home", [](const Setting& v, Node& n) { return Store(ParsePath(v), n.hf_home); }, "DIR",
     "Where the node keeps what it downloads (default: its $HF_HOME)"},
    {"layers", SetLayers, "FIRST-LAST", "The node's layers, in place of the planner's choice"},
    {"load", [](const Setting& v, Node& n) { return Store(ParseChoice<bool>(v, kLoads), n.read_weights); }, "WORD",
     "mmap, or read for weights on network storage"},
    {"command", [](const Setting& v, Node& n) { return StoreName(v, n.command); }, "PATH", "This program, on `host`"},
    {"address", SetNodeAddress, "HOST", "The address that other workers dial"},
    {"ports", [](const Setting& v, Node& n) { return Store(ParsePorts(v.text), n.ports); }, "FIRST-LAST",
     "The ports on which its workers listen, two for each"},
});

}  // namespace

std::span<const Key<ClusterConfig>> ClusterKeys() { return kClusterKeys; }

std::span<const Key<NodeConfig>> NodeKeys() { return kNodeKeys; }

Status CheckPorts(const NodeConfig& node, int workers) {
  const auto [first, last] = node.ports;
  if (node.ports.IsAny() || last - first + 1 >= kPortsOfWorker * workers) return OkStatus();
  return Invalid("node '{}': `ports` is {}-{}, and its workers need {}; widen it to {}-{}", node.name, first, last,
                 kPortsOfWorker * workers, first, first + kPortsOfWorker * workers - 1);
}

Status CheckSettings(const ClusterConfig& config) {
  if (config.model.empty())
    return Invalid("no model is named; add `model: PATH` to the cluster file, or give -m MODEL");
  if (config.context && config.cache_tokens && *config.cache_tokens < *config.context) {
    return Invalid("cache_tokens is {}, which cannot hold a context of {}; raise the one or lower the other",
                   *config.cache_tokens, *config.context);
  }
  if (config.chunk_tokens && config.max_sequences && *config.chunk_tokens < *config.max_sequences) {
    return Invalid(
        "chunk_tokens is {}, but a step needs room for a token from each of max_sequences, {}; raise the one or lower "
        "the other",
        *config.chunk_tokens, *config.max_sequences);
  }
  if (config.cache_disk_bytes && config.cache_dir.empty())
    return Invalid("cache_disk is set, but no cache_dir says where; add one, or leave cache_disk out");
  if (!config.cache_dir.empty() && !config.prefix_cache)
    return Invalid("cache_dir keeps the prefix cache, which is turned off; leave out one of the two settings");
  if (!config.draft_model.empty() && !config.speculation)
    return Invalid("draft_model serves speculation, which is turned off; leave out one of the two settings");
  if (config.tls_cert_file.empty() != config.tls_key_file.empty())
    return Invalid("tls_cert_file and tls_key_file belong together; give both, or neither");
  for (const NodeConfig& node : config.nodes) RETURN_IF_ERROR(CheckPorts(node, node.workers.value_or(1)));
  if (!config.listen.IsLoopback() && config.api_key.empty()) {
    return Invalid("listen is {}, which other machines can reach; add api_key_file, or listen on 127.0.0.1",
                   config.listen.ToString());
  }
  return OkStatus();
}

std::string_view KvTypeName(KvType type) { return kKvTypes.at(static_cast<size_t>(type)); }

}  // namespace caravan::config
