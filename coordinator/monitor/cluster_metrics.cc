#include "coordinator/monitor/cluster_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <string>

namespace caravan::monitor {
namespace {

using prometheus::Labels;

// A registry that is filled from one ClusterStatus and collected once.
class Snapshot {
 public:
  template <class Number>
  void Gauge(const std::string& name, const std::string& help, Number value, const Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels).Set(static_cast<double>(value));
  }

  template <class Number>
  void Counter(const std::string& name, const std::string& help, Number value, const Labels& labels = {}) {
    auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
    family.Add(labels).Increment(static_cast<double>(value));
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
};

void AddState(const coordinator::ClusterStatus& cluster, Snapshot& out) {
  using enum coordinator::ClusterState;
  for (const coordinator::ClusterState state : {kStarting, kReady, kRecovering, kStopping}) {
    out.Gauge("caravan_state", "1 for the state that the cluster is in.", cluster.state == state,
              {{"state", std::string(coordinator::StateName(state))}});
  }
  out.Gauge("caravan_loaded_ratio", "The share of the weights that is in memory.", cluster.loaded);
  out.Counter("caravan_pauses_total", "Times that serving has paused, for a loss or for a new plan.", cluster.pauses);
  out.Gauge("caravan_plan_changing", "1 while a change of plan is under way.", !cluster.change.empty());
  out.Gauge("caravan_standby_workers", "Workers that have joined and have no part in the plan.",
            cluster.standby.size());
  if (!cluster.model.empty()) out.Gauge("caravan_model_info", "The model served.", 1, {{"model", cluster.model}});
  if (const std::optional<plan::Prediction>& prediction = cluster.plan.prediction) {
    out.Gauge("caravan_predicted_prefill_tokens_per_second", "The plan's prediction for one prompt.",
              prediction->prefill);
    out.Gauge("caravan_predicted_decode_tokens_per_second", "The plan's prediction for one stream.",
              prediction->decode);
  }
}

void AddWork(const coordinator::ClusterStatus& cluster, Snapshot& out) {
  out.Gauge("caravan_sequences_running", "Sequences that hold pages.", cluster.running);
  out.Gauge("caravan_sequences_waiting", "Sequences in the queue.", cluster.waiting);
  out.Counter("caravan_steps_total", "Passes through the stages.", cluster.steps);
  out.Counter("caravan_preemptions_total", "Sequences that gave up their pages for others.", cluster.preemptions);

  const coordinator::TokenCounts& tokens = cluster.tokens;
  out.Counter("caravan_prompt_tokens_total", "Tokens of prompts, cached or not.", tokens.prompt + tokens.cached);
  out.Counter("caravan_cached_tokens_total", "Tokens of prompts that the prompt cache had.", tokens.cached);
  out.Counter("caravan_disk_tokens_total", "Tokens that the prompt cache read back from disk.", tokens.from_disk);
  out.Counter("caravan_generated_tokens_total", "New tokens.", tokens.generated);
  out.Counter("caravan_drafted_tokens_total", "Tokens that speculation guessed and a step checked.", tokens.drafted);
  out.Counter("caravan_accepted_tokens_total", "Drafted tokens that were right.", tokens.accepted);

  const auto pool = [&out](const char* use, int64_t pages) {
    out.Gauge("caravan_cache_tokens",
              "Room in the page pool: held by running sequences, by the prompt cache, or empty.", pages * kPageTokens,
              {{"use", use}});
  };
  pool("running", cluster.plan.pages - cluster.free_pages);
  pool("cached", cluster.cached_pages);
  pool("empty", cluster.free_pages - cluster.cached_pages);
}

void AddWorker(const plan::PlannedWorker& planned, const coordinator::WorkerStatus& worker, Snapshot& out) {
  const Labels labels = {{"worker", planned.name}, {"node", planned.node}, {"stage", std::to_string(planned.stage)}};
  out.Gauge("caravan_worker_up", "1 while a process serves as the worker.", worker.pid != 0, labels);
  out.Gauge("caravan_worker_loaded_ratio", "The share of its weights that is in memory.", worker.loaded, labels);
  out.Gauge("caravan_worker_resident_bytes", "The memory that it holds.", worker.resident_bytes, labels);
  out.Gauge("caravan_worker_locked_bytes", "The weights that it has locked in memory.", worker.locked_bytes, labels);
  out.Counter("caravan_worker_major_faults_total", "Pages that it has had to wait for from disk, since it loaded.",
              worker.major_faults, labels);
  out.Gauge("caravan_worker_download_remaining_bytes", "What it has yet to download.",
            worker.download_bytes - worker.downloaded_bytes, labels);
  out.Gauge("caravan_worker_planned_bytes", "The most memory that the plan lets it hold.", planned.planned_bytes,
            labels);
  out.Counter("caravan_worker_busy_seconds_total", "Time spent computing steps. Its rate is the busy share.",
              std::chrono::duration<double>(worker.busy).count(), labels);
  out.Counter("caravan_worker_pipeline_sent_bytes_total", "Sent to the next stage.", worker.pipeline_bytes, labels);
  if (planned.spec.share.size() > 1) {
    out.Counter("caravan_worker_group_sent_bytes_total", "Sent to the other members of its group.", worker.group_bytes,
                labels);
  }
  if (planned.expert_cache_bytes > 0) {
    const auto [hits, misses, read_bytes] = worker.expert_cache;
    out.Counter("caravan_worker_expert_hits_total", "Experts that were in memory when needed.", hits, labels);
    out.Counter("caravan_worker_expert_misses_total", "Experts that had to be read from disk.", misses, labels);
    out.Counter("caravan_worker_expert_read_bytes_total", "Read into the expert cache.", read_bytes, labels);
  }
  if (!planned.spec.disk_cache.folder.empty()) {
    const auto [held, read, written] = worker.disk;
    out.Gauge("caravan_worker_disk_cache_bytes", "Its part of the prompt cache on disk.", held, labels);
    out.Counter("caravan_worker_disk_read_bytes_total", "Read from the prompt cache on disk.", read, labels);
    out.Counter("caravan_worker_disk_written_bytes_total", "Written to the prompt cache on disk.", written, labels);
  }
}

}  // namespace

std::vector<prometheus::MetricFamily> ClusterMetrics(const coordinator::ClusterStatus& cluster) {
  Snapshot snapshot;
  AddState(cluster, snapshot);
  AddWork(cluster, snapshot);
  for (size_t i = 0; i < cluster.workers.size(); ++i) AddWorker(cluster.plan.workers[i], cluster.workers[i], snapshot);
  return snapshot.Collect();
}

}  // namespace caravan::monitor
