// Dense and routed feed-forwards.

#include <optional>

#include "worker/layers/pooled_expert.h"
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
        group_(loader.group()),
        activation_(activation),
        routing_(mlp.routing),
        router_(loader.Load(std::span(&mlp.router, 1), Precision::kFloat)),
        bias_(mlp.selection_bias ? loader.Upload(loader.Decode(*mlp.selection_bias)) : nullptr),
        experts_(loader.LoadExperts(mlp.experts)) {
    if (mlp.shared && !mlp.shared->gate.empty()) shared_.emplace(loader, *mlp.shared, activation);
    if (mlp.shared_pieces) pooled_.emplace(loader, mlp, activation);
    if (const auto& latent = mlp.latent) {
      latent_.emplace(Latent{*latent, loader.Load(latent->down), {loader, latent->norm}, loader.Load(latent->up)});
    }
  }

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const Rows scores = space.Take(in, routing_.experts);
    const Rows narrow_in = space.Take(in, latent_ ? latent_->shape.norm.gain.cols : 0);
    group_.BeginJoin({scores, narrow_in});
    if (router_) device_.Project(in, {router_.Into(scores)});
    if (latent_ && latent_->down) device_.Project(in, {latent_->down.Into(narrow_in)});
    group_.EndJoin({scores, narrow_in});

    if (experts_ != nullptr) device_.ExpectExperts(scores, bias_, routing_, *experts_);
    if (shared_) shared_->AddTo(sum, in, space);
    if (pooled_) pooled_->AddTo(sum, in, scores, space);
    if (!latent_) return AddExperts(sum, in, scores);

    const Rows narrow_sum = space.Take(in, narrow_in.width);
    device_.Zero(narrow_sum);
    AddExperts(narrow_sum, narrow_in, scores);
    group_.EndSum(narrow_sum);  // the norm is of all members' experts
    latent_->norm.Apply(narrow_sum, narrow_sum);
    const Weight& up = latent_->shape.up;
    if (latent_->up) device_.ProjectAdd(narrow_sum.Columns(up.first_col, up.cols), *latent_->up, sum);
  }

 private:
  void AddExperts(Rows sum, Rows in, Rows scores) const {
    if (experts_ != nullptr) device_.AddExperts(in, scores, bias_, routing_, *experts_, activation_, sum);
  }

  struct Latent {
    const ExpertLatent& shape;
    Linear down;
    RmsNorm norm;
    Linear up;
  };

  Device& device_;
  Group& group_;
  Activation activation_;
  Routing routing_;
  Linear router_;
  const float* bias_;
  Experts* experts_;
  std::optional<DenseFeedForward> shared_;
  std::optional<PooledExpert> pooled_;  // in its place
  std::optional<Latent> latent_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const Mlp& mlp) {
  return mlp.gate.empty() ? nullptr : std::make_unique<DenseFeedForward>(loader, mlp, model.activation);
}

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& model, const RoutedMlp& mlp) {
  return std::make_unique<RoutedFeedForward>(loader, mlp, model.activation);
}

}  // namespace caravan
