// Writes a quantized checkpoint, a few rows at a time on each thread.
#pragma once

#include "base/progress.h"
#include "model/quantize/importance.h"
#include "model/quantize/output.h"

namespace caravan::model::quantizer {

// The files get their final names only once all are complete, and their bytes do not depend on `threads`. After a
// cancellation, a crash or a disk failure, repeating the call resumes the work.
Status WriteOutput(const Source& source, const Output& output, const Importance& importance, int threads,
                   const ProgressCallback& progress = {});

}  // namespace caravan::model::quantizer
