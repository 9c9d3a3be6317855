#include "cli/flags.h"

#include <cstdlib>
#include <limits>

#include "coordinator/text/utf8.h"

namespace caravan {
namespace {

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Options::Setter RealBetween(double least, double most, std::optional<double>& target) {
  return [least, most, &target](const std::string& text) -> Status {
    ASSIGN_OR_RETURN(const double value, ParseReal(text));
    if (value < least || value > most) return Invalid("'{}' is not from {} to {}", text, least, most);
    target = value;
    return OkStatus();
  };
}

Options::Setter Utf8Text(std::optional<std::string>& target) {
  return [&target](const std::string& text) {
    target = text;
    return CheckUtf8(text);
  };
}

}  // namespace

void GenerationFlags::Declare(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  options.StartGroup("Generation");
  options.AddInteger("-n,--max-new-tokens", max_new_tokens, 1, kAny, "The longest answer, in tokens");
  options.AddCustom("--temp", "X", RealBetween(0, 100, temperature), "Temperature; 0 takes the likeliest token");
  options.AddCustom("--top-p", "X", RealBetween(0, 1, top_p), "Keep the likeliest tokens up to this total probability");
  options.AddInteger("--top-k", top_k, 0, kAny, "Keep this many of the likeliest tokens; 0 keeps all");
  options.AddCustom("--min-p", "X", RealBetween(0, 1, min_p), "Keep tokens at least this share as likely as the best");
  options.Add("--seed", "N", seed, "The same seed gives the same answer");
  options.AddCustom("--system", "TEXT", Utf8Text(system), "A system message");
  options.AddCustom("--reasoning-effort", "LEVEL", Utf8Text(reasoning_effort), "How long a reasoning model thinks");
}

void ClientFlags::Declare(Options& options) {
  options.StartGroup("Connection");
  options.Add("--url", "URL", url_, "A running cluster (default: $CARAVAN_URL, or http://127.0.0.1:8080)");
  options.Add("--cacert", "FILE", ca_file_, "The certificate to trust for https (default: $CARAVAN_CACERT)");
}

std::string ClientFlags::Url() const {
  std::string url = url_.value_or(Environment("CARAVAN_URL"));
  while (url.ends_with('/')) url.pop_back();
  if (url.empty()) url = ClusterConfig().listen.ToString();
  return url.find("://") == std::string::npos ? "http://" + url : url;
}

std::string ClientFlags::ApiKey() { return Environment("CARAVAN_API_KEY"); }

Endpoint ClientFlags::endpoint() const { return {Url(), ApiKey(), ca_file_.value_or(Environment("CARAVAN_CACERT"))}; }

}  // namespace caravan
