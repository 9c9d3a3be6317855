// What the scheduler asks its driver to do. The driver owns the threads and connections.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/engine.h"
#include "proto/step.h"

namespace caravan::schedule {

// An update to deliver to a request's listener.
struct Notice {
  coordinator::RequestId request = 0;
  coordinator::Update update;

  bool last() const { return update.finish.has_value() || !update.status.ok(); }
};

// Asks the driver to compute Allowed() for each constraint state, and to send those masks to the last stage.
struct MaskOrder {
  proto::Epoch epoch = 0;
  uint64_t step = 0;
  std::vector<std::shared_ptr<const coordinator::Constraint>> points;
};

// Asks the driver to cancel whatever the draft model is generating for `request`, and then to submit `replacement` to
// it, if there is one.
struct DraftOrder {
  coordinator::RequestId request = 0;
  uint64_t order_id = 0;  // tells the request's orders apart
  std::optional<coordinator::Request> replacement;
};

// The next tokens that the draft model has generated for a DraftOrder.
struct Proposal {
  coordinator::RequestId request = 0;
  uint64_t order_id = 0;
  std::vector<TokenId> tokens;
};

// The driver must keep the order within each list.
struct Commands {
  std::vector<proto::Step> steps;      // to send to the first stage
  std::vector<Notice> notices;         // to deliver to listeners
  std::vector<MaskOrder> masks;        // to compute while the steps run
  std::vector<DraftOrder> drafts;      // to pass to a DraftRelay
  std::vector<proto::LoopStop> stops;  // to send to the only worker, after the steps
};

}  // namespace caravan::schedule
