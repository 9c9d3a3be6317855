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

namespace caravan {
namespace {

constexpr size_t kKeptBytes = 2000;

struct Worker {
  int64_t id = 0;
  Process process;
  std::string output;  // where it says why it fails
  std::string errors;  // the latest

  void Listen() {
    output += process.Read(STDOUT_FILENO);
    const std::string lines = process.Read(STDERR_FILENO);
    std::fwrite(lines.data(), 1, lines.size(), stderr);
    errors += lines;
    errors.erase(0, errors.size() - std::min(errors.size(), kKeptBytes));
  }

  std::string LastWords(const Exit& exit) const {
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

  void Start(Order order) override {
    Kill(order.worker);
    orders_.push_back(std::move(order));
  }

  void Kill(const std::string& worker) override {
    std::erase_if(orders_, [&](const Order& order) { return order.worker == worker; });
    if (const auto found = workers_.find(worker); found != workers_.end()) found->second.process.Signal(SIGKILL);
  }

  std::vector<Ending> Poll() override {
    std::vector<Ending> endings;
    for (auto entry = workers_.begin(); entry != workers_.end();) {
      auto& [name, worker] = *entry;
      const std::optional<Exit> exit = worker.process.Wait();
      worker.Listen();
      if (exit) {
        const std::string words = worker.LastWords(*exit);
        endings.push_back({worker.id, fmt::format("worker {} (pid {}) {}{}{}", name, worker.process.pid(),
                                                  exit->Describe(), words.empty() ? "" : ": ", words)});
      }
      entry = exit ? workers_.erase(entry) : std::next(entry);
    }
    for (Order& order : std::exchange(orders_, {})) {
      if (workers_.contains(order.worker)) {
        orders_.push_back(std::move(order));
      } else if (const Status status = Spawn(order); !status.ok()) {
        endings.push_back({order.id, fmt::format("worker {}: {}", order.worker, Message(status))});
      }
    }
    return endings;
  }

  // Unmapping hundreds of gigabytes takes a while, so all are killed before any is waited for.
  void Close() override {
    for (const auto& [name, worker] : workers_) worker.process.Signal(SIGKILL);
  }

 private:
  Status Spawn(Order order) {
    order.arguments.insert(order.arguments.begin(), program_);
    order.environment.push_back(FollowMeVariable());
    ASSIGN_OR_RETURN(Process process,
                     Process::Spawn(order.arguments, {.environment = order.environment, .connected = true}));
    process.Write(order.input);  // which is far less than a socket holds
    process.Close(STDIN_FILENO);
    workers_.emplace(order.worker, Worker{order.id, std::move(process)});
    return OkStatus();
  }

  std::string program_;
  std::vector<Order> orders_;
  std::map<std::string, Worker> workers_;
};

}  // namespace

StatusOr<std::unique_ptr<Host>> MakeLocalHost() {
  ASSIGN_OR_RETURN(const std::filesystem::path program, ThisProgram());
  return std::make_unique<LocalHost>(program);
}

}  // namespace caravan
