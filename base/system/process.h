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
  int signal = 0;  // the signal that ended the process, or 0

  bool ok() const { return code == 0 && signal == 0; }

  // Returns text such as "exited with status 1" or "was ended by signal 9 (Killed)".
  std::string Describe() const;
};

// Owns a child process. The child leads its own process group, so the terminal's Ctrl-C reaches only the parent. The
// destructor kills that group and waits for the child. Not thread-safe.
class Process {
 public:
  struct Options {
    std::filesystem::path errors;          // a file for the child's stderr; by default it shares the parent's
    std::vector<std::string> environment;  // NAME=VALUE entries that override the parent's
    bool connected = false;                // stdin, stdout and stderr are sockets, and there is no terminal
  };

  // arguments[0] is the program's path, or a name in $PATH. No shell is involved. The child's standard input is empty
  // unless `options.connected` is set.
  static StatusOr<Process> Spawn(const std::vector<std::string>& arguments, const Options& options);
  static StatusOr<Process> Spawn(const std::vector<std::string>& arguments) { return Spawn(arguments, {}); }

  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // Does nothing once the child has been seen to end.
  void Signal(int signal) const;

  // Returns how the child ended, or nullopt if it is still running after `timeout`.
  std::optional<Exit> Wait(std::chrono::milliseconds timeout = {});

  // Returns all that the child has written to its standard output so far. Not for a connected child.
  std::string Output() const;

  // Returns the parent's end of a connected child's STDIN_FILENO, STDOUT_FILENO or STDERR_FILENO, or -1 once it is
  // closed.
  int stream(int number) const { return streams_.at(number); }
  void Close(int number);

  // Non-blocking I/O with a connected child. Read returns what is available on one of its streams. Write returns how
  // many of `bytes` its standard input accepted. Both close a stream that has ended.
  std::string Read(int number);
  size_t Write(std::string_view bytes);

 private:
  Process() = default;

  pid_t pid_ = 0;
  std::array<int, 3> streams_{-1, -1, -1};
  std::optional<Exit> exit_;
};

// Returns the path of the running program.
StatusOr<std::filesystem::path> ThisProgram();

// Returns the entry for Options::environment that makes a child's ExitWithParent take effect.
std::string FollowMeVariable();

// If the environment has that entry, asks the kernel to kill this process when the thread that spawned it ends for any
// reason, and returns true. Call it before starting threads.
bool ExitWithParent();

}  // namespace caravan
