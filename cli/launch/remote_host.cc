// Both ends of the ssh session between `caravan up` and a node's `caravan keeper`. Each message is a line of JSON. `up`
// sends {"start": StartRequest} and {"kill": NAME}, the keeper sends {"exited": ExitNotice}, and both send {} every
// second as a keep-alive.

#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "cli/launch/host.h"
#include "cli/launch/ssh.h"

namespace caravan::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host::StartRequest, id, worker, arguments, environment, input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host::ExitNotice, id, message)

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

constexpr std::chrono::milliseconds kPollPeriod = 50ms;
constexpr std::chrono::seconds kKeepAlivePeriod = 1s;
constexpr std::chrono::seconds kSilenceTimeout = 15s;  // TCP retransmits at 13 s, and next at 26 s
constexpr std::chrono::seconds kOpenTimeout = 75s;     // longer than RemoteCommand waits for the login
constexpr std::chrono::seconds kCloseTimeout = 3s;

std::string Line(const Json& message) { return message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

class KeepAlive {
 public:
  void NoteReceived() { received_ = Clock::now(); }
  bool HasTimedOut() const { return Clock::now() > received_ + kSilenceTimeout; }

  // Returns a keep-alive line if one is due, and otherwise an empty string.
  std::string NextLine() {
    if (Clock::now() < sent_ + kKeepAlivePeriod) return "";
    sent_ = Clock::now();
    return Line(Json::object());
  }

 private:
  Clock::time_point received_ = Clock::now();
  Clock::time_point sent_;
};

class RemoteHost final : public Host {
 public:
  explicit RemoteHost(config::NodeConfig node) : node_(std::move(node)) {}

  ~RemoteHost() override {
    const auto in_time = [this] { return Clock::now() < closed_ + kCloseTimeout ? OkStatus() : Invalid("late"); };
    if (session_) session_->Finish(in_time).IgnoreError();
  }

  void Start(StartRequest request) override {
    running_[request.worker] = request.id;
    unsent_ += Line({{"start", request}});
  }

  void Kill(const std::string& worker) override {
    if (running_.erase(worker) > 0) unsent_ += Line({{"kill", worker}});
  }

  std::vector<ExitNotice> Poll() override {
    std::vector<ExitNotice> exits;
    const Status status = Exchange(exits);
    if (status.ok()) return exits;
    for (const auto& [worker, id] : std::exchange(running_, {}))
      exits.push_back({id, fmt::format("worker {} on {}", worker, Message(status))});
    session_.reset();
    keep_alive_.reset();
    unsent_.clear();
    return exits;
  }

  void Close() override {
    closed_ = Clock::now();
    if (session_) session_->CloseInput();
  }

 private:
  static std::string UniqueName() {
    std::random_device random;
    return fmt::format("{:08x}{:08x}", random(), random());
  }

  Status Exchange(std::vector<ExitNotice>& exits) {
    if (!session_) {
      if (running_.empty()) return OkStatus();
      ASSIGN_OR_RETURN(RemoteCommand session, RemoteCommand::Start(node_, std::array<std::string, 2>{"keeper", name_}));
      session_.emplace(std::move(session));
      opened_ = Clock::now();
    }
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<std::string> line, session_->ReadLine({}));
      if (!line) break;
      OnLine(*line, exits);
    }
    const auto silent = [this] {
      return Error(StatusCode::kUnavailable, "node '{}': {} does not answer", node_.name, node_.host);
    };
    if (!keep_alive_) return Clock::now() < opened_ + kOpenTimeout ? OkStatus() : silent();
    if (keep_alive_->HasTimedOut()) return silent();
    return session_->Write(std::exchange(unsent_, {}) + keep_alive_->NextLine(), silent);
  }

  void OnLine(const std::string& line, std::vector<ExitNotice>& exits) {
    try {
      if (const Json message = Json::parse(line); message.contains("exited")) {
        exits.push_back(message["exited"].get<ExitNotice>());
        std::erase_if(running_, [&](const auto& entry) { return entry.second == exits.back().id; });
      }
    } catch (const Json::exception&) {
      return;  // the node's `command` may be a script that prints lines of its own
    }
    keep_alive_.emplace(keep_alive_.value_or(KeepAlive())).NoteReceived();
    session_->ShareErrors();
  }

  const config::NodeConfig node_;
  const std::string name_ = UniqueName();
  std::optional<RemoteCommand> session_;
  std::optional<KeepAlive> keep_alive_;  // exists once the keeper has sent a line
  std::string unsent_;
  std::map<std::string, int64_t> running_;  // each worker's StartRequest::id
  Clock::time_point opened_;
  Clock::time_point closed_;
};

// Binds an abstract Unix socket as a lock on `name`, which the kernel releases when its owner exits. An earlier keeper
// that still owns it was cut off or is stopped. It is killed, since its workers hold the memory that ours need.
Status TakeOver(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path + 1, sizeof(address.sun_path) - 1, "caravan-keeper-{}", name);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const int own = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);  // stays open until this process exits
  for (const auto deadline = Clock::now() + kSilenceTimeout; bind(own, generic, sizeof(address)) != 0;) {
    if (errno != EADDRINUSE || Clock::now() > deadline)
      return SystemError("cannot take over from this node's earlier keeper");
    const int caller = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    ucred owner{};
    socklen_t size = sizeof(owner);
    if (connect(caller, generic, sizeof(address)) == 0) getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &owner, &size);
    if (owner.pid > 0 && owner.uid == geteuid()) kill(owner.pid, SIGKILL);
    close(caller);
    std::this_thread::sleep_for(kPollPeriod);
  }
  return listen(own, SOMAXCONN) == 0 ? OkStatus() : SystemError("cannot listen for this node's next keeper");
}

Status Execute(const std::string& line, Host& host) {
  try {
    const Json message = Json::parse(line);
    if (message.contains("start")) host.Start(message["start"].get<Host::StartRequest>());
    if (message.contains("kill")) host.Kill(message["kill"].get<std::string>());
    return OkStatus();
  } catch (const Json::exception&) {
    // The message does not quote the input, which may hold secrets.
    return Invalid("the input is not from `caravan up` of this version");
  }
}

}  // namespace

std::unique_ptr<Host> MakeRemoteHost(const config::NodeConfig& node) { return std::make_unique<RemoteHost>(node); }

Status KeepWorkers(const std::string& name) {
  RETURN_IF_ERROR(TakeOver(name));
  ASSIGN_OR_RETURN(const std::unique_ptr<Host> host, MakeLocalHost());
  KeepAlive keep_alive;
  std::string input;
  while (true) {
    std::string output = keep_alive.NextLine();
    for (const Host::ExitNotice& notice : host->Poll()) output += Line({{"exited", notice}});
    fmt::print("{}", output);
    std::fflush(stdout);

    if (pollfd stream{STDIN_FILENO, POLLIN, 0}; poll(&stream, 1, kPollPeriod.count()) <= 0) {
      if (!keep_alive.HasTimedOut()) continue;
      return Error(StatusCode::kUnavailable, "`caravan up` has been silent for {} s", kSilenceTimeout.count());
    }
    std::array<char, 4096> block{};
    const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
    if (count <= 0) return OkStatus();
    keep_alive.NoteReceived();
    input.append(block.data(), count);
    for (size_t end = 0; (end = input.find('\n')) != input.npos; input.erase(0, end + 1))
      RETURN_IF_ERROR(Execute(input.substr(0, end), *host));
  }
}

}  // namespace caravan::cli
