#include "coordinator/schedule/scheduler.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "base/arithmetic.h"

namespace caravan {
namespace {

// Chunks are whole tiles of the matrix kernels.
constexpr int kChunkMultiple = 32;

int MissingPages(const Sequence& sequence, int tokens) {
  return CeilDiv(tokens, kPageTokens) - static_cast<int>(sequence.pages.size());
}

bool AreInVocabulary(const std::vector<ScoredToken>& tokens, int vocabulary) {
  const auto known = [&](const auto& entry) { return entry.token >= 0 && entry.token < vocabulary; };
  return std::ranges::all_of(
      tokens, [&](const ScoredToken& scored) { return known(scored) && std::ranges::all_of(scored.top, known); });
}

void CheckEachOnce(std::vector<int> held, const IdPool& pool, int size) {
  held.insert(held.end(), pool.free_ids().begin(), pool.free_ids().end());
  std::ranges::sort(held);
  CARAVAN_CHECK(std::ssize(held) == size);
  for (int id = 0; id < size; ++id) CARAVAN_CHECK(held[id] == id);
}

}  // namespace

// Chunks of c tokens carry p tokens through s stages in (p / c + s - 1) turns of (c + overhead) each. Small chunks fill
// the pipeline sooner, large ones pay the overhead less often, and the product is least at the root below.
int ChunkTokens(const SchedulerLimits& limits, int64_t prompt_tokens) {
  if (limits.stages == 1) return limits.step_tokens;
  const double best = std::sqrt(static_cast<double>(prompt_tokens) * limits.step_overhead / (limits.stages - 1));
  return std::min(RoundUp(std::max(static_cast<int>(best), 1), kChunkMultiple), limits.step_tokens);
}

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), pages_(limits.pages), slots_(limits.slots) {
  CARAVAN_CHECK(limits.pages >= CeilDiv(limits.context, kPageTokens));
  CARAVAN_CHECK(limits.stages > 0 && limits.slots > 0 && limits.step_tokens >= limits.slots);
}

StatusOr<RequestId> Scheduler::Submit(Request request) {
  RETURN_IF_ERROR(CheckRequest(request, limits_.vocabulary, limits_.context));
  if (running() + waiting() >= limits_.slots + limits_.max_waiting) {
    return Error(StatusCode::kResourceExhausted, "the queue is full with {} requests; try again later",
                 running() + waiting());
  }
  const RequestId id = ++last_request_;
  Sequence sequence(id, std::move(request), limits_.context);
  if (sequence.trivial()) {
    notices_.push_back({id, {.finish = FinishReason::kLength}});
  } else {
    waiting_.emplace(id, std::move(sequence));
  }
  return id;
}

void Scheduler::Cancel(RequestId id) {
  waiting_.erase(id);
  if (auto entry = running_.extract(id)) Release(entry.mapped());
}

Status Scheduler::Absorb(StepResult result, std::span<const std::chrono::nanoseconds> /*busy*/) {
  if (result.epoch != epoch_) return OkStatus();
  RETURN_IF_ERROR(CheckResult(result));
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  for (size_t i = 0; i < flight.parts.size(); ++i) {
    const Flight::Part& part = flight.parts[i];
    Sequence* sequence = Find(part.request);
    if (sequence == nullptr) continue;
    Notice notice{part.request, sequence->Absorb(part.position, std::move(result.segments[i]))};
    if (notice.last()) Cancel(part.request);
    if (notice.last() || !notice.update.tokens.empty() || !notice.update.prompt_scores.empty()) {
      notices_.push_back(std::move(notice));
    }
  }
  return OkStatus();
}

Status Scheduler::CheckResult(const StepResult& result) const {
  if (flights_.empty() || flights_.front().id != result.id)
    return Invalid("step {} was not the next to end", result.id);
  const auto answers = [&](const Flight::Part& part, const SegmentResult& segment) {
    return !segment.status.ok() ||
           (segment.scored.size() == part.targets && segment.sampled.size() == (part.sample ? 1 : 0) &&
            AreInVocabulary(segment.scored, limits_.vocabulary) &&
            AreInVocabulary(segment.sampled, limits_.vocabulary));
  };
  if (std::ranges::equal(flights_.front().parts, result.segments, answers)) return OkStatus();
  return Invalid("the result of step {} is not what the step asked for", result.id);
}

void Scheduler::Interrupt() {
  ++epoch_;
  paused_ = true;
  flights_.clear();
  while (!running_.empty()) EvictYoungest();
  for (auto& [id, sequence] : waiting_) sequence.ForgetSteps();
}

void Scheduler::Resume() { paused_ = false; }

void Scheduler::FailAll(const Status& reason) {
  CARAVAN_CHECK(!reason.ok());
  while (!running_.empty()) EvictYoungest();
  for (const auto& [id, sequence] : waiting_) notices_.push_back({id, {.status = reason}});
  waiting_.clear();
}

Commands Scheduler::Advance() {
  Commands commands{.notices = std::exchange(notices_, {})};
  if (paused_) return commands;
  GrowRunning();
  AdmitWaiting();
  while (std::optional<Step> step = NextStep()) commands.steps.push_back(*std::move(step));
  return commands;
}

Sequence* Scheduler::Find(RequestId id) {
  for (Sequences* sequences : {&running_, &waiting_}) {
    if (const auto found = sequences->find(id); found != sequences->end()) return &found->second;
  }
  return nullptr;
}

void Scheduler::Release(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pages_.Return(sequence.pages.back());
  slots_.Return(std::exchange(sequence.slot, -1));
  sequence.Rewind();
}

void Scheduler::EvictYoungest() {
  auto entry = running_.extract(std::prev(running_.end()));
  Release(entry.mapped());
  waiting_.insert(std::move(entry));
}

// The oldest sequence can have every page, so it always ends.
void Scheduler::GrowRunning() {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    Sequence& sequence = entry->second;
    while (MissingPages(sequence, sequence.length()) > 0) {
      if (pages_.available() > 0) {
        sequence.pages.push_back(pages_.Take());
        continue;
      }
      const bool is_youngest = std::next(entry) == running_.end();
      EvictYoungest();
      ++preemptions_;
      if (is_youngest) return;
    }
  }
}

// A page is kept back for each running sequence that may need one, or a prompt would be read only to be preempted.
void Scheduler::AdmitWaiting() {
  while (!waiting_.empty() && slots_.available() > 0) {
    const auto kept_back = std::ranges::count_if(
        running_, [](const auto& entry) { return MissingPages(entry.second, entry.second.final_length()) > 0; });
    Sequence& sequence = waiting_.begin()->second;
    const int needed = MissingPages(sequence, sequence.length());
    if (needed + kept_back > pages_.available()) return;
    sequence.slot = slots_.Take();
    std::generate_n(std::back_inserter(sequence.pages), needed, [&] { return pages_.Take(); });
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

std::optional<Step> Scheduler::NextStep() {
  std::vector<Sequence*> streams;
  std::vector<Sequence*> readers;  // of a prompt, or of their own past output
  for (auto& [id, sequence] : running_) {
    if (sequence.streaming()) {
      streams.push_back(&sequence);
    } else if (sequence.ready() > 0) {
      readers.push_back(&sequence);
    }
  }
  // A spare chunk evens out the stages' jitter, but a stream would only have to queue behind it.
  const int depth = limits_.stages + (streams.empty() && limits_.stages > 1 ? 1 : 0);
  if (std::ssize(flights_) >= depth) return std::nullopt;

  Step step{.epoch = epoch_, .id = last_step_ + 1};
  if (!streams.empty()) AddStreams(step, std::move(streams));
  if (!readers.empty()) AddChunks(step, std::move(readers));
  if (step.segments.empty()) return std::nullopt;

  Flight& flight = flights_.emplace_back(Flight{.id = ++last_step_});
  for (const Segment& segment : step.segments) {
    flight.parts.push_back({segment.sequence, segment.position, segment.targets.size(), segment.sample});
    running_.at(segment.sequence).last_step = step.id;
  }
  return step;
}

// Gives the step an even share of the streams, so that every stage has one to work on. Who waited longest goes first.
void Scheduler::AddStreams(Step& step, std::vector<Sequence*> streams) const {
  const size_t stages = limits_.stages;
  const size_t share = CeilDiv(streams.size(), stages);
  std::erase_if(streams, [](const Sequence* sequence) { return sequence->ready() == 0; });
  std::ranges::stable_sort(streams, {}, &Sequence::last_step);
  streams.resize(std::min(share, CeilDiv(streams.size(), stages - flights_.size())));
  for (Sequence* sequence : streams) step.segments.push_back(sequence->Cut(1));
}

// The shortest goes first, so that a question is not stuck behind a book, but half of a chunk is kept for the oldest.
void Scheduler::AddChunks(Step& step, std::vector<Sequence*> readers) const {
  int64_t prompt_tokens = 0;
  for (const Sequence* sequence : readers) prompt_tokens += sequence->length();
  int room = std::min(ChunkTokens(limits_, prompt_tokens), limits_.step_tokens - step.TokenCount());

  const Sequence* oldest = readers.front();
  int kept = std::min(oldest->ready(), CeilDiv(room, 2));
  std::ranges::stable_sort(readers, {}, &Sequence::ready);
  for (Sequence* sequence : readers) {
    if (sequence == oldest) kept = 0;
    const int count = std::min(sequence->ready(), room - kept);
    if (count > 0) step.segments.push_back(sequence->Cut(count));
    room -= count;
  }
}

void Scheduler::CheckInvariants() const {
  std::vector<int> pages;
  std::vector<int> slots;
  for (const auto& [id, sequence] : running_) {
    CARAVAN_CHECK(sequence.ready() >= 0 && sequence.length() <= sequence.final_length());
    CARAVAN_CHECK(MissingPages(sequence, sequence.length()) >= 0);
    pages.insert(pages.end(), sequence.pages.begin(), sequence.pages.end());
    slots.push_back(sequence.slot);
  }
  CheckEachOnce(std::move(pages), pages_, limits_.pages);
  CheckEachOnce(std::move(slots), slots_, limits_.slots);
  for (const auto& [id, sequence] : waiting_) {
    CARAVAN_CHECK(sequence.pages.empty() && sequence.slot == -1 && sequence.ready() > 0);
    CARAVAN_CHECK(running_.empty() || running_.rbegin()->first < id);
  }
  CARAVAN_CHECK(running() + waiting() <= limits_.slots + limits_.max_waiting);
  CARAVAN_CHECK(std::ssize(flights_) <= limits_.stages + 1);
  CARAVAN_CHECK(!paused_ || (running_.empty() && flights_.empty()));
}

}  // namespace caravan
