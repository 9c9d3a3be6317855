// Where a layer's routed experts come from.
#pragma once

#include <functional>
#include <span>

#include "base/status.h"
#include "kernels/format.h"

namespace caravan::kernels {

struct Expert {
  int index = 0;
  Matrix gate, up, down;
};

class ExpertSource {
 public:
  using Visitor = std::function<void(std::span<const Expert>)>;

  virtual ~ExpertSource() = default;

  virtual int count() const = 0;

  // Whether experts are read from disk when they are needed. Prefetch() then starts the reads for the next Visit().
  virtual bool ReadsOnDemand() const { return false; }
  virtual void Prefetch(std::span<const int> /*wanted*/) {}

  // Hands each of the `wanted` experts to `visit` once, on the calling thread, in groups as they become ready. Their
  // bytes stay valid until `visit` returns.
  virtual Status Visit(std::span<const int> wanted, const Visitor& visit) = 0;
};

}  // namespace caravan::kernels
