#include "cli/launch/ssh.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

namespace caravan::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kCheckPeriod = 100ms;
constexpr std::chrono::seconds kLoginTimeout = 60s;
constexpr size_t kErrorTailBytes = 2000;

// The remote shell prints this just before it execs the program, which marks the end of the login's own output.
constexpr std::string_view kMarker = "caravan-starts-here";

constexpr int kSshFailed = 255;
constexpr int kNotFound = 127;
constexpr int kNotExecutable = 126;
constexpr int kUsageError = 2;

// Quotes the text as a single argument, for any shell.
std::string Quoted(const std::string& text) { return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'"; }

std::vector<std::string> SshArguments(const config::NodeConfig& node, std::span<const std::string> arguments) {
  const bool in_home = node.command.starts_with("~/");
  std::string line =
      fmt::format("echo {}; exec {}", kMarker, in_home ? "~/" + Quoted(node.command.substr(2)) : Quoted(node.command));
  for (const std::string& argument : arguments) line += " " + Quoted(argument);
  return {"ssh", "-T", "-x", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5",
          "-oServerAliveCountMax=6", "-oLogLevel=ERROR",
          // These override settings that the user's ssh configuration may have for interactive sessions.
          "-oClearAllForwardings=yes", "-oControlMaster=no", "-oRemoteCommand=none", "--", node.host, line};
}

std::string LastLines(const std::string& errors) {
  std::vector<std::string> lines = absl::StrSplit(errors, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  constexpr std::ptrdiff_t kLines = 3;
  lines.erase(lines.begin(), lines.end() - std::min(std::ssize(lines), kLines));
  std::string words = fmt::format("{}", fmt::join(lines, " "));
  std::erase_if(words, [](unsigned char c) { return absl::ascii_iscntrl(c); });
  return words;
}

std::string ExplainSsh(const std::string& host, const std::string& errors) {
  const auto says = [&](std::string_view words) { return errors.find(words) != std::string::npos; };
  if (says("IDENTIFICATION HAS CHANGED") || says("has changed and you have requested strict checking")) {
    return fmt::format("the host key of {0} has changed; run `ssh {0}`, which says how to check and replace it", host);
  }
  if (says("Host key verification failed")) {
    return fmt::format("the host key of {0} is not known; run `ssh {0}` once, check the key and accept it", host);
  }
  if (says("Permission denied") || says("Too many authentication failures")) {
    return fmt::format(
        "{0} refused the login ({1}); it must work without a prompt, so run `ssh-copy-id {0}`, or `ssh-add` for a key "
        "with a passphrase",
        host, LastLines(errors));
  }
  return fmt::format("cannot reach {0} ({1}); check that `ssh {0}` works", host, LastLines(errors));
}

std::string Explain(const config::NodeConfig& node, const Exit& exit, bool logged_in, const std::string& errors) {
  const std::string words = LastLines(errors);
  if (!logged_in) return ExplainSsh(node.host, words.empty() ? "ssh " + exit.Describe() : errors);
  if (exit.code == kNotFound || exit.code == kNotExecutable) {
    return fmt::format("cannot run `{}` on {} ({}); install Caravan there, or set the node's `command` to its path",
                       node.command, node.host, words);
  }
  if (exit.code == kUsageError) {
    return fmt::format("`{}` on {} is another version ({}); install the same build on every node", node.command,
                       node.host, words);
  }
  constexpr std::string_view kOurs = "caravan: ";
  if (const size_t ours = words.rfind(kOurs); ours != words.npos) return words.substr(ours + kOurs.size());
  const bool cut = exit.code == kSshFailed || exit.signal != 0;
  return fmt::format("{}{}{}",
                     cut ? fmt::format("the ssh session with {} has ended", node.host)
                         : fmt::format("`{}` on {} {}", node.command, node.host, exit.Describe()),
                     words.empty() ? "" : ": ", words);
}

}  // namespace

StatusOr<RemoteCommand> RemoteCommand::Start(const config::NodeConfig& node, std::span<const std::string> arguments) {
  if (node.IsHere()) return StartHere(node, arguments);
  // Without a terminal, not even the ssh of a ProxyJump, which does not get our options, can prompt.
  StatusOr<Process> ssh =
      Process::Spawn(SshArguments(node, arguments), {.environment = {"SSH_ASKPASS_REQUIRE=never"}, .connected = true});
  if (ssh.ok()) return RemoteCommand(node, *std::move(ssh));
  return Error(StatusCode::kUnavailable, "node '{}': {}; install OpenSSH's client", node.name, Message(ssh.status()));
}

StatusOr<RemoteCommand> RemoteCommand::StartHere(config::NodeConfig node, std::span<const std::string> arguments) {
  ASSIGN_OR_RETURN(node.command, ThisProgram());
  node.host = "this machine";
  std::vector<std::string> words{node.command};
  words.insert(words.end(), arguments.begin(), arguments.end());
  ASSIGN_OR_RETURN(Process process, Process::Spawn(words, {.connected = true}));
  RemoteCommand command(std::move(node), std::move(process));
  command.logged_in_ = true;
  return command;
}

void RemoteCommand::CloseInput() { process_.Close(STDIN_FILENO); }

size_t RemoteCommand::Exchange(std::string_view input, std::chrono::milliseconds timeout) {
  const int to = input.empty() ? -1 : process_.stream(STDIN_FILENO);
  std::array<pollfd, 3> streams{
      {{to, POLLOUT, 0}, {process_.stream(STDOUT_FILENO), POLLIN, 0}, {process_.stream(STDERR_FILENO), POLLIN, 0}}};
  if (process_.stream(STDERR_FILENO) < 0 && to < 0 && process_.stream(STDOUT_FILENO) < 0) {
    process_.Wait(timeout);
  } else {
    poll(streams.data(), streams.size(), static_cast<int>(timeout.count()));
  }

  output_ += process_.Read(STDOUT_FILENO);
  if (const size_t marker = logged_in_ ? output_.npos : output_.find(fmt::format("{}\n", kMarker));
      marker != output_.npos) {
    output_.erase(0, marker + kMarker.size() + 1);
    logged_in_ = true;
  }
  const std::string errors = process_.Read(STDERR_FILENO);
  if (share_errors_) std::fwrite(errors.data(), 1, errors.size(), stderr);
  errors_ += errors;
  errors_.erase(0, errors_.size() - std::min(errors_.size(), kErrorTailBytes));
  return process_.Write(input);
}

Status RemoteCommand::Outcome() {
  const auto fail = [this](const std::string& why) {
    return Error(StatusCode::kUnavailable, "node '{}': {}", node_.name, why);
  };
  const std::optional<Exit> exit = process_.Wait();
  if (!exit) {
    if (logged_in_ || Clock::now() < begun_ + kLoginTimeout) return OkStatus();
    return fail(ExplainSsh(node_.host, fmt::format("no login in {} s", kLoginTimeout.count())));
  }
  Exchange({}, {});
  if (!exit->ok() || !logged_in_) return fail(Explain(node_, *exit, logged_in_, errors_));
  return Error(StatusCode::kOutOfRange, "node '{}': `{}` on {} has ended", node_.name, node_.command, node_.host);
}

Status RemoteCommand::Write(std::string_view bytes, const Check& check) {
  while (true) {
    bytes.remove_prefix(Exchange(bytes, bytes.empty() ? 0ms : kCheckPeriod));
    if (bytes.empty()) return OkStatus();
    RETURN_IF_ERROR(Outcome());
    RETURN_IF_ERROR(check());
  }
}

StatusOr<std::optional<std::string>> RemoteCommand::ReadLine(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  for (bool waited = false;; waited = true) {
    const Status outcome = Outcome();
    if (const size_t end = output_.find('\n'); logged_in_ && end != output_.npos) {
      std::optional<std::string> line = output_.substr(0, end);
      output_.erase(0, end + 1);
      return line;
    }
    RETURN_IF_ERROR(outcome);
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (waited && left <= 0ms) return std::optional<std::string>();
    Exchange({}, std::clamp(left, 0ms, kCheckPeriod));
  }
}

Status RemoteCommand::Finish(const Check& check) {
  CloseInput();
  while (true) {
    const Status status = ReadLine(kCheckPeriod).status();
    if (!status.ok()) return absl::IsOutOfRange(status) ? OkStatus() : status;
    RETURN_IF_ERROR(check());
  }
}

}  // namespace caravan::cli
