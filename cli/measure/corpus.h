// A text file as windows of tokens.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/inference/sampling.h"
#include "cli/command.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::cli {

// Tokens that are run as one sequence. All of a text's windows are equally long.
using Window = std::vector<TokenId>;

class CorpusFlags {
 public:
  void Declare(Options& options);

  const std::string& file() const { return file_; }

  // Returns the file's text, normalized by PlainText.
  StatusOr<std::string> Read() const;

  // Splits `tokens` into windows. If there is a `bos`, it replaces each window's first token. A remainder is dropped,
  // unless the text is shorter than one window. `context` is the cluster's context length, if that was set.
  StatusOr<std::vector<Window>> Cut(std::span<const TokenId> tokens, std::optional<TokenId> bos,
                                    std::optional<int> context) const;

  // Reads, tokenizes and splits the text, with the tokenizer of the cluster's model. Downloads no weights.
  StatusOr<std::vector<Window>> WindowsFor(const config::ClusterConfig& config) const;

 private:
  std::string file_;
  std::optional<int> window_, max_windows_;
};

}  // namespace caravan::cli
