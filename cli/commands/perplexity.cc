// `caravan perplexity`: how well a model predicts a text, and how far it is from another model.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/progress.h"
#include "cli/client/api_client.h"
#include "cli/flags.h"
#include "cli/launch/local_cluster.h"
#include "cli/measure/corpus.h"
#include "cli/measure/divergence.h"
#include "cli/measure/window_scores.h"
#include "cli/table.h"
#include "coordinator/config/cluster_file.h"
#include "coordinator/config/cluster_keys.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

using Json = ApiClient::Json;

// All the logits of a step are sent in one message, so chunks must be small.
constexpr int kChunkTokensWithLogits = 128;

// As in llama.cpp, the first half of each window is only context.
class Scoring {
 public:
  explicit Scoring(std::span<const Window> windows)
      : windows_(std::ssize(windows)), length_(static_cast<int>(windows.front().size())), first_(length_ / 2 + 1) {}

  int64_t count() const { return windows_ * (length_ - first_); }

  // Returns a token's index among the scored tokens, or nullopt if it is only context.
  std::optional<int64_t> IndexOf(int window, int position) const {
    if (position < first_) return std::nullopt;
    return int64_t{window} * (length_ - first_) + position - first_;
  }

 private:
  int64_t windows_;
  int length_, first_;
};

// Each vector of doubles has a value for every scored token. Without a reference model, only `logprobs` is filled.
struct Scores {
  std::vector<Window> windows;
  std::vector<double> logprobs, reference_logprobs, divergences, agreements;
};

StatusOr<std::vector<TokenId>> TokenizeOverHttp(ApiClient& client, const std::string& text) {
  ASSIGN_OR_RETURN(const Json reply, client.Post("/tokenize", {{"prompt", text}, {"add_special_tokens", true}}));
  const Json tokens = reply.value("tokens", Json());
  if (!tokens.is_array() || !std::ranges::all_of(tokens, &Json::is_number_integer)) {
    return Invalid("{} answered /tokenize without tokens", client.url());
  }
  return tokens.get<std::vector<TokenId>>();
}

StatusOr<Scores> ScoreOverHttp(const Endpoint& endpoint, const CorpusFlags& corpus) {
  ASSIGN_OR_RETURN(const std::string text, corpus.Read());
  ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create(endpoint));
  ASSIGN_OR_RETURN(const std::vector<TokenId> start, TokenizeOverHttp(client, ""));
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, TokenizeOverHttp(client, text));
  Scores scores;
  ASSIGN_OR_RETURN(scores.windows, corpus.Cut(tokens, start.empty() ? std::nullopt : std::optional(start[0]), {}));

  const Scoring scoring(scores.windows);
  ProgressBar bar("Scoring", ProgressBar::Unit::kTokens);
  for (int64_t done = 0; const Window& window : scores.windows) {
    bar.Update(done++ * std::ssize(window), std::ssize(scores.windows) * std::ssize(window));
    ASSIGN_OR_RETURN(
        const Json reply,
        client.Post("/v1/completions", {{"prompt", window}, {"echo", true}, {"logprobs", 0}, {"max_tokens", 0}}));
    const Json logprobs = reply.value(Json::json_pointer("/choices/0/logprobs/token_logprobs"), Json());
    if (!logprobs.is_array() || logprobs.size() != window.size() ||
        !std::all_of(logprobs.begin() + 1, logprobs.end(), std::mem_fn(&Json::is_number))) {
      return Invalid("{} did not score each token of the prompt", client.url());
    }
    for (int position = 1; position < std::ssize(window); ++position) {
      if (scoring.IndexOf(0, position)) scores.logprobs.push_back(logprobs[position].get<double>());
    }
  }
  return scores;
}

using LogitsCallback = std::function<Status(int64_t index, std::span<const float> logits)>;

// Starts a cluster, returns the logprobs of the scored tokens, and stops the cluster.
StatusOr<std::vector<double>> ScoreOnNewCluster(config::ClusterConfig config, std::span<const Window> windows,
                                                const std::string& label, const LogitsCallback& on_logits = {}) {
  if (on_logits) {
    config.chunk_tokens = std::min(config.chunk_tokens.value_or(kChunkTokensWithLogits), kChunkTokensWithLogits);
    config.max_sequences.reset();
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(ForWindows(config, windows)));
  const Scoring scoring(windows);
  std::vector<double> logprobs(scoring.count());
  RETURN_IF_ERROR(
      ScoreWindows(*cluster, windows, bool{on_logits}, label, [&](int window, int position, const ScoredToken& score) {
        const std::optional<int64_t> index = scoring.IndexOf(window, position);
        if (index) logprobs[*index] = score.logprob;
        return index && on_logits ? on_logits(*index, score.logits) : OkStatus();
      }));
  return logprobs;
}

// The reference usually differs in size from the model, so it may have its own cluster file.
StatusOr<config::ClusterConfig> ReferenceConfig(config::ClusterConfig config, const std::string& against) {
  if (IsClusterFile(against)) {
    const Address listen = config.listen;
    ASSIGN_OR_RETURN(config, config::ReadClusterFile(against));
    config.listen = listen;
    RETURN_IF_ERROR(At(against, config::CheckSettings(config)));
    return config;
  }
  config.model = model::IsRemoteModel(against) ? against : std::filesystem::absolute(against).string();
  config.dense_type.clear();
  for (config::NodeConfig& node : config.nodes) node.model.clear();
  return config;
}

// The two models run one after the other, since together they may not fit in memory.
Status Compare(const config::ClusterConfig& config, config::ClusterConfig reference, const CorpusFlags& corpus,
               Scores& scores) {
  reference.context = config.context;
  ASSIGN_OR_RETURN(const std::vector<Window> reference_windows, corpus.WindowsFor(reference));
  ASSIGN_OR_RETURN(const model::Checkpoint checkpoint, model::OpenHeaders(config.model));
  ASSIGN_OR_RETURN(const model::Checkpoint reference_checkpoint, model::OpenHeaders(reference.model));
  const int vocabulary = checkpoint.model().vocabulary;
  if (reference_windows != scores.windows || reference_checkpoint.model().vocabulary != vocabulary) {
    return Invalid("--against: {} and {} have different vocabularies; compare two forms of one model", reference.model,
                   config.model);
  }

  const int64_t count = Scoring(scores.windows).count();
  ASSIGN_OR_RETURN(const LogitStore store, LogitStore::Create(count, vocabulary));
  const auto keep = [&](int64_t index, std::span<const float> logits) { return store.Put(index, logits); };
  ASSIGN_OR_RETURN(scores.reference_logprobs,
                   ScoreOnNewCluster(reference, scores.windows, "Scoring the reference", keep));

  scores.divergences.resize(count);
  scores.agreements.resize(count);
  const auto compare = [&](int64_t index, std::span<const float> logits) -> Status {
    ASSIGN_OR_RETURN(const std::vector<float> expected, store.Get(index));
    scores.divergences[index] = Divergence(expected, logits);
    scores.agreements[index] = expected[std::ranges::max_element(logits) - logits.begin()] == 0 ? 1 : 0;
    return OkStatus();
  };
  ASSIGN_OR_RETURN(scores.logprobs, ScoreOnNewCluster(config, scores.windows, "Scoring", compare));
  return OkStatus();
}

void Report(const Scores& scores, bool as_json) {
  const size_t length = scores.windows.front().size();
  Json json{{"windows", scores.windows.size()}, {"window_tokens", length}, {"scored_tokens", scores.logprobs.size()}};
  std::vector<Row> rows{
      {"tokens scored", fmt::format("{}, in {} windows of {}", scores.logprobs.size(), scores.windows.size(), length)}};
  const auto add = [&](const std::string& key, const std::string& label, Estimate estimate, int digits) {
    json[key] = estimate.mean;
    json[key + "_error"] = estimate.error;
    rows.push_back({label, fmt::format("{:.{}f} +/- {:.{}f}", estimate.mean, digits, estimate.error, digits)});
  };
  add("perplexity", "perplexity", PerplexityOf(scores.logprobs), 4);
  if (!scores.divergences.empty()) {
    add("reference_perplexity", "reference's perplexity", PerplexityOf(scores.reference_logprobs), 4);
    add("kl_divergence", "KL divergence", MeanOf(scores.divergences), 6);
    add("top1_agreement", "top-1 agreement", MeanOf(scores.agreements), 4);
  }
  fmt::print("{}", as_json ? json.dump(2) + "\n" : FormatTable(rows, 2));
}

class PerplexityCommand : public Command {
 public:
  void Declare(Options& options) override {
    corpus_.Declare(options);
    options.Add("--against", "MODEL", against_, "Also measure divergence from this model, or this cluster file's");
    options.AddSwitch("--json", json_, "Print JSON");
    client_.Declare(options);
    cluster_.Declare(options);
  }

  Status Run() override {
    if (cluster_.given() && client_.given()) return Invalid("give either --url or a model to start, not both");
    ASSIGN_OR_RETURN(const Scores scores, cluster_.given() ? ScoreOwnCluster() : ScoreRunningCluster());
    Report(scores, json_);
    return OkStatus();
  }

 private:
  StatusOr<Scores> ScoreRunningCluster() const {
    if (against_)
      return Invalid("--against needs every logit, which the HTTP API does not give; use -m MODEL or a file");
    return ScoreOverHttp(client_.endpoint(), corpus_);
  }

  StatusOr<Scores> ScoreOwnCluster() const {
    ASSIGN_OR_RETURN(const config::ClusterConfig config, cluster_.PrivateConfig());
    Scores scores;
    ASSIGN_OR_RETURN(scores.windows, corpus_.WindowsFor(config));
    if (against_) {
      if (against_->empty()) return Invalid("--against is empty; name a model");
      ASSIGN_OR_RETURN(config::ClusterConfig reference, ReferenceConfig(config, *against_));
      RETURN_IF_ERROR(Compare(config, std::move(reference), corpus_, scores));
    } else {
      ASSIGN_OR_RETURN(scores.logprobs, ScoreOnNewCluster(config, scores.windows, "Scoring"));
    }
    return scores;
  }

  CorpusFlags corpus_;
  std::optional<std::string> against_;
  bool json_ = false;
  ClientFlags client_;
  ClusterFlags cluster_;
};

}  // namespace

std::unique_ptr<Command> NewPerplexityCommand() { return std::make_unique<PerplexityCommand>(); }

}  // namespace caravan::cli
