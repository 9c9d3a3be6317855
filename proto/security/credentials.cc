#include "proto/security/credentials.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include "base/files/file.h"
#include "base/log.h"
#include "base/system/environment.h"

namespace caravan::proto {
namespace {

namespace fs = std::filesystem;

// Each kind of file begins with a line that has its version and a secret.
constexpr std::string_view kAdminVersion = "caravan-secret-1";
constexpr std::string_view kClusterVersion = "caravan-cluster-1";
constexpr int64_t kMaxFileBytes = 1 << 16;

constexpr std::string_view kStaticClusterFile = "cluster.secret";
constexpr std::string_view kStaticAdminFile = "admin.secret";

std::string ClusterEnding(int port) { return fmt::format("-{}.cluster", port); }

// File names include the host name, because several machines may share a home folder.
std::string MachineName() {
  utsname machine{};
  uname(&machine);
  return machine.nodename;
}

fs::path ClusterPath(const fs::path& folder, int port) { return folder / (MachineName() + ClusterEnding(port)); }

fs::path AdminPath(const fs::path& folder, int port) {
  return folder / fmt::format("{}-{}.secret", MachineName(), port);
}

fs::path Home() {
  if (std::string home = Variable("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? user->pw_dir : "/";
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Chooses among the files that coordinators have published for this port: the one from the coordinator's host, or else
// the newest.
fs::path PublishedPath(const fs::path& folder, const Address& coordinator) {
  if (coordinator.IsLoopback()) return ClusterPath(folder, coordinator.port);
  const std::string ending = ClusterEnding(coordinator.port);
  const auto first_label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  fs::path newest = ClusterPath(folder, coordinator.port);
  fs::file_time_type latest = fs::file_time_type::min();
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.ends_with(ending)) continue;
    if (first_label(name.substr(0, name.size() - ending.size())) == first_label(coordinator.host)) return *entry;
    if (const fs::file_time_type written = entry->last_write_time(error); written > latest) {
      latest = written;
      newest = *entry;
    }
  }
  return newest;
}

// Parses a file's first line. The error does not quote the text, which might be another secret.
StatusOr<Secret> ReadFirstLine(std::istream& text, std::string_view version, std::string_view kind) {
  std::string found;
  std::string digits;
  text >> found >> digits;
  if (found != version) return Invalid("this is not {} for this version of caravan", kind);
  return Secret::FromText(digits);
}

std::string AdminBytes(const Secret& secret) { return fmt::format("{} {}\n", kAdminVersion, secret.text()); }

StatusOr<Secret> AdminFromBytes(std::string_view bytes) {
  std::istringstream text{std::string(bytes)};
  return ReadFirstLine(text, kAdminVersion, "an admin secret");
}

// Fails with kNotFound if the file does not exist.
template <class Value>
StatusOr<Value> Load(const fs::path& path, StatusOr<Value> (*parse)(std::string_view)) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(path, kMaxFileBytes));
  StatusOr<Value> value = parse(bytes);
  if (value.ok()) return value;
  return Invalid("{}: {}; copy it again from where it was made, or remove it", path.string(), Message(value.status()));
}

// mkstemp gives mode 0600, and the rename keeps a reader from seeing half of the file.
Status WritePrivately(const fs::path& path, std::string_view contents) {
  std::error_code ignored;  // writing the file reports a folder that could not be made
  if (fs::create_directories(path.parent_path(), ignored)) {
    fs::permissions(path.parent_path(), fs::perms::owner_all, ignored);
  }
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  const bool written = file >= 0 && write(file, contents.data(), contents.size()) == std::ssize(contents) &&
                       fdatasync(file) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0;
  Status status = written ? OkStatus() : SystemError("cannot write the cluster's credentials to " + path.string());
  if (file >= 0) close(file);
  if (file >= 0 && !written) unlink(temporary.c_str());
  return status;
}

Status WithRemedy(const Status& failure) {
  if (failure.ok()) return failure;
  return Error(failure.code(), "{}; set XDG_STATE_HOME to a writable folder", Message(failure));
}

Status NoCredentials(const fs::path& folder, int port) {
  return Error(StatusCode::kNotFound,
               "{} has no credentials for port {}; check that the cluster is running and that this user started it, "
               "or pass --credentials",
               folder.string(), port);
}

}  // namespace

fs::path DefaultCredentialsFolder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  return (state != nullptr && *state == '/' ? fs::path(state) : Home() / ".local/state") / "caravan/credentials";
}

Secret Secret::Generate() {
  std::array<char, kDigits / 2> bytes{};
  CARAVAN_CHECK(getentropy(bytes.data(), bytes.size()) == 0);
  return Secret(absl::BytesToHexString({bytes.data(), bytes.size()}));
}

StatusOr<Secret> Secret::FromText(std::string_view text) {
  if (text.size() == kDigits && text.find_first_not_of("0123456789abcdef") == text.npos) {
    return Secret(std::string(text));
  }
  return Invalid("its secret is damaged");
}

bool Secret::Matches(std::string_view offered) const {
  return offered.size() == text_.size() && CRYPTO_memcmp(offered.data(), text_.data(), text_.size()) == 0;
}

Secret Secret::Sign(std::string_view claim) const {
  std::array<char, kDigits / 2> digest{};
  CARAVAN_CHECK(HMAC(EVP_sha256(), text_.data(), kDigits, reinterpret_cast<const unsigned char*>(claim.data()),
                     claim.size(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr);
  return Secret(absl::BytesToHexString({digest.data(), digest.size()}));
}

Credentials Credentials::Generate() { return {Secret::Generate(), TlsIdentity::Generate()}; }

StatusOr<Credentials> Credentials::Find(const fs::path& folder, const Address& coordinator) {
  StatusOr<Credentials> found = Load(folder / kStaticClusterFile, FromBytes);
  if (absl::IsNotFound(found.status())) found = Load(PublishedPath(folder, coordinator), FromBytes);
  return absl::IsNotFound(found.status()) ? NoCredentials(folder, coordinator.port) : found;
}

StatusOr<Credentials> Credentials::FindOrGenerate(const fs::path& folder, int port) {
  StatusOr<Credentials> found = Find(folder, {"127.0.0.1", port});
  return absl::IsNotFound(found.status()) ? Generate() : found;
}

std::string Credentials::ToBytes() const {
  return fmt::format("{} {}\n{}{}{}", kClusterVersion, secret_.text(), tls_.authority, tls_.certificate, tls_.key);
}

StatusOr<Credentials> Credentials::FromBytes(std::string_view bytes) {
  std::istringstream text(absl::StrReplaceAll(std::string(bytes), {{"\r", ""}}));
  ASSIGN_OR_RETURN(Secret secret, ReadFirstLine(text, kClusterVersion, "a cluster's credentials"));
  TlsIdentity tls;
  for (std::string* part : {&tls.authority, &tls.certificate, &tls.key}) {
    for (std::string line; !line.starts_with("-----END") && std::getline(text >> std::ws, line);) *part += line + '\n';
  }
  if (!tls.IsValid()) return Invalid("its certificates are damaged");
  return Credentials(std::move(secret), std::move(tls));
}

StatusOr<SecretFile> SecretFile::Publish(const Credentials& credentials, const fs::path& folder, int port,
                                         Lifetime lifetime) {
  SecretFile file;
  if (Exists(folder / kStaticClusterFile)) return file;
  const fs::path path = ClusterPath(folder, port);
  RETURN_IF_ERROR(WithRemedy(WritePrivately(path, credentials.ToBytes())));
  if (lifetime == Lifetime::kThisRun) file.paths_.push_back(path);
  return file;
}

SecretFile::~SecretFile() {
  for (const fs::path& path : paths_) unlink(path.c_str());
}

StatusOr<AdminSecret> AdminSecret::Issue(const fs::path& folder, int port) {
  const StatusOr<Secret> given = Load(folder / kStaticAdminFile, AdminFromBytes);
  if (!given.ok() && !absl::IsNotFound(given.status())) return given.status();
  AdminSecret issued{given.value_or(Secret::Generate())};
  const auto publish = [&](const fs::path& where) {
    RETURN_IF_ERROR(WithRemedy(WritePrivately(AdminPath(where, port), AdminBytes(issued.secret))));
    issued.file.paths_.push_back(AdminPath(where, port));
    return OkStatus();
  };
  // A folder with static credentials may be read-only or visible to the workers, so no admin secret is written there.
  const bool private_folder = !given.ok() && !Exists(folder / kStaticClusterFile);
  if (private_folder) RETURN_IF_ERROR(publish(folder));
  if (const Status status = publish(DefaultCredentialsFolder()); !status.ok() && !given.ok() && !private_folder) {
    Log(LogLevel::kWarning, "`scale`, `drain` and `down` will not work without {}: {}",
        (folder / kStaticAdminFile).string(), Message(status));
  }
  return issued;
}

StatusOr<Secret> AdminSecret::Find(const fs::path& folder, int port) {
  StatusOr<Secret> found = Load(folder / kStaticAdminFile, AdminFromBytes);
  if (absl::IsNotFound(found.status())) found = Load(AdminPath(folder, port), AdminFromBytes);
  return absl::IsNotFound(found.status()) ? NoCredentials(folder, port) : found;
}

StatusOr<std::vector<fs::path>> CreateCredentials(const fs::path& folder) {
  std::vector<fs::path> paths{folder / kStaticClusterFile, folder / kStaticAdminFile};
  for (const fs::path& path : paths) {
    if (Exists(path)) {
      return Error(StatusCode::kAlreadyExists,
                   "{} exists, and a cluster may be using it; remove it, or name a new folder", path.string());
    }
  }
  RETURN_IF_ERROR(WritePrivately(paths[0], Credentials::Generate().ToBytes()));
  RETURN_IF_ERROR(WritePrivately(paths[1], AdminBytes(Secret::Generate())));
  return paths;
}

}  // namespace caravan::proto
