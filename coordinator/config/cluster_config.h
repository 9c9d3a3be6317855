// What the user asks of a cluster, from its file or from flags. Settings that are unset are chosen by the planner.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/inference/types.h"
#include "base/net/address.h"

namespace caravan::config {

enum class Launch {
  kLocal,     // `caravan up` starts the workers on this machine
  kSsh,       // it starts them on `host`
  kExternal,  // something else starts them
};

struct NodeConfig {
  std::string name = "local";  // or the pattern of a pool
  std::string host;            // empty for this machine
  Launch launch = Launch::kLocal;
  std::optional<int> workers;                 // by default one for each NUMA node, or for each GPU
  std::optional<int64_t> memory_bytes;        // the most that its workers may use together
  std::optional<int64_t> bytes_per_second;    // its memory bandwidth, for all its workers together
  std::optional<int> threads;                 // for each worker
  std::vector<int> cpus;                      // as the kernel numbers them; empty for any
  std::optional<int64_t> expert_cache_bytes;  // for all its workers together
  std::optional<LayerRange> layers;           // for all its workers together
  std::optional<DeviceKind> device;
  std::vector<int> gpus;                    // as CUDA numbers them; empty for any
  std::optional<int64_t> gpu_memory_bytes;  // the most that a worker may use of its GPU
  bool gpu_experts = true;                  // whether routed experts may be kept there
  // The node's own path to the checkpoint, or empty for the cluster's. The path is absolute, or with Launch::kSsh may
  // be relative to the home folder.
  std::string model;
  std::string hf_home;              // a path like `model`: $HF_HOME for its workers; empty to inherit it
  bool read_weights = false;        // `load: read`
  std::string command = "caravan";  // the program, on `host`
  std::string address;              // the host that other workers dial; empty for the one that reaches the coordinator
  PortRange ports;                  // where its workers listen

  // A pool stands for any number of external nodes, such as a deployment's replicas: those whose names match its own,
  // in which `*` is any text. No plan is made for a pool, but only for the members that have joined.
  bool IsPool() const { return name.find('*') != std::string::npos; }

  // Whether a worker that gives this as its --node belongs to the node or the pool.
  bool Admits(const std::string& node) const;

  // Returns one of the nodes that a pool admits, with the pool's settings and by default one worker.
  NodeConfig Member(const std::string& node) const;

  bool IsHere() const { return host.empty() && !IsPool(); }

  // Whether the node must have a GPU. Otherwise it uses this machine's GPUs only if all are GpuInfo::proven.
  bool NeedsGpu() const { return device == DeviceKind::kCuda || !gpus.empty(); }
};

// How activations travel from one GPU's stage to another's.
enum class GpuLink { kGrpc, kNccl };

// This stands for `workers_per_stage: auto`, which chooses by the measured speed of the links.
inline constexpr int kMeasureLinks = 0;

struct ClusterConfig {
  std::string model;          // an address, or an absolute path
  std::string chat_template;  // Jinja source that replaces the checkpoint's template; empty to keep that
  Address listen{"127.0.0.1", 8080};
  Address cluster_listen{"127.0.0.1", 0};  // the launcher replaces this default if a node is elsewhere
  std::string api_key;                     // what clients must present; empty for none
  std::string tls_cert_file;  // absolute paths of PEM files, with which the API serves TLS; both or neither
  std::string tls_key_file;
  std::vector<std::string> allowed_hosts;  // further names by which clients may call the API; lower case, no ports
  std::chrono::milliseconds shutdown_timeout = std::chrono::seconds(30);  // for running requests, after SIGTERM
  std::chrono::milliseconds worker_timeout = std::chrono::seconds(60);    // for a worker to join, or to be replaced
  bool gpu_loop = false;                                                  // a GPU decodes several tokens in one launch
  GpuLink gpu_link = GpuLink::kGrpc;
  Precision precision = Precision::kFast;
  std::optional<KvType> kv_type;
  std::string dense_type;  // a format's name; empty to leave the weights as they are
  std::optional<int> context;
  std::optional<int> cache_tokens;
  std::optional<int> chunk_tokens;
  std::optional<int> max_sequences;
  // A number, or kMeasureLinks. By default only a node's automatic NUMA workers are grouped.
  std::optional<int> workers_per_stage;
  std::optional<std::chrono::milliseconds> max_token_gap;  // for a decoding stream, while other requests prefill
  bool prefix_cache = true;
  bool speculation = true;
  std::string draft_model;                      // like `model`; empty to draft only from a sequence's own text
  std::string cache_dir;                        // an absolute path, on every node; empty to keep no prompts on disk
  std::optional<int64_t> cache_disk_bytes;      // for all the workers of a node together
  bool calibrate = false;                       // as in StageSpec; it has no key
  std::vector<NodeConfig> nodes{NodeConfig{}};  // in pipeline order; never empty, and the names differ
};

}  // namespace caravan::config
