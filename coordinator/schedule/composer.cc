#include "coordinator/schedule/composer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/schedule/pacing.h"

namespace caravan {
namespace {

// An idle stage is not quite free: it may share its memory bandwidth, and is not idle for whatever comes next.
constexpr double kLeastEarlyChance = 0.4;

// What the draft promises beyond the guesses that are already in steps, if it agrees with them.
double Promise(const TokenDraft& draft, std::span<const TokenId> guesses) {
  if (std::ranges::mismatch(guesses, draft.tokens).in1 != guesses.end()) return 0;
  return std::reduce(draft.survival.begin() + std::ssize(guesses), draft.survival.end());
}

}  // namespace

Composer::Composer(const SchedulerLimits& limits, const StepTimes& times, Placer& placer, Jobs& running, int flights)
    : limits_(limits), times_(times), placer_(placer), running_(running), flights_(flights), room_(limits.step_tokens) {
  for (auto& [id, job] : running) {
    if (job.Headroom() == 0) continue;
    if (job.streaming()) {
      streams_.push_back(&job);
    } else if (!job.loading() && job.sequence.ready() > 0) {
      readers_.push_back(&job);
    }
  }
}

// A spare chunk evens out the stages' jitter, but a stream would only have to queue behind it.
bool Composer::has_room() const { return flights_ < limits_.stages + (streams_.empty() && limits_.stages > 1 ? 1 : 0); }

Composer::Composition Composer::Compose() && {
  std::ranges::stable_sort(streams_, {}, &Job::last_step);
  if (!streams_.empty()) AddStreams();
  if (!readers_.empty()) AddChunks();
  if (composition_.step.segments.empty()) AddEarlyWindow();
  return std::move(composition_);
}

Composer::Composition Composer::ComposeTrial(Job& job) && {
  Add(job, job.sequence.Reach(std::min({room_, job.UntilStop(), job.suspicion.Slice(job.sequence.scheduled())})));
  return std::move(composition_);
}

Composer::Composition Composer::ComposeLoop(Job& job) && {
  Segment& segment = Add(job, 1, {}, placer_.PrepareLoop(job));
  if (segment.loop > 0) segment.end_tokens = job.sequence.stop_tokens();
  return std::move(composition_);
}

// Gives the step an even share of the streams, so that every stage has one to work on.
void Composer::AddStreams() {
  std::vector<Job*> ready = streams_;
  std::erase_if(ready, [](const Job* job) { return job->sequence.ready() == 0; });
  ready.resize(std::min(CeilDiv(streams_.size(), limits_.stages), CeilDiv(ready.size(), limits_.stages - flights_)));
  const int company = static_cast<int>(ready.size());
  const int extra = (room_ - company) / (readers_.empty() ? 1 : 2) / std::max(company, 1);
  for (Job* job : ready) {
    // After a wrong guess, a recurrent state first catches up. With drafts beside, it might never get further.
    if (job->sequence.ready() > 1) {
      Add(*job, job->sequence.Reach(std::min(1 + extra, job->Headroom())));
    } else {
      Add(*job, 1, ChooseDrafts(*job, company, extra));
    }
  }
}

void Composer::AddEarlyWindow() {
  for (Job* job : streams_) {
    const std::vector<TokenId> drafts = ChooseDrafts(*job, 1, room_);
    if (drafts.empty()) continue;
    Add(*job, 0, drafts);
    return;
  }
}

std::vector<TokenId> Composer::ChooseDrafts(Job& job, int company, int most) {
  if (!job.speculates) return {};
  const Sequence& sequence = job.sequence;
  const int ahead = static_cast<int>(sequence.guesses().size());
  job.text_drafter.Follow(sequence.tokens());
  const TokenDraft from_text = job.text_drafter.Guess(sequence.tokens(), ahead + 2 * kMostWindow);
  const TokenDraft from_model = job.model_drafter.Guess(sequence.tokens());
  const bool model_leads = Promise(from_model, sequence.guesses()) > Promise(from_text, sequence.guesses());
  const TokenDraft& draft = model_leads ? from_model : from_text;
  if (Promise(draft, sequence.guesses()) == 0) return {};

  // An early window opens with a guess, where another opens with the last known token.
  const int opening = sequence.ready() == 0 ? 1 : 0;
  std::vector<double> survival(draft.survival.begin() + ahead + opening, draft.survival.end());
  if (opening == 1) {
    if (draft.survival[ahead] < kLeastEarlyChance) return {};
    for (double& chance : survival) chance /= draft.survival[ahead];
  }
  const int lanes = readers_.empty() ? std::max(limits_.stages / static_cast<int>(streams_.size()), 1) : 1;
  const int window = BestWindow(times_, {survival, sequence.scheduled(), company, lanes, limits_.recurrent});
  const int count = placer_.RoomForGuesses(job, std::min(window - 1 + opening, most), running_);
  const std::span<const TokenId> drafts = std::span(draft.tokens).subspan(ahead, count);
  if (count > 0) job.model_drafted = model_leads;
  return {drafts.begin(), drafts.begin() + sequence.Admissible(drafts)};
}

// The shortest goes first, so that a question is not stuck behind a book, but half of a chunk is kept for the oldest.
void Composer::AddChunks() {
  int64_t tokens = 0;
  int deepest = 0;
  for (const Job* job : readers_) {
    tokens += job->sequence.length() - job->start;
    deepest = std::max(deepest, job->sequence.scheduled());
  }
  room_ = std::min(room_, FastestChunk(times_, limits_, tokens, deepest));
  if (!streams_.empty()) room_ = TolerableChunk(times_, limits_, StepLoad::Of(composition_.step), deepest, room_);

  const auto reach = [](const Job& job, int most) { return job.sequence.Reach(std::min(most, job.Headroom())); };
  const Job* oldest = readers_.front();
  int kept = reach(*oldest, CeilDiv(room_, 2));
  std::ranges::stable_sort(readers_, {}, [](const Job* job) { return job->sequence.ready(); });
  for (Job* job : readers_) {
    if (job == oldest) kept = 0;
    if (const int count = reach(*job, room_ - kept); count > 0) Add(*job, count);
  }
}

Segment& Composer::Add(Job& job, int count, std::span<const TokenId> drafts, int loop) {
  const int guesses = static_cast<int>(drafts.size());
  if (guesses > 0) placer_.PrepareGuesses(job, guesses);
  Step& step = composition_.step;
  Segment& segment = step.segments.emplace_back(job.sequence.Cut(count, drafts, composition_.masks));
  if (step.segments.size() == 1 || step.depth > 0) step.depth = placer_.DepthOf(job, segment);
  segment.slot = job.lease.slot;
  segment.loop = loop;
  const std::vector<PageId>& pages = job.lease.pages;
  segment.pages.assign(pages.begin(), pages.begin() + CeilDiv(job.sequence.scheduled() + loop, kPageTokens));
  composition_.drafted += guesses;
  room_ -= count + guesses;
  return segment;
}

}  // namespace caravan
