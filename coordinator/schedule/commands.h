// What a scheduler asks of its driver.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/engine.h"
#include "proto/step.h"

namespace caravan {

struct Notice {
  RequestId request = 0;
  Update update;

  bool last() const { return update.finish.has_value() || !update.status.ok(); }
};

// The last stage is to get the StepMasks that holds Allowed() of each point.
struct MaskOrder {
  Epoch epoch = 0;
  uint64_t step = 0;
  std::vector<std::shared_ptr<const Constraint>> points;
};

// Whatever the draft model does for `request` is to end, and `ask` is to take its place.
struct DraftOrder {
  RequestId request = 0;
  uint64_t ticket = 0;
  std::optional<Request> ask;
};

// The next tokens of the draft model's answer to an order.
struct Proposal {
  RequestId request = 0;
  uint64_t ticket = 0;
  std::vector<TokenId> tokens;
};

// Each list is in order.
struct Commands {
  std::vector<Step> steps;         // to send to the first stage
  std::vector<Notice> notices;     // to deliver
  std::vector<MaskOrder> masks;    // to work out while the steps run
  std::vector<DraftOrder> drafts;  // for a DraftRelay
  std::vector<LoopStop> stops;     // to send to the only worker, after the steps
};

}  // namespace caravan
