#include "coordinator/members/cluster_listener.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/log.h"
#include "coordinator/members/timeouts.h"
#include "coordinator/members/workers/hello.h"

namespace caravan::coordinator {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kCheckPeriod{100};

bool MayHaveOtherFiles(const config::NodeConfig& node) {
  return !node.model.empty() || node.launch != config::Launch::kLocal;
}

std::string Title(const std::string& node) { return fmt::format("node '{}'", node); }

class HeaderSearch {
 public:
  HeaderSearch(const config::ClusterConfig& config, fs::path path) : config_(config), path_(std::move(path)) {}

  // Calls `ask` to find the headers that the local nodes lack too.
  StatusOr<model::Checkpoint> Open(const std::function<Status()>& ask, std::vector<FileHeader> known = {}) {
    StatusOr<model::Checkpoint> whole = model::Checkpoint::Open(path_);
    if (!absl::IsNotFound(whole.status()) || std::ranges::none_of(config_.nodes, MayHaveOtherFiles)) return whole;
    missing_ = model::AbsentFiles(path_).value_or(std::vector<std::string>());
    if (missing_.empty()) return whole;
    Take(std::move(known));
    for (const config::NodeConfig& node : config_.nodes) {
      if (node.launch != config::Launch::kLocal || node.model.empty()) continue;
      StatusOr<std::vector<FileHeader>> headers = model::ExportHeaders(node.model, missing_);
      RETURN_IF_ERROR(At(Title(node.name), headers.status()));
      Take(*std::move(headers));
    }
    RETURN_IF_ERROR(ask());
    if (missing_.empty()) return model::Checkpoint::Open(path_, found_);
    return Error(StatusCode::kNotFound,
                 "{}{} is in neither {} nor the `model` folder of any node that could be asked; copy it to one of them",
                 missing_.front(),
                 missing_.size() == 1 ? "" : fmt::format(", like {} more files,", missing_.size() - 1), path_.native());
  }

  // Returns once nothing is missing or every external node has answered, and never while an answer is on its way.
  Status AskWorkers(ClusterListener& listener, std::chrono::milliseconds timeout,
                    const std::function<Status()>& check) {
    for (const config::NodeConfig& node : config_.nodes) {
      if (node.launch == config::Launch::kExternal) unanswered_.insert(node.name);
    }
    const std::string address = listener.transport->address().ToString();
    const auto is_waiting = [&] { return !asked_.empty() || (!missing_.empty() && !unanswered_.empty()); };
    if (is_waiting())
      Log(LogLevel::kInfo, "waiting for the headers of {} files from `caravan worker --join {}`", missing_.size(),
          address);
    for (const Clock::time_point deadline = Clock::now() + timeout; is_waiting();) {
      RETURN_IF_ERROR(check());
      if (Clock::now() > deadline) {
        return Error(
            StatusCode::kUnavailable,
            "node '{0}' has not reported its files in {1:g} s; start it with `caravan worker --join {2} --node {0}`",
            asked_.empty() ? *unanswered_.begin() : asked_.begin()->second, InSeconds(timeout), address);
      }
      if (std::optional<proto::Transport::Event> event = listener.transport->Next(Clock::now() + kCheckPeriod)) {
        RETURN_IF_ERROR(OnEvent(listener, *std::move(event)));
      }
    }
    return OkStatus();
  }

  std::vector<FileHeader>& found() { return found_; }

 private:
  Status OnEvent(ClusterListener& listener, proto::Transport::Event event) {
    const proto::ConnectionId connection = event.connection;
    auto* message = std::get_if<proto::PeerMessage>(&event.what);
    if (std::holds_alternative<proto::Transport::Closed>(event.what)) {
      asked_.erase(connection);
      std::erase_if(listener.hellos,
                    [&](const proto::Transport::Event& hello) { return hello.connection == connection; });
    } else if (const auto* hello = std::get_if<proto::Hello>(message)) {
      if (RequestHeaders(*listener.transport, connection, *hello)) listener.hellos.push_back(std::move(event));
    } else if (auto* report = std::get_if<proto::HeaderReport>(message);
               report != nullptr && asked_.contains(connection)) {
      const std::string node = asked_.extract(connection).mapped();
      RETURN_IF_ERROR(At(Title(node), report->status));
      unanswered_.erase(node);
      Take(std::move(report->headers));
    }
    return OkStatus();
  }

  // Returns false if the worker is rejected.
  bool RequestHeaders(proto::Transport& transport, proto::ConnectionId connection, const proto::Hello& hello) {
    const StatusOr<config::NodeConfig> node = CheckHello(hello, config_.nodes);
    if (!node.ok()) {
      RejectHello(transport, connection, hello, node.status());
      return false;
    }
    transport.Send(connection,
                   proto::HeaderRequest{node->model.empty() ? absolute(path_).string() : node->model, missing_});
    asked_[connection] = hello.node;
    return true;
  }

  void Take(std::vector<FileHeader> headers) {
    for (FileHeader& header : headers) {
      if (std::erase(missing_, header.name) > 0) found_.push_back(std::move(header));
    }
  }

  const config::ClusterConfig& config_;
  const fs::path path_;
  std::vector<std::string> missing_;
  std::vector<FileHeader> found_;
  std::set<std::string> unanswered_;                  // the external nodes that have not answered
  std::map<proto::ConnectionId, std::string> asked_;  // the node of each worker that has yet to answer
};

}  // namespace

StatusOr<model::Checkpoint> OpenWithLocalNodes(const config::ClusterConfig& config, const fs::path& path) {
  return HeaderSearch(config, path).Open(OkStatus);
}

StatusOr<ClusterListener> ClusterListener::Open(const Address& address, const proto::Credentials& credentials,
                                                const fs::path& folder) {
  StatusOr<std::unique_ptr<proto::Transport>> transport = proto::Transport::Listen(address, credentials);
  RETURN_IF_ERROR(At("cluster_listen", transport.status()));
  const auto lifetime =
      address.port == 0 ? proto::SecretFile::Lifetime::kThisRun : proto::SecretFile::Lifetime::kLasting;
  ASSIGN_OR_RETURN(proto::SecretFile file,
                   proto::SecretFile::Publish(credentials, folder, (*transport)->address().port, lifetime));
  return ClusterListener{*std::move(transport), std::move(file)};
}

StatusOr<model::Checkpoint> ClusterListener::OpenCheckpoint(const config::ClusterConfig& config, const fs::path& path,
                                                            std::chrono::milliseconds timeout,
                                                            const std::function<Status()>& check,
                                                            std::vector<FileHeader> known) {
  HeaderSearch search(config, path);
  const auto ask = [&] { return search.AskWorkers(*this, timeout, check); };
  ASSIGN_OR_RETURN(model::Checkpoint checkpoint, search.Open(ask, std::move(known)));
  if (checkpoint.files().size() > 1 && std::ranges::any_of(config.nodes, MayHaveOtherFiles)) {
    ASSIGN_OR_RETURN(headers, model::ExportHeaders(path));
    std::ranges::move(search.found(), std::back_inserter(headers));
  }
  return checkpoint;
}

}  // namespace caravan::coordinator
