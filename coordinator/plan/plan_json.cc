#include <nlohmann/json.hpp>

#include "coordinator/config/cluster_keys.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {
namespace {

using Json = nlohmann::ordered_json;

Json PredictionJson(const Prediction& prediction) {
  return {{"prefill", prediction.prefill}, {"prompt_tokens", prediction.prompt_tokens},
          {"decode", prediction.decode},   {"streams_decode", prediction.streams_decode},
          {"streams", prediction.streams}, {"probed", prediction.probed}};
}

}  // namespace

Json PlanJson(const Plan& plan) {
  Json workers = Json::array();
  for (const PlannedWorker& worker : plan.workers) {
    workers.push_back({
        {"name", worker.name},
        {"node", worker.node},
        {"stage", worker.stage},
        {"layers", Json::array({worker.spec.layers.begin, worker.spec.layers.end - 1})},
        {"experts", worker.experts ? Json::array({worker.experts->begin, worker.experts->end - 1}) : Json()},
        {"share", FractionOf(worker.spec.share)},
        {"threads", worker.spec.threads},
        {"numa_node", worker.spec.numa_node ? Json(*worker.spec.numa_node) : Json()},
        {"gpu", worker.spec.device == DeviceKind::kCuda ? Json{{"index", worker.spec.gpu.index},
                                                               {"expert_layers", worker.spec.gpu.expert_layers},
                                                               {"planned_bytes", worker.gpu_bytes}}
                                                        : Json()},
        {"kv_type", config::KvTypeName(worker.spec.kv_type)},
        {"weight_bytes", worker.weight_bytes},
        {"expert_cache", worker.expert_cache_bytes == 0
                             ? Json()
                             : Json{{"bytes", worker.expert_cache_bytes}, {"expert_bytes", worker.disk_expert_bytes}}},
        {"cache_bytes", worker.cache_bytes},
        {"planned_bytes", worker.planned_bytes},
        {"token_bytes", worker.token_bytes},
    });
  }
  return {
      {"context", plan.context},
      {"cache_tokens", int64_t{plan.pages} * kPageTokens},
      {"chunk_tokens", plan.chunk_tokens},
      {"max_sequences", plan.max_sequences},
      {"snapshots", plan.snapshots},
      {"draft_bytes", plan.draft_bytes},
      {"prediction", plan.prediction ? PredictionJson(*plan.prediction) : Json()},
      {"workers", std::move(workers)},
  };
}

}  // namespace caravan::plan
