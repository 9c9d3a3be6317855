#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>
#include <optional>
#include <utility>

#include "base/system/process.h"
#include "cli/launch/host.h"

namespace caravan::cli {
namespace {

constexpr size_t kErrorTailBytes = 2000;

struct Worker {
  int64_t id = 0;
  Process process;
  std::string output;  // its standard output, where it says why it failed
  std::string errors;  // the tail of its standard error

  void ReadOutput() {
    output += process.Read(STDOUT_FILENO);
    const std::string lines = process.Read(STDERR_FILENO);
    std::fwrite(lines.data(), 1, lines.size(), stderr);
    errors += lines;
    errors.erase(0, errors.size() - std::min(errors.size(), kErrorTailBytes));
  }

  std::string ExplainExit(const Exit& exit) const {
    if (exit.signal == SIGKILL) return "if nobody killed it, the machine ran out of memory";
    if (!output.empty() || exit.ok()) return std::string(absl::StripAsciiWhitespace(output));
    const std::string lines(absl::StripAsciiWhitespace(errors));
    return lines.substr(lines.rfind('\n') + 1);
  }
};

class LocalHost final : public Host {
 public:
  explicit LocalHost(std::string program) : program_(std::move(program)) {}

  ~LocalHost() override { Close(); }

  void Start(StartRequest request) override {
    Kill(request.worker);
    pending_.push_back(std::move(request));
  }

  void Kill(const std::string& worker) override {
    std::erase_if(pending_, [&](const StartRequest& request) { return request.worker == worker; });
    if (const auto found = workers_.find(worker); found != workers_.end()) found->second.process.Signal(SIGKILL);
  }

  std::vector<ExitNotice> Poll() override {
    std::vector<ExitNotice> exits;
    for (auto entry = workers_.begin(); entry != workers_.end();) {
      auto& [name, worker] = *entry;
      const std::optional<Exit> exit = worker.process.Wait();
      worker.ReadOutput();
      if (exit) {
        const std::string cause = worker.ExplainExit(*exit);
        exits.push_back({worker.id, fmt::format("worker {} (pid {}) {}{}{}", name, worker.process.pid(),
                                                exit->Describe(), cause.empty() ? "" : ": ", cause)});
      }
      entry = exit ? workers_.erase(entry) : std::next(entry);
    }
    for (StartRequest& request : std::exchange(pending_, {})) {
      if (workers_.contains(request.worker)) {
        pending_.push_back(std::move(request));
      } else if (const Status status = Spawn(request); !status.ok()) {
        exits.push_back({request.id, fmt::format("worker {}: {}", request.worker, Message(status))});
      }
    }
    return exits;
  }

  // Unmapping hundreds of gigabytes takes a while, so all workers are killed before any is waited for.
  void Close() override {
    for (const auto& [name, worker] : workers_) worker.process.Signal(SIGKILL);
  }

 private:
  Status Spawn(StartRequest request) {
    request.arguments.insert(request.arguments.begin(), program_);
    request.environment.push_back(FollowMeVariable());
    ASSIGN_OR_RETURN(Process process,
                     Process::Spawn(request.arguments, {.environment = request.environment, .connected = true}));
    process.Write(request.input);  // this fits in the socket's buffer, so one write is enough
    process.Close(STDIN_FILENO);
    workers_.emplace(request.worker, Worker{request.id, std::move(process)});
    return OkStatus();
  }

  std::string program_;
  std::vector<StartRequest> pending_;
  std::map<std::string, Worker> workers_;
};

}  // namespace

StatusOr<std::unique_ptr<Host>> MakeLocalHost() {
  ASSIGN_OR_RETURN(const std::filesystem::path program, ThisProgram());
  return std::make_unique<LocalHost>(program);
}

}  // namespace caravan::cli
