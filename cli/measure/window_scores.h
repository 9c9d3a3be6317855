// Runs a text's windows through a cluster.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cli/launch/local_cluster.h"
#include "cli/measure/corpus.h"

namespace caravan {

// The same cluster, with room for these windows and nothing that would spare it running a token.
ClusterConfig ForWindows(ClusterConfig config, std::span<const Window> windows);

// Hears of the token at `position` of a window, which is from 1, given those before it.
using ScoreTaker = std::function<Status(int window, int position, const ScoredToken& score)>;

// Calls `take` on this thread, in no fixed order. Shows progress, and gives kCancelled for Ctrl-C.
Status ScoreWindows(LocalCluster& cluster, std::span<const Window> windows, bool with_logits, const std::string& label,
                    const ScoreTaker& take);

}  // namespace caravan
