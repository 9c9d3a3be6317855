// Dense and routed feed-forwards.

#include <optional>

#include "worker/layers/balanced_expert.h"
#include "worker/layers/sublayer.h"

namespace caravan::worker {
namespace {

class DenseFeedForward : public Sublayer {
 public:
  DenseFeedForward(Loader& loader, const model::Mlp& mlp, kernels::Activation activation)
      : device_(loader.device()),
        activation_(activation),
        gate_(loader.Load(mlp.gate)),
        up_(loader.Load(mlp.up)),
        down_(loader.Load(mlp.down)) {}

  void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const override {
    const kernels::Rows inner = space.Take(in, gate_.outputs);
    device_.ProjectGated(in, *gate_, *up_, activation_, inner);
    device_.ProjectAdd(inner, down_.To(sum));
  }

 private:
  kernels::Device& device_;
  kernels::Activation activation_;
  Linear gate_, up_, down_;
};

class RoutedFeedForward : public Sublayer {
 public:
  RoutedFeedForward(Loader& loader, const model::RoutedMlp& mlp, kernels::Activation activation)
      : device_(loader.device()),
        group_(loader.group()),
        activation_(activation),
        routing_(mlp.routing),
        router_(loader.Load(std::span(&mlp.router, 1), Precision::kFloat)),
        bias_(mlp.selection_bias ? loader.Upload(loader.Decode(*mlp.selection_bias)) : nullptr),
        experts_(loader.LoadExperts(mlp)) {
    if (mlp.shared && !mlp.shared->gate.empty()) shared_.emplace(loader, *mlp.shared, activation);
    if (mlp.shared_pieces) balanced_.emplace(loader, mlp, activation);
    if (const auto& latent = mlp.latent) {
      latent_.emplace(Latent{*latent, loader.Load(latent->down), {loader, latent->norm}, loader.Load(latent->up)});
    }
  }

  void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const override {
    const kernels::Rows logits = space.Take(in, routing_.experts);
    const kernels::Rows latent_in = space.Take(in, latent_ ? latent_->shape.Width() : 0);
    group_.PrepareAllGather({logits, latent_in});
    if (router_) device_.Project(in, {router_.ToColumnsOf(logits)});
    if (latent_ && latent_->down) device_.Project(in, {latent_->down.ToColumnsOf(latent_in)});
    group_.AllGather({logits, latent_in});

    const kernels::ExpertChoices choices = space.TakeChoices(in, routing_.top_k);
    device_.Route(logits, bias_, routing_, choices);
    if (experts_ != nullptr) device_.PrefetchExperts(choices, *experts_);
    if (shared_) shared_->AddTo(sum, in, space);
    if (balanced_) balanced_->AddTo(sum, in, choices, space);
    if (!latent_) return AddExperts(sum, in, choices);

    const kernels::Rows latent_sum = space.Take(in, latent_in.width);
    device_.Zero(latent_sum);
    AddExperts(latent_sum, latent_in, choices);
    group_.AllReduce(latent_sum);  // the norm applies to the sum of all members' experts
    latent_->norm.Apply(latent_sum, latent_sum);
    const model::Weight& up = latent_->shape.up;
    if (latent_->up) device_.ProjectAdd(latent_sum.Columns(up.first_col, up.cols), latent_->up.To(sum));
  }

 private:
  void AddExperts(kernels::Rows sum, kernels::Rows in, kernels::ExpertChoices choices) const {
    if (experts_ != nullptr) device_.AddExperts(in, choices, *experts_, activation_, sum);
  }

  struct Latent {
    const model::ExpertLatent& shape;
    Linear down;
    RmsNorm norm;
    Linear up;
  };

  kernels::Device& device_;
  Group& group_;
  kernels::Activation activation_;
  kernels::Routing routing_;
  Linear router_;
  const float* bias_;
  kernels::Experts* experts_;
  std::optional<DenseFeedForward> shared_;
  std::optional<BalancedExpert> balanced_;  // in place of `shared_`
  std::optional<Latent> latent_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model, const model::Mlp& mlp) {
  return mlp.gate.empty() ? nullptr : std::make_unique<DenseFeedForward>(loader, mlp, model.activation);
}

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& model, const model::RoutedMlp& mlp) {
  return std::make_unique<RoutedFeedForward>(loader, mlp, model.activation);
}

}  // namespace caravan::worker
