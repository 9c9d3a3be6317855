#pragma once

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/device.h"

namespace caravan::worker {

// Device memory for the activations of a step. It is passed by value, so what a function takes is free again when the
// function returns.
class Workspace {
 public:
  Workspace(float* data, int64_t floats) : next_(data), end_(data + floats) {}

  // Allocates rows of `width` floats for the same tokens as `like`.
  kernels::Rows Take(const kernels::Rows& like, int width) {
    constexpr int64_t kAlignment = 32;
    const kernels::Rows rows{next_, like.count, width, width, like.decode_count};
    next_ += RoundUp(int64_t{like.count} * width, kAlignment);
    CARAVAN_CHECK(next_ <= end_);
    return rows;
  }

  kernels::Heads TakeHeads(const kernels::Rows& like, int heads, int width) {
    return kernels::Heads::Of(Take(like, heads * width), heads);
  }

  kernels::ExpertChoices TakeChoices(const kernels::Rows& like, int top_k) {
    return {Take(like, top_k), Take(like, top_k)};
  }

 private:
  float* next_;
  float* end_;
};

}  // namespace caravan::worker
