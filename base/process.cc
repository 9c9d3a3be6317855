#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <utility>

namespace caravan {
namespace {

constexpr const char* kParentVariable = "CARAVAN_PARENT";

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::vector<std::string>& overrides) {
  std::vector<std::string> all = overrides;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto has_name = [name](const std::string& other) { return other.starts_with(name); };
    if (std::ranges::none_of(overrides, has_name)) all.emplace_back(*entry);
  }
  return all;
}

// Returns an errno value. posix_spawn, unlike fork, is safe in a process that runs gRPC.
int SpawnWithOutput(const std::vector<std::string>& arguments, const Process::Options& options, int output,
                    pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!options.errors.empty()) {
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, options.errors.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  }
  // A child that held a copy of a listening socket would keep its port taken.
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);

  const std::vector<std::string> environment = EnvironmentWith(options.environment);
  const int error = posix_spawn(&pid, arguments.front().c_str(), &files, &attributes, NullTerminated(arguments).data(),
                                NullTerminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

std::string Exit::Describe() const {
  if (signal == 0) return fmt::format("exited with status {}", code);
  return fmt::format("was ended by signal {} ({})", signal, strsignal(signal));
}

StatusOr<Process> Process::Spawn(const std::vector<std::string>& arguments, const Options& options) {
  // A file in memory never fills, as a pipe that nobody reads would.
  Process process(memfd_create("output", MFD_CLOEXEC));
  const std::string action = "cannot start " + arguments.front();
  if (process.output_ < 0) return SystemError(action);
  errno = SpawnWithOutput(arguments, options, process.output_, process.pid_);
  if (errno != 0) return SystemError(action);
  return process;
}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, 0)), output_(std::exchange(other.output_, -1)), exit_(other.exit_) {}

Process::~Process() {
  if (pid_ != 0 && !exit_) {
    Signal(SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }
  if (output_ >= 0) close(output_);
}

void Process::Signal(int signal) const {
  if (pid_ != 0 && !exit_) kill(pid_, signal);
}

std::optional<Exit> Process::Wait(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!exit_) {
    // The wait fails, and the status is lost, where whoever started us left SIGCHLD ignored.
    if (int status = 0; waitpid(pid_, &status, WNOHANG) != 0) {
      exit_ = WIFSIGNALED(status) ? Exit{.signal = WTERMSIG(status)} : Exit{.code = WEXITSTATUS(status)};
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    } else {
      break;
    }
  }
  return exit_;
}

std::string Process::Output() const {
  std::string output;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = pread(output_, block.data(), block.size(), std::ssize(output))) > 0;) {
    output.append(block.data(), count);
  }
  return output;
}

StatusOr<std::filesystem::path> ThisProgram() {
  std::error_code error;
  std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return Error(StatusCode::kNotFound, "cannot find this program in /proc: {}", error.message());
  return path;
}

std::string FollowMeVariable() { return fmt::format("{}={}", kParentVariable, getpid()); }

bool FollowParent() {
  const char* parent = std::getenv(kParentVariable);
  if (parent == nullptr) return false;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (std::to_string(getppid()) != parent) raise(SIGKILL);  // it ended before the line above
  unsetenv(kParentVariable);
  return true;
}

}  // namespace caravan
