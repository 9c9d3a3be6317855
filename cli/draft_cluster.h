// The second cluster that runs a `draft_model`: a coordinator in this process, one worker, and no HTTP API.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/machine.h"
#include "cli/launcher.h"
#include "coordinator/coordinator.h"
#include "coordinator/plan/draft.h"
#include "coordinator/text/tokenizer.h"

namespace caravan {

// Destroying it stops the worker and waits for it. Not thread-safe, but for its engine.
class DraftCluster {
 public:
  DraftCluster() = default;
  DraftCluster(const DraftCluster&) = delete;
  DraftCluster& operator=(const DraftCluster&) = delete;
  ~DraftCluster();

  // Returns once it serves. `model` is the path of the checkpoint, which is refused unless it has the tokens of
  // `target`. Meanwhile it calls `check`, whose failure ends the wait.
  Status Start(const DraftPlan& draft, const std::filesystem::path& model, const Tokenizer& target,
               const Machine& machine, const std::filesystem::path& credentials, const std::function<Status()>& check);

  // Null until it has started. Once its worker is lost it refuses requests.
  Engine* engine() const { return coordinator_.get(); }

  // Logs the loss of its worker, once.
  void WarnIfLost();

 private:
  const Secret secret_ = Secret::Generate();
  std::unique_ptr<Coordinator> coordinator_;
  Launcher launcher_;
};

}  // namespace caravan
