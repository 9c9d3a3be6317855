#include "coordinator/cluster_status.h"

#include <nlohmann/json.hpp>

#include <array>
#include <variant>

#include "model/memory/scratch.h"

namespace caravan::coordinator {
namespace {

using Json = nlohmann::ordered_json;

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

void AddWorker(const WorkerStatus& worker, const StageSpec& spec, Json& entry) {
  entry["pid"] = worker.pid == 0 ? Json() : Json(worker.pid);
  entry["loaded"] = worker.loaded;
  entry["resident_bytes"] = worker.resident_bytes;
  entry["locked_bytes"] = worker.locked_bytes;
  entry["major_faults"] = worker.major_faults;
  entry["download"] = worker.download_bytes == 0
                          ? Json()
                          : Json{{"bytes", worker.download_bytes}, {"done_bytes", worker.downloaded_bytes}};
  if (Json& cache = entry["expert_cache"]; !cache.is_null()) {
    const auto [hits, misses, read_bytes] = worker.expert_cache;
    cache.update({{"hits", hits}, {"misses", misses}, {"read_bytes", read_bytes}});
  }
  entry["disk_cache"] = spec.disk_cache.folder.empty() ? Json()
                                                       : Json{{"bytes", spec.disk_cache.bytes},
                                                              {"held_bytes", worker.disk.held_bytes},
                                                              {"read_bytes", worker.disk.read_bytes},
                                                              {"written_bytes", worker.disk.written_bytes}};
  entry["pipeline_bytes"] = worker.pipeline_bytes;
  entry["group_bytes"] = worker.group_bytes;
  entry["group_link"] = TextOrNull(worker.group_link);
  entry["busy_seconds"] = std::chrono::duration<double>(worker.busy).count();
  const auto [peak_gpu_bytes, syncs, loops, loop_tokens, loop_syncs] = worker.device;
  entry["device_use"] = {{"peak_gpu_bytes", peak_gpu_bytes},
                         {"syncs", syncs},
                         {"loops", loops},
                         {"loop_tokens", loop_tokens},
                         {"loop_syncs", loop_syncs}};
}

}  // namespace

ClusterStatus StartingStatus(const model::Model& model, const plan::Plan& plan) {
  ClusterStatus status{.model = model.name,
                       .vocabulary = model.vocabulary,
                       .cost = model::StageCost(model, {0, model.LayerCount()}),
                       .head_cost = model::HeadCost(model),
                       .plan = plan,
                       .workers = std::vector<WorkerStatus>(plan.workers.size())};
  status.attention_cost = model::AttentionWork(model);
  return status;
}

std::string_view StateName(ClusterState state) {
  constexpr std::array<std::string_view, 4> kNames{"starting", "ready", "recovering", "stopping"};
  return kNames.at(static_cast<size_t>(state));
}

Json StatusJson(const ClusterStatus& status) {
  Json json = {{"state", StateName(status.state)},
               {"detail", status.detail},
               {"change", TextOrNull(status.change)},
               {"standby", status.standby},
               {"loaded", status.loaded},
               {"model", status.model},
               {"vocabulary", status.vocabulary},
               {"running", status.running},
               {"waiting", status.waiting},
               {"free_pages", status.free_pages},
               {"cached_pages", status.cached_pages},
               {"page_tokens", kPageTokens},
               {"prefix_cache", status.prefix_cache},
               {"speculation", status.speculation},
               {"draft_model", TextOrNull(status.draft_model)},
               {"steps", status.steps},
               {"preemptions", status.preemptions},
               {"pauses", status.pauses}};
  json["tokens"] = {{"prompt", status.tokens.prompt},       {"cached", status.tokens.cached},
                    {"from_disk", status.tokens.from_disk}, {"generated", status.tokens.generated},
                    {"drafted", status.tokens.drafted},     {"accepted", status.tokens.accepted}};
  json["token_cost"] = {{"read_bytes", status.cost.read_bytes},
                        {"expert_read_bytes", status.cost.expert_read_bytes},
                        {"expert_bytes", status.cost.expert_bytes},
                        {"multiply_adds", status.cost.multiply_adds},
                        {"head_multiply_adds", status.head_cost.multiply_adds},
                        {"prompt_attention_multiply_adds", int64_t{status.attention_cost.prompt}},
                        {"decode_attention_multiply_adds", int64_t{status.attention_cost.decode}}};
  json.update(plan::PlanJson(status.plan));
  for (size_t i = 0; i < status.workers.size(); ++i) {
    AddWorker(status.workers[i], status.plan.workers[i].spec, json["workers"][i]);
  }
  return json;
}

}  // namespace caravan::coordinator
