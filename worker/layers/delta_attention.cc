// The forward pass of Kimi Delta Attention.

#include <cmath>

#include "worker/layers/sublayer.h"

namespace caravan::worker {
namespace {

// Reorders the taps as Device::Delta() takes them.
const float* LoadConvolutions(Loader& loader, const model::DeltaAttention& attention) {
  std::vector<float> conv;
  for (const model::Weight* stored : {&attention.query_conv, &attention.key_conv, &attention.value_conv}) {
    const std::vector<float> by_channel = loader.Decode(*stored);
    for (int tap = 0; tap < attention.conv_taps; ++tap) {
      for (size_t i = tap; i < by_channel.size(); i += attention.conv_taps) conv.push_back(by_channel[i]);
    }
  }
  return loader.Upload(conv);
}

kernels::DecayWeights LoadDecay(Loader& loader, const model::DeltaAttention& attention) {
  std::vector<float> rates = loader.Decode(attention.decay_rate);
  for (float& rate : rates) rate = attention.decay_rate_is_log ? std::exp(rate) : -rate;
  const std::vector<float> bias = loader.Decode(attention.decay_bias);
  // These two vectors are whole, while the matrices have the rows of the member's heads.
  const auto own = [&](std::span<const float> all, const model::Weight& like) {
    return loader.Upload(all.subspan(like.first_row, like.rows));
  };
  return {own(bias, attention.decay_up), own(rates, attention.beta), attention.decay_floor};
}

class DeltaMixer : public Sublayer {
 public:
  DeltaMixer(Loader& loader, const model::DeltaAttention& attention)
      : device_(loader.device()),
        query_(loader.Load(attention.query)),
        key_(loader.Load(attention.key)),
        value_(loader.Load(attention.value)),
        decay_down_(loader.Load(attention.decay_down)),
        decay_up_(loader.Load(attention.decay_up)),
        beta_(loader.Load(attention.beta)),
        gate_(loader.Load(attention.gate)),
        output_(loader.Load(attention.output)),
        conv_(LoadConvolutions(loader, attention)),
        decay_(LoadDecay(loader, attention)),
        output_norm_(loader, attention.output_norm),
        state_(loader.NewDeltaState(attention)) {}

  void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const override {
    const auto wide = [&] { return space.Take(in, query_.outputs); };
    const kernels::DeltaInputs x{
        .query = wide(), .key = wide(), .value = wide(), .decay = wide(), .beta = space.Take(in, beta_.outputs)};
    const kernels::Rows compressed_decay = space.Take(in, decay_down_.outputs);
    const kernels::Rows gate = wide();
    device_.Project(in, {query_.To(x.query), key_.To(x.key), value_.To(x.value), decay_down_.To(compressed_decay),
                         beta_.To(x.beta), gate_.To(gate)});
    device_.Project(compressed_decay, {decay_up_.To(x.decay)});
    device_.Decay(decay_, kernels::Heads::Of(x.decay, beta_.outputs));

    const kernels::Rows mixed = wide();
    device_.Delta(x, conv_, *state_, mixed);
    output_norm_.ApplyToEach(kernels::Heads::Of(mixed, beta_.outputs));
    device_.Gate(gate, mixed);
    device_.ProjectAdd(mixed, output_.To(sum));
  }

 private:
  kernels::Device& device_;
  Linear query_, key_, value_, decay_down_, decay_up_, beta_, gate_, output_;
  const float* conv_;
  kernels::DecayWeights decay_;
  RmsNorm output_norm_;
  kernels::DeltaState* state_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& /*model*/,
                                       const model::DeltaAttention& attention) {
  return attention.heads == 0 ? nullptr : std::make_unique<DeltaMixer>(loader, attention);
}

}  // namespace caravan::worker
