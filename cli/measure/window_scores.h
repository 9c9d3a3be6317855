// Runs a text's windows through a cluster.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cli/launch/local_cluster.h"
#include "cli/measure/corpus.h"

namespace caravan::cli {

// Returns `config` with a context that fits the windows, and without any feature that would skip computing a token.
config::ClusterConfig ForWindows(config::ClusterConfig config, std::span<const Window> windows);

// Receives the score of the token at `position` of a window, given the tokens before it. Positions start at 1.
using ScoreCallback = std::function<Status(int window, int position, const ScoredToken& score)>;

// Calls `on_score` on this thread, in no fixed order of windows. Shows progress, and returns kCancelled on Ctrl-C.
Status ScoreWindows(LocalCluster& cluster, std::span<const Window> windows, bool with_logits, const std::string& label,
                    const ScoreCallback& on_score);

}  // namespace caravan::cli
