// The two ends of a model, which have a row for each token. A member of a group has the rows of some tokens.
#pragma once

#include <span>
#include <vector>

#include "worker/layers/decoder_layer.h"

namespace caravan::worker {

class Embedding {
 public:
  Embedding(Loader& loader, const model::Model& model);

  // The tokens as rows of the member's table, for Device::Begin(). Valid until the next call.
  std::span<const TokenId> RowsFor(std::span<const TokenId> tokens);

  // Embeds those tokens.
  void Apply(kernels::Rows out) const;

 private:
  kernels::Device& device_;
  Group& group_;
  Linear table_;
  float scale_;
  std::vector<TokenId> rows_;
  std::vector<int> elsewhere_;  // the indices of the tokens that other members have
};

class Head {
 public:
  Head(Loader& loader, const model::Model& model);

  kernels::Rows Read(kernels::Rows residuals, Workspace& space) const { return input_.Read(residuals, space); }

  // `in` is some of what Read() gave. The result lasts until `space` is used again. Only a leader gets whole rows.
  kernels::Rows Logits(kernels::Rows in, Workspace space) const;

 private:
  kernels::Device& device_;
  Group& group_;
  ResidualReader input_;
  Linear weights_;
  std::vector<model::Slice> tokens_;  // of each member
};

}  // namespace caravan::worker
