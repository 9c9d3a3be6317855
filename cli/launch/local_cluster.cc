#include "cli/launch/local_cluster.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "base/system/interrupt.h"
#include "cli/launch/draft_cluster.h"
#include "cli/launch/planning.h"
#include "cli/launch/process_launcher.h"
#include "cli/launch/routes.h"
#include "coordinator/config/cluster_keys.h"
#include "coordinator/coordinator.h"
#include "coordinator/http/api_server.h"
#include "coordinator/text/text_model.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollPeriod(100);
constexpr std::chrono::seconds kExitTimeout(3);

// Whether the node's hardware is unknown until one of its workers joins.
bool IsUnprobed(const config::NodeConfig& node) { return node.launch == config::Launch::kExternal && !node.IsHere(); }

// Treats an external node that names no `host` as remote if another machine can reach the cluster. It also does so if
// this machine has GPUs, since the node's workers may have filled those under an earlier coordinator.
config::ClusterConfig WithHosts(config::ClusterConfig config, const MachineReport& here) {
  if (config.cluster_listen.IsLoopback() && !here.gpus.ok()) return config;
  for (config::NodeConfig& node : config.nodes) {
    if (node.launch == config::Launch::kExternal && node.IsHere()) node.host = node.name;
  }
  return config;
}

// Shows one progress bar while any worker downloads, and then another while they load.
class StartProgress {
 public:
  void Show(const coordinator::ClusterStatus& status) {
    int64_t done = 0;
    int64_t total = 0;
    for (const coordinator::WorkerStatus& worker : status.workers) {
      done += worker.downloaded_bytes;
      total += worker.download_bytes;
    }
    if (done < total) return Update("Downloading", done, total);
    total = 0;
    for (const plan::PlannedWorker& worker : status.plan.workers) total += worker.weight_bytes;
    if (status.loaded > 0) Update("Loading", static_cast<int64_t>(status.loaded * static_cast<double>(total)), total);
  }

 private:
  void Update(const std::string& label, int64_t done, int64_t total) {
    if (std::exchange(label_, label) != label) bar_.emplace(label);
    bar_->Update(done, total);
  }

  std::string label_;
  std::optional<ProgressBar> bar_;
};

struct Purpose {
  bool predict = false;
  bool serve = false;  // it serves other processes, so it recovers from failures and can be scaled and stopped
};

// Construct it, Launch it once, and let it go out of scope. Its parts stop in the right order whichever step failed.
class Cluster final : public LocalCluster {
 public:
  Cluster(config::ClusterConfig config, Purpose purpose) : config_(std::move(config)), purpose_(purpose) {}

  ~Cluster() override {
    if (coordinator_ && taken_down_) coordinator_->Stop(OkStatus());
    if (coordinator_ && !taken_down_) coordinator_->StepDown(OkStatus());
    if (launcher_) launcher_->Finish(was_ready_ ? kExitTimeout : std::chrono::seconds(0));
    admin_.reset();  // removes the secret's file while the port is ours, before another cluster can write its own
    if (api_) api_->Stop();
  }

  // Whatever can fail quickly comes before the download and the loading.
  Status Launch(const fs::path& folder) {
    RETURN_IF_ERROR(config::CheckSettings(config_));
    interrupt_.emplace();
    RETURN_IF_ERROR(StartApi(folder));
    ASSIGN_OR_RETURN(planning_, Planning::Begin(config_, Planning::Contact::kAll, check_));
    ASSIGN_OR_RETURN(coordinator::ClusterListener listener, Listen(folder));

    activity_ = "the model is being opened";
    ASSIGN_OR_RETURN(const model::Checkpoint checkpoint, OpenModel(listener));
    model_ = checkpoint.model();
    headers_ = listener.headers;
    RETURN_IF_ERROR(planning_.AddDraft(model_));
    ASSIGN_OR_RETURN(const plan::Plan plan, FirstPlan());
    // Loading a tokenizer overlaps with loading the weights, unless those must first be downloaded.
    if (model::IsRemoteModel(config_.model) || planning_.draft) RETURN_IF_ERROR(LoadText(checkpoint));
    RETURN_IF_ERROR(At("draft_model", StartDraft(folder)));

    AnnounceExternalNodes(plan, listener.transport->address());
    coordinator_ = coordinator::Coordinator::Start(
        std::move(listener), config_, checkpoint, plan,
        {.timeouts = {.join = config_.worker_timeout, .recovery = config_.worker_timeout},
         .drafter = draft_.engine(),
         .launcher = &*launcher_,
         .recovers = purpose_.serve,
         .measure_links = config_.workers_per_stage == config::kMeasureLinks && planning_.MayGroupNodes()});
    RETURN_IF_ERROR(LoadText(checkpoint));
    api_->Attach(*coordinator_, text_);
    return AwaitReady();
  }

  // Gives Ctrl-C and SIGTERM back to the caller.
  Status ReleaseSignals() {
    const Status status = CheckInterrupt();
    interrupt_.reset();
    return status;
  }

  // Serves until the cluster stops, and returns why: kCancelled if it was asked to.
  Status Serve() {
    Log(LogLevel::kInfo, "ready at {} with a context of {} tokens; Ctrl-C stops the cluster", Url(),
        coordinator_->Describe().plan.context);
    Status status;
    while ((status = Health()).ok()) std::this_thread::sleep_for(kPollPeriod);
    if (interrupt_->signal() == SIGTERM) FinishRequests();
    return status;
  }

  std::string Url() const override { return api_->url(); }

  coordinator::Coordinator& coordinator() override { return *coordinator_; }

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
    return ready;
  }

  Status StartApi(const fs::path& folder) {
    ASSIGN_OR_RETURN(api_, http::ApiServer::Bind(config_.listen.host, config_.listen.port));
    if (!config_.tls_cert_file.empty()) RETURN_IF_ERROR(api_->UseTls({config_.tls_cert_file, config_.tls_key_file}));
    if (purpose_.serve) {
      ASSIGN_OR_RETURN(admin_, proto::AdminSecret::Issue(folder, api_->port()));
    }
    api_->Serve(
        {.api_key = config_.api_key,
         .allowed_hosts = config_.allowed_hosts,
         .admin_token = admin_ ? admin_->secret.text() : "",
         .on_shutdown = [this] { taken_down_ = true; },
         .on_scale = [this](const std::string& node, int workers) { return coordinator_->Scale(node, workers); },
         .on_drain = [this](const std::string& node) { return coordinator_->Drain(node); },
         .describe_start = [this] { return coordinator::ClusterStatus{.detail = activity_.load()}; }});
    return OkStatus();
  }

  StatusOr<coordinator::ClusterListener> Listen(const fs::path& folder) {
    ASSIGN_OR_RETURN(config_.cluster_listen, ChooseClusterListen(config_, planning_.reports));
    ASSIGN_OR_RETURN(const proto::Credentials credentials,
                     proto::Credentials::FindOrGenerate(folder, config_.cluster_listen.port));
    ASSIGN_OR_RETURN(coordinator::ClusterListener listener,
                     coordinator::ClusterListener::Open(config_.cluster_listen, credentials, folder));
    planning_.config = config_ = WithHosts(config_, planning_.here);

    ProcessLauncher::Options options{.plan = std::bind_front(&Cluster::PlanFor, this),
                                     .credentials = credentials.ToBytes()};
    ASSIGN_OR_RETURN(options.join, JoinAddresses(config_, planning_.reports, listener.transport->address()));
    ASSIGN_OR_RETURN(options.environment, model::HubVariables(config_.model));
    launcher_.emplace(std::move(options));
    return listener;
  }

  StatusOr<model::Checkpoint> Pin(const std::string& model) const {
    return model::PinModel(model, [this](int64_t /*done*/, int64_t /*total*/) { return CheckInterrupt().ok(); });
  }

  StatusOr<model::Checkpoint> OpenModel(coordinator::ClusterListener& listener) const {
    if (model::IsRemoteModel(config_.model)) return Pin(config_.model);
    ASSIGN_OR_RETURN(const fs::path path, model::FetchModel(config_.model));
    std::vector<config::NodeConfig> sources;  // the nodes that may have the files that this machine lacks
    if (!model::AbsentFiles(path).value_or(std::vector<std::string>()).empty()) {
      std::ranges::copy_if(config_.nodes, std::back_inserter(sources),
                           [](const config::NodeConfig& node) { return node.launch == config::Launch::kSsh; });
    }
    ASSIGN_OR_RETURN(std::vector<FileHeader> known, ProbeHeaders(sources, path, check_));
    return listener.OpenCheckpoint(config_, path, config_.worker_timeout, check_, std::move(known));
  }

  // Returns an empty plan if some nodes must first describe themselves. Even then it fails if the stated memory is too
  // small.
  StatusOr<plan::Plan> FirstPlan() {
    if (std::ranges::none_of(config_.nodes, IsUnprobed)) return PlanFor({config_}, nullptr, nullptr);
    if (std::ranges::any_of(config_.nodes, &config::NodeConfig::IsPool)) return plan::Plan();
    const StatusOr<Planning> stated = planning_.For({config_});
    const Status fits = stated.ok() ? stated->Make(model_, stated->network).status() : OkStatus();
    if (absl::IsResourceExhausted(fits)) return fits;
    return plan::Plan();
  }

  StatusOr<plan::Plan> PlanFor(const coordinator::NodeInventory& inventory, const plan::Plan* current,
                               const LinkSpeed* links) {
    ASSIGN_OR_RETURN(Planning planning, planning_.For(inventory));
    if (purpose_.predict && current == nullptr && links == nullptr) {
      RETURN_IF_ERROR(planning.Probe(model_));
      planning_ = planning;
    }
    ASSIGN_OR_RETURN(plan::Plan plan, planning.Make(model_, links == nullptr ? planning.network : *links, current));
    RETURN_IF_ERROR(planning.CheckFits(plan));
    return plan;
  }

  Status StartDraft(const fs::path& folder) {
    if (!planning_.draft) return OkStatus();
    activity_ = "the draft model is being loaded";
    ASSIGN_OR_RETURN(const model::Checkpoint checkpoint, Pin(config_.draft_model));
    return draft_.Start(*planning_.draft, checkpoint, *text_.tokenizer, folder, check_);
  }

  Status LoadText(const model::Checkpoint& checkpoint) {
    if (text_.tokenizer) return OkStatus();
    ASSIGN_OR_RETURN(text_, text::LoadTextModel(checkpoint.tokenizer_source(), config_.chat_template));
    return OkStatus();
  }

  void AnnounceExternalNodes(const plan::Plan& plan, const Address& address) const {
    const std::string host = address.IsWildcard() ? "THIS_HOST" : address.host;
    for (const config::NodeConfig& node : config_.nodes) {
      if (node.launch != config::Launch::kExternal) continue;
      const auto count = std::ranges::count(plan.workers, node.name, &plan::PlannedWorker::node);
      Log(LogLevel::kInfo, "waiting for {}`caravan worker --join {} --node {}`{}",
          count == 0 ? "" : fmt::format("{} of ", count), Address{host, address.port}.ToString(),
          node.IsPool() ? "NAME" : node.name, node.IsPool() ? ", with names that match " + node.name : "");
    }
  }

  Status AwaitReady() {
    StartProgress progress;
    while (true) {
      ASSIGN_OR_RETURN(was_ready_, WaitUntilReady(kPollPeriod));
      if (was_ready_) return OkStatus();
      progress.Show(coordinator_->Describe());
    }
  }

  void FinishRequests() {
    const Interrupt second;
    api_->StopAdmitting();
    if (api_->WaitUntilIdle({})) return;
    Log(LogLevel::kInfo, "running requests have {:g} s to finish; a second signal stops the cluster at once",
        std::chrono::duration<double>(config_.shutdown_timeout).count());
    const auto deadline = std::chrono::steady_clock::now() + config_.shutdown_timeout;
    while (!second.raised() && !taken_down_ && std::chrono::steady_clock::now() < deadline) {
      if (api_->WaitUntilIdle(kPollPeriod)) return;
    }
  }

  config::ClusterConfig config_;
  const Purpose purpose_;
  std::optional<Interrupt> interrupt_;
  const std::function<Status()> check_ = [this] { return CheckInterrupt(); };
  std::atomic<bool> taken_down_ = false;
  std::atomic<const char*> activity_ = "the nodes are being contacted";
  Planning planning_;  // only the coordinator uses it, once that has started
  model::Model model_;
  std::vector<FileHeader> headers_;
  text::TextModel text_;
  std::unique_ptr<http::ApiServer> api_;
  std::optional<proto::AdminSecret> admin_;
  DraftCluster draft_;
  std::optional<ProcessLauncher> launcher_;
  std::unique_ptr<coordinator::Coordinator> coordinator_;
  bool was_ready_ = false;
};

}  // namespace

StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const config::ClusterConfig& config, bool predict) {
  for (const config::NodeConfig& node : config.nodes) {
    if (node.launch != config::Launch::kExternal) continue;
    return Invalid("node '{}' has `launch: external`, and no other worker can join this cluster; use `caravan up`",
                   node.name);
  }
  // Only this process needs the credentials, so their folder is removed as soon as the cluster is up. A signal could
  // otherwise leave it behind.
  std::string folder = fs::temp_directory_path() / "caravan-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return SystemError("cannot create " + folder);
  auto cluster = std::make_unique<Cluster>(config, Purpose{.predict = predict});
  const Status launched = cluster->Launch(folder);
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  RETURN_IF_ERROR(launched);
  RETURN_IF_ERROR(cluster->ReleaseSignals());
  return cluster;
}

void TurnOffShortcuts(config::ClusterConfig& config) {
  config.prefix_cache = config.speculation = false;
  config.cache_dir = {};
  config.cache_disk_bytes = {};
  config.draft_model = {};
}

Status ServeCluster(const config::ClusterConfig& config, const fs::path& credentials) {
  Cluster cluster(config, {.predict = true, .serve = true});
  Status status = cluster.Launch(credentials);
  if (status.ok()) status = cluster.Serve();
  return status.code() == StatusCode::kCancelled ? OkStatus() : status;
}

}  // namespace caravan::cli
