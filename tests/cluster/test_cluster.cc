#include "tests/cluster/test_cluster.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>
#include <utility>

#include "model/checkpoint.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace model;
using namespace plan;
using namespace proto;

Process Spawn(std::vector<std::string> arguments, const std::filesystem::path& errors) {
  arguments.insert(arguments.begin(), CARAVAN_PROGRAM);
  return Must(Process::Spawn(arguments, {.errors = errors}));
}

std::string NodeName(int index) { return fmt::format("n{}", index); }

void ExpectSame(const std::vector<ScoredToken>& got, const std::vector<ScoredToken>& expected, const char* what) {
  EXPECT_TRUE(got == expected) << got.size() << " " << what << " for " << expected.size() << ", differing from number "
                               << std::ranges::mismatch(got, expected).in1 - got.begin();
}

}  // namespace

bool Eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + kEventually;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

Address FreeAddress() { return Must(Transport::Listen({"127.0.0.1", 0}, Credentials::Generate()))->address(); }

Program::Program(std::vector<std::string> arguments) : process_(Spawn(std::move(arguments), folder_ / "errors")) {}

Status Program::Outcome() {
  const std::optional<Exit> exit = process_.Wait(kEventually);
  if (!exit) return Error(StatusCode::kDeadlineExceeded, "it still runs");
  return exit->ok() ? OkStatus() : Error(StatusCode::kAborted, "it {}: {}", exit->Describe(), Errors());
}

ClusterConfig ConfigFor(const std::filesystem::path& model, int workers, int threads) {
  ClusterConfig config{.model = model, .context = 192};
  config.nodes.clear();
  for (int i = 0; i < workers; ++i) {
    config.nodes.push_back({.name = NodeName(i), .launch = Launch::kExternal, .threads = threads});
  }
  return config;
}

ClusterConfig GroupsFor(const std::filesystem::path& model, std::string_view layout, int members) {
  ClusterConfig config = ConfigFor(model, layout.back() - 'a' + 1);
  for (char letter = 'a'; NodeConfig & node : config.nodes) node.workers = std::ranges::count(layout, letter++);
  config.workers_per_stage = members;
  return config;
}

StatusOr<Plan> TryPlanFor(const ClusterConfig& config, const Model& model, const Plan* current) {
  std::vector<NodeResources> resources;
  for (const NodeConfig& node : config.nodes) {
    const int workers = node.workers.value_or(1);
    resources.push_back({.memory_bytes = workers * (int64_t{4} << 30), .cores = workers});
  }
  ASSIGN_OR_RETURN(Plan plan,
                   current ? Replan(model, config, resources, *current) : MakePlan(model, config, resources));
  for (PlannedWorker& worker : plan.workers) {
    GroupShare& share = worker.spec.share;
    if (share.size() > 1) share.shard_all = share.balance_shared_expert = true;
  }
  return plan;
}

Plan PlanFor(const ClusterConfig& config, const Model& model) { return Must(TryPlanFor(config, model)); }

StatusOr<Plan> TestLauncher::PlanFor(const NodeInventory& inventory, const Plan* current, const LinkSpeed* links) {
  ASSIGN_OR_RETURN(Plan plan, TryPlanFor(inventory.config, model_, current));
  RETURN_IF_ERROR(review(plan, links));
  return plan;
}

Status TestLauncher::Start(const NodeConfig& node, int index) {
  EXPECT_TRUE(programs_.try_emplace({node.name, index}, arguments_(node.name, index)).second);
  return OkStatus();
}

std::vector<Launcher::ExitNotice> TestLauncher::TakeExits() {
  std::vector<ExitNotice> exits;
  for (auto& [id, program] : programs_) {
    if (program.HasEnded()) exits.push_back({id.node, id.index, At(id.node, program.Outcome())});
  }
  for (const ExitNotice& notice : exits) Kill(notice.node, notice.index);
  return exits;
}

Request RevealingRequest(int seed, int prompt_tokens, int new_tokens) {
  Request request{.prompt = std::vector<TokenId>(prompt_tokens),
                  .max_new_tokens = new_tokens,
                  .sampling = {.repetition_penalty = 1.3F,
                               .frequency_penalty = 0.5F,
                               .seed = static_cast<uint64_t>(seed),
                               .top_logprobs = kTinyVocabulary},
                  .score_prompt = seed % 3 == 0};
  std::mt19937 random(seed);
  for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % kTinyVocabulary);
  return request;
}

TestCluster::TestCluster(const ClusterConfig& config, const CoordinatorOptions& options,
                         const std::function<void(Plan&)>& edit) {
  for (const NodeConfig& node : config.nodes) {
    if (node.IsPool() || (options.launcher != nullptr && node.launch != Launch::kExternal)) continue;
    for (int index = 0; index < node.workers.value_or(1); ++index) ids_.push_back({node.name, index});
  }
  workers_.resize(ids_.size());
  StartCoordinator(config, options, edit);
}

void TestCluster::RestartCoordinator(const ClusterConfig& config, const CoordinatorOptions& options) {
  coordinator_->StepDown(OkStatus());
  coordinator_.reset();
  StartCoordinator(config, options, {});
}

void TestCluster::StartCoordinator(const ClusterConfig& config, const CoordinatorOptions& options,
                                   const std::function<void(Plan&)>& edit) {
  ClusterListener listener = Must(ClusterListener::Open(config.cluster_listen, credentials_, folder_.path()));
  address_ = listener.transport->address();
  if (!Must(AbsentFiles(config.model)).empty()) StartOtherWorkers();
  const Checkpoint checkpoint = Must(listener.OpenCheckpoint(config, config.model, kEventually));
  if (auto* launcher = dynamic_cast<TestLauncher*>(options.launcher)) {
    launcher->model_ = checkpoint.model();
    launcher->arguments_ = [this](const std::string& node, int index) { return WorkerArguments(node, index); };
  }
  Plan plan = std::ranges::any_of(config.nodes, &NodeConfig::IsPool) ? Plan() : PlanFor(config, checkpoint.model());
  if (edit) edit(plan);
  coordinator_ = Coordinator::Start(std::move(listener), config, checkpoint, plan, options);
}

std::vector<std::string> TestCluster::WorkerArguments(const std::string& node, std::optional<int> index) const {
  std::vector<std::string> arguments{"worker", "--join",        address_.ToString(), "--node",
                                     node,     "--credentials", folder_.path()};
  if (index) arguments.insert(arguments.end(), {"--index", std::to_string(*index)});
  return arguments;
}

std::unique_ptr<Program> TestCluster::StartWorker(int index) {
  const WorkerId& id = ids_.at(index);
  return std::exchange(workers_.at(index), std::make_unique<Program>(WorkerArguments(id.node, id.index)));
}

void TestCluster::StartOtherWorkers() {
  for (int i = 0; i < std::ssize(workers_); ++i) {
    if (!workers_[i]) StartWorker(i);
  }
}

Status TestCluster::Start() {
  StartOtherWorkers();
  ASSIGN_OR_RETURN(const bool ready, coordinator_->WaitUntilReady(kEventually));
  return ready ? OkStatus() : Error(StatusCode::kDeadlineExceeded, "{}", coordinator_->Describe().detail);
}

void TestCluster::AwaitAbsence(int index) {
  EXPECT_TRUE(Eventually([&] { return coordinator_->Describe().workers.at(index).pid == 0; }));
}

bool TestCluster::Serves(const std::vector<std::string>& names) {
  return Eventually([&] {
    const ClusterStatus status = coordinator_->Describe();
    return status.state == ClusterState::kReady && status.change.empty() &&
           std::ranges::equal(status.plan.workers, names, {}, &PlannedWorker::name);
  });
}

std::future<Update> TestCluster::Submit(const Request& request, std::function<void(int)> on_token) {
  const auto promise = std::make_shared<std::promise<Update>>();
  const auto listener = [promise, on_token = std::move(on_token), all = Update{}](Update update) mutable {
    std::ranges::move(update.prompt_scores, std::back_inserter(all.prompt_scores));
    for (ScoredToken& token : update.tokens) {
      all.tokens.push_back(std::move(token));
      if (on_token) on_token(static_cast<int>(all.tokens.size()));
    }
    if (update.cached_tokens) all.cached_tokens = update.cached_tokens;
    all.finish = update.finish;
    all.status = update.status;
    if (all.finish || !all.status.ok()) promise->set_value(all);
  };
  std::future<Update> result = promise->get_future();
  if (const StatusOr<RequestId> id = coordinator_->Submit(request, listener); !id.ok())
    promise->set_value({.status = id.status()});
  return result;
}

Update TestCluster::Run(const Request& request) { return Await(Submit(request)); }

std::future<Update> TestCluster::SubmitAndSignal(const Request& request, int worker, int signal) {
  const int pid = coordinator_->Describe().workers.at(worker).pid;
  CARAVAN_CHECK(pid > 0);
  return Submit(request, [signal, pid](int tokens) {
    if (tokens == 5) kill(pid, signal);
  });
}

Update RunAlone(const ClusterConfig& config, const Request& request) {
  TestCluster cluster(config);
  EXPECT_OK(cluster.Start());
  return cluster.Run(request);
}

Update Await(std::future<Update> result) {
  if (result.wait_for(kEventually) == std::future_status::ready) return result.get();
  ADD_FAILURE() << "a request did not end";
  return {.status = Error(StatusCode::kDeadlineExceeded, "it still runs")};
}

void ExpectSame(const Update& got, const Update& expected) {
  EXPECT_OK(got.status);
  EXPECT_EQ(got.finish, expected.finish);
  ExpectSame(got.prompt_scores, expected.prompt_scores, "prompt scores");
  ExpectSame(got.tokens, expected.tokens, "tokens");
}

}  // namespace caravan::test
