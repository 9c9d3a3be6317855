#include "coordinator/plan/cost/prediction.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/ratio.h"
#include "coordinator/plan/cost/stage_times.h"

namespace caravan::plan {
namespace {

constexpr int kPromptTokens = 512;
constexpr int kStreams = 16;
constexpr int kMeanDepth = 64;

// The cost of passing a step from one process to the next on one machine, including waking its threads.
constexpr LinkSpeed kHop{.latency_seconds = 150e-6, .bytes_per_second = 1e9};

// The times of one step's pass through the pipeline.
struct Pass {
  double seconds = 0;
  double slowest_stage = 0;
};

class Pipeline {
 public:
  Pipeline(ModelCosts& costs, const Layout& layout, const Plan& plan, const LinkSpeed& network)
      : costs_(costs), layout_(layout), network_(network), specs_(layout.size()) {
    for (const PlannedWorker& worker : plan.workers) specs_[worker.stage].push_back(worker.spec);
  }

  int stages() const { return static_cast<int>(layout_.size()); }

  double Prefill(int tokens, int max_chunk_tokens) const {
    // More chunks keep more stages busy, but read the weights more often. The scheduler also searches for the best
    // number.
    double best = 0;
    for (int chunks = CeilDiv(tokens, max_chunk_tokens); chunks <= tokens; chunks += CeilDiv(chunks, 2)) {
      const Pass pass = Run({CeilDiv(tokens, chunks), 1, tokens / 2, chunks > 1 && stages() > 1});
      const double rate = tokens / (pass.seconds + (chunks - 1) * pass.slowest_stage);
      if (rate <= best) break;
      best = rate;
    }
    return best;
  }

  // The streams are spread over as many steps in flight as there are stages.
  double Decode(int streams) const {
    const int steps = std::min(streams, stages());
    const int each = CeilDiv(streams, steps);
    const Pass pass = Run({each, each, kMeanDepth, steps > 1});
    return streams / std::max(pass.seconds, Ratio(streams, each) * pass.slowest_stage);
  }

 private:
  Pass Run(const StepShape& step) const {
    Pass pass{.seconds = 2 * kHop.latency_seconds};  // from the coordinator, and back
    for (int stage = 0; stage < stages(); ++stage) {
      const double seconds = StageTimes(costs_, layout_[stage], network_, step)
                                 .Seconds(specs_[stage].front().layers, ExpertOffloadOf(costs_, specs_[stage]));
      const double transfer = stage + 1 < stages() ? TransferSeconds(stage, step.tokens) : 0;
      pass.seconds += seconds + transfer;
      pass.slowest_stage = std::max({pass.slowest_stage, seconds, transfer});
    }
    return pass;
  }

  // The leader sends to each member of the next stage.
  double TransferSeconds(int stage, int tokens) const {
    const model::Model& model = costs_.stored();
    const SiteGroup& next = layout_[stage + 1];
    const double bytes = static_cast<double>(sizeof(float)) * tokens * model.hidden *
                         model.VectorsBefore(specs_[stage].front().layers.end) * next.size();
    if (layout_[stage].members.front().node == next.members.back().node)
      return kHop.latency_seconds + bytes / kHop.bytes_per_second;
    return kHop.latency_seconds + network_.latency_seconds +
           bytes / std::min(kHop.bytes_per_second, network_.bytes_per_second);
  }

  ModelCosts& costs_;
  const Layout& layout_;
  LinkSpeed network_;
  std::vector<std::vector<StageSpec>> specs_;  // by stage and member
};

}  // namespace

Prediction Predict(ModelCosts& costs, const Layout& layout, const Plan& plan, const LinkSpeed& network) {
  const Pipeline pipeline(costs, layout, plan, network);
  const int prompt_tokens = std::min(kPromptTokens, plan.context);
  const int streams = std::min(kStreams, plan.max_sequences);
  return {.prefill = pipeline.Prefill(prompt_tokens, plan.chunk_tokens),
          .decode = pipeline.Decode(1),
          .streams_decode = pipeline.Decode(streams),
          .prompt_tokens = prompt_tokens,
          .streams = streams};
}

}  // namespace caravan::plan
