#include "cli/launch/draft_cluster.h"

#include <algorithm>

#include "coordinator/text/text_model.h"

namespace caravan::cli {
namespace {

using namespace std::chrono_literals;

// Special tokens may differ, as they often do between a base model and one that was tuned for chat.
Status CheckSameTokens(const text::Tokenizer& draft, const text::Tokenizer& target) {
  const bool both_have_tokenizers = draft.Encode("a").ok() && target.Encode("a").ok();
  for (TokenId id = 0; both_have_tokenizers && id < std::min(draft.size(), target.size()); ++id) {
    if (draft.IsSpecial(id) || target.IsSpecial(id) || draft.Bytes(id) == target.Bytes(id)) continue;
    return Invalid("its token {} is {:?}, and the model's is {:?}; choose one with the same vocabulary", id,
                   draft.Bytes(id), target.Bytes(id));
  }
  return OkStatus();
}

}  // namespace

Status DraftCluster::Start(const plan::DraftPlan& draft, const model::Checkpoint& checkpoint,
                           const text::Tokenizer& target, const std::filesystem::path& folder,
                           const std::function<Status()>& check) {
  ASSIGN_OR_RETURN(const text::TextModel text, text::LoadTextModel(checkpoint.tokenizer_source()));
  RETURN_IF_ERROR(CheckSameTokens(*text.tokenizer, target));
  const proto::Credentials credentials = proto::Credentials::Generate();
  ASSIGN_OR_RETURN(coordinator::ClusterListener listener,
                   coordinator::ClusterListener::Open(draft.config.cluster_listen, credentials, folder));
  launcher_.emplace(
      ProcessLauncher::Options{.plan = [plan = draft.plan](const coordinator::NodeInventory&, const plan::Plan*,
                                                           const LinkSpeed*) { return plan; },
                               .join = {{draft.config.nodes.front().name, listener.transport->address()}},
                               .credentials = credentials.ToBytes()});
  // No stream should wait for a draft, so a lost worker's requests fail at once.
  coordinator_ = coordinator::Coordinator::Start(std::move(listener), draft.config, checkpoint, draft.plan,
                                                 {.timeouts = {.recovery = 0s}, .launcher = &*launcher_});
  while (true) {
    const StatusOr<bool> ready = coordinator_->WaitUntilReady(100ms);
    RETURN_IF_ERROR(check());
    if (!ready.ok() || *ready) return ready.status();
  }
}

}  // namespace caravan::cli
