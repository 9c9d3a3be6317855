// The credentials that authenticate a cluster's processes, and the files that store them. Nothing here may be logged.
//
// A folder of credentials holds either or both of:
//   cluster.secret, admin.secret          static: written by `caravan credentials`, and never changed by anything else
//   HOST-PORT.cluster, HOST-PORT.secret   published by the coordinator that listens there, for its links and its API
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/net/address.h"
#include "base/status.h"

namespace caravan::proto {

// Returns caravan/credentials under $XDG_STATE_HOME, or else under ~/.local/state.
std::filesystem::path DefaultCredentialsFolder();

class Secret {
 public:
  static constexpr size_t kDigits = 64;

  static Secret Generate();
  static StatusOr<Secret> FromText(std::string_view text);

  // Returns the secret as hexadecimal digits, which are safe in an HTTP header.
  const std::string& text() const { return text_; }

  // Compares in constant time.
  bool Matches(std::string_view offered) const;

  // Returns the HMAC-SHA256 of `claim`, keyed by this secret.
  Secret Sign(std::string_view claim) const;

 private:
  explicit Secret(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

// A certificate authority, a certificate and its private key, all in PEM. The authority has signed only this
// certificate, and its own key was never stored.
struct TlsIdentity {
  static constexpr const char* kName = "caravan";  // every certificate's name; only the authority differs

  static TlsIdentity Generate();

  // Returns whether all three parts parse, the key matches the certificate, and the authority signed it.
  bool IsValid() const;

  std::string authority;
  std::string certificate;
  std::string key;
};

// The credentials that every process of a cluster has: a shared secret, and a mutual TLS identity for links off
// loopback. They do not expire, and do not depend on any clock, host name or address. They do not authorize scaling or
// stopping the cluster.
class Credentials {
 public:
  static Credentials Generate();

  // For a worker. Returns the static credentials in `folder`, or else those that the coordinator at `coordinator`
  // published there, possibly from another machine if the folder is shared. Fails with kNotFound if there are neither.
  // Call it again for each attempt to join.
  static StatusOr<Credentials> Find(const std::filesystem::path& folder, const Address& coordinator);

  // For a coordinator that is about to listen on `port`, which may be 0. Returns the static credentials in `folder`, or
  // else those of the previous coordinator on that port, so that its workers can rejoin, or else new ones.
  static StatusOr<Credentials> FindOrGenerate(const std::filesystem::path& folder, int port);

  // The serialized form, which is also the file format, is under 2 KB of text.
  std::string ToBytes() const;
  static StatusOr<Credentials> FromBytes(std::string_view bytes);

  const Secret& secret() const { return secret_; }
  const TlsIdentity& tls() const { return tls_; }

 private:
  Credentials(Secret secret, TlsIdentity tls) : secret_(std::move(secret)), tls_(std::move(tls)) {}

  Secret secret_;
  TlsIdentity tls_;
};

// Owns published credential files, and deletes the temporary ones when it is destroyed.
class SecretFile {
 public:
  enum class Lifetime {
    kThisRun,
    kLasting,  // for a port that the cluster file fixes, so that external workers can join the next coordinator
  };

  // Writes `credentials` where Credentials::Find looks for them. That replaces an earlier cluster's file, so call it
  // only once `port` is bound. Writes nothing into a folder that has static credentials.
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

// The secret with which `scale`, `drain` and `down` authenticate to the API. No worker needs it.
struct AdminSecret {
  // For a coordinator whose API has bound `port`. Returns the static admin secret in `folder`, or else a new one. While
  // the result lives, Find succeeds with `folder`, and also with this user's default folder if that is writable.
  static StatusOr<AdminSecret> Issue(const std::filesystem::path& folder, int port);

  // Returns the static admin secret in `folder`, or else the one published for the API on `port` of this machine. Fails
  // with kNotFound if there is neither.
  static StatusOr<Secret> Find(const std::filesystem::path& folder, int port);

  Secret secret;
  SecretFile file;
};

// Writes static credentials and a static admin secret into `folder`, and returns their paths in that order. Fails if
// either exists.
StatusOr<std::vector<std::filesystem::path>> CreateCredentials(const std::filesystem::path& folder);

}  // namespace caravan::proto
