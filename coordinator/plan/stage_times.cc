#include "coordinator/plan/stage_times.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/arithmetic.h"
#include "base/ratio.h"

namespace caravan {
namespace {

constexpr LinkSpeed kSharedMemory{.latency_seconds = 1e-6, .bytes_per_second = 4e9};

// To stop a GPU for an exchange, and copy its part to RAM and the sum back.
constexpr double kGpuExchangeSeconds = 25e-6;

// At which experts in RAM visit a GPU, as they do for a prompt.
constexpr double kVisitBytesPerSecond = 30e9;

int64_t BytesOf(std::span<const Products> list) {
  int64_t bytes = 0;
  for (const Products& products : list) bytes += products.bytes;
  return bytes;
}

// What a step asks of one member's routed experts in a layer.
struct Demand {
  double experts = 0;  // that have a token
  double pairs = 0;    // of a token and an expert

  double SecondsAt(const TimeCurve& each) const { return experts == 0 ? 0 : experts * each.At(pairs / experts); }
};

// Some steps' demands, by member.
using Trials = std::vector<std::vector<Demand>>;

struct Member {
  const Site& site;
  const ModelWork& work;
  NodeSpeed speed;  // of its GPU if it has one
  bool crowded = false;
};

// The busiest member's mean demand has no closed form, so a group's steps are simulated.
Trials DrawExperts(std::span<const Member> members, int tokens) {
  const int experts = members.front().work.experts;
  const int used = members.front().work.used_experts;
  if (experts == 0) return {std::vector<Demand>(members.size())};
  if (members.size() == 1)
    return {{{experts * (1 - std::pow(1 - Ratio(used, experts), tokens)), static_cast<double>(tokens) * used}}};

  std::vector<int> holders;
  for (int i = 0; i < std::ssize(members); ++i) holders.insert(holders.end(), members[i].work.held_experts, i);
  std::minstd_rand random(1);
  Trials trials(std::max(8, 256 / tokens), std::vector<Demand>(members.size()));
  for (std::vector<Demand>& demands : trials) {
    std::vector<int> last_tokens(experts, -1);
    for (int pair = 0; pair < tokens * used;) {
      const size_t expert = random() % experts;
      const int last_token = std::exchange(last_tokens[expert], pair / used);
      if (last_token == pair / used) continue;
      demands[holders[expert]].experts += last_token < 0 ? 1 : 0;
      demands[holders[expert]].pairs += 1;
      ++pair;
    }
  }
  return trials;
}

// Times one shape of step on one group.
class Timer {
 public:
  Timer(ModelCosts& costs, const Group& group, const LinkSpeed& network, const StepShape& step)
      : step_(step), link_(group.SpansNodes() ? network : kSharedMemory) {
    for (int i = 0; const Site& site : group.members) {
      members_.push_back({site, costs.Of(group.Share(i++)).work,
                          site.gpu ? AssumedGpuSpeed(site.gpu->bytes_per_second) : site.speed,
                          step.crowded || std::ranges::count(group.members, site.machine, &Site::machine) > 1});
    }
    if (group.HasGpu()) link_.latency_seconds += kGpuExchangeSeconds;
  }

  Trials Draw(int tokens) const { return DrawExperts(members_, tokens); }

  double Mixer(int layer) const {
    return Slowest([&](const Member& member) {
      const LayerWork& work = member.work.layers[layer];
      const NodeSpeed& speed = member.speed;
      const double positions = step_.depth + 1;
      const auto remembering = [&](double multiply_adds, const MixerRate& rate, double bytes) {
        return std::max(step_.tokens * multiply_adds / (step_.tokens == step_.sequences ? rate.step : rate.bulk),
                        step_.sequences * bytes / speed.read_bytes);
      };
      return speed.sublayer_seconds + speed.TimeOf(work.mixer, member.crowded).At(step_.tokens) +
             remembering(positions * static_cast<double>(work.AttentionMultiplyAdds()), speed.attention,
                         positions * work.cache.heads * work.cache.HeadBytes()) +
             remembering(static_cast<double>(work.DeltaMultiplyAdds()), speed.delta,
                         2 * static_cast<double>(work.delta.SlotBytes()));
    });
  }

  double FeedForward(int layer, int tokens, const Trials& trials, bool hybrid) const {
    struct Times {
      double dense;
      TimeCurve expert, expert_on_cpu;
      double visit;
    };
    std::vector<Times> all;
    for (const Member& member : members_) {
      const LayerWork& work = member.work.layers[layer];
      all.push_back({member.speed.sublayer_seconds + member.speed.TimeOf(work.feed_forward, member.crowded).At(tokens),
                     member.speed.TimeOf(work.expert, member.crowded),
                     member.site.speed.TimeOf(work.expert, member.crowded),
                     Ratio(BytesOf(work.expert), kVisitBytesPerSecond)});
    }
    return MeanOfSlowest(trials, [&](size_t i, const Demand& demand) {
      const Times& times = all[i];
      const double seconds = times.dense + demand.SecondsAt(times.expert);
      if (!hybrid || !members_[i].site.gpu) return seconds;
      if (tokens > step_.sequences) return seconds + demand.experts * times.visit;
      return times.dense + demand.SecondsAt(times.expert_on_cpu) + 2 * kGpuExchangeSeconds;
    });
  }

  double Disk(int layer, const Trials& trials) const {
    if (std::ranges::none_of(members_, [](const Member& member) { return member.site.expert_cache_bytes > 0; }))
      return 0;
    return MeanOfSlowest(trials, [&](size_t i, const Demand& demand) {
      const Site& site = members_[i].site;
      if (site.expert_cache_bytes == 0) return 0.0;
      return demand.experts * Ratio(BytesOf(members_[i].work.layers[layer].expert), site.disk_bytes_per_second);
    });
  }

  // A small sum goes from each member to every other. A large one is scattered in pieces, and those are gathered.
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
    return Slowest([&](const Member& m) { return m.speed.TimeOf(m.work.head, m.crowded).At(step_.sequences); }) +
           (size > 1 ? gathering : 0) +
           CeilDiv(step_.sequences, leader.speed.threads) * logits / leader.speed.sampled_logits;
  }

 private:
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
  LinkSpeed link_;
  std::vector<Member> members_;
};

}  // namespace

ExpertHomes HomesOf(ModelCosts& costs, std::span<const StageSpec> specs) {
  ExpertHomes homes{.first_hybrid = specs.front().layers.end};
  for (const StageSpec& spec : specs) {
    const ShareCosts& own = costs.Of(spec.share);
    if (spec.device == DeviceKind::kCuda)
      homes.first_hybrid = std::min(homes.first_hybrid, own.gpu.HybridLayers(spec).begin);
    if (const int64_t cached = own.memory.ExpertCacheBytes(spec); cached > 0)
      homes.missed = std::max(homes.missed, 1 - Ratio(cached, own.memory.ExpertBytes(spec.layers)));
  }
  return homes;
}

StageTimes::StageTimes(ModelCosts& costs, const Group& group, const LinkSpeed& network, const StepShape& step)
    : before_(1) {
  const Timer timer(costs, group, network, step);
  const int layer_count = costs.stored().LayerCount();
  Trials trials = timer.Draw(step.tokens);
  for (int layer = 0; layer < layer_count; ++layer) {
    // Nothing remembers the last feed-forward, so it runs only for the tokens that need logits.
    const bool last = layer + 1 == layer_count;
    const int tokens = last ? step.sequences : step.tokens;
    if (last) trials = timer.Draw(tokens);
    const double common = timer.Mixer(layer) + timer.Exchanges(layer) + (last ? timer.Head() : 0);
    const double resident = timer.FeedForward(layer, tokens, trials, false);
    const double hybrid = group.HasGpu() ? timer.FeedForward(layer, tokens, trials, true) : resident;
    const Sums sums = before_.back();
    before_.push_back(
        {sums.resident + common + resident, sums.hybrid + common + hybrid, sums.disk + timer.Disk(layer, trials)});
  }
}

double StageTimes::Seconds(LayerRange layers, const ExpertHomes& homes) const {
  const Sums& begin = before_[layers.begin];
  const Sums& middle = before_[std::clamp(homes.first_hybrid, layers.begin, layers.end)];
  const Sums& end = before_[layers.end];
  return middle.resident - begin.resident + end.hybrid - middle.hybrid + homes.missed * (end.disk - begin.disk);
}

}  // namespace caravan
