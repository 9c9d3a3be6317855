#include "worker/layers/decoder_layer.h"

#include <algorithm>
#include <functional>

namespace caravan::worker {

ResidualReader::ResidualReader(Loader& loader, const model::Norm& norm, const model::BankScore& score, int vectors)
    : device_(loader.device()),
      norm_(loader, norm),
      epsilon_(norm.epsilon),
      hidden_(norm.gain.cols),
      vectors_(vectors) {
  if (vectors == 1) return;
  std::vector<float> product(hidden_, 1.0F);
  for (const model::Weight& factor : score.factors) {
    std::ranges::transform(product, loader.Decode(factor), product.begin(), std::multiplies());
  }
  score_ = loader.Upload(product);
}

kernels::Rows ResidualReader::Read(kernels::Rows residuals, Workspace& space) const {
  const kernels::Rows out = space.Take(residuals, hidden_);
  if (vectors_ > 1)
    device_.MixBank(kernels::Heads::Of(residuals.Columns(0, vectors_ * hidden_), vectors_), score_, epsilon_, out);
  norm_.Apply(vectors_ > 1 ? out : residuals.Columns(0, hidden_), out);
  return out;
}

DecoderLayer::DecoderLayer(Loader& loader, const model::Model& model, int index)
    : device_(loader.device()),
      group_(loader.group()),
      hidden_(model.hidden),
      vectors_in_(model.VectorsBefore(index)),
      vectors_out_(model.VectorsBefore(index + 1)),
      mixer_input_(loader, model.layers[index].mixer_norm, model.layers[index].mixer_score, vectors_in_),
      feed_forward_input_(loader, model.layers[index].feed_forward_norm, model.layers[index].feed_forward_score,
                          vectors_out_) {
  const auto load = [&](const auto& part) { return LoadSublayer(loader, model, part); };
  mixer_ = std::visit(load, model.layers[index].mixer);
  feed_forward_ = std::visit(load, model.layers[index].feed_forward);
}

void DecoderLayer::Mix(kernels::Rows residuals, Workspace space) const {
  const kernels::Rows sum = residuals.Columns(0, hidden_);
  const kernels::Rows in = mixer_input_.Read(residuals, space);
  if (vectors_out_ > vectors_in_) {  // a new block begins: the sum so far joins the bank
    device_.Copy(sum, residuals.Columns(vectors_in_ * hidden_, hidden_));
    device_.Zero(sum);
  }
  Add(mixer_.get(), sum, in, space);
}

void DecoderLayer::FeedForward(kernels::Rows residuals, Workspace space) const {
  const kernels::Rows in = feed_forward_input_.Read(residuals, space);
  Add(feed_forward_.get(), residuals.Columns(0, hidden_), in, space);
}

void DecoderLayer::Add(const Sublayer* sublayer, kernels::Rows sum, kernels::Rows in, Workspace space) const {
  group_.PrepareAllReduce(sum);
  if (sublayer != nullptr) sublayer->AddTo(sum, in, space);
  group_.AllReduce(sum);
}

}  // namespace caravan::worker
