// The middle part of a step: the stage's decoder layers.
#pragma once

#include <vector>

#include "worker/disk/cache_engine.h"
#include "worker/layers/decoder_layer.h"

namespace caravan::worker {

class LayerStack {
 public:
  LayerStack(Loader& loader, const model::Model& model);

  // The layers' KV caches and recurrent states.
  const CacheStorage& storage() const { return storage_; }

  // Runs every layer, except for the model's very last feed-forward. No cache depends on that one, so it is needed only
  // by the rows that need logits.
  void Run(kernels::Rows residuals, Workspace space) const;

  // On the last stage, runs the feed-forward that Run() left out.
  void RunLastFeedForward(kernels::Rows residuals, Workspace space) const {
    layers_.back().FeedForward(residuals, space);
  }

 private:
  Group& group_;
  bool ends_model_;
  std::vector<DecoderLayer> layers_;
  CacheStorage storage_;
};

}  // namespace caravan::worker
