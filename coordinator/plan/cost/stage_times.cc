#include "coordinator/plan/cost/stage_times.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <utility>

#include "base/arithmetic.h"
#include "base/ratio.h"
#include "model/memory/scratch.h"
#include "model/share.h"

namespace caravan::plan {
namespace {

constexpr LinkSpeed kSharedMemory{.latency_seconds = 1e-6, .bytes_per_second = 4e9};

// The time to stop a GPU for an exchange, copy its partial result to RAM, and copy the sum back.
constexpr double kGpuExchangeSeconds = 25e-6;

// The rate at which experts in RAM are streamed to a GPU, as they are for prefill.
constexpr double kStreamingBytesPerSecond = 30e9;

int64_t BytesOf(std::span<const Products> list) {
  int64_t bytes = 0;
  for (const Products& products : list) bytes += products.bytes;
  return bytes;
}

// One member's work in one layer of a step, on its routed experts or on its pieces of the shared expert.
struct Calls {
  double matrices = 0;  // the experts or pieces that get at least one token
  double pairs = 0;     // the pairs of a token and an expert or piece

  double SecondsAt(const TimeCurve& each) const { return matrices == 0 ? 0 : matrices * each.At(pairs / matrices); }
};

struct Demand {
  Calls experts, pieces;
};

// The results of several simulated steps, indexed by step and then by member.
using Trials = std::vector<std::vector<Demand>>;

struct Member {
  const Site& site;
  const ModelWork& work;
  NodeSpeed speed;  // of its GPU if it has one
  bool contended = false;
};

// Simulates routing in a group, because the expected load of the busiest member has no closed form.
class RoutingSimulator {
 public:
  RoutingSimulator(std::span<const Member> members, GroupShare share)
      : work_(members.front().work), share_(std::move(share)) {
    for (int i = 0; i < std::ssize(members); ++i) owners_.insert(owners_.end(), members[i].work.local_experts, i);
  }

  std::vector<Demand> Step(int tokens, Phase phase) {
    std::vector<Demand> demands(share_.size());
    std::vector<int> last_tokens(work_.experts, -1);
    std::vector<uint64_t> read_pieces(share_.size());  // as bits
    std::vector<int> loads(share_.size());
    for (int token = 0; token < tokens; ++token) {
      std::ranges::fill(loads, 0);
      for (int drawn = 0; drawn < work_.used_experts;) {
        const size_t expert = random_() % work_.experts;
        const int last_token = std::exchange(last_tokens[expert], token);
        if (last_token == token) continue;
        Calls& calls = demands[owners_[expert]].experts;
        calls.matrices += last_token < 0 ? 1 : 0;
        calls.pairs += 1;
        ++loads[owners_[expert]];
        ++drawn;
      }
      if (phase == Phase::kDecode) AssignPieces(loads, 1, read_pieces, demands);
    }
    if (phase == Phase::kPrefill) AssignPieces(std::vector<int>(share_.size()), tokens, read_pieces, demands);
    return demands;
  }

 private:
  // Assigns the shared expert's pieces for `tokens` tokens, of whose routed experts member i has loads[i].
  void AssignPieces(std::span<const int> loads, int tokens, std::span<uint64_t> read, std::span<Demand> demands) {
    for (share_.member = 0; work_.shared_pieces != nullptr && share_.member < share_.size(); ++share_.member) {
      const model::Slice own = work_.shared_pieces->AssignedTo(share_, loads);
      read[share_.member] |= ((uint64_t{1} << own.count) - 1) << own.first;
      demands[share_.member].pieces.matrices = std::popcount(read[share_.member]);
      demands[share_.member].pieces.pairs += tokens * own.count;
    }
  }

  const ModelWork& work_;
  GroupShare share_;
  std::vector<int> owners_;  // the member that has each expert
  std::minstd_rand random_{1};
};

// Estimates the time of each part of a layer, for one shape of step on one group.
class LayerTimer {
 public:
  LayerTimer(ModelCosts& costs, const SiteGroup& group, const LinkSpeed& network, const StepShape& step)
      : step_(step), share_(group.Share(0)), link_(group.SpansNodes() ? network : kSharedMemory) {
    for (int i = 0; const Site& site : group.members) {
      members_.push_back({site, costs.Of(group.Share(i++)).work,
                          site.gpu ? AssumedGpuSpeed(site.gpu->bytes_per_second) : site.speed,
                          step.contended || std::ranges::count(group.members, site.machine, &Site::machine) > 1});
    }
    if (group.HasGpu()) link_.latency_seconds += kGpuExchangeSeconds;
  }

  Trials SimulateRouting(int tokens) const {
    const ModelWork& work = members_.front().work;
    if (work.experts == 0) return {std::vector<Demand>(members_.size())};
    if (members_.size() == 1) {
      const double idle = std::pow(1 - Ratio(work.used_experts, work.experts), tokens);
      return {{Demand{.experts = {work.experts * (1 - idle), static_cast<double>(tokens) * work.used_experts}}}};
    }
    RoutingSimulator simulator(members_, share_);
    Trials trials(std::max(2, 128 / tokens));
    std::ranges::generate(trials, [&] { return simulator.Step(tokens, PhaseOf(tokens)); });
    return trials;
  }

  double Mixer(int layer) const {
    return Slowest([&](const Member& member) {
      const LayerWork& work = member.work.layers[layer];
      const NodeSpeed& speed = member.speed;
      const double positions = step_.depth + 1;
      const auto mixer_seconds = [&](double multiply_adds, const MixerRate& rate, double bytes) {
        return std::max(
            step_.tokens * multiply_adds / (PhaseOf(step_.tokens) == Phase::kDecode ? rate.decode : rate.prefill),
            step_.sequences * bytes / speed.read_bytes);
      };
      return speed.sublayer_seconds + speed.TimeOf(work.mixer, member.contended).At(step_.tokens) +
             mixer_seconds(positions * static_cast<double>(work.attention_multiply_adds), speed.attention,
                           positions * work.cache.heads * work.cache.HeadBytes()) +
             mixer_seconds(static_cast<double>(work.recurrent_multiply_adds), speed.delta,
                           2 * static_cast<double>(work.delta.SlotBytes()));
    });
  }

  double FeedForward(int layer, int tokens, const Trials& trials, bool hybrid) const {
    struct Times {
      double dense;
      TimeCurve piece, expert, expert_on_cpu;
      double streaming;
    };
    std::vector<Times> all;
    for (const Member& member : members_) {
      const LayerWork& work = member.work.layers[layer];
      all.push_back(
          {member.speed.sublayer_seconds + member.speed.TimeOf(work.feed_forward, member.contended).At(tokens),
           member.speed.TimeOf(work.piece, member.contended), member.speed.TimeOf(work.expert, member.contended),
           member.site.speed.TimeOf(work.expert, member.contended),
           Ratio(BytesOf(work.expert), kStreamingBytesPerSecond)});
    }
    return MeanOfSlowest(trials, [&](size_t i, const Demand& demand) {
      const Times& times = all[i];
      const double seconds =
          times.dense + demand.pieces.SecondsAt(times.piece) + demand.experts.SecondsAt(times.expert);
      if (!hybrid || !members_[i].site.gpu) return seconds;
      if (PhaseOf(tokens) == Phase::kPrefill) return seconds + demand.experts.matrices * times.streaming;
      return times.dense + demand.experts.SecondsAt(times.expert_on_cpu) + 2 * kGpuExchangeSeconds;
    });
  }

  double Disk(int layer, const Trials& trials) const {
    if (std::ranges::none_of(members_, [](const Member& member) { return member.site.expert_cache_bytes > 0; }))
      return 0;
    return MeanOfSlowest(trials, [&](size_t i, const Demand& demand) {
      const Site& site = members_[i].site;
      if (site.expert_cache_bytes == 0) return 0.0;
      return demand.experts.matrices *
             Ratio(BytesOf(members_[i].work.layers[layer].expert), site.disk_bytes_per_second);
    });
  }

  // A small all-reduce sends each member's values to every other member. A large one is a reduce-scatter and an
  // all-gather.
  double Exchanges(int layer) const {
    const auto size = static_cast<double>(members_.size());
    double seconds = 0;
    for (const int width : members_.front().work.layers[layer].exchanges) {
      const double to_all = (size - 1) * step_.tokens * width * sizeof(float) / link_.bytes_per_second;
      seconds += std::min(link_.latency_seconds + to_all, 2 * (link_.latency_seconds + to_all / size));
    }
    return seconds;
  }

  double Head() const {
    const Member& leader = members_.front();
    const double size = static_cast<double>(members_.size());
    const double logits = leader.work.vocabulary;
    const double gathering =
        link_.latency_seconds + step_.sequences * logits * sizeof(float) * (size - 1) / size / link_.bytes_per_second;
    return Slowest([&](const Member& m) { return m.speed.TimeOf(m.work.head, m.contended).At(step_.sequences); }) +
           (size > 1 ? gathering : 0) +
           CeilDiv(step_.sequences, leader.speed.threads) * logits / leader.speed.sampled_logits;
  }

 private:
  Phase PhaseOf(int tokens) const { return tokens > step_.sequences ? Phase::kPrefill : Phase::kDecode; }

  double Slowest(const auto& seconds) const {
    double slowest = 0;
    for (const Member& member : members_) slowest = std::max(slowest, seconds(member));
    return slowest;
  }

  static double MeanOfSlowest(const Trials& trials, const auto& seconds) {
    double sum = 0;
    for (const std::vector<Demand>& demands : trials) {
      double slowest = 0;
      for (size_t i = 0; i < demands.size(); ++i) slowest = std::max(slowest, seconds(i, demands[i]));
      sum += slowest;
    }
    return Ratio(sum, trials.size());
  }

  StepShape step_;
  GroupShare share_;
  LinkSpeed link_;
  std::vector<Member> members_;
};

}  // namespace

ExpertOffload ExpertOffloadOf(ModelCosts& costs, std::span<const StageSpec> specs) {
  ExpertOffload homes{.first_hybrid = specs.front().layers.end};
  for (const StageSpec& spec : specs) {
    const ShareCosts& own = costs.Of(spec.share);
    if (spec.device == DeviceKind::kCuda)
      homes.first_hybrid = std::min(homes.first_hybrid, model::HybridLayers(own.model, spec).begin);
    if (const int64_t cached = own.memory.ExpertCacheBytes(spec); cached > 0)
      homes.miss_rate = std::max(homes.miss_rate, 1 - Ratio(cached, own.memory.ExpertBytes(spec.layers)));
  }
  return homes;
}

StageTimes::StageTimes(ModelCosts& costs, const SiteGroup& group, const LinkSpeed& network, const StepShape& step)
    : before_(1) {
  const LayerTimer timer(costs, group, network, step);
  const int layer_count = costs.stored().LayerCount();
  Trials trials = timer.SimulateRouting(step.tokens);
  for (int layer = 0; layer < layer_count; ++layer) {
    // No cache depends on the last feed-forward, so it runs only for the tokens that need logits.
    const bool last = layer + 1 == layer_count;
    const int tokens = last ? step.sequences : step.tokens;
    if (last) trials = timer.SimulateRouting(tokens);
    const double common = timer.Mixer(layer) + timer.Exchanges(layer) + (last ? timer.Head() : 0);
    const double resident = timer.FeedForward(layer, tokens, trials, false);
    const double hybrid = group.HasGpu() ? timer.FeedForward(layer, tokens, trials, true) : resident;
    const Sums sums = before_.back();
    before_.push_back(
        {sums.resident + common + resident, sums.hybrid + common + hybrid, sums.disk + timer.Disk(layer, trials)});
  }
}

double StageTimes::Seconds(LayerRange layers, const ExpertOffload& homes) const {
  const Sums& begin = before_[layers.begin];
  const Sums& middle = before_[std::clamp(homes.first_hybrid, layers.begin, layers.end)];
  const Sums& end = before_[layers.end];
  return middle.resident - begin.resident + end.hybrid - middle.hybrid + homes.miss_rate * (end.disk - begin.disk);
}

}  // namespace caravan::plan
