#include "cli/flags.h"

#include <limits>

#include "base/system/environment.h"
#include "cli/client/plain_text.h"

namespace caravan::cli {
namespace {

auto RealBetween(double min_value, double max_value) {
  return [min_value, max_value](const std::string& text) -> StatusOr<double> {
    ASSIGN_OR_RETURN(const double value, ParseReal(text));
    if (value < min_value || value > max_value) return Invalid("'{}' is not from {} to {}", text, min_value, max_value);
    return value;
  };
}

}  // namespace

void GenerationFlags::Declare(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  options.StartGroup("Generation");
  options.AddInteger("-n,--max-new-tokens", max_new_tokens, 1, kAny, "The longest answer, in tokens");
  options.AddParsed("--temp", "X", temperature, RealBetween(0, 100), "Temperature; 0 takes the likeliest token");
  options.AddParsed("--top-p", "X", top_p, RealBetween(0, 1), "Keep the likeliest tokens up to this total probability");
  options.AddInteger("--top-k", top_k, 0, kAny, "Keep this many of the likeliest tokens; 0 keeps all");
  options.AddParsed("--min-p", "X", min_p, RealBetween(0, 1), "Keep tokens at least this share as likely as the best");
  options.Add("--seed", "N", seed, "The same seed gives the same answer");
  options.AddParsed("--system", "TEXT", system, PlainText, "A system message");
  options.AddParsed("--reasoning-effort", "LEVEL", reasoning_effort, PlainText, "How long a reasoning model thinks");
}

void ClientFlags::Declare(Options& options) {
  options.StartGroup("Connection");
  options.Add("--url", "URL", url_, "A running cluster (default: $CARAVAN_URL, or http://127.0.0.1:8080)");
  options.Add("--cacert", "FILE", ca_file_, "The certificate to trust for https (default: $CARAVAN_CACERT)");
}

Endpoint ClientFlags::endpoint() const {
  std::string url = url_.value_or(Variable("CARAVAN_URL"));
  while (url.ends_with('/')) url.pop_back();
  if (url.empty()) url = config::ClusterConfig().listen.ToString();
  if (url.find("://") == std::string::npos) url = "http://" + url;
  return {url, Variable("CARAVAN_API_KEY"), ca_file_.value_or(ExpandHome(Variable("CARAVAN_CACERT")))};
}

}  // namespace caravan::cli
