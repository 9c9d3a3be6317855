#include "coordinator/schedule/draft/speculator.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "coordinator/schedule/draft/ngram_drafter.h"

namespace caravan::schedule {
namespace {

// The draft model works for at most this many sequences at once.
constexpr int kMaxDraftModelSequences = 4;

// A window that opens with a draft is scheduled only if that draft is at least this likely to be right. An idle stage
// is not quite free: it may share memory bandwidth with a busy one, and it delays whatever step comes next.
constexpr double kMinPipelinedSurvival = 0.4;

// Returns how many tokens of `draft` after those in flight are expected to be accepted, or 0 if it contradicts them.
double ExpectedAccepted(const TokenDraft& draft, std::span<const TokenId> in_flight) {
  if (std::ranges::mismatch(in_flight, draft.tokens).in1 != in_flight.end()) return 0;
  return std::reduce(draft.survival.begin() + std::ssize(in_flight), draft.survival.end());
}

void Append(std::optional<DraftOrder> order, std::vector<DraftOrder>& orders) {
  if (order) orders.push_back(*std::move(order));
}

}  // namespace

void Speculator::AddRequest(coordinator::RequestId id) {
  Entry& entry = entries_[id];
  auto model_drafter = std::make_unique<ModelDrafter>(id);
  entry.model_drafter = model_drafter.get();
  entry.drafters.push_back(std::make_unique<NgramDrafter>());
  entry.drafters.push_back(std::move(model_drafter));
}

std::vector<TokenId> Speculator::ChooseDrafts(const Sequence& sequence, const StepTimeModel& step_times,
                                              const DecodeConditions& conditions, int max_drafts) {
  Entry& entry = entries_.at(sequence.id());
  const int num_in_flight = static_cast<int>(sequence.drafts().size());
  const Drafter* best_drafter = nullptr;
  TokenDraft best;
  double best_expected = 0;
  for (const std::unique_ptr<Drafter>& drafter : entry.drafters) {
    TokenDraft draft = drafter->Propose(sequence.tokens(), num_in_flight + 2 * kMaxWindowSize);
    if (const double expected = ExpectedAccepted(draft, sequence.drafts()); expected > best_expected) {
      best_drafter = drafter.get();
      best = std::move(draft);
      best_expected = expected;
    }
  }
  if (best_drafter == nullptr || max_drafts == 0) return {};

  // A window opens with the last known token, or with a draft if that token is in flight already.
  std::span<double> survival = std::span(best.survival).subspan(num_in_flight);
  const bool opens_with_draft = sequence.num_pending() == 0;
  if (opens_with_draft) {
    const double first = survival.front();
    if (first < kMinPipelinedSurvival) return {};
    survival = survival.subspan(1);
    for (double& probability : survival) probability /= first;
  }
  const int window = BestWindowSize(step_times, conditions, sequence.num_scheduled(), survival);
  const int num_drafts = std::min(opens_with_draft ? window : window - 1, max_drafts);
  if (num_drafts > 0) entry.last_used = best_drafter;
  const std::span<const TokenId> drafts = std::span(best.tokens).subspan(num_in_flight, num_drafts);
  return {drafts.begin(), drafts.begin() + sequence.CountValidDrafts(drafts)};
}

void Speculator::OnTokens(coordinator::RequestId id, int num_new, int num_accepted) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  for (const std::unique_ptr<Drafter>& drafter : found->second.drafters) {
    drafter->OnTokens(num_new, drafter.get() == found->second.last_used ? num_accepted : 0);
  }
}

void Speculator::UpdateDraftModel(const Sequences& running, const Sequence* looping, std::vector<DraftOrder>& orders) {
  int rank = 0;
  for (const auto& [id, sequence] : running) {
    const auto found = entries_.find(id);
    if (found == entries_.end()) continue;
    ModelDrafter& drafter = *found->second.model_drafter;
    const bool is_served = rank++ < kMaxDraftModelSequences && &sequence != looping;
    Append(is_served ? drafter.NextOrder(sequence) : drafter.Stop(), orders);
  }
}

void Speculator::StopDraftModel(coordinator::RequestId id, std::vector<DraftOrder>& orders) {
  if (const auto found = entries_.find(id); found != entries_.end())
    Append(found->second.model_drafter->Stop(), orders);
}

void Speculator::OnDraftModelTokens(const Proposal& proposal) {
  const auto found = entries_.find(proposal.request);
  if (found != entries_.end()) found->second.model_drafter->Receive(proposal);
}

}  // namespace caravan::schedule
