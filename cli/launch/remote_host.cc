// Both ends of a session with a node. Each writes a JSON object on a line: {"start": ORDER} and {"kill": NAME} one way,
// {"ended": ENDING} the other, and {} every second to show that the network still carries them.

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

namespace caravan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host::Order, id, worker, arguments, environment, input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host::Ending, id, how)

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

constexpr std::chrono::milliseconds kPollPeriod = 50ms;
constexpr std::chrono::seconds kPulsePeriod = 1s;
constexpr std::chrono::seconds kLongestSilence = 15s;  // TCP tries again after 13 s, and then not for as long again
constexpr std::chrono::seconds kTimeToOpen = 75s;      // longer than RemoteCommand waits for the login
constexpr std::chrono::seconds kTimeToClose = 3s;

std::string Line(const Json& message) { return message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

class Pulse {
 public:
  void Hear() { heard_ = Clock::now(); }
  bool HasStopped() const { return Clock::now() > heard_ + kLongestSilence; }

  // A line to send, if one is due.
  std::string Beat() {
    if (Clock::now() < sent_ + kPulsePeriod) return "";
    sent_ = Clock::now();
    return Line(Json::object());
  }

 private:
  Clock::time_point heard_ = Clock::now();
  Clock::time_point sent_;
};

class RemoteHost final : public Host {
 public:
  explicit RemoteHost(NodeConfig node) : node_(std::move(node)) {}

  ~RemoteHost() override {
    const auto in_time = [this] { return Clock::now() < closed_ + kTimeToClose ? OkStatus() : Invalid("late"); };
    if (session_) session_->Finish(in_time).IgnoreError();
  }

  void Start(Order order) override {
    running_[order.worker] = order.id;
    unsent_ += Line({{"start", order}});
  }

  void Kill(const std::string& worker) override {
    if (running_.erase(worker) > 0) unsent_ += Line({{"kill", worker}});
  }

  std::vector<Ending> Poll() override {
    std::vector<Ending> endings;
    const Status status = Converse(endings);
    if (status.ok()) return endings;
    for (const auto& [worker, id] : std::exchange(running_, {}))
      endings.push_back({id, fmt::format("worker {} on {}", worker, Message(status))});
    session_.reset();
    pulse_.reset();
    unsent_.clear();
    return endings;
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

  Status Converse(std::vector<Ending>& endings) {
    if (!session_) {
      if (running_.empty()) return OkStatus();
      ASSIGN_OR_RETURN(RemoteCommand session, RemoteCommand::Start(node_, std::array<std::string, 2>{"keeper", name_}));
      session_.emplace(std::move(session));
      opened_ = Clock::now();
    }
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<std::string> line, session_->ReadLine({}));
      if (!line) break;
      Hear(*line, endings);
    }
    const auto silent = [this] {
      return Error(StatusCode::kUnavailable, "node '{}': {} does not answer", node_.name, node_.host);
    };
    if (!pulse_) return Clock::now() < opened_ + kTimeToOpen ? OkStatus() : silent();
    if (pulse_->HasStopped()) return silent();
    return session_->Write(std::exchange(unsent_, {}) + pulse_->Beat(), silent);
  }

  void Hear(const std::string& line, std::vector<Ending>& endings) {
    try {
      if (const Json message = Json::parse(line); message.contains("ended")) {
        endings.push_back(message["ended"].get<Ending>());
        std::erase_if(running_, [&](const auto& entry) { return entry.second == endings.back().id; });
      }
    } catch (const Json::exception&) {
      return;  // the node's `command` may be a script with words of its own
    }
    pulse_.emplace(pulse_.value_or(Pulse())).Hear();
    session_->ShareErrors();
  }

  const NodeConfig node_;
  const std::string name_ = UniqueName();
  std::optional<RemoteCommand> session_;
  std::optional<Pulse> pulse_;  // once the keeper has spoken
  std::string unsent_;
  std::map<std::string, int64_t> running_;  // the id of each worker's order
  Clock::time_point opened_;
  Clock::time_point closed_;
};

// A name among this machine's abstract sockets, which the kernel takes back at the end of its holder. A keeper that
// still has it was cut off or is stopped, and its workers hold the memory that ours need.
Status TakeOver(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path + 1, sizeof(address.sun_path) - 1, "caravan-keeper-{}", name);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const int own = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);  // for as long as the process lasts
  for (const auto deadline = Clock::now() + kLongestSilence; bind(own, generic, sizeof(address)) != 0;) {
    if (errno != EADDRINUSE || Clock::now() > deadline)
      return SystemError("cannot take over from this node's earlier keeper");
    const int caller = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    ucred holder{};
    socklen_t size = sizeof(holder);
    if (connect(caller, generic, sizeof(address)) == 0) getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &holder, &size);
    if (holder.pid > 0 && holder.uid == geteuid()) kill(holder.pid, SIGKILL);
    close(caller);
    std::this_thread::sleep_for(kPollPeriod);
  }
  return listen(own, SOMAXCONN) == 0 ? OkStatus() : SystemError("cannot listen for this node's next keeper");
}

Status Obey(const std::string& line, Host& host) {
  try {
    const Json message = Json::parse(line);
    if (message.contains("start")) host.Start(message["start"].get<Host::Order>());
    if (message.contains("kill")) host.Kill(message["kill"].get<std::string>());
    return OkStatus();
  } catch (const Json::exception&) {
    return Invalid("the input is not from `caravan up` of this version");  // and may hold secrets
  }
}

}  // namespace

std::unique_ptr<Host> MakeRemoteHost(const NodeConfig& node) { return std::make_unique<RemoteHost>(node); }

Status KeepWorkers(const std::string& name) {
  RETURN_IF_ERROR(TakeOver(name));
  ASSIGN_OR_RETURN(const std::unique_ptr<Host> host, MakeLocalHost());
  Pulse pulse;
  std::string input;
  while (true) {
    std::string output = pulse.Beat();
    for (const Host::Ending& ending : host->Poll()) output += Line({{"ended", ending}});
    fmt::print("{}", output);
    std::fflush(stdout);

    if (pollfd stream{STDIN_FILENO, POLLIN, 0}; poll(&stream, 1, kPollPeriod.count()) <= 0) {
      if (!pulse.HasStopped()) continue;
      return Error(StatusCode::kUnavailable, "`caravan up` has been silent for {} s", kLongestSilence.count());
    }
    std::array<char, 4096> block{};
    const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
    if (count <= 0) return OkStatus();
    pulse.Hear();
    input.append(block.data(), count);
    for (size_t end = 0; (end = input.find('\n')) != input.npos; input.erase(0, end + 1))
      RETURN_IF_ERROR(Obey(input.substr(0, end), *host));
  }
}

}  // namespace caravan
