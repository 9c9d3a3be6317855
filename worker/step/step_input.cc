#include "worker/step/step_input.h"

namespace caravan::worker {

StepInput::StepInput(Loader& loader, const model::Model& model)
    : device_(loader.device()),
      hidden_(model.hidden),
      width_(loader.spec().layers.begin == 0 ? 0 : model.hidden * model.VectorsBefore(loader.spec().layers.begin)),
      residual_width_(model.hidden * model.VectorsBefore(loader.spec().layers.end)) {
  if (loader.spec().layers.begin == 0) embedding_.emplace(loader, model);
}

kernels::Rows StepInput::Begin(const StepLayout& layout, const InputActivations& activations, Workspace& space) {
  const int count = static_cast<int>(layout.tokens.size());
  const kernels::Rows residuals = space.Take({.count = count, .decode_count = layout.decode_count}, residual_width_);
  device_.Begin({embedding_ ? embedding_->RowsFor(layout.tokens) : layout.tokens, layout.sequences});
  if (embedding_) {
    embedding_->Apply(residuals.Columns(0, hidden_));
  } else if (activations.on_device) {
    device_.Copy({const_cast<float*>(activations.values.data()), count, width_, width_}, residuals.Columns(0, width_));
  } else {
    device_.Write(activations.values, residuals.Columns(0, width_));
  }
  return residuals;
}

kernels::Rows StepInput::EmbedLoopToken(Workspace& space) const {
  const kernels::Rows residuals = space.Take({.count = 1, .decode_count = 1}, residual_width_);
  embedding_->Apply(residuals.Columns(0, hidden_));
  return residuals;
}

}  // namespace caravan::worker
