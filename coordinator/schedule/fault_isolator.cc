#include "coordinator/schedule/fault_isolator.h"

#include <algorithm>
#include <climits>

namespace caravan::schedule {
namespace {

constexpr int kFaultsToSuspect = 2;
constexpr int kIsolatedFaultsToFail = 3;

// A slice is small so that its step ends before an unrelated cause is likely to hit it again and again.
constexpr int kSliceTokens = 32;

// The canary generates this many tokens before the second isolated attempt, and four times as many before the third.
// Something that kills workers at a steady rate, or at a fixed time after each recovery, therefore hits the canary.
constexpr int kCanaryTokens = 16;

// A death is reported as an invalid request, so that the client does not retry it.
Status PoisonError(const Fault& fault, int num_attempts, int position) {
  const bool kills = fault.kind == Fault::Kind::kDeath;
  return Error(kills ? StatusCode::kInvalidArgument : StatusCode::kInternal,
               "this request {} each of the {} times that it ran alone from its token {}, and is not tried again: {}",
               kills ? "brought down a worker" : "made a step fail", num_attempts, position, fault.message);
}

}  // namespace

// The new range replaces those that it overlaps, and inherits their highest count.
void FaultIsolator::History::AddFault(const TokenRange& tokens) {
  const auto overlaps = [&](const FaultyRange& range) { return range.tokens.Overlaps(tokens); };
  int num_faults = 0;
  for (const FaultyRange& range : ranges) num_faults = std::max(num_faults, overlaps(range) ? range.num_faults : 0);
  std::erase_if(ranges, overlaps);
  ranges.push_back({tokens, num_faults + 1});
}

void FaultIsolator::History::AddIsolatedFault(const TokenRange& tokens, int failed_stage) {
  AddFault(tokens);
  num_isolated_faults = tokens.Overlaps(slice) && failed_stage == stage ? num_isolated_faults + 1 : 1;
  slice = tokens;
  stage = failed_stage;
}

void FaultIsolator::RemoveRequest(coordinator::RequestId id) {
  furthest_.erase(id);
  histories_.erase(id);
}

// A range that succeeds in small slices may still fail in large chunks. So a replay of it clears nothing, and the
// history is dropped only when the request gets further than ever before and is past all its ranges.
void FaultIsolator::OnProgress(coordinator::RequestId id, int end) {
  int& furthest = furthest_.at(id);
  const bool is_furthest = end > furthest;
  if (is_furthest) furthest = end;
  const auto found = histories_.find(id);
  if (found == histories_.end()) return;
  History& history = found->second;
  if (end > history.slice.begin) history.num_isolated_faults = 0;
  const auto is_passed = [&](const FaultyRange& range) { return range.tokens.end <= end; };
  if (is_furthest && std::ranges::all_of(history.ranges, is_passed)) histories_.erase(found);
}

std::map<coordinator::RequestId, Status> FaultIsolator::OnFault(const LostWork& lost, const Fault& fault) {
  if (!lost.isolated) {
    // Faults happen in ordinary steps too, so those in the isolated steps so far may have been chance.
    for (auto& [id, history] : histories_) history.num_isolated_faults = 0;
  }
  std::map<coordinator::RequestId, Status> poison;
  for (const auto& [id, tokens] : lost.tokens) {
    if (!furthest_.contains(id)) continue;  // The request has ended since.
    History& history = histories_[id];
    if (lost.isolated) {
      history.AddIsolatedFault(tokens, fault.stage);
    } else {
      history.AddFault(tokens);
    }
    if (history.num_isolated_faults >= kIsolatedFaultsToFail) {
      poison.emplace(id, PoisonError(fault, history.num_isolated_faults, tokens.begin));
    }
  }
  return poison;
}

std::optional<coordinator::Request> FaultIsolator::CanaryAfter(const Fault& fault) const {
  int num_isolated_faults = 0;
  for (const auto& [id, history] : histories_) {
    num_isolated_faults = std::max(num_isolated_faults, history.num_isolated_faults);
  }
  if (num_isolated_faults == 0 || fault.kind != Fault::Kind::kDeath) return std::nullopt;
  return coordinator::Request{.prompt = {0},
                              .max_new_tokens = kCanaryTokens << (2 * (num_isolated_faults - 1)),
                              .use_cache = false,
                              .speculate = false};
}

int FaultIsolator::TokensBeforeSuspectRange(const Sequence& sequence) const {
  int num_tokens = INT_MAX;
  const auto found = histories_.find(sequence.id());
  if (found == histories_.end()) return num_tokens;
  const int position = sequence.num_scheduled();
  for (const auto& [tokens, num_faults] : found->second.ranges) {
    if (num_faults < kFaultsToSuspect || position >= tokens.end) continue;
    num_tokens = std::min(num_tokens, std::max(tokens.begin - position, 0));
  }
  return num_tokens;
}

int FaultIsolator::NextSliceSize(const Sequence& sequence) const {
  const auto found = histories_.find(sequence.id());
  if (found == histories_.end()) return 0;
  const int position = sequence.num_scheduled();
  for (const auto& [tokens, num_faults] : found->second.ranges) {
    if (num_faults >= kFaultsToSuspect && tokens.Overlaps({position, position + 1})) {
      return std::min(tokens.end - position, kSliceTokens);
    }
  }
  return 0;
}

}  // namespace caravan::schedule
