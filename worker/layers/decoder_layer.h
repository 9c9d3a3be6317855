// A layer: a token mixer, a feed-forward, and the residual rule that joins them.
//
// The *residuals* of a token are one row of vectors: the running sum, and then, in a model with a residual bank (see
// model::BankScore), the sum of each finished block.
#pragma once

#include <memory>

#include "worker/layers/sublayer.h"

namespace caravan::worker {

// Computes the normalized input of a sublayer or the head from the first `vectors` residuals. The input is the running
// sum, or a weighted mix of that sum and the bank.
class ResidualReader {
 public:
  ResidualReader(Loader& loader, const model::Norm& norm, const model::BankScore& score, int vectors);

  kernels::Rows Read(kernels::Rows residuals, Workspace& space) const;

 private:
  kernels::Device& device_;
  RmsNorm norm_;
  const float* score_ = nullptr;
  float epsilon_;
  int hidden_;
  int vectors_;
};

class DecoderLayer {
 public:
  DecoderLayer(Loader& loader, const model::Model& model, int index);

  // These two are separate because the feed-forward treats each token independently, and so can run on fewer rows.
  void Mix(kernels::Rows residuals, Workspace space) const;
  void FeedForward(kernels::Rows residuals, Workspace space) const;

 private:
  void Add(const Sublayer* sublayer, kernels::Rows sum, kernels::Rows in, Workspace space) const;

  kernels::Device& device_;
  Group& group_;
  int hidden_;
  int vectors_in_, vectors_out_;
  ResidualReader mixer_input_, feed_forward_input_;
  std::unique_ptr<Sublayer> mixer_, feed_forward_;
};

}  // namespace caravan::worker
