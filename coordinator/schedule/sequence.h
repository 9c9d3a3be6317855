// The tokens of one request, and how far the stages have come with them.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "proto/step.h"

namespace caravan {

// Refuses a request that can never run, in words for the person who sent it.
Status CheckRequest(const Request& request, int vocabulary, int context);

class Sequence {
 public:
  // `request` has passed CheckRequest.
  Sequence(RequestId id, Request request, int context);

  // The tokens that are known so far and that the stages have to compute.
  int length() const { return static_cast<int>(tokens_.size()) - (generates() ? 0 : 1); }

  // The most that length() can come to. The last token of all is never computed.
  int final_length() const { return limit_ - 1; }

  // How many tokens the next segment may have. A segment is of one form, so it stops where the prompt does.
  int ready() const { return (scheduled_ < prompt_size_ && generates() ? prompt_size_ : length()) - scheduled_; }

  // Whether it has caught up, and now goes on by one token for each pass through the stages.
  bool streaming() const { return scheduled_ >= prompt_size_ && ready() <= 1; }

  // Whether the request asks for nothing that needs a step.
  bool trivial() const { return !generates() && (!score_prompt_ || prompt_size_ == 1); }

  // Takes the next `count` tokens, no more than ready(), for a step.
  Segment Cut(int count);

  // Takes in the result of the segment that was cut at `position`. Results come in the order of their segments.
  Update Absorb(int position, SegmentResult result);

  // The cache is gone, so every token is to be computed again. Results on their way still count.
  void Rewind() { scheduled_ = 0; }

  // No result that is on its way will arrive.
  void ForgetSteps() { awaiting_token_ = false; }

  // The scheduler's to set.
  int slot = -1;
  std::vector<PageId> pages;
  uint64_t last_step = 0;

 private:
  bool generates() const { return limit_ > prompt_size_; }

  RequestId id_;
  std::vector<TokenId> tokens_;
  int prompt_size_;
  int limit_;  // of prompt and output together
  SamplingParams sampling_;
  std::vector<TokenId> stop_tokens_;
  bool score_prompt_;
  std::map<TokenId, int> output_counts_;  // of every token held, if there are penalties

  int scheduled_ = 0;  // tokens that are in the cache, or in a step that will put them there
  int scored_ = 0;     // prompt scores that have been reported
  bool awaiting_token_ = false;
};

}  // namespace caravan
