// What the scheduler remembers of a step until its result comes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/writes.h"
#include "coordinator/schedule/step_times.h"
#include "coordinator/schedule/suspicion.h"
#include "proto/step.h"

namespace caravan {

struct Flight {
  // A segment. In a loop, `tokens` and `draws` are those that have not been reported.
  struct Part {
    RequestId request = 0;
    uint64_t attempt = 0;
    Stretch tokens;
    size_t targets = 0;
    size_t draws = 0;
    int slot = 0;
    int first_page = 0;  // counted from the start of the sequence
    std::vector<PageId> pages;
  };

  struct DiskPart {
    RequestId request = 0;
    uint64_t attempt = 0;
    size_t begin = 0;  // among the step's orders
    size_t end = 0;
  };

  struct Loop {
    bool has_drawn = false;
    bool stopped = false;
  };

  void Add(const Segment& segment, uint64_t attempt);

  // Whether the step asked for this.
  bool IsAnsweredBy(const StepResult& result, int vocabulary) const;
  bool IsAnsweredBy(const LoopTokens& tokens, int vocabulary) const;

  // Its loop has reported this many more draws.
  void Advance(size_t draws);

  void AddTo(Writes& writes) const;

  uint64_t id = 0;
  std::vector<Part> parts;
  std::vector<DiskPart> disk_parts;
  std::vector<CacheOrder> orders;
  StepLoad load;         // nothing, unless its time tells how long its segments take
  bool shallow = false;  // the last stage does not see its segments
  bool trial = false;    // see Suspicion
  std::optional<Loop> loop;
};

}  // namespace caravan
