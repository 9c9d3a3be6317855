// Child processes that do not outlive their parent.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"

namespace caravan {

struct Exit {
  int code = 0;
  int signal = 0;  // not 0 if one ended the process

  bool ok() const { return code == 0 && signal == 0; }

  // Such as "exited with status 1" or "was ended by signal 9 (Killed)".
  std::string Describe() const;
};

// Owns a child: destroying it kills the child and waits for it. The child is in a process group of its own, so that the
// terminal's Ctrl-C reaches only its parent. Not thread-safe.
class Process {
 public:
  struct Options {
    std::filesystem::path errors;          // a file for its standard error; by default it shares ours
    std::vector<std::string> environment;  // each NAME=VALUE, on top of ours
  };

  // arguments[0] is the program's path. No shell is involved, and its standard input is empty.
  static StatusOr<Process> Spawn(const std::vector<std::string>& arguments, const Options& options);
  static StatusOr<Process> Spawn(const std::vector<std::string>& arguments) { return Spawn(arguments, {}); }

  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // Does nothing once the child has been seen to end.
  void Signal(int signal) const;

  // How it ended, or nothing if it still runs after `timeout`.
  std::optional<Exit> Wait(std::chrono::milliseconds timeout = {});

  // All that it has written to its standard output so far.
  std::string Output() const;

 private:
  explicit Process(int output) : output_(output) {}

  pid_t pid_ = 0;
  int output_ = -1;
  std::optional<Exit> exit_;
};

// The path of the program that is running.
StatusOr<std::filesystem::path> ThisProgram();

// The entry for Options::environment that asks a child to follow this process.
std::string FollowMeVariable();

// If the environment has that entry, has the kernel kill this process as soon as the thread that started it ends, in
// whatever way, and returns true. Call it before starting threads.
bool FollowParent();

}  // namespace caravan
