// A model of hashes. Its results depend on all that a real one's do: the contents of the pages and the slot on every
// stage, the seed, `seen` and the mask. So a request gets the output that it would have had alone only if the scheduler
// has made no mistake.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/limits.h"

namespace caravan::test {

inline constexpr int kFakeVocabulary = 97;

// The model mostly says the successor of its last token. SamplingParams::temperature is how often it does not, and
// `min_p` how often its logits are not finite.
inline TokenId Successor(TokenId token) { return (token + 1) % 31; }

// Forbids a quarter of the tokens at most points.
std::shared_ptr<const Constraint> FakeConstraint();

// What `request` gives, one token at a time and with no pages.
Update Expected(const Request& request, const SchedulerLimits& limits);

// A token's Phase, or this if it was loaded from a disk in whatever phase was there.
inline constexpr int kAnyPhase = -1;
inline constexpr int kMixedPhases = -2;  // the stages disagree

// A step on its way through the stages.
struct FakeWork {
  FakeWork(Step scheduled, const std::vector<MaskOrder>& orders);

  // With `report_logits`, the "logits" of a draw are the phases of the tokens before it.
  StepResult Result() const;

  // Makes it the work of the next stage, or the next turn of its loop.
  void PassOn();
  void LoopOn(TokenId drawn);

  Step step;
  std::vector<std::shared_ptr<const Constraint>> masks;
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

  explicit FakeStage(const SchedulerLimits& limits);

  void Run(FakeWork& work);

  // Leaves nonsense wherever the step writes.
  void Botch(const Step& step);

  // Only the disk is left.
  void Restart();
  void Restart(const SchedulerLimits& limits);

  std::map<CacheKey, Entry> disk;

 private:
  bool CarryOut(const CacheOrder& order);

  bool recurrent_;
  std::vector<std::vector<Cell>> pages_;
  std::vector<std::vector<Cell>> slots_;
  Epoch failed_epoch_ = 0;
};

}  // namespace caravan::test
