#include "base/system/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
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
int SpawnWith(const std::array<int, 3>& streams, const std::vector<std::string>& arguments,
              const Process::Options& options, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  // Redirect in descending order: if the parent was started without standard input, one of `streams` may itself have a
  // low number.
  for (int number = STDERR_FILENO; number >= STDIN_FILENO; --number) {
    if (streams.at(number) >= 0) posix_spawn_file_actions_adddup2(&files, streams.at(number), number);
  }
  if (!options.errors.empty()) {
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, options.errors.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  }
  // A child that held a copy of a listening socket would keep its port taken.
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const int own_group = options.connected ? POSIX_SPAWN_SETSID : POSIX_SPAWN_SETPGROUP;
  posix_spawnattr_setflags(&attributes, static_cast<int16_t>(own_group | POSIX_SPAWN_SETSIGMASK));
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);

  const std::vector<std::string> environment = EnvironmentWith(options.environment);
  const int error = posix_spawnp(&pid, arguments.front().c_str(), &files, &attributes, NullTerminated(arguments).data(),
                                 NullTerminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

bool Connect(std::array<int, 3>& ours, std::array<int, 3>& theirs) {
  for (size_t i = 0; i < ours.size(); ++i) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return false;
    ours.at(i) = ends[0];
    theirs.at(i) = ends[1];
  }
  return true;
}

// Standard output goes to a memfd, which never fills up as an unread pipe would.
bool OpenInMemory(std::array<int, 3>& ours, std::array<int, 3>& theirs) {
  theirs[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
  theirs[STDOUT_FILENO] = memfd_create("output", MFD_CLOEXEC);
  ours[STDOUT_FILENO] = fcntl(theirs[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
  return ours[STDOUT_FILENO] >= 0 && theirs[STDIN_FILENO] >= 0;
}

}  // namespace

std::string Exit::Describe() const {
  if (signal == 0) return fmt::format("exited with status {}", code);
  return fmt::format("was ended by signal {} ({})", signal, strsignal(signal));
}

StatusOr<Process> Process::Spawn(const std::vector<std::string>& arguments, const Options& options) {
  Process process;
  std::array<int, 3> theirs{-1, -1, -1};
  const bool opened = options.connected ? Connect(process.streams_, theirs) : OpenInMemory(process.streams_, theirs);
  const int error = opened ? SpawnWith(theirs, arguments, options, process.pid_) : errno;
  for (const int stream : theirs) {
    if (stream >= 0) close(stream);
  }
  errno = error;
  if (error != 0) return SystemError("cannot start " + arguments.front());
  return process;
}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, 0)), streams_(std::exchange(other.streams_, {-1, -1, -1})), exit_(other.exit_) {}

Process::~Process() {
  if (pid_ != 0 && !exit_) {
    kill(-pid_, SIGKILL);  // the whole group, which includes an ssh's proxy command
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) Close(number);
}

void Process::Close(int number) {
  if (stream(number) >= 0) close(std::exchange(streams_.at(number), -1));
}

std::string Process::Read(int number) {
  constexpr size_t kMaxBytes = 1 << 20;  // more than a socket holds
  std::string bytes;
  std::array<char, 16384> block{};
  while (stream(number) >= 0 && bytes.size() < kMaxBytes) {
    const ssize_t count = recv(stream(number), block.data(), block.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) break;
    if (count <= 0) Close(number);
    if (count > 0) bytes.append(block.data(), count);
  }
  return bytes;
}

size_t Process::Write(std::string_view bytes) {
  if (bytes.empty() || stream(STDIN_FILENO) < 0) return 0;
  const ssize_t sent = send(stream(STDIN_FILENO), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) Close(STDIN_FILENO);
  return std::max<ssize_t>(sent, 0);
}

void Process::Signal(int signal) const {
  if (pid_ != 0 && !exit_) kill(pid_, signal);
}

std::optional<Exit> Process::Wait(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!exit_) {
    // waitpid fails, and the exit status is lost, if this process was started with SIGCHLD ignored.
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
  for (ssize_t count = 0; (count = pread(stream(STDOUT_FILENO), block.data(), block.size(), std::ssize(output))) > 0;) {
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

bool ExitWithParent() {
  const char* parent = std::getenv(kParentVariable);
  if (parent == nullptr) return false;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (std::to_string(getppid()) != parent) raise(SIGKILL);  // the parent died before the prctl
  unsetenv(kParentVariable);
  return true;
}

}  // namespace caravan
