// Child processes that do not outlive their parent.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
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

// Owns a child: destroying it kills the child's group and waits for it. That process group is its own, so that the
// terminal's Ctrl-C reaches only its parent. Not thread-safe.
class Process {
 public:
  struct Options {
    std::filesystem::path errors;          // a file for its standard error; by default it shares ours
    std::vector<std::string> environment;  // each NAME=VALUE, on top of ours
    bool connected = false;                // its three streams are sockets of ours, and it has no terminal
  };

  // arguments[0] is the program's path, or a name in $PATH. No shell is involved. Unless it is connected, its standard
  // input is empty.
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

  // All that it has written to its standard output so far, unless it is connected.
  std::string Output() const;

  // Our end of a connected child's STDIN_FILENO, STDOUT_FILENO or STDERR_FILENO. -1 once it is closed.
  int stream(int number) const { return streams_.at(number); }
  void Close(int number);

  // For a connected child, without waiting: what one of its streams has for us now, and how many of `bytes` its input
  // has taken. Each closes a stream that has ended.
  std::string Read(int number);
  size_t Write(std::string_view bytes);

 private:
  Process() = default;

  pid_t pid_ = 0;
  std::array<int, 3> streams_{-1, -1, -1};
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
