#include "kernels/cuda/queue/looper.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <thread>
#include <utility>

#include "base/log.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {
namespace {

constexpr std::chrono::microseconds kPollPeriod{100};

}  // namespace

StatusOr<bool> Looper::Run(const DecodeLoop& loop) {
  RETURN_IF_ERROR(queue_.Finish());
  AdvanceArgs args{};
  UploadState(loop, args);
  token_ = &args.state->token;
  const absl::Cleanup forget = [this] { token_ = nullptr; };

  int vocabulary = 0;
  queue_.DryRun([&] { vocabulary = loop.forward().width; });
  if (!CheckDraw(loop.draw, vocabulary).ok()) return false;  // an ordinary step will report the error
  const bool penalizes = loop.draw.params->HasPenalties();
  const Sampler::Plan plan = sampler_.Prepare({&loop.draw, 1}, vocabulary, penalizes ? loop.max_draws : 0);
  args.settings = plan.settings_on_gpu;
  args.seen = penalizes ? plan.seen : nullptr;
  RETURN_IF_ERROR(ReserveOutputs(loop.max_draws, plan.top_count, args));

  const auto iteration = [&] {
    sampler_.Launch(plan, loop.forward(), args.result, args.top);
    queue_.Launch(kAdvanceKernel, {1, 1, 1, kAdvanceThreads}, args, Access::Everything());
  };
  if (const Status refusal = queue_.Repeat(iteration, &args.state->more); !refusal.ok()) {
    if (!std::exchange(warned_, true))
      Log(LogLevel::kWarning, "`gpu_loop` has to wait for the GPU at each token: {}", Message(refusal));
    return false;
  }
  PollResults(loop, args, plan.top_count);
  RETURN_IF_ERROR(queue_.Finish());
  return true;
}

void Looper::UploadState(const DecodeLoop& loop, AdvanceArgs& args) {
  mixers_.Begin({{&loop.token, 1}, {&loop.sequence, 1}}, loop.max_draws - 1);
  args.row = const_cast<RowInfo*>(mixers_.view().rows);
  args.sequence = const_cast<SequenceInfo*>(mixers_.view().sequences);

  Packing packing;
  const auto state = packing.Add<LoopState>(1);
  const auto end_tokens = packing.Add<TokenId>(std::ssize(loop.end_tokens));
  std::byte* const base = Upload(queue_, state_, packing.bytes(), [&](std::byte* out) {
    *state.In(out) = {loop.token, 0, loop.max_draws, static_cast<int>(loop.end_tokens.size()), 1};
    std::ranges::copy(loop.end_tokens, end_tokens.In(out));
  });
  args.state = state.In(base);
  args.end_tokens = end_tokens.In(base);
}

Status Looper::ReserveOutputs(int draws, int top_count, AdvanceArgs& args) {
  Packing own;
  const auto result = own.Add<DrawResult>(1);
  const auto top = own.Add<TokenLogprob>(top_count);
  RETURN_IF_ERROR(draw_.Reserve(own.bytes()));
  args.result = result.In(draw_.data());
  args.top = top.In(draw_.data());

  const auto room = static_cast<int64_t>(std::bit_ceil<unsigned>(draws));  // padded, so graphs are reused
  Packing shared;
  const auto signals = shared.Add<LoopSignals>(1);
  const auto results = shared.Add<DrawResult>(room);
  const auto tops = shared.Add<TokenLogprob>(room * top_count);
  if (shared.bytes() > host_results_bytes_) {
    ASSIGN_OR_RETURN(host_results_, AllocatePinned(shared.bytes()));
    host_results_bytes_ = shared.bytes();
  }
  args.signals = new (signals.In(host_results_.get())) LoopSignals{};
  args.results = results.In(host_results_.get());
  args.tops = top_count > 0 ? tops.In(host_results_.get()) : nullptr;
  return OkStatus();
}

void Looper::PollResults(const DecodeLoop& loop, const AdvanceArgs& args, int top_count) {
  std::vector<StatusOr<ScoredToken>> fresh;
  for (int next = 0;; std::this_thread::sleep_for(kPollPeriod)) {
    const bool busy = queue_.Busy();  // checked first, so that the last poll sees every result
    fresh.clear();
    for (const int end = std::atomic_ref(args.signals->drawn).load(); next < end; ++next)
      fresh.push_back(Sampler::Report(args.results[next], std::span(args.tops + int64_t{next} * top_count, top_count)));
    if (!loop.drawn(fresh)) std::atomic_ref(args.signals->stop).store(1);
    if (!busy) return;
  }
}

}  // namespace caravan::kernels::cuda
