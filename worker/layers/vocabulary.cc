#include "worker/layers/vocabulary.h"

#include "model/share.h"

namespace caravan::worker {

Embedding::Embedding(Loader& loader, const model::Model& model)
    : device_(loader.device()),
      group_(loader.group()),
      table_(loader.LoadTable(model.embedding)),
      scale_(model.embedding_scale) {}

std::span<const TokenId> Embedding::RowsFor(std::span<const TokenId> tokens) {
  rows_.clear();
  elsewhere_.clear();
  for (const TokenId token : tokens) {
    const bool held = token >= table_.first_output && token < table_.first_output + table_.outputs;
    if (!held) elsewhere_.push_back(static_cast<int>(rows_.size()));
    rows_.push_back(held ? token - table_.first_output : 0);
  }
  return rows_;
}

void Embedding::Apply(kernels::Rows out) const {
  if (table_) device_.Embed(*table_, out);
  for (const int row : elsewhere_) device_.Zero(out.Slice(row, 1));
  group_.AllReduce(out);
  if (scale_ != 1) device_.Scale(scale_, out);
}

Head::Head(Loader& loader, const model::Model& model)
    : device_(loader.device()),
      group_(loader.group()),
      input_(loader, model.output_norm, model.output_score, model.VectorsBefore(model.LayerCount())),
      weights_(loader.Load(model.head)) {
  GroupShare share = loader.spec().share;
  for (share.member = 0; share.member < share.size(); ++share.member)
    tokens_.push_back(model::VocabularyOf(model, share));
}

kernels::Rows Head::Logits(kernels::Rows in, Workspace space) const {
  const kernels::Rows logits = space.Take(in, tokens_.back().end());
  if (weights_) device_.Project(in, {weights_.ToColumnsOf(logits)});
  group_.GatherToLeader(logits, tokens_);
  return logits;
}

}  // namespace caravan::worker
