// What keeps other local users out of a cluster: a secret that the coordinator writes to files which only its own user
// can read, one for each port that asks for the secret.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace caravan {

// caravan/credentials under $XDG_STATE_HOME, or else under ~/.local/state.
std::filesystem::path DefaultCredentialsFolder();

class Secret {
 public:
  static Secret Generate();

  // The secret of the cluster that listens on `port` of this machine. kNotFound if `folder` has none.
  static StatusOr<Secret> Find(const std::filesystem::path& folder, int port);

  // Hexadecimal digits, fit for a header. Never log them.
  const std::string& text() const { return text_; }

  // Takes the same time wherever the two differ.
  bool Matches(std::string_view offered) const;

 private:
  explicit Secret(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

// Lets Secret::Find succeed for as long as it lives.
class SecretFile {
 public:
  // Replaces what an earlier cluster left, so call it only once `port` is bound.
  static StatusOr<SecretFile> Publish(const Secret& secret, const std::filesystem::path& folder, int port);

  SecretFile(SecretFile&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  SecretFile& operator=(SecretFile&& other) noexcept {
    std::swap(path_, other.path_);
    return *this;
  }
  ~SecretFile();

 private:
  explicit SecretFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace caravan
