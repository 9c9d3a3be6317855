// The second cluster that runs a `draft_model`: a coordinator in this process, one worker, and no HTTP API.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "cli/launch/process_launcher.h"
#include "coordinator/coordinator.h"
#include "coordinator/plan/draft.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::cli {

// Destroying it stops the worker and waits for it. Only its engine is thread-safe.
class DraftCluster {
 public:
  // Returns once it serves. `checkpoint` is refused unless it has the vocabulary of `target`. Meanwhile it calls
  // `check`, whose failure ends the wait.
  Status Start(const plan::DraftPlan& draft, const model::Checkpoint& checkpoint, const text::Tokenizer& target,
               const std::filesystem::path& folder, const std::function<Status()>& check);

  // Null until it has started. It refuses requests while a lost worker is being replaced.
  coordinator::Engine* engine() const { return coordinator_.get(); }

 private:
  std::optional<ProcessLauncher> launcher_;
  std::unique_ptr<coordinator::Coordinator> coordinator_;
};

}  // namespace caravan::cli
