// The embedding, which stays in RAM. Only the rows that a step needs cross the bus.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/device.h"

namespace caravan::kernels::cuda {

class EmbeddingTable : public Weights {
 public:
  explicit EmbeddingTable(const Matrix& matrix) : matrix_(matrix) {}

  // Copies the table to pinned memory, where a kernel can read it.
  Status Pin();

  // Uploads the tokens' rows to `incoming`, and dequantizes them into `out`.
  void Embed(Queue& queue, Memory& incoming, std::span<const TokenId> tokens, const Rows& out) const;

  // The same for one token that only the GPU knows. The table must be pinned.
  void Embed(Queue& queue, Memory& incoming, const TokenId* token, const Rows& out) const;

 private:
  Matrix RowOf(TokenId token) const;

  Matrix matrix_;
  PinnedMemory pinned_;  // each row as a matrix of its own: its values, and then its scales
  int64_t stride_ = 0;
};

}  // namespace caravan::kernels::cuda
