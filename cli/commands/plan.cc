// `caravan plan`: shows which worker would hold which layers and experts.

#include "coordinator/plan/plan.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <map>
#include <numeric>
#include <set>

#include "base/size.h"
#include "cli/command.h"
#include "cli/flags.h"
#include "cli/launch/planning.h"
#include "cli/table.h"
#include "coordinator/config/cluster_keys.h"
#include "coordinator/members/cluster_listener.h"
#include "coordinator/plan/layout.h"
#include "model/memory/dense_type.h"
#include "model/share.h"
#include "model/source.h"
#include "model/weights.h"

namespace caravan::cli {
namespace {

std::string Span(int begin, int end) { return begin == end ? "none" : fmt::format("{}-{}", begin, end - 1); }

std::string ShareText(const GroupShare& share) { return fmt::format("{:.0f}%", 100 * plan::FractionOf(share)); }

std::string WorkerTable(const plan::Plan& plan) {
  std::vector<Row> rows{{"Stage", "Worker", "Layers", "Experts", "Share", "Threads", "Weights", "Cache", "Scratch",
                         "Planned", "Read/token"}};
  for (const plan::PlannedWorker& w : plan.workers) {
    const int64_t weights = w.weight_bytes - w.released_bytes + w.expert_cache_bytes;
    const int64_t cache = w.spec.device == DeviceKind::kCpu ? w.cache_bytes : 0;
    rows.push_back({std::to_string(w.stage), w.name, Span(w.spec.layers.begin, w.spec.layers.end),
                    w.experts ? Span(w.experts->begin, w.experts->end) : "-", ShareText(w.spec.share),
                    std::to_string(w.spec.threads), FormatBytes(weights), FormatBytes(cache),
                    FormatBytes(w.planned_bytes - weights - cache), FormatBytes(w.planned_bytes),
                    FormatBytes(w.token_bytes)});
  }
  return FormatTable(rows, 4);
}

// Returns an empty string if no worker has a GPU.
std::string GpuTable(const plan::Plan& plan) {
  std::vector<Row> rows{{"Worker", "GPU", "Expert layers", "Cache", "Planned"}};
  for (const plan::PlannedWorker& w : plan.workers) {
    if (w.spec.device != DeviceKind::kCuda) continue;
    rows.push_back({w.name, std::to_string(w.spec.gpu.index),
                    w.experts ? std::to_string(w.spec.gpu.expert_layers) : "-", FormatBytes(w.cache_bytes),
                    FormatBytes(w.gpu_bytes)});
  }
  return rows.size() == 1 ? "" : FormatTable(rows, 1) + "\n";
}

int64_t SumOver(const plan::Plan& plan, const config::NodeConfig& node, int64_t plan::PlannedWorker::*figure) {
  int64_t sum = 0;
  for (const plan::PlannedWorker& worker : plan.workers) sum += worker.node == node.name ? worker.*figure : 0;
  return sum;
}

std::string NodeTable(const plan::Plan& plan, const config::ClusterConfig& config,
                      std::span<const plan::NodeResources> resources) {
  std::vector<Row> rows{{"Node", "Host", "Memory", "Planned", "Free"}};
  for (size_t i = 0; i < resources.size(); ++i) {
    const config::NodeConfig& node = config.nodes[i];
    const int64_t planned = SumOver(plan, node, &plan::PlannedWorker::planned_bytes);
    rows.push_back({node.name, node.IsHere() ? "this machine" : node.host, FormatBytes(resources[i].memory_bytes),
                    FormatBytes(planned), FormatBytes(resources[i].memory_bytes - planned)});
  }
  return FormatTable(rows, 2);
}

// Describes the measurements or assumptions behind a node's predicted speed.
std::string Basis(const plan::Plan& plan, const config::NodeConfig& node, const plan::NodeResources& resources) {
  std::vector<int> threads;
  for (const plan::PlannedWorker& worker : plan.workers) {
    if (worker.node == node.name) threads.push_back(worker.spec.threads);
  }
  std::string basis = "a probe of this machine";
  if (!resources.speed) {
    basis = fmt::format("{:.0f}% of {} {}/s, and {} threads of an assumed {:.0f} int8 GOP/s each",
                        100 * plan::kReachedBandwidth,
                        node.bytes_per_second ? "the stated" : "an assumed `memory_bandwidth` of",
                        FormatBytes(static_cast<int64_t>(plan::BandwidthOf(node, resources))),
                        std::reduce(threads.begin(), threads.end()), 2 * plan::kAssumedIntegerRate / 1e9);
  }
  if (SumOver(plan, node, &plan::PlannedWorker::gpu_bytes) > 0) basis += ", with a GPU's speed scaled from an H100's";
  if (node.expert_cache_bytes) basis += ", with an assumed disk and no expert favoured";
  return basis;
}

std::string PredictionText(const plan::Plan& plan, const Planning& planning) {
  if (!plan.prediction) return "";
  const plan::Prediction& p = *plan.prediction;
  std::vector<Row> rows{{"Predicted speed", "Tokens/s"},
                        {fmt::format("a prompt of {} tokens", p.prompt_tokens), fmt::format("{:.1f}", p.prefill)},
                        {"one stream", fmt::format("{:.1f}", p.decode)}};
  if (p.streams > 1)
    rows.push_back({fmt::format("{} streams together", p.streams), fmt::format("{:.1f}", p.streams_decode)});
  std::map<std::string, std::vector<std::string>> nodes;  // by basis
  for (size_t i = 0; i < planning.resources.size(); ++i) {
    const config::NodeConfig& node = planning.config.nodes[i];
    nodes[Basis(plan, node, planning.resources[i])].push_back(node.name);
  }
  std::string text = "\n" + FormatTable(rows, 1) + "\n";
  for (const auto& [basis, names] : nodes)
    text += fmt::format("For {}, that rests on {}.\n", fmt::join(names, ", "), basis);
  if (planning.MayGroupNodes()) {
    text += fmt::format("Links between nodes {} {:.0f} µs and {}/s.\n",
                        planning.network_measured ? "were measured here at" : "are assumed to have",
                        1e6 * planning.network.latency_seconds,
                        FormatBytes(static_cast<int64_t>(planning.network.bytes_per_second)));
  }
  return text;
}

std::string DraftNote(const plan::Plan& plan) {
  if (plan.draft_bytes == 0) return "";
  return fmt::format("\nThe draft model's worker takes another {} on this machine.\n", FormatBytes(plan.draft_bytes));
}

std::string ExpertCacheNotes(const plan::Plan& plan) {
  std::string notes;
  for (const plan::PlannedWorker& w : plan.workers) {
    if (w.expert_cache_bytes == 0) continue;
    notes += fmt::format("{} reads its {} of routed experts on demand, into {} of its weights' memory.\n", w.name,
                         FormatBytes(w.disk_expert_bytes), FormatBytes(w.expert_cache_bytes));
  }
  return notes.empty() ? "" : "\n" + notes;
}

// Describes what `dense_type` saves. Returns an empty string unless it is set, or would cut the bytes read per token by
// a quarter.
std::string DenseTypeNote(const model::Model& model, const std::string& dense_type) {
  const LayerRange all{0, model.LayerCount()};
  const model::WeightCost before = model::StageCost(model, all);
  const model::WeightCost after =
      model::StageCost(model::WithDenseType(model, dense_type.empty() ? "Q8_0" : dense_type), all);
  const std::string gain =
      fmt::format("what a token reads from {} to {}, and the weights by {}", FormatBytes(before.read_bytes),
                  FormatBytes(after.read_bytes), FormatBytes(before.bytes - after.bytes));
  if (!dense_type.empty()) return fmt::format("\nConverting to {} cuts {}.\n", dense_type, gain);
  if (4 * after.read_bytes > 3 * before.read_bytes) return "";
  return fmt::format("\n`dense_type: q8_0` would cut {}, at some cost in accuracy.\n", gain);
}

// Returns the files that hold a worker's weights, and so must be on its disk.
std::set<std::string> FilesOf(const model::Checkpoint& checkpoint, const StageSpec& spec) {
  std::optional<model::Model> share;
  if (spec.share.size() > 1) share = model::ShareOf(checkpoint.model(), spec.share, spec.dense_type);
  std::set<int> used;
  model::ForEachWeight(share ? *share : checkpoint.model(), spec.layers,
                       [&](const model::Weight& weight, const model::WeightUse&) {
                         if (weight.empty()) return;
                         used.insert(weight.values.file);
                         if (weight.scales.bytes > 0) used.insert(weight.scales.file);
                       });
  std::set<std::string> names;
  for (const int file : used) names.insert(checkpoint.files()[file].path.filename());
  return names;
}

StatusOr<model::Checkpoint> OpenModel(const config::ClusterConfig& config) {
  if (model::IsRemoteModel(config.model)) return model::OpenHeaders(config.model);
  ASSIGN_OR_RETURN(const std::filesystem::path path, model::FetchModel(config.model));
  return coordinator::OpenWithLocalNodes(config, path);
}

class PlanCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.AddSwitch("--json", json_, "Print JSON");
    cluster_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(const config::ClusterConfig config, cluster_.Config());
    ASSIGN_OR_RETURN(Planning planning, Planning::Survey(config));
    ASSIGN_OR_RETURN(const model::Checkpoint checkpoint, OpenModel(config));
    const model::Model& model = checkpoint.model();
    RETURN_IF_ERROR(planning.AddDraft(model));
    RETURN_IF_ERROR(planning.Probe(model));
    ASSIGN_OR_RETURN(const plan::Plan plan, planning.Make(model, planning.network));
    if (json_) {
      nlohmann::ordered_json json = plan::PlanJson(plan);
      for (size_t i = 0; i < plan.workers.size(); ++i)
        json["workers"][i]["files"] = FilesOf(checkpoint, plan.workers[i].spec);
      fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
      return OkStatus();
    }
    fmt::print("{}: {}, {} layers\n", model.name, model.architecture, model.LayerCount());
    fmt::print("context {}, cache_tokens {} ({}), chunk_tokens {}, max_sequences {}\n\n", plan.context,
               int64_t{plan.pages} * kPageTokens, config::KvTypeName(plan.workers.front().spec.kv_type),
               plan.chunk_tokens, plan.max_sequences);
    fmt::print("{}\n{}{}{}", WorkerTable(plan), GpuTable(plan), NodeTable(plan, config, planning.resources),
               PredictionText(plan, planning));
    fmt::print("{}{}{}", DraftNote(plan), ExpertCacheNotes(plan), DenseTypeNote(model, config.dense_type));
    return OkStatus();
  }

 private:
  ClusterFlags cluster_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> NewPlanCommand() { return std::make_unique<PlanCommand>(); }

}  // namespace caravan::cli
