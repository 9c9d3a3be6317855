// What the scheduler remembers of a step between sending it and getting its result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/batch/step_time_model.h"
#include "coordinator/schedule/cache/write_set.h"
#include "proto/step.h"

namespace caravan::schedule {

// Positions in a sequence, from `begin` up to but not including `end`.
struct TokenRange {
  int begin = 0;
  int end = 0;

  bool Overlaps(const TokenRange& other) const { return begin < other.end && other.begin < end; }
};

struct InFlightStep {
  // During a decode loop, `tokens` and `num_samples` cover only what has not been reported yet.
  struct SegmentInfo {
    coordinator::RequestId request = 0;
    uint64_t attempt = 0;
    TokenRange tokens;
    size_t num_targets = 0;
    size_t num_samples = 0;
    int slot = 0;
    int first_page_index = 0;   // in the sequence's page table
    std::vector<PageId> pages;  // the pages that it writes, from that index on
  };

  // One sequence's disk lookups or loads, as a range of `orders`.
  struct DiskReads {
    coordinator::RequestId request = 0;
    uint64_t attempt = 0;
    size_t begin = 0;
    size_t end = 0;
  };

  struct Loop {
    bool has_reported = false;
    bool stop_sent = false;
  };

  void AddSegment(const proto::Segment& segment, uint64_t attempt);

  // These return whether a worker's report has the shape that this step asked for, with valid token ids.
  bool Matches(const proto::StepResult& result, int vocabulary) const;
  bool Matches(const proto::LoopTokens& tokens, int vocabulary) const;

  // Records that the step's loop has reported this many more tokens.
  void AdvanceLoop(size_t num_tokens);

  // Returns, for each order of `reads`, whether it missed.
  static std::vector<bool> Misses(const DiskReads& reads, const proto::StepResult& result);

  void CollectWrites(WriteSet& writes) const;

  uint64_t id = 0;
  bool isolated = false;          // see FaultIsolator
  bool skips_last_stage = false;  // a partial replay, whose result has no segments
  StepFeatures features;          // empty if the step's duration would not tell what its segments cost
  std::vector<SegmentInfo> segments;
  std::vector<proto::CacheOrder> orders;
  std::vector<DiskReads> disk_reads;
  std::optional<Loop> loop;
};

}  // namespace caravan::schedule
