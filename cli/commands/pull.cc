#include <algorithm>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

#include "base/log.h"
#include "base/size.h"
#include "cli/command.h"
#include "cli/flags.h"
#include "cli/launch/planning.h"
#include "cli/launch/ssh.h"
#include "coordinator/config/cluster_file.h"
#include "model/remote/redacted.h"
#include "model/remote/shipment.h"
#include "model/source.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPollPeriod(1);

// The headers come before the size of the rest is known, and would show as all of it.
constexpr int64_t kLeastShownBytes = 64 << 20;

// One node's share on its way.
struct Delivery {
  const NodeConfig* node = nullptr;
  Shipment shipment;
  int64_t done_bytes = 0;  // of what the node lacked
  int64_t total_bytes = 0;
  Status status;
};

Status Deliver(const NodeConfig& node, const Shipment& shipment, const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(RemoteCommand command, RemoteCommand::Start(node, std::vector<std::string>{"pull", "--stdin"}));
  RETURN_IF_ERROR(command.Write(shipment.order()));
  Status written;  // names the node, as all the command's errors do
  const auto write = [&](std::string_view bytes) { return written = command.Write(bytes); };
  while (true) {
    const StatusOr<std::optional<std::string>> line = command.ReadLine(kPollPeriod);
    if (absl::IsOutOfRange(line.status())) return OkStatus();
    RETURN_IF_ERROR(line.status());
    if (!line->has_value()) continue;
    const Status answered = shipment.Answer(**line, write, progress);
    RETURN_IF_ERROR(written);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node.name), answered));
  }
}

// All at once. One that fails leaves the others to finish.
void DeliverAll(std::vector<Delivery>& deliveries) {
  std::mutex mutex;
  ProgressBar bar("staging");
  int64_t all_done = 0, all_total = 0;
  std::vector<std::jthread> threads;
  for (Delivery& delivery : deliveries) {
    threads.emplace_back([&] {
      delivery.status = Deliver(*delivery.node, delivery.shipment, [&](int64_t done, int64_t total) {
        const std::scoped_lock lock(mutex);
        all_done += done - std::exchange(delivery.done_bytes, done);
        all_total += total - std::exchange(delivery.total_bytes, total);
        if (all_total >= kLeastShownBytes) bar.Update(all_done, all_total);
        return true;
      });
    });
  }
}

// Whether the node reads the files that this machine has, under the same names.
bool ReadsOurCopy(const NodeConfig& node, const ClusterConfig& config) {
  return node.IsHere() && node.model.empty() && (!IsRemoteModel(config.model) || node.hf_home.empty());
}

Status PullShares(const std::string& file, bool send) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ReadClusterFile(file));
  if (const auto pool = std::ranges::find_if(config.nodes, &NodeConfig::IsPool); pool != config.nodes.end()) {
    return Invalid("{}: node '{}' is a pool, whose members have no share until they join; they download it then", file,
                   pool->name);
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, PinModel(config.model));
  ASSIGN_OR_RETURN(const Plan plan, PlanAsUp(config, checkpoint.model()));
  if (!config.draft_model.empty()) RETURN_IF_ERROR(At("draft_model", FetchModel(config.draft_model).status()));
  const std::string address = checkpoint.address();
  if (send) {
    ASSIGN_OR_RETURN(const fs::path whole, FetchModel(address));
    ASSIGN_OR_RETURN(checkpoint, Checkpoint::Open(whole));
  }

  std::vector<Delivery> deliveries;
  for (const NodeConfig& node : config.nodes) {
    Destination destination{.model = node.model.empty() ? address : node.model, .hf_home = node.hf_home};
    for (const PlannedWorker& worker : plan.workers) {
      if (worker.node == node.name) destination.specs.push_back(worker.spec);
    }
    if (destination.specs.empty()) continue;
    if (!IsRemoteModel(checkpoint.address()) && ReadsOurCopy(node, config)) {
      fmt::print("{}: reads this machine's copy\n", node.name);
      continue;
    }
    ASSIGN_OR_RETURN(Shipment shipment, Shipment::Of(checkpoint, destination));
    deliveries.push_back({&node, std::move(shipment)});
  }
  DeliverAll(deliveries);

  Status failure;
  for (const Delivery& delivery : deliveries) {
    if (delivery.status.ok()) {
      fmt::print("{}: has its share of {}, after fetching {}\n", delivery.node->name,
                 FormatBytes(delivery.shipment.share_bytes()), FormatBytes(delivery.done_bytes));
    } else if (!failure.ok()) {
      Log(LogLevel::kError, "{}", Message(delivery.status));
    }
    failure.Update(delivery.status);
  }
  return failure;
}

class PullCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("MODEL", "", argument_,
                "hf://OWNER/REPO[@REVISION][/PATH] or an https:// address, to download it whole; or a cluster file, to "
                "put each node's share on that node");
    options.AddSwitch("--send", send_, "Download a cluster file's model here, and send the shares over ssh");
    options.AddSwitch("--stdin", from_sender_, "Take a share from standard input, as pull has each node do");
  }

  Status Run() override {
    if (from_sender_ != argument_.empty()) return Invalid("pull takes one MODEL, or one cluster file");
    if (from_sender_) return ReceiveShipment(stdin, stdout);
    if (IsClusterFile(argument_)) return PullShares(argument_, send_);
    if (send_) return Invalid("--send is for a cluster file, and {} is a model", Redacted(argument_));
    ASSIGN_OR_RETURN(const fs::path path, FetchModel(argument_));
    RETURN_IF_ERROR(Checkpoint::Open(path).status());
    fmt::print("{}\n", path.string());
    return OkStatus();
  }

 private:
  std::string argument_;
  bool send_ = false;
  bool from_sender_ = false;
};

}  // namespace

std::unique_ptr<Command> NewPullCommand() { return std::make_unique<PullCommand>(); }

}  // namespace caravan
