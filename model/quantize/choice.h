// Chooses each tensor's format.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "model/quantize/allocation.h"
#include "model/quantize/source.h"

namespace caravan::model::quantizer {

// One for each of a source's tensors. Vectors and routers are always F32.
using Formats = std::vector<const kernels::Format*>;

// Success if an output in these formats is small enough, and otherwise why it is not.
using Fits = std::function<Status(const Formats&)>;

// A format that a GGUF's matrices can be written in. The error lists them.
StatusOr<const kernels::Format*> FindMatrixFormat(std::string_view name);

// `format`, or the nearest in size that can hold rows of `cols` values.
const kernels::Format* FormatForRows(const kernels::Format& format, int cols);

// `experts` may be null.
Formats UniformFormats(const Source& source, const kernels::Format& type, const kernels::Format* experts);

// The choices that a limit on size leaves open, once the routed experts have their format.
struct Choices {
  std::vector<Menu> menus;  // their errors are those of typical weights, until they are measured
  Formats next;             // the least that gives the experts a larger format; empty if there is none

  Formats Smallest() const;
  Formats Largest() const;
};

// Unless `experts` names their format, routed experts get the largest that still leaves the other matrices as many
// bits, and at least Q4_K's. Failing that, they get the smallest.
Choices ListChoices(const Source& source, const kernels::Format* experts, const Fits& fits);

// The best that fits, given that the smallest does.
Formats Choose(const Choices& choices, const Fits& fits);

}  // namespace caravan::model::quantizer
