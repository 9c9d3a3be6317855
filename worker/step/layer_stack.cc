#include "worker/step/layer_stack.h"

namespace caravan::worker {

LayerStack::LayerStack(Loader& loader, const model::Model& model)
    : group_(loader.group()), ends_model_(loader.spec().layers.end == model.LayerCount()) {
  for (int layer = loader.spec().layers.begin; layer < loader.spec().layers.end; ++layer) {
    layers_.emplace_back(loader, model, layer);
    storage_.page_layers.resize(loader.pages().size(), layer);
    storage_.slot_layers.resize(loader.states().size(), layer);
    if (!model.layers[layer].RoutedExperts().empty()) ++storage_.routed_layers;
  }
  storage_.pages = loader.pages();
  storage_.slots = loader.states();
}

void LayerStack::Run(kernels::Rows residuals, Workspace space) const {
  for (const DecoderLayer& layer : layers_) {
    if (!group_.status().ok()) break;
    layer.Mix(residuals, space);
    if (!ends_model_ || &layer != &layers_.back()) layer.FeedForward(residuals, space);
  }
}

}  // namespace caravan::worker
