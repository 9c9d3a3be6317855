// What keeps strangers out of a cluster, and the files in which it is kept. Nothing here may be logged.
//
// A folder of credentials holds either or both of:
//   cluster.secret, admin.secret          given: `caravan credentials` wrote them, and nothing else ever changes them
//   HOST-PORT.cluster, HOST-PORT.secret   made by the coordinator that listens there, for its links and for its API
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/net/address.h"
#include "base/status.h"

namespace caravan {

// caravan/credentials under $XDG_STATE_HOME, or else under ~/.local/state.
std::filesystem::path DefaultCredentialsFolder();

class Secret {
 public:
  static constexpr size_t kDigits = 64;

  static Secret Generate();
  static StatusOr<Secret> FromText(std::string_view text);

  // Hexadecimal digits, fit for a header.
  const std::string& text() const { return text_; }

  // Takes the same time wherever the two differ.
  bool Matches(std::string_view offered) const;

  // What only a holder of this secret can compute from `claim`, and which does not give the secret away.
  Secret Sign(std::string_view claim) const;

 private:
  explicit Secret(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

// In PEM. The authority has signed this one certificate, and its own key was never stored.
struct TlsIdentity {
  static constexpr const char* kName = "caravan";  // in every certificate, since the authority alone tells them apart

  static TlsIdentity Generate();

  // Whether each part can be read, and belongs with the others.
  bool IsSound() const;

  std::string authority;
  std::string certificate;
  std::string key;
};

// What every process of a cluster holds: a secret, and for links off loopback the means of mutual TLS. They do not
// expire, and do not depend on any clock, host name or address. They do not let their holder scale or stop the cluster.
class Credentials {
 public:
  static Credentials Generate();

  // For a worker: those that `folder` was given, or else those that the coordinator at `coordinator` left in it, which
  // may be another machine's in a shared folder. kNotFound if it has neither. Call it anew for each attempt to join.
  static StatusOr<Credentials> Find(const std::filesystem::path& folder, const Address& coordinator);

  // For a coordinator that is about to listen on `port`, which may be 0: those that `folder` was given, or else those
  // of the last one there, so that its workers can rejoin, or else new ones.
  static StatusOr<Credentials> FindOrGenerate(const std::filesystem::path& folder, int port);

  // A few lines of text, under 2 KB, as in a file.
  std::string ToBytes() const;
  static StatusOr<Credentials> FromBytes(std::string_view bytes);

  const Secret& secret() const { return secret_; }
  const TlsIdentity& tls() const { return tls_; }

 private:
  Credentials(Secret secret, TlsIdentity tls) : secret_(std::move(secret)), tls_(std::move(tls)) {}

  Secret secret_;
  TlsIdentity tls_;
};

// Removes, at its end, the files that it has published for a time.
class SecretFile {
 public:
  enum class Lifetime {
    kThisRun,
    kLasting,  // for a port that the cluster file names, where external workers will look for the next coordinator
  };

  // Lets Credentials::Find succeed. It replaces what an earlier cluster left, so call it only once `port` is bound. It
  // writes nothing into a folder that was given credentials.
  static StatusOr<SecretFile> Publish(const Credentials& credentials, const std::filesystem::path& folder, int port,
                                      Lifetime lifetime);

  SecretFile() = default;
  SecretFile(SecretFile&& other) noexcept : paths_(std::exchange(other.paths_, {})) {}
  SecretFile& operator=(SecretFile&& other) noexcept {
    std::swap(paths_, other.paths_);
    return *this;
  }
  ~SecretFile();

 private:
  friend struct AdminSecret;

  std::vector<std::filesystem::path> paths_;
};

// What `scale`, `drain` and `down` show to the API. No worker needs it.
struct AdminSecret {
  // For a coordinator whose API has bound `port`: the one that `folder` was given, or else a new one. While the result
  // lives, Find succeeds with `folder`, and for this user with the default folder too, if that can be written.
  static StatusOr<AdminSecret> Issue(const std::filesystem::path& folder, int port);

  // For the API on `port` of this machine, or if `folder` was given one, anywhere. kNotFound if it has none.
  static StatusOr<Secret> Find(const std::filesystem::path& folder, int port);

  Secret secret;
  SecretFile file;
};

// Gives `folder` new credentials and an admin secret, and returns their paths in that order. It replaces neither.
StatusOr<std::vector<std::filesystem::path>> CreateCredentials(const std::filesystem::path& folder);

}  // namespace caravan
