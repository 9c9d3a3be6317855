// A text file as windows of tokens.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/inference/sampling.h"
#include "cli/command.h"
#include "coordinator/config/cluster_config.h"

namespace caravan {

// Tokens that are run as one sequence. All of a text's windows are equally long.
using Window = std::vector<TokenId>;

class CorpusFlags {
 public:
  void Declare(Options& options);

  const std::string& file() const { return file_; }

  // As PlainText gives it.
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

}  // namespace caravan
