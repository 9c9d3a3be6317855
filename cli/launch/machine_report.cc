#include "cli/launch/machine_report.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <set>

#include "base/net/address.h"
#include "base/system/environment.h"
#include "cli/launch/ssh.h"
#include "proto/messages.h"

// The JSON library looks for a type's conversions in the type's namespace.
namespace caravan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NumaNode, index, memory_bytes, cpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, total_bytes, memory_bytes, cores, usable_cores, numa_nodes)

namespace kernels {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuInfo, index, free_bytes, read_rate, proven)
}  // namespace kernels

}  // namespace caravan

namespace caravan::cli {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;
using Check = std::function<Status()>;

constexpr std::chrono::seconds kProbeTimeout = 120s;  // opening eight GPUs takes a while
constexpr int64_t kMaxBytes = int64_t{1} << 50;

std::string Dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string FirstLine(const char* path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

bool IsSize(int64_t bytes) { return bytes >= 0 && bytes <= kMaxBytes; }

bool AreCpus(const std::vector<int>& cpus) {
  return !cpus.empty() && std::ranges::is_sorted(cpus) && cpus.front() >= 0 && cpus.back() < CPU_SETSIZE;
}

bool IsPlausible(const MachineReport& report) {
  const Machine& machine = report.machine;
  const auto is_numa = [](const NumaNode& n) { return n.index >= 0 && IsSize(n.memory_bytes) && AreCpus(n.cpus); };
  const auto is_gpu = [](const kernels::GpuInfo& g) { return g.index >= 0 && IsSize(g.free_bytes) && g.read_rate > 0; };
  return IsSize(machine.total_bytes) && IsSize(machine.memory_bytes) && machine.usable_cores >= 1 &&
         machine.usable_cores <= std::ssize(machine.cores) && std::ranges::all_of(machine.cores, AreCpus) &&
         std::ranges::all_of(machine.numa_nodes, is_numa) &&
         (!report.gpus.ok() || (!report.gpus->empty() && std::ranges::all_of(*report.gpus, is_gpu))) &&
         (report.address.empty() || ParseHost(report.address).ok());
}

// Runs the program on the node and returns the last line of its output, since the node's `command` may be a script that
// prints lines of its own.
StatusOr<std::string> Ask(const config::NodeConfig& node, const std::vector<std::string>& arguments,
                          const Check& check) {
  ASSIGN_OR_RETURN(RemoteCommand command, RemoteCommand::Start(node, arguments));
  command.CloseInput();
  std::string last;
  for (const auto deadline = std::chrono::steady_clock::now() + kProbeTimeout;
       std::chrono::steady_clock::now() < deadline;) {
    StatusOr<std::optional<std::string>> line = command.ReadLine(100ms);
    if (absl::IsOutOfRange(line.status())) return last;
    RETURN_IF_ERROR(line.status());
    RETURN_IF_ERROR(check());
    if (*line) last = std::move(**line);
  }
  return Error(StatusCode::kUnavailable, "node '{}': `{} probe` on {} has not answered in {} s; try it there",
               node.name, node.command, node.host, kProbeTimeout.count());
}

// Asks the nodes in parallel, and passes their answers to `take` in the nodes' order.
Status AskAll(std::span<const config::NodeConfig> nodes,
              const std::function<std::vector<std::string>(const config::NodeConfig&)>& arguments,
              const std::function<Status(const config::NodeConfig&, const std::string&)>& take, const Check& check) {
  std::vector<std::future<StatusOr<std::string>>> answers;
  for (const config::NodeConfig& node : nodes)
    answers.push_back(std::async(std::launch::async, Ask, node, arguments(node), check));
  std::vector<std::string> failures;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const StatusOr<std::string> answer = answers[i].get();
    const Status status =
        answer.ok() ? At(fmt::format("node '{}'", nodes[i].name), take(nodes[i], *answer)) : answer.status();
    if (!status.ok()) failures.emplace_back(Message(status));
  }
  RETURN_IF_ERROR(check());
  return failures.empty() ? OkStatus() : Error(StatusCode::kUnavailable, "{}", fmt::join(failures, "\n"));
}

}  // namespace

MachineReport MachineReport::Here(bool gpus) {
  // The variable has the form "CLIENT PORT SERVER PORT".
  const std::vector<std::string> ssh = absl::StrSplit(Variable("SSH_CONNECTION"), ' ');
  return {.identity = FirstLine("/proc/sys/kernel/random/boot_id") + " " + FirstLine("/proc/sys/kernel/hostname"),
          .machine = ProbeMachine(),
          .gpus = gpus ? kernels::ProbeGpus() : MachineReport().gpus,
          .home = Variable("HOME"),
          .address = ssh.size() == 4 ? ParseHost(ssh[2]).value_or("") : ""};
}

std::string MachineReport::ToText() const {
  return Dump({{"version", proto::ClusterVersion()},
               {"identity", identity},
               {"machine", machine},
               {"gpus", gpus.ok() ? Json(*gpus) : Json(Message(gpus.status()))},
               {"home", home},
               {"address", address}});
}

StatusOr<MachineReport> MachineReport::FromText(std::string_view text) {
  try {
    const Json json = Json::parse(text);
    if (const auto version = json.at("version").get<std::string>(); version != proto::ClusterVersion()) {
      return Invalid("it has caravan {:?}, and this machine has {:?}; install the same build on every node", version,
                     proto::ClusterVersion());
    }
    MachineReport report{.identity = json.at("identity"),
                         .machine = json.at("machine"),
                         .home = json.at("home"),
                         .address = json.at("address")};
    const Json& gpus = json.at("gpus");
    if (gpus.is_string()) report.gpus = Invalid("{}", gpus.get<std::string>());
    if (!gpus.is_string()) report.gpus = gpus.get<std::vector<kernels::GpuInfo>>();
    if (IsPlausible(report)) return report;
    return Invalid("its description of its machine is impossible");
  } catch (const Json::exception&) {
    return Invalid("it answered {:?} in place of a description of its machine; is its `command` Caravan?",
                   text.substr(0, 80));
  }
}

StatusOr<MachineReports> ProbeNodes(std::span<const config::NodeConfig> nodes, const Check& check) {
  const auto arguments = [](const config::NodeConfig& node) {
    std::vector<std::string> words{"probe"};
    if (node.device == DeviceKind::kCpu) words.emplace_back("--no-gpus");
    return words;
  };
  MachineReports reports;
  const auto take = [&](const config::NodeConfig& node, const std::string& text) -> Status {
    ASSIGN_OR_RETURN(reports[node.name], MachineReport::FromText(text));
    return OkStatus();
  };
  RETURN_IF_ERROR(AskAll(nodes, arguments, take, check));
  return reports;
}

std::string HeadersText(std::span<const FileHeader> headers) {
  Json list = Json::array();
  for (const FileHeader& h : headers) list.push_back({h.name, h.size, absl::Base64Escape(h.bytes), h.sample_hash});
  return Dump(list);
}

StatusOr<std::vector<FileHeader>> ProbeHeaders(std::span<const config::NodeConfig> nodes, const std::string& path,
                                               const Check& check) {
  const auto arguments = [&](const config::NodeConfig& node) {
    return std::vector<std::string>{"probe", "--headers", node.model.empty() ? path : node.model};
  };
  std::vector<FileHeader> headers;
  std::set<std::string> names;
  const auto take = [&](const config::NodeConfig& /*node*/, const std::string& text) -> Status {
    try {
      for (const Json& entry : Json::parse(text)) {
        FileHeader header{.name = entry.at(0), .size = entry.at(1), .sample_hash = entry.at(3)};
        if (!absl::Base64Unescape(entry.at(2).get<std::string>(), &header.bytes)) return Invalid("a header is garbled");
        if (names.insert(header.name).second) headers.push_back(std::move(header));
      }
      return OkStatus();
    } catch (const Json::exception&) {
      return Invalid("its list of headers is garbled");
    }
  };
  RETURN_IF_ERROR(AskAll(nodes, arguments, take, check));
  return headers;
}

}  // namespace caravan::cli
