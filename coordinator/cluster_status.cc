#include "coordinator/cluster_status.h"

#include <nlohmann/json.hpp>

#include <array>

namespace caravan {

std::string_view StateName(ClusterState state) {
  constexpr std::array<std::string_view, 4> kNames{"starting", "ready", "recovering", "stopping"};
  return kNames.at(static_cast<size_t>(state));
}

nlohmann::ordered_json StatusJson(const ClusterStatus& status) {
  using Json = nlohmann::ordered_json;
  Json json = {{"state", StateName(status.state)},
               {"detail", status.detail},
               {"loaded", status.loaded},
               {"model", status.model},
               {"vocabulary", status.vocabulary},
               {"running", status.running},
               {"waiting", status.waiting},
               {"free_pages", status.free_pages},
               {"steps", status.steps},
               {"preemptions", status.preemptions}};
  json["token_cost"] = {{"read_bytes", status.cost.read_bytes},
                        {"expert_read_bytes", status.cost.expert_read_bytes},
                        {"expert_bytes", status.cost.expert_bytes},
                        {"multiply_adds", status.cost.multiply_adds},
                        {"head_multiply_adds", status.head_cost.multiply_adds}};
  json.update(PlanJson(status.plan));
  for (size_t i = 0; i < status.workers.size(); ++i) {
    const WorkerStatus& worker = status.workers[i];
    Json& entry = json["workers"][i];
    entry["pid"] = worker.pid == 0 ? Json() : Json(worker.pid);
    entry["resident_bytes"] = worker.resident_bytes;
    entry["busy_seconds"] = std::chrono::duration<double>(worker.busy).count();
  }
  return json;
}

}  // namespace caravan
