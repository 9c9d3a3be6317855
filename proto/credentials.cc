#include "proto/credentials.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>

namespace caravan {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFileVersion = "caravan-secret-1";

// The machine is part of the name because a home folder may be shared by several.
fs::path SecretPath(const fs::path& folder, int port) {
  utsname machine{};
  uname(&machine);
  return folder / fmt::format("{}-{}.secret", machine.nodename, port);
}

fs::path Home() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? user->pw_dir : "/";
}

// mkstemp gives mode 0600, and the rename keeps a reader from seeing half of the file.
Status WritePrivately(const fs::path& path, std::string_view contents) {
  std::string draft = path.string() + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return SystemError(path.string());
  const bool written = write(file, contents.data(), contents.size()) == std::ssize(contents) &&
                       std::rename(draft.c_str(), path.c_str()) == 0;
  Status status = written ? OkStatus() : SystemError(path.string());
  close(file);
  if (!written) unlink(draft.c_str());
  return status;
}

}  // namespace

fs::path DefaultCredentialsFolder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  return (state != nullptr && *state == '/' ? fs::path(state) : Home() / ".local/state") / "caravan/credentials";
}

Secret Secret::Generate() {
  std::array<char, 32> bytes{};
  CARAVAN_CHECK(getentropy(bytes.data(), bytes.size()) == 0);
  return Secret(absl::BytesToHexString({bytes.data(), bytes.size()}));
}

StatusOr<Secret> Secret::Find(const fs::path& folder, int port) {
  const fs::path path = SecretPath(folder, port);
  std::ifstream file(path);
  if (!file) {
    return Error(StatusCode::kNotFound,
                 "{} has no credentials for port {}; check that the cluster is running and that this user started it, "
                 "or pass --credentials",
                 folder.string(), port);
  }
  std::string version;
  std::string text;
  file >> version >> text;
  if (version != kFileVersion || text.empty() || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Invalid("{} is not a credentials file of this version of caravan; restart the cluster", path.string());
  }
  return Secret(std::move(text));
}

bool Secret::Matches(std::string_view offered) const {
  return offered.size() == text_.size() && CRYPTO_memcmp(offered.data(), text_.data(), text_.size()) == 0;
}

StatusOr<SecretFile> SecretFile::Publish(const Secret& secret, const fs::path& folder, int port) {
  fs::path path = SecretPath(folder, port);
  std::error_code ignored;  // writing the file reports a folder that could not be made
  if (fs::create_directories(folder, ignored)) fs::permissions(folder, fs::perms::owner_all, ignored);
  const Status status = WritePrivately(path, fmt::format("{} {}\n", kFileVersion, secret.text()));
  if (!status.ok()) {
    return Error(status.code(), "cannot write the cluster's credentials to {}; set XDG_STATE_HOME to a writable folder",
                 Message(status));
  }
  SecretFile file;
  file.paths_.push_back(std::move(path));
  return file;
}

SecretFile::~SecretFile() {
  for (const fs::path& path : paths_) unlink(path.c_str());
}

}  // namespace caravan
