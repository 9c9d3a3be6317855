#include "tests/coordinator/members/fake_fleet.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "coordinator/members/workers/hello.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace plan;
using namespace proto;
using namespace schedule;

constexpr std::chrono::milliseconds kTick{100};

int SizeOf(LayerRange layers) { return layers.end - layers.begin; }

}  // namespace

FakeFleet::FakeFleet(std::vector<NodeConfig> nodes, const Timeouts& timeouts, uint32_t seed)
    : config_{.nodes = std::move(nodes)}, timeouts_(timeouts), random_(seed) {
  RestartCoordinator();
}

void FakeFleet::RestartCoordinator() {
  for (FakeWorker& worker : workers_) worker.hung_up = true;
  paused_ = true;
  const Plan plan =
      std::ranges::any_of(config_.nodes, &NodeConfig::IsPool) ? Plan() : *PlanFor({config_}, nullptr, nullptr);
  supervisor_.emplace(static_cast<SupervisorClient&>(*this), static_cast<Transport&>(*this), Deployment{}, config_,
                      plan, SupervisorOptions{timeouts_, this});
}

FakeWorker& FakeFleet::Add(const std::string& node, std::optional<int> index) {
  const int number = static_cast<int>(++numbers_);
  return workers_.emplace_back(FakeWorker{{.version = std::string(ClusterVersion()),
                                           .node = node,
                                           .index = index,
                                           .pid = number,
                                           .memory_bytes = kFakeLayers,
                                           .cores = 1,
                                           .address = {node, number},
                                           .instance = numbers_}});
}

FakeWorker& FakeFleet::Worker(const std::string& node, int index) {
  FakeWorker* worker = At(supervisor_->registry().at({node, index}).session().connection());
  CARAVAN_CHECK(worker != nullptr);
  return *worker;
}

FakeWorker* FakeFleet::At(ConnectionId connection) {
  const auto found = std::ranges::find(workers_, connection, &FakeWorker::connection);
  return connection == ConnectionId::kNone || found == workers_.end() ? nullptr : &*found;
}

std::vector<FakeWorker*> FakeFleet::Living() {
  std::vector<FakeWorker*> living;
  for (FakeWorker& worker : workers_) {
    if (!worker.outcome) living.push_back(&worker);
  }
  return living;
}

void FakeFleet::End(FakeWorker& worker, const Status& outcome) {
  Cut(worker);
  worker.outcome = outcome;
  if (!worker.external)
    exits_.push_back({worker.hello.node, *worker.hello.index, caravan::At(worker.hello.node, outcome)});
}

void FakeFleet::Cut(FakeWorker& worker) {
  if (worker.connection != ConnectionId::kNone && !std::exchange(worker.hung_up, true))
    closed_.push_back(worker.connection);
}

uint64_t FakeFleet::Scale(const std::string& node, int workers) {
  supervisor_->Scale({++numbers_, node, workers});
  return numbers_;
}

Status FakeFleet::AwaitScale(const std::string& node, int workers) {
  const uint64_t ticket = Scale(node, workers);
  return RunUntil([&] { return answers.contains(ticket); }) ? answers.at(ticket) : Invalid("no answer");
}

void FakeFleet::Run(std::chrono::milliseconds time) {
  RunUntil([] { return false; }, time);
}

bool FakeFleet::RunUntil(const std::function<bool()>& holds, std::chrono::milliseconds limit) {
  for (const std::chrono::milliseconds end = now + limit; now < end; Tick()) {
    if (holds()) return true;
  }
  return false;
}

bool FakeFleet::Serves(const std::string& names) {
  Tick();
  return RunUntil([&] { return !paused_ && supervisor_->DescribeRescale().empty() && Names() == names; });
}

std::string FakeFleet::Names() const {
  std::vector<std::string> names;
  for (const WorkerId& id : supervisor_->pipeline().assignment().ids) names.push_back(WorkerName(id.node, id.index));
  return fmt::format("{}", fmt::join(names, " "));
}

void FakeFleet::Tick() {
  now += kTick;
  for (const ConnectionId connection : std::exchange(closed_, {})) {
    supervisor_->Handle({connection, Closed{{StatusCode::kUnavailable, "closed"}}});
  }
  std::vector<FakeWorker*> living = Living();
  std::ranges::shuffle(living, random_);
  for (FakeWorker* worker : living) {
    if (!worker->frozen && !worker->outcome) Act(*worker);
  }
  if (FakeWorker* last = At(supervisor_->pipeline().sampler());
      !paused_ && steps_end && last != nullptr && !last->hung_up) {
    if (!last->frozen)
      Say(*last, StepReport{{epoch_}, BusyTimes(supervisor_->pipeline().assignment().plan.StageCount())});
  }
  supervisor_->Elapse(kTick);
}

void FakeFleet::Act(FakeWorker& worker) {
  if (worker.hung_up && worker.connection != ConnectionId::kNone && !worker.external) {
    return End(worker, {StatusCode::kUnavailable, "lost the coordinator"});
  }
  if (worker.hung_up || worker.connection == ConnectionId::kNone) {
    worker.connection = ConnectionId{++numbers_};
    worker.hung_up = false;
    worker.inbox.clear();
    Hello hello = worker.hello;
    if (worker.held) {
      worker.held->ticket = 0;
      hello.loaded_stage = {worker.held->digest, worker.held->index, worker.held->spec};
    }
    return Say(worker, std::move(hello));
  }
  worker.ticks_left -= worker.ticks_left > 0 && !worker.stuck ? 1 : 0;
  Say(worker, Heartbeat{.loaded_bytes = -worker.ticks_left, .working = worker.ticks_left > 0 || worker.stuck});
  if (worker.held && worker.ticks_left == 0 && worker.held->ticket != 0 && !worker.hung_up) {
    const LoadReport report{load(worker, *worker.held), std::exchange(worker.held->ticket, 0), worker.load_id};
    if (!report.status.ok()) worker.held.reset();
    Say(worker, report);
  }
  while (!worker.inbox.empty() && !worker.hung_up && random_() % 4 != 0) {
    const PeerMessage message = std::move(worker.inbox.front());
    worker.inbox.pop_front();
    Handle(worker, message);
  }
}

void FakeFleet::Handle(FakeWorker& worker, const PeerMessage& message) {
  if (const auto* order = std::get_if<LoadOrder>(&message)) {
    Hold(worker, *order);
  } else if (const auto* release = std::get_if<Release>(&message)) {
    worker.held.reset();
    worker.ticks_left = 0;
    Say(worker, LoadReport{.ticket = release->ticket});
  } else if (const auto* ahead = std::get_if<FetchOrder>(&message)) {
    Say(worker, FetchReport{fetch(worker, ahead->order), ahead->order.ticket});
  } else if (const auto* link = std::get_if<LinkOrder>(&message)) {
    Link(worker, *link);
  } else if (const auto* relocation = std::get_if<Relocation>(&message)) {
    worker.hello.address.host = relocation->host;
    Cut(worker);
  } else if (const auto* dismissal = std::get_if<Dismissal>(&message)) {
    End(worker, dismissal->status);
  }
}

void FakeFleet::Hold(FakeWorker& worker, const LoadOrder& order) {
  const bool has_it = worker.held && worker.held->digest == order.digest;
  worker.held = order;
  if (has_it) return;
  worker.load_id = ++numbers_;
  worker.ticks_left = worker.load_ticks;
  ++worker.loads;

  // A superseded order is not counted, since its layers are released before the next load. Nor is a dropped process.
  const auto is_current = [&](const FakeWorker& other) {
    return std::ranges::any_of(supervisor_->registry().workers(), [&](const WorkerRecord& record) {
      return record.session().connection() == other.connection &&
             (&other != &worker || record.session().AwaitsLoadReport(order.ticket));
    });
  };
  if (!is_current(worker)) return;
  int bytes = 0;
  for (const FakeWorker* other : Living()) {
    if (other->hello.node == worker.hello.node && other->held && is_current(*other))
      bytes += SizeOf(other->held->spec.layers);
  }
  EXPECT_LE(bytes, FindNode(config_.nodes, worker.hello.node)->memory_bytes.value_or(kFakeLayers)) << worker.hello.node;
}

void FakeFleet::Link(FakeWorker& worker, const LinkOrder& order) {
  worker.linked = order.epoch;
  for (const FakeWorker& next : workers_) {
    if (std::ranges::count(order.next, next.hello.address) > 0 && cuts.contains({worker.hello.node, next.hello.node})) {
      return Say(worker, LinkReport{order.epoch, {StatusCode::kUnavailable, "no answer"}, next.hello.address});
    }
  }
  Say(worker, LinkReport{order.epoch});
}

int64_t FakeFleet::SendToAll(std::span<const ConnectionId> connections, PeerMessage message) {
  for (const ConnectionId connection : connections) {
    if (FakeWorker* worker = At(connection)) worker->inbox.push_back(message);
  }
  return 0;
}

void FakeFleet::Close(ConnectionId connection) {
  std::erase(closed_, connection);
  if (FakeWorker* worker = At(connection)) worker->hung_up = true;
}

// The nodes get equal ranges of layers, and so do a node's workers. A later plan keeps the ranges if it has the same
// workers, and otherwise rounds the other way, so that it differs from a first plan.
StatusOr<Plan> FakeFleet::PlanFor(const NodeInventory& inventory, const Plan* current, const LinkSpeed* /*links*/) {
  const auto part = [&](LayerRange whole, int64_t i, int64_t count) {
    const auto at = [&](int64_t k) {
      return whole.begin + static_cast<int>((SizeOf(whole) * k + (current != nullptr ? count - 1 : 0)) / count);
    };
    return LayerRange{at(i), at(i + 1)};
  };
  Plan plan{.context = 1, .pages = 1, .chunk_tokens = 1, .max_sequences = 1};
  for (int i = 0; const NodeConfig& node : inventory.config.nodes) {
    const LayerRange layers = part({0, kFakeLayers}, i++, std::ssize(inventory.config.nodes));
    const int workers = node.workers.value_or(1);
    if (SizeOf(layers) > node.memory_bytes.value_or(kFakeLayers))
      return Error(StatusCode::kResourceExhausted, "it does not fit");
    if (SizeOf(layers) < workers) return Invalid("there are more stages than layers");
    for (int index = 0; index < workers; ++index) {
      const StageSpec spec{.layers = part(layers, index, workers), .pages = 1, .step_tokens = 1};
      plan.workers.push_back({.name = WorkerName(node.name, index),
                              .node = node.name,
                              .index = index,
                              .stage = plan.StageCount(),
                              .spec = spec,
                              .planned_bytes = SizeOf(spec.layers)});
    }
  }
  const auto name = &PlannedWorker::name;
  return current != nullptr && std::ranges::equal(plan.workers, current->workers, {}, name, name) ? *current : plan;
}

Status FakeFleet::Start(const NodeConfig& node, int index) {
  EXPECT_NE(supervisor_->lifecycle().state(), ClusterState::kStopping);
  for (const FakeWorker* other : Living()) EXPECT_FALSE(other->hello.node == node.name && other->hello.index == index);
  ++starts;
  FakeWorker& worker = Add(node.name, index);
  worker.external = false;
  if (unreachable.contains(node.name)) End(worker, {StatusCode::kUnavailable, "no route to host"});
  return OkStatus();
}

void FakeFleet::Kill(const std::string& node, int index) {
  for (FakeWorker* worker : Living()) {
    if (worker->hello.node == node && worker->hello.index == index) End(*worker);
  }
  std::erase_if(exits_, [&](const ExitNotice& notice) { return notice.node == node && notice.index == index; });
}

void FakeFleet::Adopt(SchedulerLimits /*limits*/) {
  EXPECT_TRUE(paused_);
  ++adoptions;
  load_ids_.clear();
}

void FakeFleet::Resume() {
  paused_ = false;
  const Assignment& assignment = supervisor_->pipeline().assignment();
  for (int stage = 0; const WorkerId& id : assignment.ids) {
    const FakeWorker* worker = At(supervisor_->registry().at(id).session().connection());
    ASSERT_TRUE(worker != nullptr && worker->held);
    EXPECT_EQ(worker->held->digest, assignment.DigestFor(id));
    EXPECT_EQ(worker->linked, epoch_);
    EXPECT_EQ(load_ids_.try_emplace(stage++, worker->load_id).first->second, worker->load_id);
  }
}

void FakeFleet::Interrupt(const Loss& loss) {
  ++epoch_;
  pauses += std::exchange(paused_, true) ? 0 : 1;
  if (loss.stage) load_ids_.erase(*loss.stage);
  if (loss.stage || loss.fault) losses.push_back(loss);
}

void FakeFleet::FinishScale(uint64_t ticket, const Status& outcome) {
  EXPECT_TRUE(answers.emplace(ticket, outcome).second);
}

}  // namespace caravan::test
