// Describes a model independently of its file format: its structure, and where each weight is stored.
#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/parameters.h"
#include "model/layers/delta_attention.h"
#include "model/layers/grouped_query_attention.h"
#include "model/layers/latent_attention.h"
#include "model/layers/mlp.h"
#include "model/layers/routed_mlp.h"

namespace caravan::model {

template <MixerKind... Kinds>
using MixerVariant = std::variant<Kinds...>;
template <SublayerKind... Kinds>
using SublayerVariant = std::variant<Kinds...>;

using Mixer = MixerVariant<GroupedQueryAttention, LatentAttention, DeltaAttention>;
using FeedForward = SublayerVariant<Mlp, RoutedMlp>;

// The vector that scores the entries of the residual bank, which is Kimi K3's list of earlier blocks' residuals
// (attention residuals). It is the elementwise product of one or two stored vectors.
struct BankScore {
  std::vector<Weight> factors;
};

struct Layer {
  Norm mixer_norm;
  Mixer mixer;
  Norm feed_forward_norm;
  FeedForward feed_forward;
  BankScore mixer_score, feed_forward_score;  // empty without a bank

  // Calls `visit` with the mixer and then with the feed-forward, each as its own kind.
  void ForEachSublayer(const auto& visit) const {
    std::visit(visit, mixer);
    std::visit(visit, feed_forward);
  }

  // The mixer's RoPE, which has no frequencies if it uses none.
  kernels::Rope MixerRope() const {
    return std::visit([](const auto& kind) { return kind.PositionEncoding(); }, mixer);
  }

  // Returns null for a dense layer.
  const RoutedMlp* Routed() const { return std::get_if<RoutedMlp>(&feed_forward); }

  // Returns nothing for a dense layer, and for the share of a member that has none of the layer's experts.
  std::span<const Mlp> RoutedExperts() const {
    return Routed() != nullptr ? Routed()->experts : std::span<const Mlp>();
  }
};

struct Model {
  std::string name;
  std::string architecture;
  int hidden = 0;
  int vocabulary = 0;
  int context = 0;
  kernels::Activation activation;
  int bank_block = 0;  // layers in a block of the residual bank; 0 where residuals are simply summed

  Weight embedding;
  float embedding_scale = 1;
  std::vector<Layer> layers;
  BankScore output_score;
  Norm output_norm;
  Weight head;  // equal to `embedding` if the two are tied

  int LayerCount() const { return static_cast<int>(layers.size()); }

  // Returns how many vectors of `hidden` floats each token carries into `layer`: the running sum, and the bank's
  // entries.
  int VectorsBefore(int layer) const { return 1 + (bank_block == 0 ? 0 : (layer + bank_block - 1) / bank_block); }
};

}  // namespace caravan::model
