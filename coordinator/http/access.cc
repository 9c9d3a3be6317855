#include "coordinator/http/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <string>

#include "coordinator/http/server/http_server.h"

namespace caravan::http {
namespace {

// Compares in constant time, so that timing does not reveal how much of a guess was right.
bool SecretsMatch(std::string_view offered, std::string_view secret) {
  return offered.size() == secret.size() && CRYPTO_memcmp(offered.data(), secret.data(), secret.size()) == 0;
}

// Accepts IP addresses, the allowed names, and names that public DNS never serves. The last include
// host.docker.internal, by which containers reach their host.
bool IsPrivateHost(std::string_view header, std::span<const std::string> allowed) {
  const std::string host = absl::AsciiStrToLower(std::string(
      header.starts_with('[') ? header.substr(1, header.find(']') - 1) : header.substr(0, header.find(':'))));
  return IsIpAddress(host) || host == "localhost" || host.ends_with(".localhost") || host.ends_with(".internal") ||
         std::ranges::any_of(allowed, [&](const std::string& name) { return absl::EqualsIgnoreCase(name, host); });
}

}  // namespace

bool HasSecret(const HttpRequest& request, std::string_view secret) {
  if (secret.empty()) return false;
  const std::string authorization(request.Header("authorization"));
  constexpr std::string_view kScheme = "bearer ";
  return SecretsMatch(request.Header("x-api-key"), secret) ||
         (absl::StartsWithIgnoreCase(authorization, std::string(kScheme)) &&
          SecretsMatch(authorization.substr(kScheme.size()), secret));
}

Status CheckHostAndOrigin(const HttpRequest& request, std::span<const std::string> allowed_hosts) {
  const std::string_view host = request.Header("host");
  if (!host.empty() && !IsPrivateHost(host, allowed_hosts)) {
    return Error(StatusCode::kPermissionDenied,
                 "Host: \"{}\" is refused by a cluster without a key; use localhost, add the name to allowed_hosts, or "
                 "set api_key_file",
                 host);
  }
  const std::string_view origin = request.Header("origin");
  if (!origin.empty() && origin != fmt::format("http://{}", host) && origin != fmt::format("https://{}", host)) {
    return Error(StatusCode::kPermissionDenied,
                 "Origin: \"{}\" is refused by a cluster without a key; set api_key_file to admit it", origin);
  }
  return OkStatus();
}

}  // namespace caravan::http
