#include "cli/draft_cluster.h"

#include <algorithm>

#include "base/log.h"
#include "coordinator/text/text_model.h"

namespace caravan {
namespace {

using namespace std::chrono_literals;

// Special tokens may differ, as they often do between a base model and one that was tuned for chat.
Status CheckSameTokens(const Tokenizer& draft, const Tokenizer& target) {
  const bool both_have_tokenizers = draft.Encode("a").ok() && target.Encode("a").ok();
  for (TokenId id = 0; both_have_tokenizers && id < std::min(draft.size(), target.size()); ++id) {
    if (draft.IsSpecial(id) || target.IsSpecial(id) || draft.Bytes(id) == target.Bytes(id)) continue;
    return Invalid("its token {} is {:?}, and the model's is {:?}; choose one with the same vocabulary", id,
                   draft.Bytes(id), target.Bytes(id));
  }
  return OkStatus();
}

}  // namespace

DraftCluster::~DraftCluster() {
  if (coordinator_) coordinator_->Stop(OkStatus());
  launcher_.Finish(0s).IgnoreError();  // it has nothing to save
}

Status DraftCluster::Start(const DraftPlan& draft, const std::filesystem::path& model, const Tokenizer& target,
                           const Machine& machine, const std::filesystem::path& credentials,
                           const std::function<Status()>& check) {
  ASSIGN_OR_RETURN(Reception reception, Reception::Open(draft.config.cluster_listen, secret_, credentials));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, reception.OpenCheckpoint(draft.config, model, 0s));
  ASSIGN_OR_RETURN(const TextModel text, LoadTextModel(checkpoint.tokenizer_source()));
  RETURN_IF_ERROR(CheckSameTokens(*text.tokenizer, target));
  coordinator_ = Coordinator::Start(std::move(reception), draft.config, checkpoint, draft.plan);
  RETURN_IF_ERROR(launcher_.Start(draft.config, draft.plan, machine, coordinator_->address(), credentials));
  while (true) {
    const StatusOr<bool> ready = coordinator_->WaitUntilReady(100ms);
    RETURN_IF_ERROR(check());
    RETURN_IF_ERROR(ready.status());
    if (*ready) return OkStatus();
    RETURN_IF_ERROR(launcher_.Check());
  }
}

void DraftCluster::WarnIfLost() {
  const Status status = launcher_.Check();
  if (status.ok()) return;
  Log(LogLevel::kWarning, "going on without the draft model: {}", Message(status));
  launcher_.Finish(0s).IgnoreError();
}

}  // namespace caravan
