#include "cli/launch/planning.h"

#include <algorithm>

#include "coordinator/config/cluster_keys.h"
#include "coordinator/config/resources.h"
#include "model/source.h"
#include "worker/group/link_probe.h"

namespace caravan::cli {
namespace {

// A report that was made while the cluster's own workers held a GPU finds it full, so the larger free size counts.
void MergeGpus(const MachineReport& other, MachineReport& report) {
  if (!other.gpus.ok()) return;
  if (!report.gpus.ok()) report.gpus = other.gpus;
  for (kernels::GpuInfo& gpu : *report.gpus) {
    const auto same = std::ranges::find(*other.gpus, gpu.index, &kernels::GpuInfo::index);
    if (same != other.gpus->end()) gpu.free_bytes = std::max(gpu.free_bytes, same->free_bytes);
  }
}

// The nodes that share one machine, as a cluster of their own that runs on it.
struct SharedMachine {
  std::optional<MachineReport> report;  // none for the nodes that only the cluster file describes
  std::string host;                     // empty for this machine
  config::ClusterConfig config;
  std::vector<size_t> nodes;  // their indices among the whole cluster's nodes

  Status WithHost(const Status& status) const { return host.empty() ? status : At("on " + host, status); }

  bool Has(const plan::PlannedWorker& worker) const {
    return std::ranges::count(config.nodes, worker.node, &config::NodeConfig::name) > 0;
  }

  plan::Plan PartOf(plan::Plan plan) const {
    std::erase_if(plan.workers, [this](const plan::PlannedWorker& worker) { return !Has(worker); });
    if (!host.empty()) plan.draft_bytes = 0;
    return plan;
  }
};

std::vector<SharedMachine> MachinesOf(const Planning& planning) {
  config::ClusterConfig empty = planning.config;
  empty.nodes.clear();
  std::vector<SharedMachine> all{{std::nullopt, "", empty}, {planning.here, "", empty}};
  for (size_t i = 0; i < planning.config.nodes.size(); ++i) {
    config::NodeConfig node = planning.config.nodes[i];
    auto shared = all.begin() + (node.IsHere() ? 1 : 0);
    if (const auto own = planning.reports.find(node.name); !node.IsHere() && own != planning.reports.end()) {
      const MachineReport& report = own->second;
      shared = std::find_if(all.begin() + 1, all.end(),
                            [&](const SharedMachine& m) { return m.report->IsSameMachine(report); });
      if (shared == all.end()) shared = all.insert(shared, {report, node.host, empty});
      MergeGpus(report, *shared->report);
      node.host.clear();
    }
    shared->config.nodes.push_back(std::move(node));
    shared->nodes.push_back(i);
  }
  return all;
}

Status DivideMachines(Planning& planning) {
  planning.resources.assign(planning.config.nodes.size(), {});
  for (const SharedMachine& shared : MachinesOf(planning)) {
    const MachineReport& report = shared.report ? *shared.report : planning.here;
    StatusOr<std::vector<plan::NodeResources>> shares = config::SurveyNodes(shared.config, report.machine);
    RETURN_IF_ERROR(shared.WithHost(shares.status()));
    RETURN_IF_ERROR(shared.WithHost(config::SurveyGpus(shared.config, *shares, [&] { return report.gpus; })));
    for (size_t i = 0; i < shared.nodes.size(); ++i) {
      RETURN_IF_ERROR(config::CheckPorts(shared.config.nodes[i], WorkerCount(shared.config.nodes[i], (*shares)[i])));
      planning.resources[shared.nodes[i]] = (*shares)[i];
    }
  }
  return OkStatus();
}

// Moves a path under this machine's home folder to the same place under the node's.
void MoveHome(const std::string& from, const std::string& to, std::string& path) {
  if (!from.empty() && !to.empty() && path.starts_with(from + "/")) path.replace(0, from.size(), to);
}

}  // namespace

StatusOr<Planning> Planning::Begin(const config::ClusterConfig& config, Contact contact,
                                   const std::function<Status()>& check) {
  std::vector<config::NodeConfig> asked;
  std::ranges::copy_if(config.nodes, std::back_inserter(asked), [contact](const config::NodeConfig& node) {
    return node.launch == config::Launch::kSsh && (contact == Contact::kAll || !node.memory_bytes);
  });
  const auto may_use_gpu = [](const config::NodeConfig& node) {
    return node.IsHere() && node.device != DeviceKind::kCpu;
  };
  Planning planning{config, MachineReport::Here(std::ranges::any_of(config.nodes, may_use_gpu))};
  ASSIGN_OR_RETURN(planning.reports, ProbeNodes(asked, check));
  return planning;
}

StatusOr<Planning> Planning::Survey(const config::ClusterConfig& config, Contact contact,
                                    const std::function<Status()>& check) {
  if (const auto pool = std::ranges::find_if(config.nodes, &config::NodeConfig::IsPool); pool != config.nodes.end()) {
    return Invalid(
        "'{}' is a pool, whose members are known only to a running cluster; list in its place the nodes that you "
        "expect, each with a `host` and its `memory`",
        pool->name);
  }
  ASSIGN_OR_RETURN(Planning planning, Begin(config, contact, check));
  RETURN_IF_ERROR(DivideMachines(planning));
  return planning;
}

StatusOr<Planning> Planning::For(const coordinator::NodeInventory& inventory) const {
  Planning next = *this;
  next.config = inventory.config;
  for (const auto& [node, text] : inventory.machines) {
    if (std::ranges::count(inventory.config.nodes, node, &config::NodeConfig::name) == 0) continue;
    StatusOr<MachineReport> report = MachineReport::FromText(text);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node), report.status()));
    if (reports.contains(node) && reports.at(node).IsSameMachine(*report)) MergeGpus(reports.at(node), *report);
    next.reports[node] = *std::move(report);
  }
  RETURN_IF_ERROR(DivideMachines(next));
  for (size_t was = 0; was < resources.size(); ++was) {
    const auto node = std::ranges::find(next.config.nodes, config.nodes[was].name, &config::NodeConfig::name);
    if (node == next.config.nodes.end()) continue;
    plan::NodeResources& now = next.resources[node - next.config.nodes.begin()];
    if (now.cores == resources[was].cores && WorkerCount(*node, now) == WorkerCount(config.nodes[was], resources[was]))
      now.speed = resources[was].speed;
  }
  return next;
}

Status Planning::AddDraft(const model::Model& target) {
  if (config.draft_model.empty()) return OkStatus();
  const StatusOr<model::Checkpoint> headers = model::OpenHeaders(config.draft_model);
  RETURN_IF_ERROR(At("draft_model", headers.status()));
  ASSIGN_OR_RETURN(draft, plan::PlanDraft(headers->model(), target, config, here.machine));
  draft->plan.workers.front().cpus = config::AssignCpus(draft->config, draft->plan, here.machine).front();
  return OkStatus();
}

Status Planning::Probe(const model::Model& model) {
  RETURN_IF_ERROR(config::SurveySpeeds(model, config, here.machine, resources));
  if (network_measured || !MayGroupNodes() ||
      !std::ranges::all_of(resources, [](const plan::NodeResources& node) { return node.speed != nullptr; }))
    return OkStatus();
  ASSIGN_OR_RETURN(network, worker::MeasureLoopback());
  network_measured = true;
  return OkStatus();
}

StatusOr<plan::Plan> Planning::Make(const model::Model& model, const LinkSpeed& links,
                                    const plan::Plan* current) const {
  ASSIGN_OR_RETURN(plan::Plan plan, draft ? plan::MakePlanBeside(*draft, model, config, resources, links, current)
                                    : current != nullptr ? plan::Replan(model, config, resources, *current, links)
                                                         : plan::MakePlan(model, config, resources, links));
  for (plan::PlannedWorker& worker : plan.workers) worker.cpus = plan::NodeOf(config, worker).cpus;
  for (const SharedMachine& shared : MachinesOf(*this)) {
    if (!shared.report) continue;
    const std::vector<std::vector<int>> cpus =
        config::AssignCpus(shared.config, shared.PartOf(plan), shared.report->machine);
    for (size_t i = 0; plan::PlannedWorker & worker : plan.workers) {
      if (!shared.Has(worker)) continue;
      // An external worker may already be pinned, so it is given CPUs only for its node's `cpus` or a NUMA node.
      if (plan::NodeOf(config, worker).launch != config::Launch::kExternal || !worker.cpus.empty() ||
          worker.spec.numa_node)
        worker.cpus = cpus[i];
      ++i;
      if (reports.contains(worker.node))
        MoveHome(here.home, reports.at(worker.node).home, worker.spec.disk_cache.folder);
    }
  }
  return plan;
}

Status Planning::CheckFits(const plan::Plan& plan) const {
  for (const SharedMachine& shared : MachinesOf(*this)) {
    if (shared.report)
      RETURN_IF_ERROR(
          shared.WithHost(config::CheckFitsMachine(shared.config, shared.PartOf(plan), shared.report->machine)));
  }
  return OkStatus();
}

StatusOr<plan::Plan> PlanAsUp(const config::ClusterConfig& config, const model::Model& model) {
  ASSIGN_OR_RETURN(Planning planning, Planning::Survey(config, Planning::Contact::kAll));
  RETURN_IF_ERROR(planning.AddDraft(model));
  if (planning.MayGroupNodes()) RETURN_IF_ERROR(planning.Probe(model));
  ASSIGN_OR_RETURN(plan::Plan plan, planning.Make(model, planning.network));
  RETURN_IF_ERROR(planning.CheckFits(plan));
  return plan;
}

bool Planning::MayGroupNodes() const {
  return (config.nodes.size() > 1 || config.nodes.front().IsPool()) && config.workers_per_stage.value_or(1) != 1;
}

}  // namespace caravan::cli
