// A text file as windows of tokens, and their run through a cluster.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/sampling.h"
#include "cli/command.h"
#include "coordinator/cluster_config.h"

namespace caravan {

class LocalCluster;

// Tokens that are run as one sequence. All of a text's windows are equally long.
using Window = std::vector<TokenId>;

class CorpusFlags {
 public:
  void Declare(Options& options);

  const std::string& file() const { return file_; }

  // UTF-8 without a byte order mark, and with plain line ends.
  StatusOr<std::string> Read() const;

  // Cuts tokens into windows that each start with `bos`, if there is one, in place of their first token. What is left
  // over is dropped, unless it is all there is. `context` is the cluster's, if that was set.
  StatusOr<std::vector<Window>> Cut(std::span<const TokenId> tokens, std::optional<TokenId> bos,
                                    std::optional<int> context) const;

  // All of that, with the tokenizer of the cluster's model. Downloads no weights.
  StatusOr<std::vector<Window>> WindowsFor(const ClusterConfig& config) const;

 private:
  std::string file_;
  std::optional<int> window_, most_windows_;
};

// The same cluster, with room for these windows and nothing that would spare it running a token.
ClusterConfig ForWindows(ClusterConfig config, std::span<const Window> windows);

// Hears of the token at `position` of a window, which is from 1, given those before it.
using ScoreTaker = std::function<Status(int window, int position, const ScoredToken& score)>;

// Calls `take` on this thread, in no fixed order. Shows progress, and gives kCancelled for Ctrl-C.
Status ScoreWindows(LocalCluster& cluster, std::span<const Window> windows, bool with_logits, const std::string& label,
                    const ScoreTaker& take);

}  // namespace caravan
