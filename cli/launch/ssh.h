// Runs this program on another node, through the system's `ssh`.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"
#include "base/system/process.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::cli {

// One run of a node's `command` on its `host`, in the home folder there. ssh never prompts, and gives up on a host that
// does not answer. Destroying it ends ssh, which closes the program's standard input. Not thread-safe.
//
// Once the program has failed or could not be started, every call fails with the node's name, the cause and the
// remedy: an unknown host key, a refused login, a missing program, or else the last lines of its standard error.
class RemoteCommand {
 public:
  // A check is called periodically during a wait, and its failure ends the wait.
  using Check = std::function<Status()>;

  // `arguments` follow the program's name, and reach it as they are. Does not wait. A node on this machine runs this
  // very program, without ssh.
  static StatusOr<RemoteCommand> Start(const config::NodeConfig& node, std::span<const std::string> arguments);

  // Writes to its standard input, which unlike the arguments is safe for secrets. Returns when ssh has taken all of it.
  Status Write(std::string_view bytes, const Check& check = OkStatus);
  void CloseInput();

  // Returns the next line of its standard output, without the newline, or nothing if `timeout` passes first. After the
  // last line of a program that succeeded, it returns kOutOfRange. What the login shell prints is left out.
  StatusOr<std::optional<std::string>> ReadLine(std::chrono::milliseconds timeout);

  // Closes its input and waits for it to end, dropping the lines that have not been read.
  Status Finish(const Check& check = OkStatus);

  // From now on, what it writes to its standard error is copied to ours.
  void ShareErrors() { share_errors_ = true; }

 private:
  RemoteCommand(config::NodeConfig node, Process process) : node_(std::move(node)), process_(std::move(process)) {}

  static StatusOr<RemoteCommand> StartHere(config::NodeConfig node, std::span<const std::string> arguments);

  // Moves bytes both ways until something happens or `timeout` passes. Returns how many of `input` it wrote.
  size_t Exchange(std::string_view input, std::chrono::milliseconds timeout);

  // Returns success while the program runs, and kOutOfRange once it has succeeded.
  Status Outcome();

  config::NodeConfig node_;
  Process process_;
  std::string output_;  // not yet read
  std::string errors_;  // the tail of its standard error
  std::chrono::steady_clock::time_point begun_ = std::chrono::steady_clock::now();
  bool logged_in_ = false;
  bool share_errors_ = false;
};

}  // namespace caravan::cli
