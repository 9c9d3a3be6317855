#include "cli/planning.h"

#include <algorithm>

#include "coordinator/resources.h"
#include "model/source.h"
#include "worker/group/link_probe.h"

namespace caravan {

StatusOr<Planning> Planning::Survey(const ClusterConfig& config, const Machine& machine) {
  Planning planning{config, machine};
  ASSIGN_OR_RETURN(planning.resources, SurveyNodes(config, machine));
  RETURN_IF_ERROR(SurveyGpus(config, planning.resources));
  return planning;
}

Status Planning::AddDraft(const Model& target) {
  if (config.draft_model.empty()) return OkStatus();
  const StatusOr<Checkpoint> headers = OpenHeaders(config.draft_model);
  RETURN_IF_ERROR(At("draft_model", headers.status()));
  ASSIGN_OR_RETURN(draft, PlanDraft(headers->model(), target, config, machine));
  return OkStatus();
}

Status Planning::Probe(const Model& model) {
  RETURN_IF_ERROR(SurveySpeeds(model, config, machine, resources));
  if (!MayGroupNodes() ||
      !std::ranges::all_of(resources, [](const NodeResources& node) { return node.speed != nullptr; }))
    return OkStatus();
  ASSIGN_OR_RETURN(network, MeasureLoopback());
  network_measured = true;
  return OkStatus();
}

StatusOr<Plan> Planning::Make(const Model& model, const LinkSpeed& links) const {
  return draft ? MakePlanBeside(*draft, model, config, resources, links) : MakePlan(model, config, resources, links);
}

}  // namespace caravan
