// The parts that layers are made of.
#pragma once

#include <memory>
#include <vector>

#include "worker/layers/loader.h"
#include "worker/layers/workspace.h"

namespace caravan {

// The forward pass of a token mixer or a feed-forward. In a group, it adds only this member's part of the output.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  virtual void AddTo(Rows sum, Rows in, Workspace space) const = 0;
};

// One for each kind in model/layers/. They return null where the member has no part in the sublayer.
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const GroupedQueryAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const LatentAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const DeltaAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const Mlp& mlp);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const RoutedMlp& mlp);

class RmsNorm {
 public:
  RmsNorm(Loader& loader, const Norm& norm)
      : device_(loader.device()),
        gain_(loader.Upload(GainsOf(loader, norm))),
        epsilon_(norm.epsilon),
        groups_(norm.groups) {}

  void Apply(Rows in, Rows out) const {
    device_.RmsNorm(Heads::Of(in, groups_), gain_, in.width / groups_, epsilon_, Heads::Of(out, groups_));
  }

  // With the same gains for every head.
  void ApplyToEach(Heads heads) const { device_.RmsNorm(heads, gain_, 0, epsilon_, heads); }

 private:
  static std::vector<float> GainsOf(const Loader& loader, const Norm& norm) {
    std::vector<float> gains = loader.Decode(norm.gain);
    for (float& gain : gains) gain *= norm.scale;
    return gains;
  }

  Device& device_;
  const float* gain_;
  float epsilon_;
  int groups_;
};

}  // namespace caravan
