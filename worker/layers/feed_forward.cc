// Dense and routed feed-forwards.

#include <optional>

#include "worker/layers/sublayer.h"

namespace caravan {
namespace {

class DenseFeedForward : public Sublayer {
 public:
  DenseFeedForward(Loader& loader, const Mlp& mlp, Activation activation)
      : device_(loader.device()),
        activation_(activation),
        gate_(loader.Load(mlp.gate)),
        up_(loader.Load(mlp.up)),
        down_(loader.Load(mlp.down)) {}

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const Rows inner = space.Take(in, gate_.outputs);
    device_.ProjectGated(in, *gate_, *up_, activation_, inner);
    device_.ProjectAdd(inner, *down_, sum);
  }

 private:
  Device& device_;
  Activation activation_;
  Linear gate_, up_, down_;
};

class RoutedFeedForward : public Sublayer {
 public:
  RoutedFeedForward(Loader& loader, const RoutedMlp& mlp, Activation activation)
      : device_(loader.device()),
        activation_(activation),
        routing_(mlp.routing),
        router_(loader.Load(std::span(&mlp.router, 1), Precision::kFloat)),
        bias_(mlp.selection_bias ? loader.Upload(loader.Decode(*mlp.selection_bias)) : nullptr),
        experts_(loader.LoadExperts(mlp.experts)) {
    if (mlp.shared) shared_.emplace(loader, *mlp.shared, activation);
    if (mlp.latent)
      latent_.emplace(Latent{loader.Load(mlp.latent->down), {loader, mlp.latent->norm}, loader.Load(mlp.latent->up)});
  }

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const Rows scores = space.Take(in, routing_.experts);
    device_.Project(in, {{*router_, scores}});
    device_.ExpectExperts(scores, bias_, routing_, *experts_);
    if (shared_) shared_->AddTo(sum, in, space);
    if (!latent_) return device_.AddExperts(in, scores, bias_, routing_, *experts_, activation_, sum);

    const Rows narrow_in = space.Take(in, latent_->down.outputs);
    const Rows narrow_sum = space.Take(in, narrow_in.width);
    device_.Project(in, {{*latent_->down, narrow_in}});
    device_.Zero(narrow_sum);
    device_.AddExperts(narrow_in, scores, bias_, routing_, *experts_, activation_, narrow_sum);
    latent_->norm.Apply(narrow_sum, narrow_sum);
    device_.ProjectAdd(narrow_sum, *latent_->up, sum);
  }

 private:
  struct Latent {
    Linear down;
    RmsNorm norm;
    Linear up;
  };

  Device& device_;
  Activation activation_;
  Routing routing_;
  Linear router_;
  const float* bias_;
  Experts* experts_;
  std::optional<DenseFeedForward> shared_;
  std::optional<Latent> latent_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const Mlp& mlp) {
  return std::make_unique<DenseFeedForward>(loader, mlp, model.activation);
}

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const RoutedMlp& mlp) {
  return std::make_unique<RoutedFeedForward>(loader, mlp, model.activation);
}

}  // namespace caravan
