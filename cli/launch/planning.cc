#include "cli/launch/planning.h"

#include <algorithm>

#include "coordinator/config/cluster_keys.h"
#include "coordinator/config/resources.h"
#include "model/source.h"
#include "worker/group/link_probe.h"

namespace caravan {
namespace {

// A report that was made while the cluster's own workers held a GPU finds it full, so the most that was free counts.
void MergeGpus(const MachineReport& other, MachineReport& report) {
  if (!other.gpus.ok()) return;
  if (!report.gpus.ok()) report.gpus = other.gpus;
  for (GpuInfo& gpu : *report.gpus) {
    const auto same = std::ranges::find(*other.gpus, gpu.index, &GpuInfo::index);
    if (same != other.gpus->end()) gpu.free_bytes = std::max(gpu.free_bytes, same->free_bytes);
  }
}

// The nodes that share one machine, as a cluster of their own that runs on it.
struct Household {
  std::optional<MachineReport> report;  // none for the nodes of which only the cluster file tells
  std::string host;                     // empty for this machine
  ClusterConfig config;
  std::vector<size_t> nodes;  // their places in the whole cluster

  Status Blame(const Status& status) const { return host.empty() ? status : At("on " + host, status); }

  bool Has(const PlannedWorker& worker) const {
    return std::ranges::count(config.nodes, worker.node, &NodeConfig::name) > 0;
  }

  Plan PartOf(Plan plan) const {
    std::erase_if(plan.workers, [this](const PlannedWorker& worker) { return !Has(worker); });
    if (!host.empty()) plan.draft_bytes = 0;
    return plan;
  }
};

std::vector<Household> HouseholdsOf(const Planning& planning) {
  ClusterConfig empty = planning.config;
  empty.nodes.clear();
  std::vector<Household> all{{std::nullopt, "", empty}, {planning.here, "", empty}};
  for (size_t i = 0; i < planning.config.nodes.size(); ++i) {
    NodeConfig node = planning.config.nodes[i];
    auto home = all.begin() + (node.IsHere() ? 1 : 0);
    if (const auto own = planning.reports.find(node.name); !node.IsHere() && own != planning.reports.end()) {
      const MachineReport& report = own->second;
      home =
          std::find_if(all.begin() + 1, all.end(), [&](const Household& h) { return h.report->IsSameMachine(report); });
      if (home == all.end()) home = all.insert(home, {report, node.host, empty});
      MergeGpus(report, *home->report);
      node.host.clear();
    }
    home->config.nodes.push_back(std::move(node));
    home->nodes.push_back(i);
  }
  return all;
}

Status DivideMachines(Planning& planning) {
  planning.resources.assign(planning.config.nodes.size(), {});
  for (const Household& home : HouseholdsOf(planning)) {
    const MachineReport& report = home.report ? *home.report : planning.here;
    StatusOr<std::vector<NodeResources>> shares = SurveyNodes(home.config, report.machine);
    RETURN_IF_ERROR(home.Blame(shares.status()));
    RETURN_IF_ERROR(home.Blame(SurveyGpus(home.config, *shares, [&] { return report.gpus; })));
    for (size_t i = 0; i < home.nodes.size(); ++i) {
      RETURN_IF_ERROR(CheckPorts(home.config.nodes[i], WorkerCount(home.config.nodes[i], (*shares)[i])));
      planning.resources[home.nodes[i]] = (*shares)[i];
    }
  }
  return OkStatus();
}

// What lies in the home folder here lies in the node's own there.
void MoveHome(const std::string& from, const std::string& to, std::string& path) {
  if (!from.empty() && !to.empty() && path.starts_with(from + "/")) path.replace(0, from.size(), to);
}

}  // namespace

StatusOr<Planning> Planning::Begin(const ClusterConfig& config, Contact contact, const std::function<Status()>& check) {
  std::vector<NodeConfig> asked;
  std::ranges::copy_if(config.nodes, std::back_inserter(asked), [contact](const NodeConfig& node) {
    return node.launch == Launch::kSsh && (contact == Contact::kAll || !node.memory_bytes);
  });
  const auto may_use_gpu = [](const NodeConfig& node) { return node.IsHere() && node.device != DeviceKind::kCpu; };
  Planning planning{config, MachineReport::Here(std::ranges::any_of(config.nodes, may_use_gpu))};
  ASSIGN_OR_RETURN(planning.reports, ProbeNodes(asked, check));
  return planning;
}

StatusOr<Planning> Planning::Survey(const ClusterConfig& config, Contact contact,
                                    const std::function<Status()>& check) {
  if (const auto pool = std::ranges::find_if(config.nodes, &NodeConfig::IsPool); pool != config.nodes.end()) {
    return Invalid(
        "'{}' is a pool, whose members are known only to a running cluster; list in its place the nodes that you "
        "expect, each with a `host` and its `memory`",
        pool->name);
  }
  ASSIGN_OR_RETURN(Planning planning, Begin(config, contact, check));
  RETURN_IF_ERROR(DivideMachines(planning));
  return planning;
}

StatusOr<Planning> Planning::For(const Muster& muster) const {
  Planning next = *this;
  next.config = muster.config;
  for (const auto& [node, text] : muster.machines) {
    if (std::ranges::count(muster.config.nodes, node, &NodeConfig::name) == 0) continue;
    StatusOr<MachineReport> report = MachineReport::FromText(text);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node), report.status()));
    if (reports.contains(node) && reports.at(node).IsSameMachine(*report)) MergeGpus(reports.at(node), *report);
    next.reports[node] = *std::move(report);
  }
  RETURN_IF_ERROR(DivideMachines(next));
  for (size_t was = 0; was < resources.size(); ++was) {
    const auto node = std::ranges::find(next.config.nodes, config.nodes[was].name, &NodeConfig::name);
    if (node == next.config.nodes.end()) continue;
    NodeResources& now = next.resources[node - next.config.nodes.begin()];
    if (now.cores == resources[was].cores && WorkerCount(*node, now) == WorkerCount(config.nodes[was], resources[was]))
      now.speed = resources[was].speed;
  }
  return next;
}

Status Planning::AddDraft(const Model& target) {
  if (config.draft_model.empty()) return OkStatus();
  const StatusOr<Checkpoint> headers = OpenHeaders(config.draft_model);
  RETURN_IF_ERROR(At("draft_model", headers.status()));
  ASSIGN_OR_RETURN(draft, PlanDraft(headers->model(), target, config, here.machine));
  draft->plan.workers.front().cpus = AssignCpus(draft->config, draft->plan, here.machine).front();
  return OkStatus();
}

Status Planning::Probe(const Model& model) {
  RETURN_IF_ERROR(SurveySpeeds(model, config, here.machine, resources));
  if (network_measured || !MayGroupNodes() ||
      !std::ranges::all_of(resources, [](const NodeResources& node) { return node.speed != nullptr; }))
    return OkStatus();
  ASSIGN_OR_RETURN(network, MeasureLoopback());
  network_measured = true;
  return OkStatus();
}

StatusOr<Plan> Planning::Make(const Model& model, const LinkSpeed& links, const Plan* current) const {
  ASSIGN_OR_RETURN(Plan plan, draft                ? MakePlanBeside(*draft, model, config, resources, links, current)
                              : current != nullptr ? Replan(model, config, resources, *current, links)
                                                   : MakePlan(model, config, resources, links));
  for (PlannedWorker& worker : plan.workers) worker.cpus = NodeOf(config, worker).cpus;
  for (const Household& home : HouseholdsOf(*this)) {
    if (!home.report) continue;
    const std::vector<std::vector<int>> cpus = AssignCpus(home.config, home.PartOf(plan), home.report->machine);
    for (size_t i = 0; PlannedWorker & worker : plan.workers) {
      if (!home.Has(worker)) continue;
      // Whatever starts an external worker may have given it a place of its own.
      if (NodeOf(config, worker).launch != Launch::kExternal || !worker.cpus.empty() || worker.spec.numa_node)
        worker.cpus = cpus[i];
      ++i;
      if (reports.contains(worker.node))
        MoveHome(here.home, reports.at(worker.node).home, worker.spec.disk_cache.folder);
    }
  }
  return plan;
}

Status Planning::CheckFits(const Plan& plan) const {
  for (const Household& home : HouseholdsOf(*this)) {
    if (home.report)
      RETURN_IF_ERROR(home.Blame(CheckFitsMachine(home.config, home.PartOf(plan), home.report->machine)));
  }
  return OkStatus();
}

StatusOr<Plan> PlanAsUp(const ClusterConfig& config, const Model& model) {
  ASSIGN_OR_RETURN(Planning planning, Planning::Survey(config, Planning::Contact::kAll));
  RETURN_IF_ERROR(planning.AddDraft(model));
  if (planning.MayGroupNodes()) RETURN_IF_ERROR(planning.Probe(model));
  ASSIGN_OR_RETURN(Plan plan, planning.Make(model, planning.network));
  RETURN_IF_ERROR(planning.CheckFits(plan));
  return plan;
}

bool Planning::MayGroupNodes() const {
  return (config.nodes.size() > 1 || config.nodes.front().IsPool()) && config.workers_per_stage.value_or(1) != 1;
}

}  // namespace caravan
