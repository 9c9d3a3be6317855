#include "worker/step/decode_loop.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/inference/seen_tokens.h"

namespace caravan::worker {

StatusOr<proto::SegmentResult> LoopRunner::Run(const proto::Segment& segment, std::function<kernels::Rows()> forward,
                                               const Listener& listener) {
  proto::SegmentResult result;
  std::optional<int64_t> syncs;  // the device's count at the latest sampled token
  const auto take = [&](std::span<const StatusOr<ScoredToken>> draws) {
    if (listener) result.sampled.clear();
    for (const StatusOr<ScoredToken>& draw : draws) {
      result.status.Update(draw.status());
      if (draw.ok()) result.sampled.push_back(*draw);
      const int64_t now = device_.use().syncs;
      counts_.loop_syncs += now - std::exchange(syncs, now).value_or(now);
      counts_.loop_tokens += draw.ok() ? 1 : 0;
    }
    return !listener || listener(result.sampled);
  };
  const kernels::DecodeLoop loop{.token = segment.tokens.front(),
                                 .sequence = {segment.slot, segment.position, 1, segment.pages},
                                 .draw = {&segment.sampling, segment.seen, segment.position + 1},
                                 .max_draws = segment.loop + 1,
                                 .end_tokens = segment.end_tokens,
                                 .forward = std::move(forward),
                                 .drawn = take};
  ++counts_.loops;
  ASSIGN_OR_RETURN(const bool done, device_.Loop(loop));
  if (!done) RETURN_IF_ERROR(RunOnHost(loop));
  if (listener) result.sampled.clear();
  return result;
}

Status LoopRunner::RunOnHost(const kernels::DecodeLoop& loop) {
  TokenId token = loop.token;
  kernels::SequenceRows sequence = loop.sequence;
  kernels::Draw draw = loop.draw;
  std::vector<SeenToken> seen(draw.seen.begin(), draw.seen.end());
  for (int count = 0; count < loop.max_draws; ++count, ++sequence.position, ++draw.position) {
    device_.Begin({{&token, 1}, {&sequence, 1}});
    draw.seen = seen;
    ASSIGN_OR_RETURN(const auto drawn, device_.Sample(loop.forward(), {&draw, 1}));
    if (!loop.drawn(drawn) || !drawn.front().ok()) break;
    token = drawn.front()->token;
    if (std::ranges::count(loop.end_tokens, token) > 0) break;
    if (draw.params->HasPenalties()) CountOutput(seen, token);
  }
  return OkStatus();
}

DeviceUse LoopRunner::use() const {
  DeviceUse use = device_.use();
  use.loops = counts_.loops;
  use.loop_tokens = counts_.loop_tokens;
  use.loop_syncs = counts_.loop_syncs;
  return use;
}

}  // namespace caravan::worker
