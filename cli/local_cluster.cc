#include "cli/local_cluster.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/size.h"
#include "cli/draft_cluster.h"
#include "cli/launcher.h"
#include "cli/planning.h"
#include "coordinator/cluster_keys.h"
#include "coordinator/coordinator.h"
#include "coordinator/http/api_server.h"
#include "coordinator/resources.h"
#include "coordinator/text/text_model.h"
#include "model/source.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollPeriod(100);
constexpr std::chrono::seconds kTimeToExit(3);

// Construct it, Launch it once, and let it go out of scope. Its parts stop in the right order whichever step failed.
class Cluster final : public LocalCluster {
 public:
  Cluster(ClusterConfig config, bool predict) : config_(std::move(config)), predict_(predict) {}

  ~Cluster() override {
    watcher_ = {};
    if (coordinator_) coordinator_->Stop(OkStatus());
    launcher_.Finish(was_ready_ ? kTimeToExit : std::chrono::seconds(0)).IgnoreError();
    secret_file_.reset();  // while the port is ours, or it could be the next cluster's file
    if (api_) api_->Stop();
  }

  // Whatever can fail quickly comes before the download and the loading.
  Status Launch(const fs::path& credentials) {
    RETURN_IF_ERROR(CheckSettings(config_));
    RETURN_IF_ERROR(Launcher::CheckLocal(config_));
    RETURN_IF_ERROR(TakePorts());
    if (IsRemoteModel(config_.model)) {
      ASSIGN_OR_RETURN(const Checkpoint headers, OpenHeaders(config_.model));
      RETURN_IF_ERROR(PlanFor(headers.model(), /*predict=*/false));
      ASSIGN_OR_RETURN(const TokenizerSource tokenizer, FetchTokenizer(config_.model));
      RETURN_IF_ERROR(LoadText(tokenizer));
    }
    interrupt_.emplace();
    RETURN_IF_ERROR(StartApi(credentials));
    ASSIGN_OR_RETURN(const fs::path path, Fetch(config_.model));
    ASSIGN_OR_RETURN(const TokenizerSource tokenizer, StartCoordinator(path, credentials));
    RETURN_IF_ERROR(launcher_.Start(config_, plan_, machine_, coordinator_->address(), credentials));
    watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
    RETURN_IF_ERROR(LoadText(tokenizer));
    api_->Attach(*coordinator_, text_);
    return AwaitReady();
  }

  // Gives Ctrl-C and SIGTERM back to the caller.
  Status ReleaseSignals() {
    const Status status = CheckInterrupt();
    interrupt_.reset();
    return status;
  }

  // Always fails: with kCancelled when the cluster was asked to stop.
  Status Serve() {
    Log(LogLevel::kInfo, "ready at {} with a context of {} tokens; Ctrl-C stops the cluster", Url(), context_.load());
    while (true) {
      RETURN_IF_ERROR(Health());
      std::this_thread::sleep_for(kPollPeriod);
    }
  }

  std::string Url() const override { return api_->url(); }

  Coordinator& coordinator() override { return *coordinator_; }

  const std::vector<FileHeader>& headers() const override { return headers_; }

  Status Health() override { return WaitUntilReady({}).status(); }

 private:
  Status CheckInterrupt() const {
    const bool asked = taken_down_ || (interrupt_ && interrupt_->raised());
    return asked ? Error(StatusCode::kCancelled, "interrupted") : OkStatus();
  }

  StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) {
    StatusOr<bool> ready = coordinator_->WaitUntilReady(timeout);
    RETURN_IF_ERROR(CheckInterrupt());
    if (absl::IsUnavailable(ready.status())) {
      // Of a worker that has ended, the coordinator may know only that it is gone.
      watcher_ = {};
      RETURN_IF_ERROR(launcher_.Finish(kTimeToExit));
    }
    return ready;
  }

  Status TakePorts() {
    ASSIGN_OR_RETURN(api_, ApiServer::Bind(config_.listen.host, config_.listen.port));
    // The coordinator cannot listen until the model is here, so its port is only tried.
    const Address& address = config_.cluster_listen;
    if (address.port == 0 || ApiServer::Bind(address.host, address.port).ok()) return OkStatus();
    return Error(StatusCode::kUnavailable, "cluster_listen: {} is in use or not allowed; choose another port",
                 address.ToString());
  }

  Status PlanFor(const Model& model, bool predict) {
    ASSIGN_OR_RETURN(planning_, Planning::Survey(config_, machine_));
    RETURN_IF_ERROR(planning_.AddDraft(model));
    if (predict) RETURN_IF_ERROR(planning_.Probe(model));
    ASSIGN_OR_RETURN(plan_, planning_.Make(model, planning_.network));
    return Adopt(plan_);
  }

  StatusOr<fs::path> Fetch(const std::string& model) {
    ProgressBar bar("Downloading");
    return FetchModel(model, [&](int64_t done, int64_t total) {
      bar.Update(done, total);
      bytes_to_download_ = total - done;
      return CheckInterrupt().ok();
    });
  }

  StatusOr<TokenizerSource> StartCoordinator(const fs::path& model, const fs::path& credentials) {
    ASSIGN_OR_RETURN(Reception reception, Reception::Open(config_.cluster_listen, secret_, credentials));
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     reception.OpenCheckpoint(config_, model, Patience().join, [this] { return CheckInterrupt(); }));
    RETURN_IF_ERROR(PlanFor(checkpoint.model(), predict_));
    RETURN_IF_ERROR(StartDraft(checkpoint, credentials));
    headers_ = reception.headers;
    coordinator_ = Coordinator::Start(std::move(reception), config_, checkpoint, plan_,
                                      {.replan = ReplannerFor(checkpoint.model()), .drafter = draft_.engine()});
    for (const NodeConfig& node : config_.nodes) {
      if (node.launch != Launch::kExternal) continue;
      Log(LogLevel::kInfo, "waiting for {} of `caravan worker --join {} --node {}`",
          std::ranges::count(plan_.workers, node.name, &PlannedWorker::node), coordinator_->address().ToString(),
          node.name);
    }
    return checkpoint.tokenizer_source();
  }

  // Empty unless the plan depends on links that only the workers can measure.
  Replanner ReplannerFor(const Model& model) {
    if (config_.workers_per_stage != kWeighLinks || !planning_.MayGroupNodes()) return {};
    return [this, model](const LinkSpeed& links) -> StatusOr<Plan> {
      ASSIGN_OR_RETURN(Plan plan, planning_.Make(model, links));
      // Links can tip the choice between GPUs and CPUs, but the workers have been started.
      if (!std::ranges::equal(plan.workers, plan_.workers, {}, &PlannedWorker::name, &PlannedWorker::name))
        return plan_;
      RETURN_IF_ERROR(Adopt(plan));
      return plan;
    };
  }

  Status Adopt(const Plan& plan) {
    int64_t bytes = 0;
    for (const PlannedWorker& worker : plan.workers) bytes += worker.weight_bytes;
    bytes_to_load_ = bytes;
    context_ = plan.context;
    return CheckFitsMachine(config_, plan, machine_);
  }

  Status StartDraft(const Checkpoint& target, const fs::path& credentials) {
    if (!planning_.draft) return OkStatus();
    RETURN_IF_ERROR(LoadText(target.tokenizer_source()));
    ASSIGN_OR_RETURN(const fs::path path, Fetch(config_.draft_model));
    const auto check = [this] { return CheckInterrupt(); };
    return At("draft_model", draft_.Start(*planning_.draft, path, *text_.tokenizer, machine_, credentials, check));
  }

  Status LoadText(const TokenizerSource& source) {
    if (text_.tokenizer) return OkStatus();
    ASSIGN_OR_RETURN(text_, LoadTextModel(source));
    return OkStatus();
  }

  Status StartApi(const fs::path& credentials) {
    ASSIGN_OR_RETURN(secret_file_, SecretFile::Publish(secret_, credentials, api_->port()));
    api_->Serve({.api_key = config_.api_key,
                 .admin_token = secret_.text(),
                 .on_shutdown = [this] { taken_down_ = true; },
                 .describe_start = [this] { return DescribeStart(); }});
    return OkStatus();
  }

  ClusterStatus DescribeStart() const {
    const int64_t left = bytes_to_download_;
    return {.detail =
                left > 0 ? FormatBytes(left) + " of the model is still to download" : "the model is being opened"};
  }

  Status AwaitReady() {
    ProgressBar bar("Loading");
    while (true) {
      ASSIGN_OR_RETURN(was_ready_, WaitUntilReady(kPollPeriod));
      if (was_ready_) return OkStatus();
      const double loaded = coordinator_->Describe().loaded;
      const int64_t total = bytes_to_load_;
      if (loaded > 0) bar.Update(static_cast<int64_t>(loaded * static_cast<double>(total)), total);
    }
  }

  // The coordinator cannot see a worker end before it has joined.
  void Watch(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, kPollPeriod, [&stop] { return stop.stop_requested(); })) {
      if (const Status status = launcher_.Check(); !status.ok()) return coordinator_->Stop(status);
      draft_.WarnIfLost();
    }
  }

  const ClusterConfig config_;
  const bool predict_;
  const Machine machine_ = ProbeMachine();
  const Secret secret_ = Secret::Generate();
  std::optional<Interrupt> interrupt_;
  std::atomic<bool> taken_down_ = false;
  std::atomic<int64_t> bytes_to_download_ = 0;
  std::atomic<int64_t> bytes_to_load_ = 0;  // by the latest plan
  std::atomic<int> context_ = 0;            // likewise
  Planning planning_;
  Plan plan_;  // by which the workers were started
  std::vector<FileHeader> headers_;
  TextModel text_;
  std::unique_ptr<ApiServer> api_;
  DraftCluster draft_;  // the watcher's alone while that runs
  std::unique_ptr<Coordinator> coordinator_;
  std::optional<SecretFile> secret_file_;
  Launcher launcher_;  // the watcher's alone while that runs
  std::jthread watcher_;
  bool was_ready_ = false;
};

}  // namespace

StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const ClusterConfig& config, bool predict) {
  for (const NodeConfig& node : config.nodes) {
    if (node.launch != Launch::kExternal) continue;
    return Invalid("node '{}' has `launch: external`, and no other worker can join this cluster; use `caravan up`",
                   node.name);
  }
  // Nobody needs the secret once the workers have joined, so it is not left for a signal to strand on disk.
  std::string credentials = fs::temp_directory_path() / "caravan-XXXXXX";
  if (mkdtemp(credentials.data()) == nullptr) return SystemError("cannot create " + credentials);
  auto cluster = std::make_unique<Cluster>(config, predict);
  const Status launched = cluster->Launch(credentials);
  std::error_code ignored;
  fs::remove_all(credentials, ignored);
  RETURN_IF_ERROR(launched);
  RETURN_IF_ERROR(cluster->ReleaseSignals());
  return cluster;
}

Status ServeCluster(const ClusterConfig& config, const fs::path& credentials) {
  Cluster cluster(config, /*predict=*/true);
  Status status = cluster.Launch(credentials);
  if (status.ok()) status = cluster.Serve();
  return status.code() == StatusCode::kCancelled ? OkStatus() : status;
}

}  // namespace caravan
