#include "coordinator/members/plans/startup.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "base/size.h"

namespace caravan::coordinator {
namespace {

bool IsExternal(const config::NodeConfig& node) { return node.launch == config::Launch::kExternal; }

}  // namespace

Startup::Startup(const config::ClusterConfig& config, const SupervisorOptions& options, proto::Transport& transport,
                 WorkerRegistry& registry, Lifecycle& lifecycle, ActivePipeline& pipeline, Assigner& assigner,
                 const RescalePolicy& policy)
    : config_(config),
      options_(options),
      transport_(transport),
      registry_(registry),
      lifecycle_(lifecycle),
      pipeline_(pipeline),
      assigner_(assigner),
      policy_(policy),
      may_inherit_(options.launcher != nullptr && std::ranges::all_of(config.nodes, IsExternal)),
      must_measure_(options.launcher != nullptr && options.measure_links) {}

bool Startup::ChoosePlan() {
  const auto has_plan = [&] { return !pipeline_.assignment().ids.empty(); };
  const auto has_left_pool = [&](const WorkerId& id) {
    return registry_.at(id).pooled() && registry_.at(id).IsMissing(options_.timeouts);
  };
  if (std::ranges::any_of(pipeline_.assignment().ids, has_left_pool)) pipeline_.Install({});
  if (!has_plan()) PlanIfNodesJoined();
  if (lifecycle_.stopping() || !TryToInherit() || !has_plan()) return false;
  if (must_measure_ && pipeline_.AllIn(WorkerState::kIdle)) BeginSurvey();
  return !must_measure_ && !lifecycle_.stopping();
}

std::string Startup::DescribeWait() const {
  const Assignment& current = pipeline_.assignment();
  if (current.ids.empty()) {
    if (const std::optional<std::string> node = UnreportedNode()) {
      return fmt::format("waiting for node {} to join", *node);
    }
    return lifecycle_.error().ok() ? "waiting for workers to join"
                                   : fmt::format("waiting for more workers: {}", Message(lifecycle_.error()));
  }
  if (!survey_ || !pipeline_.AllIn(WorkerState::kMeasuring)) return pipeline_.DescribeWait();
  const auto [low, high] = survey_->current().value();
  return fmt::format("the link between nodes {} and {} is being measured", current.ids[low].node,
                     current.ids[high].node);
}

std::optional<std::string> Startup::UnreportedNode() const {
  const auto found = std::ranges::find_if(config_.nodes, [&](const config::NodeConfig& node) {
    return IsExternal(node) && !node.IsPool() && !registry_.machines().contains(node.name);
  });
  return found == config_.nodes.end() ? std::nullopt : std::optional(found->name);
}

void Startup::PlanIfNodesJoined() {
  if (UnreportedNode()) return;
  const bool has_pool = std::ranges::any_of(config_.nodes, &config::NodeConfig::IsPool);
  WorkerSet pooled;
  for (const WorkerRecord& worker : registry_.workers()) {
    if (worker.pooled() && worker.IsConnected() && !worker.session().leaving()) pooled.insert(worker.id());
  }
  if (has_pool) {
    if (!policy_.JoinsAreQuiet()) return last_pooled_.reset();
    if (std::exchange(last_pooled_, pooled) == pooled) return;
    if (pooled.empty() && std::ranges::all_of(config_.nodes, &config::NodeConfig::IsPool)) return;
  }
  StatusOr<Assignment> first = assigner_.First(pooled);
  lifecycle_.NotePlanning(first.status());
  const bool needs_more = absl::IsResourceExhausted(first.status()) || config_.workers_per_stage > std::ssize(pooled);
  if (first.ok()) {
    ++progress_;
    last_pooled_.reset();
    pipeline_.Install(*std::move(first));
  } else if (has_pool && needs_more) {
    Log(LogLevel::kInfo, "{}", DescribeWait());
  } else {
    lifecycle_.Stop(first.status());
  }
}

// Takes over the plan that the workers have loaded for an earlier coordinator, if it can. Returns false while it is too
// early to tell, since loading another plan would discard their weights.
bool Startup::TryToInherit() {
  if (!may_inherit_ || survey_) return true;
  const Assignment& current = pipeline_.assignment();
  WorkerSet loaded;
  bool all_match = !current.ids.empty() && !must_measure_;
  for (const WorkerRecord& worker : registry_.workers()) {
    const WorkerSession& session = worker.session();
    if (!session.hello().loaded_stage || session.hello().loaded_stage->digest != session.digest()) continue;
    loaded.insert(worker.id());
    all_match = all_match && session.digest() == current.DigestFor(worker.id());
  }
  if (loaded.empty() || all_match) return true;
  if (!policy_.JoinsAreQuiet()) return false;
  if (std::exchange(last_loaded_, loaded) != loaded) {
    if (std::optional<Assignment> inherited = assigner_.Inherited(loaded)) {
      Log(LogLevel::kInfo, "taking over the plan that {} worker(s) already hold", loaded.size());
      pipeline_.Install(*std::move(inherited));
      may_inherit_ = must_measure_ = false;
      return true;
    }
  }
  // A worker that has yet to join may have the rest of that plan.
  may_inherit_ = current.ids.empty() || pipeline_.FirstIn(WorkerState::kAbsent) != nullptr;
  return !may_inherit_;
}

void Startup::BeginSurvey() {
  for (const WorkerId& id : pipeline_.assignment().ids) registry_.at(id).session().BeginMeasuring();
  survey_.emplace(pipeline_.assignment().plan);
  ContinueSurvey();
}

Status Startup::OnProbeReport(const WorkerRecord& worker, const proto::ProbeReport& report) {
  if (worker.state() != WorkerState::kMeasuring) return UnexpectedMessage();
  RETURN_IF_ERROR(report.status);
  const size_t rank = pipeline_.assignment().RankOf(worker.id()).value();
  ASSIGN_OR_RETURN(const bool both_reported, survey_->Record(rank, report.speed));
  if (both_reported) ContinueSurvey();
  return OkStatus();
}

void Startup::ContinueSurvey() {
  ++progress_;
  const std::optional<LinkSurvey::Pair> pair = survey_->current();
  if (!pair) return FinishSurvey();
  const auto session = [&](size_t rank) { return &registry_.at(pipeline_.assignment().ids[rank]).session(); };
  const std::array ends{session(pair->front()), session(pair->back())};
  proto::Rendezvous rendezvous{
      pipeline_.NextRendezvous(), 0, {{ends[0]->hello().group.network}, {ends[1]->hello().group.network}}};
  for (; rendezvous.member < 2; ++rendezvous.member)
    transport_.Send(ends[rendezvous.member]->connection(), proto::ProbeOrder{rendezvous});
}

void Startup::FinishSurvey() {
  const LinkSpeed link = survey_->slowest();
  survey_.reset();
  must_measure_ = false;
  for (const WorkerId& id : pipeline_.assignment().ids) registry_.at(id).session().EndMeasuring();
  StatusOr<Assignment> revised = assigner_.WithMeasuredLinks(pipeline_.assignment(), link);
  if (!revised.ok()) return lifecycle_.Stop(revised.status());
  pipeline_.Install(*std::move(revised));
  const plan::Plan& plan = pipeline_.assignment().plan;
  Log(LogLevel::kInfo, "the slowest link takes {:.0f} µs and carries {}/s; {} workers form {}",
      link.latency_seconds * 1e6, FormatBytes(static_cast<int64_t>(link.bytes_per_second)), plan.workers.size(),
      plan.StageCount() == 1 ? "one stage" : fmt::format("{} stages", plan.StageCount()));
}

}  // namespace caravan::coordinator
