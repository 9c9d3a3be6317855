#include <algorithm>
#include <chrono>
#include <filesystem>
#include <string>
#include <thread>

#include "base/log.h"
#include "base/mutex.h"
#include "base/size.h"
#include "cli/command.h"
#include "cli/flags.h"
#include "cli/launch/planning.h"
#include "cli/launch/ssh.h"
#include "coordinator/config/cluster_file.h"
#include "model/remote/redacted.h"
#include "model/remote/share_transfer.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPollPeriod(1);

// No progress is shown below this total. The headers are fetched before the size of the rest is known, and would show
// as 100%.
constexpr int64_t kMinShownBytes = 64 << 20;

// The transfer of one node's share.
struct NodeTransfer {
  const config::NodeConfig* node = nullptr;
  model::ShareSender sender;
  int64_t done_bytes = 0;  // counts only the bytes that the node lacked
  int64_t total_bytes = 0;
  Status status;
};

Status SendShare(const config::NodeConfig& node, const model::ShareSender& sender, const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(RemoteCommand command, RemoteCommand::Start(node, std::vector<std::string>{"pull", "--stdin"}));
  RETURN_IF_ERROR(command.Write(sender.request()));
  Status written;  // already names the node, as all RemoteCommand errors do
  const auto write = [&](std::string_view bytes) { return written = command.Write(bytes); };
  while (true) {
    const StatusOr<std::optional<std::string>> line = command.ReadLine(kPollPeriod);
    if (absl::IsOutOfRange(line.status())) return OkStatus();
    RETURN_IF_ERROR(line.status());
    if (!line->has_value()) continue;
    const Status handled = sender.HandleLine(**line, write, progress);
    RETURN_IF_ERROR(written);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node.name), handled));
  }
}

// One progress bar for all the transfers. Thread-safe.
class CombinedProgress {
 public:
  void Add(int64_t done_bytes, int64_t total_bytes) {
    const MutexLock lock(mutex_);
    done_bytes_ += done_bytes;
    total_bytes_ += total_bytes;
    if (total_bytes_ >= kMinShownBytes) bar_.Update(done_bytes_, total_bytes_);
  }

 private:
  Mutex mutex_;
  ProgressBar bar_ ABSL_GUARDED_BY(mutex_){"staging"};
  int64_t done_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t total_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Runs all transfers concurrently. A failure does not stop the others.
void SendAllShares(std::vector<NodeTransfer>& transfers) {
  CombinedProgress progress;
  std::vector<std::jthread> threads;
  for (NodeTransfer& transfer : transfers) {
    threads.emplace_back([&] {
      transfer.status = SendShare(*transfer.node, transfer.sender, [&](int64_t done, int64_t total) {
        progress.Add(done - std::exchange(transfer.done_bytes, done),
                     total - std::exchange(transfer.total_bytes, total));
        return true;
      });
    });
  }
}

// Whether the node reads the files that this machine has, under the same names.
bool ReadsOurCopy(const config::NodeConfig& node, const config::ClusterConfig& config) {
  return node.IsHere() && node.model.empty() && (!model::IsRemoteModel(config.model) || node.hf_home.empty());
}

Status PullShares(const std::string& file, bool send) {
  ASSIGN_OR_RETURN(const config::ClusterConfig config, config::ReadClusterFile(file));
  if (const auto pool = std::ranges::find_if(config.nodes, &config::NodeConfig::IsPool); pool != config.nodes.end()) {
    return Invalid("{}: node '{}' is a pool, whose members have no share until they join; they download it then", file,
                   pool->name);
  }
  ASSIGN_OR_RETURN(model::Checkpoint checkpoint, model::PinModel(config.model));
  ASSIGN_OR_RETURN(const plan::Plan plan, PlanAsUp(config, checkpoint.model()));
  if (!config.draft_model.empty()) RETURN_IF_ERROR(At("draft_model", model::FetchModel(config.draft_model).status()));
  const std::string address = checkpoint.address();
  if (send) {
    ASSIGN_OR_RETURN(const fs::path whole, model::FetchModel(address));
    ASSIGN_OR_RETURN(checkpoint, model::Checkpoint::Open(whole));
  }

  std::vector<NodeTransfer> transfers;
  for (const config::NodeConfig& node : config.nodes) {
    model::Destination destination{.model = node.model.empty() ? address : node.model, .hf_home = node.hf_home};
    for (const plan::PlannedWorker& worker : plan.workers) {
      if (worker.node == node.name) destination.specs.push_back(worker.spec);
    }
    if (destination.specs.empty()) continue;
    if (!model::IsRemoteModel(checkpoint.address()) && ReadsOurCopy(node, config)) {
      fmt::print("{}: reads this machine's copy\n", node.name);
      continue;
    }
    ASSIGN_OR_RETURN(model::ShareSender sender, model::ShareSender::Of(checkpoint, destination));
    transfers.push_back({&node, std::move(sender)});
  }
  SendAllShares(transfers);

  Status failure;
  for (const NodeTransfer& transfer : transfers) {
    if (transfer.status.ok()) {
      fmt::print("{}: has its share of {}, after fetching {}\n", transfer.node->name,
                 FormatBytes(transfer.sender.share_bytes()), FormatBytes(transfer.done_bytes));
    } else if (!failure.ok()) {
      Log(LogLevel::kError, "{}", Message(transfer.status));
    }
    failure.Update(transfer.status);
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
    if (from_sender_) return model::ReceiveShare(stdin, stdout);
    if (IsClusterFile(argument_)) return PullShares(argument_, send_);
    if (send_) return Invalid("--send is for a cluster file, and {} is a model", model::Redacted(argument_));
    ASSIGN_OR_RETURN(const fs::path path, model::FetchModel(argument_));
    RETURN_IF_ERROR(model::Checkpoint::Open(path).status());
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

}  // namespace caravan::cli
