// Chooses each tensor's format.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "model/quantize/allocation.h"
#include "model/quantize/source.h"

namespace caravan::model::quantizer {

// One format for each of a source's tensors. Vectors and routers are always F32.
using Formats = std::vector<const kernels::Format*>;

// Returns OK if an output in these formats is small enough, and otherwise the reason why it is not.
using Fits = std::function<Status(const Formats&)>;

// Finds a format in which a GGUF's matrices can be written. The error lists all such formats.
StatusOr<const kernels::Format*> FindMatrixFormat(std::string_view name);

// Returns `format` if it can hold rows of `cols` values, and otherwise the format nearest in size that can.
const kernels::Format* FormatForRows(const kernels::Format& format, int cols);

// Gives the matrices the format `type`, and the routed experts the format `experts` unless that is null.
Formats UniformFormats(const Source& source, const kernels::Format& type, const kernels::Format* experts);

// The choices that remain under a size limit, once the routed experts' format is fixed.
struct Choices {
  std::vector<Candidates>
      candidates;  // for each tensor. The errors are those of typical weights until they are measured
  Formats next;    // the smallest formats that give the experts a larger one; empty if there are none

  Formats Smallest() const;
  Formats Largest() const;
};

// Unless `experts` names their format, the routed experts get the largest format that leaves room for the other
// matrices to have as many bits, and at least Q4_K's. If none does, they get the smallest.
Choices ListChoices(const Source& source, const kernels::Format* experts, const Fits& fits);

// Returns the best formats that fit. The smallest formats must fit.
Formats Choose(const Choices& choices, const Fits& fits);

}  // namespace caravan::model::quantizer
