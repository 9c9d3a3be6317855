// The embedding and the output head, which have a row for each token. In a group, they are sharded by vocabulary.
#pragma once

#include <span>
#include <vector>

#include "worker/layers/decoder_layer.h"

namespace caravan::worker {

class Embedding {
 public:
  Embedding(Loader& loader, const model::Model& model);

  // Maps the tokens to rows of the member's table, for Device::Begin(). The result is valid until the next call.
  std::span<const TokenId> RowsFor(std::span<const TokenId> tokens);

  // Embeds the tokens that were last given to RowsFor().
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

  // `in` is some rows of the result of Read(). The logits last until `space` is used again. Only the leader gets whole
  // rows.
  kernels::Rows Logits(kernels::Rows in, Workspace space) const;

 private:
  kernels::Device& device_;
  Group& group_;
  ResidualReader input_;
  Linear weights_;
  std::vector<model::Slice> tokens_;  // each member's part of the vocabulary
};

}  // namespace caravan::worker
