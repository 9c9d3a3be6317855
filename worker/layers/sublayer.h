// The parts that layers are made of.
#pragma once

#include <memory>
#include <vector>

#include "worker/layers/loader.h"
#include "worker/layers/workspace.h"

namespace caravan::worker {

// The forward pass of a token mixer or a feed-forward. In a group, it adds only this member's part of the output.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  virtual void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const = 0;
};

// There is one overload for each kind in model/layers/. They return null if the member has no part of the sublayer.
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model,
                                       const model::GroupedQueryAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model,
                                       const model::LatentAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model,
                                       const model::DeltaAttention& attention);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model, const model::Mlp& mlp);
std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model, const model::RoutedMlp& mlp);

class RmsNorm {
 public:
  RmsNorm(Loader& loader, const model::Norm& norm)
      : device_(loader.device()),
        gain_(loader.Upload(GainsOf(loader, norm))),
        epsilon_(norm.epsilon),
        groups_(norm.groups) {}

  void Apply(kernels::Rows in, kernels::Rows out) const {
    device_.RmsNorm(kernels::Heads::Of(in, groups_), gain_, in.width / groups_, epsilon_,
                    kernels::Heads::Of(out, groups_));
  }

  // Normalizes each head in place, with the same gains for every head.
  void ApplyToEach(kernels::Heads heads) const { device_.RmsNorm(heads, gain_, 0, epsilon_, heads); }

 private:
  static std::vector<float> GainsOf(const Loader& loader, const model::Norm& norm) {
    std::vector<float> gains = loader.Decode(norm.gain);
    for (float& gain : gains) gain *= norm.scale;
    return gains;
  }

  kernels::Device& device_;
  const float* gain_;
  float epsilon_;
  int groups_;
};

}  // namespace caravan::worker
