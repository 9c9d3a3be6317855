// A fake model that computes hashes. Its results depend on everything that a real model's do: the contents of the pages
// and the slot on every stage, the seed, the penalty counts and the mask. A request therefore gets the output that it
// would have had alone only if the scheduler has made no mistake.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/limits.h"

namespace caravan::test {

inline constexpr int kFakeVocabulary = 97;

// The model usually samples the successor of its last token. SamplingParams::temperature is the probability that it
// samples another, and `min_p` the probability that its logits are not finite.
inline TokenId Successor(TokenId token) { return (token + 1) % 31; }

// Returns a constraint that forbids a quarter of the tokens in most of its states.
std::shared_ptr<const coordinator::Constraint> FakeConstraint();

// The reference: computes the output of `request` one token at a time, without pages or a scheduler.
coordinator::Update Expected(const coordinator::Request& request, const schedule::SchedulerLimits& limits);

// These stand in place of a token's Phase.
inline constexpr int kAnyPhase = -1;     // it was loaded from disk with any stamp
inline constexpr int kMixedPhases = -2;  // the stages disagree

// A step on its way through the stages.
struct FakeWork {
  FakeWork(proto::Step scheduled, const std::vector<schedule::MaskOrder>& orders);

  // With `report_logits`, the "logits" of a sample are the phases of the tokens before it.
  proto::StepResult Result() const;

  // These prepare the work for the next stage, and for the next iteration of its decode loop.
  void PassOn();
  void ContinueLoop(TokenId sampled);

  proto::Step step;
  std::vector<std::shared_ptr<const coordinator::Constraint>> masks;
  std::vector<std::vector<uint64_t>> values;  // by segment and token
  std::vector<std::vector<float>> phases;     // by segment and position
  std::vector<int> missed;
  Status status;
};

class FakeStage {
 public:
  struct Cell {
    uint64_t value = 0;
    int phase = 0;
  };
  struct Entry {
    uint64_t stamp = 0;
    std::vector<Cell> cells;
    bool damaged = false;
  };

  explicit FakeStage(const schedule::SchedulerLimits& limits);

  void Run(FakeWork& work);

  // Writes garbage to every page and slot that the step would write.
  void CorruptWrites(const proto::Step& step);

  // Clears the pages and slots, and keeps the disk.
  void Restart();
  void Restart(const schedule::SchedulerLimits& limits);

  std::map<proto::CacheKey, Entry> disk;

 private:
  bool Execute(const proto::CacheOrder& order);

  bool recurrent_;
  std::vector<std::vector<Cell>> pages_;
  std::vector<std::vector<Cell>> slots_;
  proto::Epoch failed_epoch_ = 0;
};

}  // namespace caravan::test
